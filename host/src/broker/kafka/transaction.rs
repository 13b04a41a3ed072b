//! A transactional producer.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig,
};
use rdkafka::{Message as _, TopicPartitionList};

use super::admin::refresh;
use super::client::{Clients, Reporter, TIMEOUT, create};
use super::pieces::{Name, PIECE, Stored};
use super::voucher::Voucher;

/// Bytes of a partition that librdkafka may hold its own copy of.
const UNSENT: usize = 2 << 20;

#[derive(Clone)]
pub(super) struct Transactor {
    producer: Arc<BaseProducer<Reporter>>,
    /// It could not abort.
    spent: Arc<AtomicBool>,
}

impl Transactor {
    /// Ends whatever an earlier producer with this id was doing.
    pub fn start(clients: &Clients, transactional_id: &str) -> Result<Self> {
        let mut config = clients.producer();
        config.set("transactional.id", transactional_id);
        config.set("delivery.report.only.error", "true");
        if !clients.config.properties.contains_key("batch.size") {
            // A batch counts against a topic's limit as a whole, and every ledger has this much room.
            config.set("batch.size", PIECE.to_string());
        }
        if config.get("transaction.timeout.ms").is_none() {
            // A dead host's open transaction holds up its successor for this long.
            config.set("transaction.timeout.ms", "10000");
        }
        let producer: BaseProducer<Reporter> = create(&config, Reporter::default())?;
        producer.init_transactions(TIMEOUT).context("cannot start transactions")?;
        Ok(Self { producer: Arc::new(producer), spent: Arc::default() })
    }

    pub fn is_usable(&self) -> bool {
        !self.spent.load(Relaxed)
    }

    /// Commits what `work` does, or aborts it.
    pub fn transact(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let commit = || Ok(self.producer.commit_transaction(TIMEOUT)?);
        let outcome = self.begin().and_then(|()| work()).and_then(|()| commit());
        self.spent.store(outcome.is_err() && self.abort().is_err(), Relaxed);
        outcome
    }

    pub fn begin(&self) -> Result<()> {
        Ok(self.producer.begin_transaction()?)
    }

    /// The voucher goes first, so that the start of an open transaction says whose it is.
    pub fn write(&self, topic: &str, index: u32, voucher: &Voucher, rest: &[Stored]) -> Result<()> {
        let first = (Name::Voucher, Some(voucher.to_string().into()));
        let (mut key, mut unsent) = (String::new(), 0);
        for (name, value) in [&first].into_iter().chain(rest) {
            key.clear();
            write!(key, "{name}")?;
            let send = || {
                let record = BaseRecord::to(topic).partition(index as i32).key(&key);
                let sent = self.producer.send(BaseRecord { payload: value.as_deref(), ..record });
                sent.map_err(|(error, _)| error).with_context(|| format!("cannot write to {topic}"))
            };
            send().or_else(|error| {
                refresh(self.producer.client(), topic, error).and_then(|()| send())
            })?;
            unsent += value.as_ref().map_or(0, |value| value.len());
            if unsent > UNSENT {
                self.serve_events();
                unsent = 0;
            }
        }
        Ok(())
    }

    /// Follows the writes, so that the ledger shows and names whoever may yet commit to it.
    pub fn add_offsets(
        &self,
        offsets: TopicPartitionList,
        generation: &Arc<ConsumerGroupMetadata>,
    ) -> Result<()> {
        ensure!(self.serve_events(), "Kafka did not take the ledger's records in time");
        // librdkafka waits for this call without a limit, and after a cut connection it can far
        // outlast its timeout. So it gets a thread that can be left behind. That thread never
        // commits, and the next producer fences it.
        let (producer, (done, outcome)) = (Arc::clone(&self.producer), channel());
        let generation = Arc::clone(generation);
        let send =
            move || done.send(producer.send_offsets_to_transaction(&offsets, &generation, TIMEOUT));
        let thread = std::thread::Builder::new().name("retake-offsets".into());
        thread.spawn(send).context("cannot start a thread")?;
        Ok(outcome.recv_timeout(TIMEOUT).context("Kafka did not take the offsets in time")??)
    }

    pub fn abort(&self) -> Result<()> {
        // An abort waits for delivery reports, but does not serve them.
        self.producer.purge(PurgeConfig::default().queue());
        self.serve_events();
        Ok(self.producer.abort_transaction(TIMEOUT)?)
    }

    /// Also waits for every delivery, and says whether all came. The crate's own flush would wait in
    /// steps of 100 ms.
    pub fn serve_events(&self) -> bool {
        let started = Instant::now();
        while self.producer.in_flight_count() > 0 {
            if started.elapsed() >= TIMEOUT {
                return false;
            }
            self.producer.poll(Duration::from_millis(1));
        }
        true
    }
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
