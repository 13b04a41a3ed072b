//! Makes every commit. A checkpoint that changes a ledger is a transaction, with an offset for
//! each partition that it touches: without one, the group would not fence a former owner's writes.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rdkafka::consumer::{CommitMode, Consumer, ConsumerGroupMetadata};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use tracing::{debug, warn};

use super::admin::Admin;
use super::client::{Clients, code_of, is_denied};
use super::group::{Holding, Member};
use super::identity::Identity;
use super::pieces::Stored;
use super::transaction::Transactor;
use super::voucher::Voucher;
use super::{Kafka, hanging};
use crate::broker::Event;
use crate::config::Config;
use crate::ledger::Checkpoint;

/// Bytes at which a transaction takes no more checkpoints.
const TRANSACTION_BYTES: usize = 16 << 20;
/// After this many failures a checkpoint goes alone, in case it is what fails the others.
const ALONE_AFTER: u32 = 3;
/// How long the ledger may take to show that a transaction has ended.
const SETTLE: Duration = Duration::from_secs(2);
/// How often an idle producer's events are served.
const IDLE: Duration = Duration::from_secs(5);

pub(super) struct Writer {
    config: Arc<Config>,
    clients: Arc<Clients>,
    admin: Arc<Admin>,
    member: Arc<Member>,
    /// The same for every producer of this member, so that a new one ends its predecessor's work.
    transactional_id: String,
    producer: Option<Transactor>,
    pending: Vec<Pending>,
}

struct Pending {
    /// Without its records, which are in `stored`.
    checkpoint: Checkpoint,
    stored: Vec<Stored>,
    holding: Arc<Holding>,
    failures: u32,
    due: Instant,
}

