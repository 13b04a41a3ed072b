//! The measured side: one run of one contender, in a process of its own.

mod bare;
mod command;
mod decision;
mod delay;
mod library;

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::meter::Sample;
use crate::row::{Broker, Contender, Work};
use crate::rows;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub row: String,
    pub scale: f64,
    pub contender: Contender,
    /// The broker's.
    pub address: String,
    /// The HTTP server's address.
    pub server: String,
    /// The topic or queue.
    pub source: String,
    /// The consumer group.
    pub name: String,
    /// A folder for this run alone.
    pub dir: PathBuf,
    /// More librdkafka settings.
    pub properties: Vec<(String, String)>,
    /// More lines of retake's config.
    pub config: Vec<String>,
}

impl Job {
    #[tokio::main]
    pub async fn run(&self) -> Result<Sample> {
        let row = rows::all(self.scale).into_iter().find(|row| row.name == self.row);
        let row = &row.with_context(|| format!("there is no row {}", self.row))?;
        match (self.contender, row.work) {
            (Contender::Bare, Work::Decide(_)) => decision::empty_call(row),
            (Contender::Bare, Work::Restore(held)) => bare::ledger(self, held),
            (Contender::Bare, Work::Http) => bare::http(self, row).await,
            (Contender::Bare, _) if !row.delay.is_zero() => bare::sleepers(row).await,
            (Contender::Bare, _) if row.broker == Broker::Kafka => bare::kafka(self, row),
            (Contender::Bare, _) => bare::rabbitmq(self, row).await,
            (_, Work::Decide(rules)) => decision::standard(row, rules),
            (_, Work::Command(line)) => command::run(self, line),
            (_, Work::Park(held)) => library::park(self, row, held).await,
            (_, Work::Restore(held)) => library::restore(self, row, held).await,
            (_, Work::Idle) => library::idle(self, row).await,
            _ => library::consume(self, row).await,
        }
    }
}
