//! The measured side: one run of one contender, in a process of its own.

mod bare;
mod library;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::meter::Sample;
use crate::rows::{self, Contender, Row};

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub row: String,
    pub scale: f64,
    pub contender: Contender,
    /// The broker.
    pub address: String,
    /// The topic or queue.
    pub source: String,
    /// The consumer group.
    pub name: String,
    /// More librdkafka settings.
    pub properties: Vec<(String, String)>,
}

impl Job {
    fn row(&self) -> Result<Row> {
        let row = rows::all(self.scale).into_iter().find(|row| row.name == self.row);
        row.with_context(|| format!("there is no row {}", self.row))
    }

    #[tokio::main]
    pub async fn run(&self) -> Result<Sample> {
        let row = self.row()?;
        match self.contender {
            Contender::Bare => bare::kafka(self, &row),
            Contender::Retake => library::consume(self, &row).await,
        }
    }
}
