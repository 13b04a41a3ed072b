//! Reads any topic from its start, in no group and committing nothing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::{Message as _, Offset};
use tokio::sync::mpsc;

use super::admin::bounds;
use super::ledger::{BATCH, BATCH_BYTES, Item, Reader, SILENCE};
use super::poller::pack;
use super::{Kafka, blocking};
use crate::model::{Message, Packer, Partition};

pub(super) async fn topic(
    kafka: &Kafka,
    topic: &str,
    visit: &mut (dyn FnMut(Message) -> Result<()> + Send),
) -> Result<()> {
    let count = kafka.admin.require(topic).await?.partitions;
    let reader = Reader::new(&kafka.clients.reader(), &kafka.admin, topic.to_owned())?;
    let (out, mut batches) = mpsc::channel(4);
    let scan = tokio::spawn(blocking(move || scan(&reader, count, &out)));
    while let Some(batch) = batches.recv().await {
        batch.into_iter().try_for_each(&mut *visit)?;
    }
    scan.await.context("the reader has stopped")?
}

/// It stops at the ends as they are now, or a busy topic would never end.
fn scan(reader: &Reader, count: u32, out: &mpsc::Sender<Vec<Message>>) -> Result<()> {
    let mut unread: Vec<_> = (0..count).collect();
    let partitions: Vec<_> = (0..count).map(|index| Partition::new(&reader.topic, index)).collect();
    let ends = bounds(&reader.consumer, &reader.topic, &unread, Offset::End)?;
    reader.follow(&unread)?;
    let (mut packer, mut batch, mut bytes) = (Packer::default(), Vec::new(), 0);
    let (wait, mut idle) = (Duration::from_millis(100), Duration::ZERO);
    while !unread.is_empty() {
        match reader.next(wait)? {
            Some(Item::Record(index, record))
                if (record.offset() as u64) < ends[index as usize] =>
            {
                (bytes, idle) = (bytes + record.payload_len(), Duration::ZERO);
                batch.push(pack(&mut packer, &partitions[index as usize], &record));
            }
            Some(Item::Record(index, _) | Item::End(index)) => {
                if unread.extract_if(.., |other| *other == index).count() > 0 {
                    reader.unfollow(&[index])?;
                }
            }
            None => {
                idle += wait;
                ensure!(idle < SILENCE, "Kafka has stopped sending {}", reader.topic);
            }
        }
        if batch.len() >= BATCH || bytes >= BATCH_BYTES || unread.is_empty() {
            bytes = 0;
            ensure!(out.blocking_send(std::mem::take(&mut batch)).is_ok(), "no longer wanted");
        }
    }
    Ok(())
}
