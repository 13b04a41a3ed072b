//! What retake's own binary, test suite and benchmarks reach. Any release may change it.
//!
//! Names are listed one by one, so that the compiler still finds dead code in their modules.

#[cfg(feature = "cli")]
pub use crate::cli::main;

pub mod broker {
    #[cfg(feature = "kafka")]
    pub use crate::broker::kafka::{Clients, Queue};
    #[cfg(feature = "rabbitmq")]
    pub use crate::broker::rabbitmq::{Dialer, REST_PER_PREFETCH, Siphon, Unpacker};
    pub use crate::broker::{Broker, Event, Intake, Letter, Link, Pace, Request, Severity, open};
}

pub mod config {
    pub use crate::config::{Destination, HttpConfig, KafkaConfig, RabbitConfig};
}

pub mod engine {
    pub use crate::engine::{Call, CallId, Copies, Effects, Engine, Notice, Settings};
}

pub mod handler {
    pub use crate::handler::http::HttpHandler;
}

pub mod ledger {
    pub use crate::ledger::{
        Checkpoint, Command, Death, Entry, History, Key, Lease, Order, Owner, Record, Shelf, State,
        Status, Target, Ticket,
    };
}

pub mod model {
    pub use crate::model::{
        Action, Decision, Error, ErrorKind, Failure, KeySource, Message, Millis, Ordering,
        Partition, Parts, Then, Verdict, time,
    };
}

pub mod policy {
    pub use crate::policy::{Module, Policy, Reads, check, limits, shipped};
}

pub mod recording {
    pub use crate::recording::Line;
}
