//! RabbitMQ, over AMQP 0-9-1.
//!
//! Each source queue has a ledger queue with a single active consumer. That consumer owns the
//! source, and keeps the ledger's live records unacknowledged, so that they pass to the next
//! owner when it goes.

mod browse;
mod budget;
mod connect;
mod convert;
mod copy;
mod frame;
mod hand;
mod holdings;
mod member;
mod mend;
mod outflow;
mod owner;
mod properties;
mod publish;
mod read;
mod rest;
mod seat;
mod share;
mod siphon;
mod size;
mod socket;
mod subscription;
mod sweep;
mod tap;
#[cfg(test)]
mod tests;
mod topology;
mod wire;

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

pub use self::connect::Dialer;
pub use self::convert::Unpacker;
use self::publish::Publisher;
pub use self::siphon::Siphon;
use self::size::SizeLimit;
use self::sweep::Copies;
pub use self::tap::REST_PER_PREFETCH;
use super::{Broker, Finding, Letter, Link, Pace};
use crate::cache::Cache;
use crate::config::{Config, Destination, LedgerConfig, RabbitConfig};
use crate::ledger::{Record, Shelf};
use crate::model::time::millis;
use crate::model::{Message, Partition};

/// The ledger messages at which intake stops. A consumer can hold 65,535; the rest is room for
/// the largest prefetch of messages that are split in three, and for commands.
const CAPACITY: usize = 58_000;
/// The ledger messages past which a checkpoint is refused. A ledger that its consumer cannot hold
/// whole could never be restored.
const CEILING: usize = 65_000;

pub struct RabbitMq {
    site: Arc<Site>,
    publisher: Publisher,
}

/// What every task needs.
struct Site {
    config: Config,
    rabbit: RabbitConfig,
    dialer: Dialer,
    copies: Copies,
    size_limit: SizeLimit,
}

impl Site {
    fn max_entries(&self) -> usize {
        self.config.ledger.max_entries.min(CAPACITY)
    }

    /// Room for one ledger's values. The engine has its own copy, so this gets less memory.
    fn shelf(&self) -> Box<dyn Shelf> {
        let memory = self.config.ledger.memory / 4 / self.config.source.names.len();
        let budget = LedgerConfig { memory, ..self.config.ledger.clone() };
        let once = std::sync::Once::new();
        Box::new(Cache::new(&budget, move |dir, error| {
            once.call_once(
                || tracing::error!(?dir, %error, "the ledger's cache cannot be written"),
            );
        }))
    }

    /// The same for every subscription, so that each is sent all that the one before it gave back.
    /// A crash then leaves a quorum queue in order.
    fn prefetch(&self) -> usize {
        self.rabbit.prefetch.min(self.max_entries())
    }
}

impl RabbitMq {
    /// Reads the certificates, but does not connect.
    pub fn open(config: &Config, rabbit: &RabbitConfig) -> Result<Self> {
        let site = Site {
            dialer: Dialer::new(&config.name, rabbit)?,
            config: config.clone(),
            rabbit: rabbit.clone(),
            copies: Copies::default(),
            size_limit: SizeLimit::new(),
        };
        Ok(Self { site: Arc::new(site), publisher: Publisher::default() })
    }
}

impl Broker for RabbitMq {
    fn pace(&self) -> Pace {
        Pace {
            checkpoint_every: 20,
            checkpoint_after: self.site.prefetch().div_ceil(4),
            hold_limit: Some(millis(self.site.rabbit.hold_limit)),
            ledger_capacity: CAPACITY,
        }
    }

    fn prepare(&self, create: bool) -> BoxFuture<'_, Result<Vec<Finding>>> {
        Box::pin(topology::prepare(&self.site, create))
    }

    fn consume(&self, link: Link) -> BoxFuture<'_, Result<()>> {
        Box::pin(member::serve(&self.site, link))
    }

    fn publish<'a>(
        &'a self,
        to: &'a Destination,
        letters: &'a [Letter],
    ) -> BoxFuture<'a, Vec<Result<()>>> {
        Box::pin(self.publisher.copy(&self.site, to, letters))
    }

    fn partitions(&self) -> BoxFuture<'_, Result<Vec<Arc<Partition>>>> {
        let queues = self.site.config.source.names.iter();
        Box::pin(async { Ok(queues.map(|queue| Partition::new(queue, 0)).collect()) })
    }

    fn backlog<'a>(
        &'a self,
        partitions: &'a [Arc<Partition>],
    ) -> BoxFuture<'a, Result<Vec<Option<u64>>>> {
        Box::pin(read::backlog(&self.site, partitions))
    }

    fn read_ledgers<'a>(
        &'a self,
        partitions: &'a [Arc<Partition>],
        visit: &'a mut (dyn FnMut(&Arc<Partition>, Record) -> Result<()> + Send),
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            for partition in partitions {
                let mut visit = |record| visit(partition, record);
                read::ledger(&self.site, &partition.source, &mut visit).await?;
            }
            Ok(())
        })
    }

    fn browse<'a>(
        &'a self,
        name: &'a str,
        visit: &'a mut (dyn FnMut(Message) -> Result<()> + Send),
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(browse::queue(&self.site, name, visit))
    }

    fn append<'a>(
        &'a self,
        partition: &'a Partition,
        records: Vec<Record>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.publisher.append(&self.site, &partition.source, records))
    }
}
