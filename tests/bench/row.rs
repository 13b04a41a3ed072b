//! The description of one piece of work, and of who can do it.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::data::Data;

/// Every contender's wait before a retry. It is short so that the work, not the wait, is measured.
pub const BACKOFF: Duration = Duration::from_millis(10);
/// Every contender's RabbitMQ prefetch, which is retake's default.
pub const PREFETCH: u16 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Bare,
    Retake,
    /// A command on ten times its usual input
    Tenfold,
    SpringKafka,
    SpringRetryTopics,
    ParallelConsumer,
    SpringAmqp,
}

impl Contender {
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Bare | Self::Retake | Self::Tenfold)
    }
}

impl std::fmt::Display for Contender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Broker {
    Kafka,
    RabbitMq { queue_type: &'static str },
    Local,
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Faults {
    None,
    /// 10% of messages fail once, and 0.1% are poison.
    Messages {
        park: bool,
    },
    /// 1% of keys always fail.
    Keys,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// Handles a backlog as fast as it can.
    Backlog,
    /// The same, by a POST for each message.
    Http,
    /// Handles messages as they are sent.
    Steady { per_second: u32 },
    /// Starts, and handles a few messages.
    Start,
    /// Handles a few messages, and then waits for more.
    Idle,
    /// Moves these to the ledger, as the first of each key is poison.
    Park(Data),
    /// Reads a ledger that holds these.
    Restore(Data),
    /// Handles a backlog while the ledger holds these.
    Beside(Data),
    /// Asks `standard`, which has 200 rules on this field, or none.
    Decide(Option<Field>),
    /// Runs `retake` with these arguments, on as many dead letters as the row has messages.
    Command(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Status,
    Type,
    Header,
    Message,
}

#[derive(Clone)]
pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub contenders: &'static [Contender],
    pub broker: Broker,
    pub work: Work,
    pub data: Data,
    /// A peer gets this many times the messages, where a JVM would not warm up on fewer.
    pub peer_scale: u32,
    pub faults: Faults,
    pub concurrency: usize,
    /// How long a call waits.
    pub delay: Duration,
    /// More of retake's config, with dotted keys.
    pub config: String,
}

impl Row {
    pub fn as_run_by(&self, contender: Contender) -> Self {
        let times = if contender.is_peer() { self.peer_scale } else { 1 };
        Self { data: Data { messages: self.data.messages * times, ..self.data }, ..self.clone() }
    }
}
