//! A retry and dead-letter engine for Kafka and RabbitMQ, steered by WebAssembly policies.

#[doc(hidden)]
pub mod broker;
mod cache;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
mod console;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod handler;
#[doc(hidden)]
pub mod ledger;
#[doc(hidden)]
pub mod model;
#[cfg(test)]
mod mutate;
#[doc(hidden)]
pub mod observe;
#[doc(hidden)]
pub mod offline;
#[doc(hidden)]
pub mod policy;
mod runtime;
mod secrets;
#[doc(hidden)]
pub mod triage;

pub use config::{Config, ConfigError};
pub use handler::Handler;
pub use model::{Details, Error, ErrorKind, Headers, Message};
pub use runtime::{Consumer, Summary};