impl Writer {
    pub fn new(kafka: &Kafka, member: Arc<Member>) -> Self {
        let prefix = kafka.clients.transactional_prefix();
        Self {
            config: Arc::clone(&kafka.config),
            clients: Arc::clone(&kafka.clients),
            admin: Arc::clone(&kafka.admin),
            member,
            transactional_id: format!("{prefix}{:016x}", fastrand::u64(..)),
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
                    self.producer.as_ref().map(Transactor::serve_events);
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
            let stored = holding.splitter.split(std::mem::take(&mut checkpoint.records));
            let due = Instant::now();
            self.pending.push(Pending { checkpoint, stored, holding, failures: 0, due });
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
        group.standing().unanswered.get_or_insert_with(Instant::now);
        let committing = group.committing.lock().unwrap_or_else(PoisonError::into_inner);
        // The generation is taken first: whatever is still owned after that was owned in it.
        let generation = self.member.group_metadata().context("the consumer has no group")?;
        let revoking = group.standing().revoking();
        batch.retain(|pending| group.find(pending.checkpoint.lease).is_some());
        // Until the poll thread hears of the loss, the generation may be one that Kafka never fences.
        let lost = self.member.assignment_lost();
        // A new id, or a generation that has overtaken a revoke, would pass the fence for
        // partitions that others have had since.
        let now = Identity::of(&self.member);
        let replaced = revoking.as_ref().is_some_and(|began| *began != now)
            || batch.iter().any(|each| now.id.is_empty() || each.holding.member != now.id);
        let outcome = if lost || replaced {
            Err(anyhow!("the group has dropped this host"))
        } else {
            self.commit(&batch, generation.into())
        };
        drop(committing);

        let Err(error) = outcome else {
            group.standing().unanswered = None;
            for Pending { checkpoint: Checkpoint { lease, cut, last, .. }, holding, .. } in batch {
                cut.inspect(|&cut| holding.saved.store(cut, Ordering::Relaxed));
                group.tell(Event::Saved { lease });
                if last {
                    group.give_up(lease);
                }
            }
            return Ok(());
        };
        let outlived = match code_of(&error) {
            Some(Code::UnknownMemberId) => true,
            Some(Code::IllegalGeneration) => revoking.is_some(),
            _ => replaced,
        };
        // The poll thread deals with a loss, unless it is waiting to hand a spent member's share over.
        if (outlived && !lost) || (lost && group.standing().is_spent()) {
            group.drop_out();
        }
        let error = format!("{:#}", denial(error)?);
        // A failure or two come with any rebalance.
        if batch.iter().any(|pending| pending.failures >= ALONE_AFTER) {
            warn!(partition = %batch[0].holding.partition, error, "a checkpoint failed, and will be sent again");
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

    fn commit(&mut self, batch: &[Pending], generation: Arc<ConsumerGroupMetadata>) -> Result<()> {
        let cuts = batch.iter().filter_map(|each| Some((each, each.checkpoint.cut?)));
        let mut offsets = TopicPartitionList::with_capacity(batch.len());
        for (each, cut) in cuts.clone() {
            add_offset(&mut offsets, &each.holding, cut, "")?;
        }
        // A plain commit can fail for some partitions and still report success. That only means
        // repeats after a crash, so it will do for all but the last checkpoint.
        let stored = |(each, _): &(&Pending, u64)| !each.stored.is_empty() || each.checkpoint.last;
        let changes: Vec<_> = cuts.filter(stored).collect();
        if changes.is_empty() {
            if offsets.count() > 0 {
                self.member.commit(&offsets, CommitMode::Sync)?;
            }
            return Ok(());
        }

        let producer = self.producer()?;
        // A commit would also commit whatever a failed try has left open.
        if changes.iter().any(|(each, _)| each.failures > 0)
            && let Some((ledger, indexes)) = self.find_open(&changes)?
        {
            self.producer = None;
            hanging::end(&self.clients, &self.admin, &ledger, &indexes)?;
            bail!("a transaction was left open in {ledger}");
        }
        producer.transact(|| self.store(&producer, &changes, &generation))?;
        // Kafka's word that it has committed is not enough: the ledger must show an end.
        if let Some((ledger, _)) = self.find_open(&changes)? {
            bail!("a transaction is still open in {ledger}");
        }
        // Only a host that took up our id could have made that end an abort, which fails this.
        producer.transact(|| producer.add_offsets(offsets, &generation))
    }

    fn store(
        &self,
        producer: &Transactor,
        changes: &[(&Pending, u64)],
        generation: &Arc<ConsumerGroupMetadata>,
    ) -> Result<()> {
        let mut offsets = TopicPartitionList::with_capacity(changes.len());
        for &(Pending { stored, holding, .. }, cut) in changes {
            let (partition, saved) = (&holding.partition, holding.saved.load(Ordering::Relaxed));
            let voucher = Voucher::new(cut, &self.transactional_id);
            let ledger = self.config.ledger_name(&partition.source);
            producer.write(&ledger, partition.index, &voucher, stored)?;
            add_offset(&mut offsets, holding, saved, &voucher.to_string())?;
        }
        producer.add_offsets(offsets, generation)
    }

    /// A ledger in which a transaction does not end, with the partitions that were looked at.
    fn find_open(&self, changes: &[(&Pending, u64)]) -> Result<Option<(String, Vec<u32>)>> {
        let mut ledgers = BTreeMap::<_, Vec<_>>::new();
        for (Pending { holding, .. }, _) in changes {
            let ledger = self.config.ledger_name(&holding.partition.source);
            ledgers.entry(ledger).or_default().push(holding.partition.index);
        }
        for (ledger, indexes) in ledgers {
            if !self.admin.settle(&ledger, &indexes, SETTLE)? {
                return Ok(Some((ledger, indexes)));
            }
        }
        Ok(None)
    }

    fn producer(&mut self) -> Result<Transactor> {
        let producer = match self.producer.take().filter(Transactor::is_usable) {
            Some(producer) => producer,
            None => Transactor::start(&self.clients, &self.transactional_id)?,
        };
        Ok(self.producer.insert(producer).clone())
    }
}

fn add_offset(list: &mut TopicPartitionList, of: &Holding, offset: u64, note: &str) -> Result<()> {
    let mut element = list.add_partition(&of.partition.source, of.partition.index as i32);
    element.set_metadata(note);
    Ok(element.set_offset(Offset::Offset(offset as i64))?)
}

/// Fails if the error is a refusal that no retry can cure; otherwise gives it back.
fn denial(error: anyhow::Error) -> Result<anyhow::Error> {
    if is_denied(code_of(&error)) {
        Err(error.context("cannot save a checkpoint"))
    } else {
        Ok(error)
    }
}
