//! `start = "latest"`. It is done once, by a commit, so it cannot skip anything later, as
//! `auto.offset.reset` would.

use std::sync::Arc;

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::admin::{bounds, list, offsets_in};
use super::client::{Reporter, TIMEOUT, create};
use super::{Kafka, blocking};
use crate::broker::Broker;
use crate::ledger::{Key, Record};
use crate::model::Partition;

/// Commits the present end of each topic that the group has never read.
pub(super) async fn skip_backlog(kafka: &Kafka) -> Result<()> {
    // A dead host's open transaction must not keep this one from starting.
    let consumer = Arc::new(create(&kafka.clients.uncommitted_reader(), Reporter::default())?);
    for partitions in kafka.partitions().await?.chunk_by(|a, b| a.source == b.source) {
        let topic = Arc::new(Topic {
            consumer: Arc::clone(&consumer),
            name: partitions[0].source.clone(),
            indexes: partitions.iter().map(|partition| partition.index).collect(),
        });
        let asked = Arc::clone(&topic);
        if !blocking(move || asked.has_offsets()).await?
            && !has_had_owner(kafka, partitions).await?
        {
            blocking(move || topic.commit_ends()).await?;
        }
    }
    Ok(())
}

/// Offsets expire, but an owner's status stays in the ledger.
async fn has_had_owner(kafka: &Kafka, partitions: &[Arc<Partition>]) -> Result<bool> {
    let mut found = false;
    let mut visit = |_: &Arc<Partition>, record: Record| {
        found |= record.key == Key::Status;
        Ok(())
    };
    kafka.read_ledgers(partitions, &mut visit).await?;
    Ok(found)
}

struct Topic {
    consumer: Arc<BaseConsumer<Reporter>>,
    name: String,
    indexes: Vec<u32>,
}

impl Topic {
    fn has_offsets(&self) -> Result<bool> {
        let Self { consumer, name, indexes } = self;
        let reply = consumer.committed_offsets(list(name, indexes, Offset::Invalid), TIMEOUT)?;
        Ok(offsets_in(&reply, name, indexes)?.iter().any(Option::is_some))
    }

    fn commit_ends(&self) -> Result<()> {
        let Self { consumer, name, indexes } = self;
        let mut ends = TopicPartitionList::new();
        for (index, end) in indexes.iter().zip(bounds(&**consumer, name, indexes, Offset::End)?) {
            ends.add_partition_offset(name, *index as i32, Offset::Offset(end as i64))?;
        }
        // Another host may have done it meanwhile, and joined.
        match consumer.commit(&ends, CommitMode::Sync) {
            Err(error) if !self.has_offsets()? => Err(error).with_context(|| {
                format!("cannot start {name} at its end: stop the group's other hosts first")
            }),
            _ => Ok(()),
        }
    }
}
