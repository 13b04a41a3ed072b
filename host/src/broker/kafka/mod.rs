//! Apache Kafka. The consumer group shares out the partitions, the committed offset is the cut,
//! and the ledger is a compacted topic that changes in the same transaction.

mod admin;
mod backlog;
mod browse;
mod client;
mod events;
mod feed;
mod fetched;
mod group;
mod hanging;
mod headers;
mod identity;
mod ledger;
mod phantoms;
mod pieces;
mod poller;
mod position;
mod publish;
mod restore;
mod session;
mod standing;
mod start;
mod topics;
mod transaction;
mod voucher;
mod waiting;
mod writer;

use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rdkafka::consumer::BaseConsumer;

use self::admin::Admin;
pub use self::client::Clients;
use self::client::Reporter;
pub use self::fetched::Queue;
use self::publish::Publisher;
use super::{Broker, Finding, Letter, Link, Pace};
use crate::config::{Config, Destination, KafkaConfig};
use crate::ledger::Record;
use crate::model::{Message, Partition};

pub struct Kafka {
    config: Arc<Config>,
    clients: Arc<Clients>,
    admin: Arc<Admin>,
    publisher: Publisher,
}

impl Kafka {
    /// Connects to nothing yet.
    pub fn open(config: &Config, kafka: &KafkaConfig) -> Result<Self> {
        let clients = Arc::new(Clients::new(&config.name, kafka));
        Ok(Self {
            config: Arc::new(config.clone()),
            admin: Admin::new(&clients)?,
            publisher: Publisher::new(Arc::clone(&clients)),
            clients,
        })
    }
}

impl Broker for Kafka {
    fn pace(&self) -> Pace {
        Pace {
            checkpoint_every: 200,
            checkpoint_after: usize::MAX,
            hold_limit: None,
            ledger_capacity: usize::MAX,
        }
    }

    fn prepare(&self, create: bool) -> BoxFuture<'_, Result<Vec<Finding>>> {
        Box::pin(async move {
            if !create {
                // Some properties reach only a member. It joins nothing unless it subscribes.
                let member = self.clients.member(self.config.handler.drain_timeout);
                blocking(move || {
                    client::create::<BaseConsumer<_>, _>(&member, Reporter::default()).map(drop)
                })
                .await?;
            }
            topics::prepare(&self.admin, &self.config, create).await
        })
    }

    fn consume(&self, link: Link) -> BoxFuture<'_, Result<()>> {
        session::run(self, link).boxed()
    }

    fn publish<'a>(
        &'a self,
        to: &'a Destination,
        letters: &'a [Letter],
    ) -> BoxFuture<'a, Vec<Result<()>>> {
        Box::pin(async move {
            let topic = to.name().expect("a Kafka route names a topic");
            let results = self.publisher.letters(topic, letters).await;
            if results.iter().any(publish::lacks_topic) {
                // The next try finds it; if it cannot be made, the results already say why.
                let _ = topics::prepare(&self.admin, &self.config, true).await;
            }
            results
        })
    }

    fn partitions(&self) -> BoxFuture<'_, Result<Vec<Arc<Partition>>>> {
        Box::pin(async move {
            let mut all = Vec::new();
            for source in &self.config.source.names {
                let count = self.admin.require(source).await?.partitions;
                all.extend((0..count).map(|index| Partition::new(source, index)));
            }
            Ok(all)
        })
    }

    fn backlog<'a>(
        &'a self,
        partitions: &'a [Arc<Partition>],
    ) -> BoxFuture<'a, Result<Vec<Option<u64>>>> {
        let (clients, partitions) = (Arc::clone(&self.clients), partitions.to_vec());
        blocking(move || backlog::read(&clients, &partitions)).boxed()
    }

    fn read_ledgers<'a>(
        &'a self,
        partitions: &'a [Arc<Partition>],
        visit: &'a mut (dyn FnMut(&Arc<Partition>, Record) -> Result<()> + Send),
    ) -> BoxFuture<'a, Result<()>> {
        ledger::read(self, partitions, visit).boxed()
    }

    fn browse<'a>(
        &'a self,
        name: &'a str,
        visit: &'a mut (dyn FnMut(Message) -> Result<()> + Send),
    ) -> BoxFuture<'a, Result<()>> {
        browse::topic(self, name, visit).boxed()
    }

    fn append<'a>(
        &'a self,
        partition: &'a Partition,
        records: Vec<Record>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let topic = self.config.ledger_name(&partition.source);
            self.publisher.records(&topic, partition.index, &records).await
        })
    }
}

/// Runs one of librdkafka's blocking calls off the async threads.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and this task with it.
        Err(_) => std::future::pending().await,
    }
}
