//! A retry and dead-letter engine for Kafka and RabbitMQ, steered by WebAssembly policies.
//!
//! A [`Consumer`] reads the sources that a [`Config`] names, and calls a [`Handler`] with each
//! [`Message`]: many keys at once, each key in order. When a call returns an [`Error`], the
//! config's policy retries the message, pauses the source, or dead-letters it. All state is kept in
//! the broker, where the `retake` command can inspect and redrive it.
//!
//! ```no_run
//! use retake::{Config, Consumer, Error, Message};
//!
//! async fn charge(message: Message) -> Result<(), Error> {
//!     let order: serde_json::Value = message.json()?;
//!     let amount = order["amount"].as_u64().ok_or_else(|| Error::permanent("no amount"))?;
//!     println!("charged {amount} for {}", message.id());
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     Consumer::new(Config::load("retake.toml")?).run(charge).await?;
//!     Ok(())
//! }
//! ```
//!
//! ```toml
//! name = "billing"
//!
//! [source]
//! kind = "kafka"
//! brokers = "localhost:9092"
//! topics = ["orders"]
//! ```
//!
//! Delivery is at least once, so make a handler idempotent by [`Message::id`]. Logs go through
//! `tracing`: install a subscriber to see them.
//!
//! # Features
//!
//! All are on by default. A config that names a broker that was left out is refused.
//!
//! | Feature | Adds |
//! |---|---|
//! | `kafka` | Kafka, through librdkafka, which needs `make`, OpenSSL and zlib |
//! | `rabbitmq` | RabbitMQ |
//! | `local` | Files in place of a broker, for tests, with SQLite |
//! | `cli` | The `retake` binary and its console; turns on `local` |

#![cfg_attr(
    not(all(feature = "cli", feature = "kafka", feature = "rabbitmq")),
    allow(unused, reason = "shared code that only a left-out part calls")
)]

mod broker;
mod cache;
#[cfg(feature = "cli")]
mod cli;
mod config;
#[cfg(feature = "cli")]
mod console;
mod engine;
mod foreign;
mod handler;
#[doc(hidden)]
pub mod internals;
#[cfg(test)]
mod layers;
mod ledger;
mod model;
#[cfg(test)]
mod mutate;
mod observe;
#[cfg(feature = "cli")]
mod offline;
mod policy;
mod recording;
mod runtime;
mod secrets;
#[cfg(feature = "cli")]
mod triage;

pub use config::{Config, ConfigError};
pub use handler::Handler;
pub use model::{Details, Error, ErrorKind, Headers, Message};
pub use runtime::{Consumer, Summary};
