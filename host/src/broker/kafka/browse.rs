//! Reads any topic from its start, in no group and committing nothing.

use anyhow::{Context, Result};
use rdkafka::Offset;
use rdkafka::message::BorrowedMessage;
use tokio::sync::mpsc;

use super::fetched::Fetched;
use super::ledger::{Reader, to_the_end};
use super::{Kafka, blocking};
use crate::model::{Message, Packer, Partition};

pub(super) async fn topic(
    kafka: &Kafka,
    topic: &str,
    visit: &mut (dyn FnMut(Message) -> Result<()> + Send),
) -> Result<()> {
    let count = kafka.admin.require(topic).await?.partitions;
    let reader = Reader::new(&kafka.clients.reader(), topic.to_owned())?;
    let (out, mut batches) = mpsc::channel(4);
    let scan = tokio::spawn(blocking(move || scan(&reader, count, &out)));
    while let Some(batch) = batches.recv().await {
        batch.into_iter().try_for_each(&mut *visit)?;
    }
    scan.await.context("the reader has stopped")?
}

fn scan(reader: &Reader, count: u32, out: &mpsc::Sender<Vec<Message>>) -> Result<()> {
    let partitions: Vec<_> = (0..count).map(|index| Partition::new(&reader.topic, index)).collect();
    let mut packer = Packer::default();
    let convert = |index: u32, record: &BorrowedMessage<'_>| {
        Ok(Some(Fetched::of(record).pack(&mut packer, &partitions[index as usize])))
    };
    let starts = (0..count).map(|index| (index, Offset::Beginning)).collect();
    to_the_end(reader, starts, convert, |batch| out.blocking_send(batch).is_ok())
}
