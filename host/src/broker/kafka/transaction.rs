//! A transactional producer.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig,
};
use rdkafka::{Message as _, TopicPartitionList};

use super::client::{Clients, Reporter, TIMEOUT, create};
use super::pieces::{Name, PIECE, Stored};
use super::receipt::Receipt;

/// Bytes of a partition that librdkafka may hold its own copy of.
const UNSENT: usize = 2 << 20;

#[derive(Clone)]
pub(super) struct Transactor(Arc<BaseProducer<Reporter>>);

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
        Ok(Self(Arc::new(producer)))
    }

    pub fn serve_events(&self) {
        self.0.poll(Duration::ZERO);
    }

    pub fn begin(&self) -> Result<()> {
        Ok(self.0.begin_transaction()?)
    }

    /// The receipt goes first, so that the start of an open transaction says whose it is.
    pub fn write(&self, topic: &str, index: u32, receipt: &Receipt, rest: &[Stored]) -> Result<()> {
        let first = (Name::Receipt, Some(receipt.to_string().into()));
        let (mut key, mut unsent) = (String::new(), 0);
        for (name, value) in [&first].into_iter().chain(rest) {
            key.clear();
            write!(key, "{name}")?;
            let record = BaseRecord::to(topic).partition(index as i32).key(&key);
            let sent = self.0.send(BaseRecord { payload: value.as_deref(), ..record });
            sent.map_err(|(error, _)| error).with_context(|| format!("cannot write to {topic}"))?;
            unsent += value.as_ref().map_or(0, |value| value.len());
            if unsent > UNSENT {
                self.await_deliveries();
                unsent = 0;
            }
        }
        Ok(())
    }

    /// Follows the writes, so that the ledger also names whoever has an offset pending.
    pub fn add_offsets(
        &self,
        offsets: TopicPartitionList,
        generation: ConsumerGroupMetadata,
    ) -> Result<()> {
        self.await_deliveries();
        // librdkafka waits for this call without a limit, and after a cut connection it can far
        // outlast its timeout. So it gets a thread that can be left behind. That thread never
        // commits, and the next producer fences it.
        let (producer, (done, outcome)) = (Arc::clone(&self.0), channel());
        let send =
            move || done.send(producer.send_offsets_to_transaction(&offsets, &generation, TIMEOUT));
        let thread = std::thread::Builder::new().name("retake-offsets".into());
        thread.spawn(send).context("cannot start a thread")?;
        Ok(outcome.recv_timeout(TIMEOUT).context("Kafka did not take the offsets in time")??)
    }

    pub fn commit(&self) -> Result<()> {
        Ok(self.0.commit_transaction(TIMEOUT)?)
    }

    /// If this fails, the producer is of no more use.
    pub fn abort(&self) -> Result<()> {
        // An abort waits for delivery reports, but does not serve them.
        self.0.purge(PurgeConfig::default().queue());
        self.await_deliveries();
        Ok(self.0.abort_transaction(TIMEOUT)?)
    }

    /// The crate's own flush would wait in steps of 100 ms.
    fn await_deliveries(&self) {
        let started = Instant::now();
        while self.0.in_flight_count() > 0 && started.elapsed() < TIMEOUT {
            self.0.poll(Duration::from_millis(1));
        }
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
