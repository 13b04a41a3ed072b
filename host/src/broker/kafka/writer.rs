//! Makes every commit. A checkpoint that changes a ledger is a transaction, with an offset for
//! each partition that it touches: without one, the group would not fence a former owner's writes.

use std::fmt::Write;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rdkafka::consumer::{CommitMode, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use tracing::{debug, warn};

use super::Kafka;
use super::client::{Clients, Reporter, TIMEOUT, create, is_denied};
use super::group::Member;
use super::pieces::Stored;
use crate::broker::Event;
use crate::config::Config;
use crate::ledger::Checkpoint;
use crate::model::Partition;

/// Bytes at which a transaction takes no more checkpoints.
const TRANSACTION_BYTES: usize = 32 << 20;
/// After this many failures a checkpoint goes alone, in case it is what fails the others.
const ALONE_AFTER: u32 = 3;
/// How often an idle producer's events are served.
const IDLE: Duration = Duration::from_secs(5);

pub(super) struct Writer {
    config: Arc<Config>,
    clients: Arc<Clients>,
    member: Arc<Member>,
    /// The same for every producer of this host, so that a new one ends its predecessor's work.
    transactional_id: String,
    producer: Option<Arc<BaseProducer<Reporter>>>,
    pending: Vec<Pending>,
}

struct Pending {
    /// Without its records, which are in `stored`.
    checkpoint: Checkpoint,
    stored: Vec<Stored>,
    partition: Arc<Partition>,
    failures: u32,
    due: Instant,
}

impl Writer {
    pub fn new(kafka: &Kafka, member: Arc<Member>) -> Self {
        Self {
            config: Arc::clone(&kafka.config),
            clients: Arc::clone(&kafka.clients),
            member,
            transactional_id: format!("retake.{}.{:016x}", kafka.config.name, fastrand::u64(..)),
            producer: None,
            pending: Vec::new(),
        }
    }

    pub fn run(mut self, checkpoints: &Receiver<Vec<Checkpoint>>) -> Result<()> {
        // A missing permission should show now, and not with the first failure.
        if let Err(error) = self.producer() {
            debug!(error = format!("{:#}", denial(error)?), "transactions are not ready yet");
        }
        while !self.member.context().is_stopped() {
            let due = self.pending.iter().map(|pending| pending.due).min();
            let wait = due.map_or(IDLE, |due| due.saturating_duration_since(Instant::now()));
            match checkpoints.recv_timeout(wait) {
                Ok(first) => first
                    .into_iter()
                    .chain(checkpoints.try_iter().flatten())
                    .for_each(|c| self.add(c)),
                Err(RecvTimeoutError::Timeout) => {
                    self.producer.iter().for_each(|p| p.poll(Duration::ZERO))
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let batch = self.next_batch();
            if !batch.is_empty() {
                self.save(batch)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, mut checkpoint: Checkpoint) {
        let group = self.member.context();
        // Waits out an assignment that has been announced and not yet noted.
        drop(group.committing.lock());
        if let Some(holding) = group.find(checkpoint.lease) {
            let partition = Arc::clone(&holding.partition);
            let stored = holding.splitter.split(std::mem::take(&mut checkpoint.records));
            let due = Instant::now();
            self.pending.push(Pending { checkpoint, stored, partition, failures: 0, due });
        }
    }

    fn next_batch(&mut self) -> Vec<Pending> {
        let (now, mut bytes, mut taken) = (Instant::now(), 0, 0);
        let batch = self.pending.extract_if(.., |pending| {
            let alone = pending.failures >= ALONE_AFTER;
            if pending.due > now || bytes >= TRANSACTION_BYTES || (alone && taken > 0) {
                return false;
            }
            let values = pending.stored.iter().flat_map(|(_, value)| value);
            bytes += if alone { TRANSACTION_BYTES } else { values.map(|value| value.len()).sum() };
            taken += 1;
            true
        });
        batch.collect()
    }

    /// Commits a batch, or puts it back to be sent again just as it is.
    fn save(&mut self, mut batch: Vec<Pending>) -> Result<()> {
        let group = Arc::clone(self.member.context());
        group.unanswered().get_or_insert_with(Instant::now);
        let committing = group.committing.lock().unwrap_or_else(PoisonError::into_inner);
        // The generation is taken first: whatever is still owned after that was owned in it.
        let generation = self.member.group_metadata().context("the consumer has no group")?;
        batch.retain(|pending| group.find(pending.checkpoint.lease).is_some());
        // Until the poll thread hears of the loss, the generation may be one that Kafka never fences.
        let lost = self.member.assignment_lost();
        let outcome = if lost {
            Err(anyhow!("the group has dropped this host"))
        } else {
            self.commit(&batch, generation)
        };
        drop(committing);

        let Err(error) = outcome else {
            *group.unanswered() = None;
            for Checkpoint { lease, last, .. } in
                batch.into_iter().map(|pending| pending.checkpoint)
            {
                group.tell(Event::Saved { lease });
                if last {
                    group.give_up(lease);
                }
            }
            return Ok(());
        };
        let error = format!("{:#}", denial(error)?);
        // A failure or two come with any rebalance.
        if batch.iter().any(|pending| pending.failures >= ALONE_AFTER) {
            warn!(partition = %batch[0].partition, error, "a checkpoint failed, and will be sent again");
        } else {
            debug!(error, "a checkpoint failed, and will be sent again");
        }
        for mut pending in batch {
            pending.due = Instant::now() + Duration::from_millis(50 << pending.failures.min(5));
            pending.failures += 1;
            self.pending.push(pending);
        }
        Ok(())
    }

    fn commit(&mut self, batch: &[Pending], generation: ConsumerGroupMetadata) -> Result<()> {
        let mut offsets = TopicPartitionList::with_capacity(batch.len());
        for Pending { checkpoint, partition, .. } in batch {
            if let Some(cut) = checkpoint.cut {
                let cut = Offset::Offset(cut as i64);
                offsets.add_partition_offset(&partition.source, partition.index as i32, cut)?;
            }
        }
        if offsets.count() == 0 {
            return Ok(());
        }
        // A plain commit can fail for some partitions and still report success. That only means
        // repeats after a crash, so it will do for all but the last checkpoint.
        if batch.iter().all(|each| each.stored.is_empty() && !each.checkpoint.last) {
            return Ok(self.member.commit(&offsets, CommitMode::Sync)?);
        }

        let config = Arc::clone(&self.config);
        let producer = self.producer()?;
        let outcome = transact(producer, &config, batch, offsets, generation);
        if outcome.is_err() && !abort(producer) {
            self.producer = None;
        }
        outcome
    }

    fn producer(&mut self) -> Result<&Arc<BaseProducer<Reporter>>> {
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None => {
                let mut config = self.clients.producer();
                config.set("transactional.id", &self.transactional_id);
                config.set("delivery.report.only.error", "true");
                if config.get("transaction.timeout.ms").is_none() {
                    // A dead host's open transaction holds up its successor for this long.
                    config.set("transaction.timeout.ms", "10000");
                }
                let producer: BaseProducer<Reporter> = create(&config, Reporter::default())?;
                producer.init_transactions(TIMEOUT).context("cannot start transactions")?;
                Arc::new(producer)
            }
        };
        Ok(self.producer.insert(producer))
    }
}

fn transact(
    producer: &Arc<BaseProducer<Reporter>>,
    config: &Config,
    batch: &[Pending],
    offsets: TopicPartitionList,
    generation: ConsumerGroupMetadata,
) -> Result<()> {
    producer.begin_transaction()?;
    let mut name = String::new();
    for Pending { stored, partition, .. } in batch {
        let topic = config.ledger_name(&partition.source);
        for (key, value) in stored {
            name.clear();
            write!(name, "{key}")?;
            let record = BaseRecord::to(&topic).partition(partition.index as i32).key(&name);
            let sent = producer.send(BaseRecord { payload: value.as_deref(), ..record });
            sent.map_err(|(error, _)| error).with_context(|| format!("cannot write to {topic}"))?;
        }
    }
    send_offsets(Arc::clone(producer), offsets, generation)?;
    await_deliveries(producer);
    Ok(producer.commit_transaction(TIMEOUT)?)
}

/// librdkafka waits for this call without a limit, and after a cut connection it can far outlast
/// its timeout. So it gets a thread that can be left behind. That thread never commits, and the
/// next producer fences it.
fn send_offsets(
    producer: Arc<BaseProducer<Reporter>>,
    offsets: TopicPartitionList,
    generation: ConsumerGroupMetadata,
) -> Result<()> {
    let (done, outcome) = channel();
    let send =
        move || done.send(producer.send_offsets_to_transaction(&offsets, &generation, TIMEOUT));
    let thread = std::thread::Builder::new().name("retake-offsets".into());
    thread.spawn(send).context("cannot start a thread")?;
    Ok(outcome.recv_timeout(TIMEOUT).context("Kafka did not take the offsets in time")??)
}

/// The crate's own flush would wait in steps of 100 ms.
fn await_deliveries(producer: &BaseProducer<Reporter>) {
    let started = Instant::now();
    while producer.in_flight_count() > 0 && started.elapsed() < TIMEOUT {
        producer.poll(Duration::from_millis(1));
    }
}

/// Says whether the producer can be used again.
fn abort(producer: &BaseProducer<Reporter>) -> bool {
    // An abort waits for delivery reports, but does not serve them.
    producer.purge(rdkafka::producer::PurgeConfig::default().queue());
    await_deliveries(producer);
    producer.abort_transaction(TIMEOUT).is_ok()
}

/// Fails if the error is a refusal that no retry can cure; otherwise gives it back.
fn denial(error: anyhow::Error) -> Result<anyhow::Error> {
    let code = match error.downcast_ref() {
        Some(KafkaError::Transaction(error)) => Some(error.code()),
        other => other.and_then(KafkaError::rdkafka_error_code),
    };
    if is_denied(code) { Err(error.context("cannot save a checkpoint")) } else { Ok(error) }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = ();

    /// A failed write fails its transaction, which does not say which record it was.
    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, record)) = result
            && error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge)
        {
            let (topic, size) = (record.topic(), record.payload_len());
            let key = String::from_utf8_lossy(record.key().unwrap_or_default());
            self.report(
                &format!("{key} has {size} bytes: raise max.message.bytes of {topic}"),
                false,
            );
        }
    }
}
