//! Queries and commands on a consumer's ledgers, for the command line and the console.
//!
//! Everything here goes through the broker, so it covers every host and needs none to be running.
//! It returns data and prints nothing. A change is planned first, so that the caller can ask.

mod apply;
mod cause;
mod control;
mod digest;
mod eject;
mod filter;
mod import;
mod letters;
mod plan;
mod spool;
mod status;
mod survey;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use anyhow::{Result, bail};

pub use apply::{Pacing, Progress, Stop};
pub use cause::Group;
pub use control::Delivery;
pub use digest::Digest;
pub use eject::Ejection;
pub use filter::{Filter, StatusRange};
pub use import::{Found, Import};
pub use letters::Listing;
pub use plan::{Plan, Selection, Verb};
pub use status::{HostStatus, Overview, SourceStatus};
pub use survey::{Counts, Queued};
pub use view::{Detail, ErrorView, FailureView, Moment, Summary};

use crate::broker::Broker;
use crate::config::Config;
use crate::model::Partition;

/// One consumer's ledgers.
#[derive(Clone)]
pub struct Triage {
    config: Arc<Config>,
    broker: Arc<dyn Broker>,
}

impl Triage {
    pub fn new(config: Config, broker: Arc<dyn Broker>) -> Self {
        Self { config: Arc::new(config), broker }
    }

    pub fn consumer(&self) -> &str {
        &self.config.name
    }

    /// The partitions of `source`, or of every source.
    async fn scope(&self, source: Option<&str>) -> Result<Scope> {
        let names = &self.config.source.names;
        if let Some(unknown) = source.filter(|source| !names.iter().any(|name| name == source)) {
            bail!(
                "{unknown} is not a source of {}: it reads {}",
                self.config.name,
                names.join(", ")
            );
        }
        let mut all = self.broker.partitions().await?;
        all.retain(|partition| source.is_none_or(|source| partition.source == source));
        all.sort();
        Ok(all)
    }

    /// The partitions that can hold messages with these ids.
    async fn scope_of(&self, ids: &[String]) -> Result<Scope> {
        let all = self.scope(None).await?;
        let may_hold = |partition: &&Arc<Partition>| {
            // Only where a source is one partition can an id be the publisher's own.
            let prefix = match siblings(&all, partition) {
                1 => format!("{}/", partition.source),
                _ => format!("{partition}/"),
            };
            ids.iter().any(|id| id.starts_with(&prefix))
        };
        Ok(all.iter().filter(may_hold).cloned().collect())
    }
}

/// Partitions, sorted.
type Scope = Vec<Arc<Partition>>;

/// How many of `all` belong to the source of `partition`.
fn siblings(all: &[Arc<Partition>], partition: &Partition) -> u32 {
    all.iter().filter(|other| other.source == partition.source).count() as u32
}

pub(crate) fn now() -> crate::model::Millis {
    std::time::UNIX_EPOCH.elapsed().map_or(0, crate::model::time::millis)
}
