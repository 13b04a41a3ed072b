//! The limit: a client's own loop, with no ordering, retries or concurrency.

use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::Job;
use crate::meter::Sample;
use crate::rows::Row;
use crate::tally::Tally;

const COMMIT_EVERY: Duration = Duration::from_millis(200);

/// The settings of retake's own reader.
fn reader(job: &Job) -> Result<BaseConsumer> {
    let mut config = ClientConfig::new();
    for (name, value) in [
        ("bootstrap.servers", &*job.address),
        ("group.id", &job.name),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("auto.offset.reset", "earliest"),
        ("isolation.level", "read_committed"),
        ("queued.max.messages.kbytes", "8192"),
        ("queued.min.messages", "20000"),
        ("fetch.queue.backoff.ms", "5"),
        ("fetch.wait.max.ms", "250"),
        ("check.crcs", "true"),
        ("enable.metrics.push", "false"),
    ] {
        config.set(name, value);
    }
    config.extend(job.properties.iter().cloned());
    Ok(config.create()?)
}

pub fn kafka(job: &Job, row: &Row) -> Result<Sample> {
    let (tally, consumer) = (Tally::new(row), reader(job)?);
    consumer.subscribe(&[&job.source])?;
    let mut positions = vec![0; row.data.partitions as usize];
    let mut committed = Instant::now();
    while !tally.is_complete() {
        for _ in 0..1024 {
            let polled = consumer.poll(Duration::ZERO).or_else(|| consumer.poll(COMMIT_EVERY));
            let Some(record) = polled.transpose()? else { break };
            tally.handle(record.payload().unwrap_or_default());
            positions[record.partition() as usize] = record.offset() + 1;
        }
        if committed.elapsed() > COMMIT_EVERY {
            let mut offsets = TopicPartitionList::new();
            for (index, &next) in (0..).zip(&positions).filter(|(_, next)| **next > 0) {
                offsets.add_partition_offset(&job.source, index, Offset::Offset(next))?;
            }
            if offsets.count() > 0 {
                consumer.commit(&offsets, CommitMode::Async)?;
            }
            committed = Instant::now();
        }
    }
    tally.sample()
}
