//! Reads a ledger topic, for a restore or for an operator.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::admin::{Admin, bounds, list};
use super::client::{Reporter, create, is_damage, is_denied};
use super::pieces::{Joiner, Name};
use super::{Kafka, blocking};
use crate::ledger::{FormatError, Record};
use crate::model::Partition;

/// Records that cross threads together.
pub(super) const BATCH: usize = 512;
pub(super) const BATCH_BYTES: usize = 1 << 20;
/// How long an operator's read waits for a transaction that is open when it begins.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long an operator's read goes without progress before it fails.
const SILENCE: Duration = Duration::from_secs(30);

/// One topic for each reader, because an end-of-partition event does not name its topic.
pub(super) struct Reader {
    pub consumer: BaseConsumer<Reporter>,
    pub topic: String,
}

pub(super) enum Item<'a> {
    Record(u32, BorrowedMessage<'a>),
    /// Everything committed so far has been read.
    End(u32),
}

impl Reader {
    pub fn new(config: &ClientConfig, topic: String) -> Result<Self> {
        let consumer = create(config, Reporter::default())?;
        Ok(Self { consumer, topic })
    }

    pub fn follow(&self, starts: impl IntoIterator<Item = (u32, Offset)>) -> Result<()> {
        let mut all = TopicPartitionList::new();
        for (index, offset) in starts {
            all.add_partition_offset(&self.topic, index as i32, offset)?;
        }
        Ok(self.consumer.incremental_assign(&all)?)
    }

    pub fn unfollow(&self, partitions: &[u32]) -> Result<()> {
        Ok(self.consumer.incremental_unassign(&list(&self.topic, partitions, Offset::Invalid))?)
    }

    /// Passing errors are left to librdkafka's retries.
    pub fn next(&self, wait: Duration) -> Result<Option<Item<'_>>> {
        Ok(match self.consumer.poll(wait) {
            Some(Ok(message)) => Some(Item::Record(message.partition() as u32, message)),
            Some(Err(KafkaError::PartitionEOF(partition))) => Some(Item::End(partition as u32)),
            Some(Err(error)) if is_fatal(&error) => {
                return Err(error).with_context(|| format!("cannot read {}", self.topic));
            }
            _ => None,
        })
    }
}

/// After a damaged batch librdkafka may go on from any offset, so reading must end there.
pub(super) fn is_fatal(error: &KafkaError) -> bool {
    let code = error.rdkafka_error_code();
    matches!(error, KafkaError::MessageConsumptionFatal(_)) || is_damage(code) || is_denied(code)
}

pub(super) fn name_of(message: &BorrowedMessage<'_>) -> Result<Name, FormatError> {
    Name::parse(message.key().unwrap_or_default())
}

pub(super) async fn read(
    kafka: &Kafka,
    partitions: &[Arc<Partition>],
    visit: &mut (dyn FnMut(&Arc<Partition>, Record) -> Result<()> + Send),
) -> Result<()> {
    for source in &kafka.config.source.names {
        let topic = kafka.config.ledger_name(source);
        // A ledger, or a partition of it, that no host has created yet is empty.
        let count = kafka.admin.shape(&topic).await?.map_or(0, |shape| shape.partitions);
        let wanted = partitions.iter().filter(|each| each.source == *source && each.index < count);
        let wanted: foldhash::HashMap<_, _> = wanted.map(|each| (each.index, each)).collect();
        if wanted.is_empty() {
            continue;
        }

        // The end of a partition shows only when an empty fetch has waited this long.
        let mut config = kafka.clients.reader();
        config.set("fetch.wait.max.ms", "5");
        let reader = Reader::new(&config, topic)?;
        let admin = Arc::clone(&kafka.admin);
        let indexes = wanted.keys().copied().collect();
        let (batches_in, mut batches) = mpsc::channel(4);
        // Closing a consumer takes a moment, which the operator need not wait for.
        let scan = move || {
            drop(batches_in.blocking_send(Err(scan(&reader, &admin, indexes, &batches_in))))
        };
        tokio::spawn(blocking(scan));
        loop {
            match batches.recv().await.context("the ledger's reader has stopped")? {
                Ok(batch) => {
                    batch
                        .into_iter()
                        .try_for_each(|(index, record)| visit(wanted[&index], record))?;
                }
                Err(ended) => break ended?,
            }
        }
    }
    Ok(())
}

