//! Where messages come from and where state is kept. Brokers know nothing of retries.

#[cfg(feature = "kafka")]
pub mod kafka;
mod link;
#[cfg(feature = "local")]
pub mod local;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

pub use link::{Event, Intake, Link, Request};

use crate::config::{BrokerConfig, Config, Destination};
use crate::ledger::Record;
use crate::model::{Message, Millis, Partition};

/// The broker that a config names.
pub fn open(config: &Config) -> Result<Arc<dyn Broker>> {
    Ok(match &config.source.broker {
        #[cfg(feature = "kafka")]
        BrokerConfig::Kafka(kafka) => Arc::new(kafka::Kafka::open(config, kafka)?),
        #[cfg(feature = "rabbitmq")]
        BrokerConfig::RabbitMq(rabbit) => Arc::new(rabbitmq::RabbitMq::open(config, rabbit)?),
        #[cfg(feature = "local")]
        BrokerConfig::Local { .. } => Arc::new(local::Local::open(config)?),
        #[allow(unreachable_patterns)]
        _ => unreachable!("the config's loader refuses a broker that is left out"),
    })
}

/// A source of messages, with a ledger for each of its partitions.
pub trait Broker: Send + Sync {
    /// How the engine should pace itself on this broker.
    fn pace(&self) -> Pace;

    /// Checks the sources, ledgers and routes. With `create`, makes what retake owns if it is
    /// missing. An error means that the broker could not be asked.
    fn prepare(&self, create: bool) -> BoxFuture<'_, Result<Vec<Finding>>>;

    /// Takes a share of the partitions and serves `link` until its requests end. Outages are
    /// ridden out; an error is one that no retry can cure.
    fn consume(&self, link: Link) -> BoxFuture<'_, Result<()>>;

    /// Writes letters, and gives one result for each, within a bounded time. `Ok` means that the
    /// broker has confirmed it.
    fn publish<'a>(
        &'a self,
        to: &'a Destination,
        letters: &'a [Letter],
    ) -> BoxFuture<'a, Vec<Result<()>>>;

    /// Every partition of every source, whoever owns it.
    fn partitions(&self) -> BoxFuture<'_, Result<Vec<Arc<Partition>>>>;

    /// For each of `partitions`, the messages that the source still has for this consumer, where
    /// the broker can say.
    fn backlog<'a>(
        &'a self,
        partitions: &'a [Arc<Partition>],
    ) -> BoxFuture<'a, Result<Vec<Option<u64>>>>;

    /// Reads the ledgers of `partitions` as they stand, whether or not a host is running. Within
    /// a partition, a later record replaces an earlier one with the same key.
    fn read_ledgers<'a>(
        &'a self,
        partitions: &'a [Arc<Partition>],
        visit: &'a mut (dyn FnMut(&Arc<Partition>, Record) -> Result<()> + Send),
    ) -> BoxFuture<'a, Result<()>>;

    /// Reads what any topic, queue or file holds now, in order, and leaves it there.
    fn browse<'a>(
        &'a self,
        name: &'a str,
        visit: &'a mut (dyn FnMut(Message) -> Result<()> + Send),
    ) -> BoxFuture<'a, Result<()>>;

    /// Adds commands to a ledger, durably and in order, for its present or next owner.
    fn append<'a>(
        &'a self,
        partition: &'a Partition,
        records: Vec<Record>,
    ) -> BoxFuture<'a, Result<()>>;
}

/// The numbers in which brokers differ.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// The least time between two checkpoints of a lease.
    pub checkpoint_every: Millis,
    /// Checkpoint sooner once this many messages have been taken up since the last one.
    pub checkpoint_after: usize,
    /// The longest that a message may stay unacknowledged before it moves to the ledger. With a
    /// limit, the engine takes all intake at once, so the broker must bound it.
    pub hold_limit: Option<Millis>,
    /// The entries that one partition's ledger can hold.
    pub ledger_capacity: usize,
}

/// A copy of a message, for a route.
#[derive(Debug, Clone)]
pub struct Letter {
    pub message: Message,
    /// Added to the message's own headers, replacing any of the same name. The most needed come
    /// first: a broker that runs out of room may drop from the end.
    pub headers: Vec<(String, Vec<u8>)>,
    /// The ledger entry that it is a copy of, if it is to go when that does.
    pub seq: Option<u64>,
}

/// One line of `retake check`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub text: String,
    /// For something missing or wrong: how to define it by hand.
    pub definition: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Ok,
    /// Missing, and `retake run` will create it.
    Missing,
    Warning,
    /// A guarantee would not hold: `retake run` refuses to start.
    Error,
}

impl Finding {
    pub fn new(severity: Severity, text: impl Into<String>) -> Self {
        Self { severity, text: text.into(), definition: None }
    }

    #[must_use]
    pub fn defined_by(self, definition: String) -> Self {
        Self { definition: Some(definition), ..self }
    }
}
