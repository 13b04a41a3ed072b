//! How far the group's committed offsets are from the ends of their partitions.

use std::sync::Arc;

use anyhow::Result;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::admin::{bounds, list, offsets_in};
use super::client::{Clients, Reporter, TIMEOUT, create};
use crate::model::Partition;

/// Blocks. Kafka's own markers take up offsets, so a count can be a little high.
pub(super) fn read(clients: &Clients, partitions: &[Arc<Partition>]) -> Result<Vec<Option<u64>>> {
    // A `read_committed` consumer would wait for every checkpoint that is under way.
    let config = clients.uncommitted_reader();
    let consumer: BaseConsumer<Reporter> = create(&config, Reporter::default())?;
    let mut backlogs = Vec::new();
    for of_topic in partitions.chunk_by(|a, b| a.source == b.source) {
        let topic = &of_topic[0].source;
        let indexes: Vec<_> = of_topic.iter().map(|partition| partition.index).collect();
        let reply = consumer.committed_offsets(list(topic, &indexes, Offset::Invalid), TIMEOUT)?;
        let first = bounds(&consumer, topic, &indexes, Offset::Beginning)?;
        let ends = bounds(&consumer, topic, &indexes, Offset::End)?;
        for (at, committed) in offsets_in(&reply, topic, &indexes)?.into_iter().enumerate() {
            backlogs.push(Some(ends[at].saturating_sub(committed.unwrap_or(0).max(first[at]))));
        }
    }
    Ok(backlogs)
}