/// A batch, or how the scan ended.
type Scanned = Result<Vec<(u32, Record)>, Result<()>>;

fn scan(
    reader: &Reader,
    admin: &Admin,
    indexes: Vec<u32>,
    out: &mpsc::Sender<Scanned>,
) -> Result<()> {
    if !admin.settle(&reader.topic, &indexes, PATIENCE)? {
        tracing::warn!(ledger = reader.topic, "an open transaction hides the latest changes");
    }
    let mut joiners = foldhash::HashMap::<u32, Joiner>::default();
    let convert = |index, message: &BorrowedMessage<'_>| {
        let name = name_of(message).with_context(|| {
            format!("cannot read offset {} of {}/{index}", message.offset(), reader.topic)
        })?;
        let record = joiners.entry(index).or_default().join(name, message.payload());
        Ok(record.map(|record| (index, record)))
    };
    let starts = indexes.into_iter().map(|index| (index, Offset::Beginning)).collect();
    to_the_end(reader, starts, convert, |batch| out.blocking_send(Ok(batch)).is_ok())?;
    joiners.iter().try_for_each(|(index, joiner)| {
        joiner.finish().with_context(|| format!("cannot read {}/{index}", reader.topic))
    })
}

/// Reads each partition from its offset on, and sends batches for as long as `send` takes them.
pub(super) fn to_the_end<T>(
    reader: &Reader,
    starts: Vec<(u32, Offset)>,
    mut convert: impl FnMut(u32, &BorrowedMessage<'_>) -> Result<Option<T>>,
    send: impl Fn(Vec<T>) -> bool,
) -> Result<()> {
    // Only an empty fetch reports an end, and a busy owner leaves none. So the scan also ends
    // where the topic does now, which is between two transactions.
    let mut unread: Vec<_> = starts.iter().map(|&(index, _)| index).collect();
    let ends = bounds(&reader.consumer, &reader.topic, &unread, Offset::End)?;
    let ends: foldhash::HashMap<_, _> = unread.iter().copied().zip(ends).collect();
    reader.follow(starts)?;
    let (mut batch, mut bytes, mut idle) = (Vec::new(), 0, None);
    while !unread.is_empty() {
        match reader.next(Duration::from_millis(100))? {
            Some(Item::Record(index, message)) if (message.offset() as u64) < ends[&index] => {
                (bytes, idle) = (bytes + message.payload_len(), None);
                batch.extend(convert(index, &message)?);
            }
            Some(Item::End(index) | Item::Record(index, _)) => {
                if unread.extract_if(.., |other| *other == index).count() > 0 {
                    reader.unfollow(&[index])?;
                }
            }
            None => {
                let idle = idle.get_or_insert_with(Instant::now).elapsed();
                ensure!(idle < SILENCE, "Kafka has stopped sending {}", reader.topic);
            }
        }
        if batch.len() >= BATCH || bytes >= BATCH_BYTES || unread.is_empty() {
            bytes = 0;
            ensure!(send(std::mem::take(&mut batch)), "no longer wanted");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rdkafka::error::RDKafkaErrorCode as Code;

    use super::*;

    #[test]
    fn a_damaged_batch_ends_the_read_and_a_lost_connection_does_not() {
        let fatal = |code| is_fatal(&KafkaError::MessageConsumption(code));
        assert!(fatal(Code::BadMessage) && fatal(Code::BadCompression));
        assert!(!fatal(Code::BrokerTransportFailure) && !fatal(Code::PollExceeded));
    }
}
