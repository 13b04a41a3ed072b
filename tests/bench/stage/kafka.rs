//! Fills Kafka topics, and removes what a run leaves behind.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::data::{Data, Stamp};
use crate::meter::wrapping_micros;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Kafka {
    pub address: String,
    admin: AdminClient<DefaultClientContext>,
}

impl Kafka {
    pub fn connect() -> Result<Self> {
        let address = std::env::var("RETAKE_TEST_KAFKA").context("RETAKE_TEST_KAFKA is not set")?;
        let admin = ClientConfig::new().set("bootstrap.servers", &address).create()?;
        Ok(Self { address, admin })
    }

    /// Every topic, with its number of partitions.
    fn topics(&self) -> Result<Vec<(String, usize)>> {
        let metadata = self.admin.inner().fetch_metadata(None, TIMEOUT)?;
        let topics = metadata.topics().iter();
        Ok(topics.map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect())
    }

    /// How many records a topic holds; 0 if there is no such topic.
    pub fn count(&self, topic: &str) -> Result<u64> {
        let found = self.topics()?.into_iter().find(|(name, _)| name == topic);
        let held = |index| {
            // A new partition takes a moment to find its leader.
            let asked = Instant::now();
            loop {
                match self.admin.inner().fetch_watermarks(topic, index as i32, TIMEOUT) {
                    Ok((low, high)) => return Ok((high - low) as u64),
                    Err(error) if asked.elapsed() > TIMEOUT => return Err(error.into()),
                    Err(_) => std::thread::sleep(Duration::from_millis(50)),
                }
            }
        };
        (0..found.map_or(0, |(_, partitions)| partitions)).map(held).sum()
    }

    pub async fn create(&self, topic: &str, partitions: u32) -> Result<()> {
        let new = NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(-1));
        for created in self.admin.create_topics([&new], &AdminOptions::new()).await? {
            created.map_err(|(_, code)| anyhow!("cannot create {topic}: {code}"))?;
        }
        while !self.topics()?.iter().any(|(name, _)| name == topic) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.count(topic).map(drop)
    }

    pub async fn delete(&self, unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let topics = self.topics()?;
        let names: Vec<_> =
            topics.iter().map(|(name, _)| &**name).filter(|n| unwanted(n)).collect();
        if !names.is_empty() {
            self.admin.delete_topics(&names, &AdminOptions::new()).await?;
        }
        Ok(())
    }

    /// The topic that holds `data`. It is filled once and then kept.
    pub async fn backlog(&self, data: Data) -> Result<String> {
        let topic = data.name();
        if self.count(&topic)? != u64::from(data.messages) {
            eprintln!("filling {topic}");
            self.delete(|name| name == topic).await?;
            self.create(&topic, data.partitions).await?;
            self.send(&topic, data, None)?;
            ensure!(self.count(&topic)? == u64::from(data.messages), "{topic} was not filled");
        }
        Ok(topic)
    }

    /// Sets where a group that has no members goes on.
    pub fn seek(&self, group: &str, topic: &str, offsets: impl Iterator<Item = i64>) -> Result<()> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("group.id", group);
        let mut list = TopicPartitionList::new();
        for (index, offset) in (0..).zip(offsets) {
            list.add_partition_offset(topic, index, Offset::Offset(offset))?;
        }
        let committed = config.create::<BaseConsumer>()?.commit(&list, CommitMode::Sync);
        committed.with_context(|| format!("cannot rewind {group}"))
    }

    /// Sends `data` in full batches, or at a steady rate with no wait for a batch.
    pub fn send(&self, topic: &str, data: Data, per_second: Option<u32>) -> Result<()> {
        let producer: BaseProducer = ClientConfig::new()
            .set("bootstrap.servers", &self.address)
            .set("enable.idempotence", "true")
            .set("linger.ms", if per_second.is_some() { "1" } else { "200" })
            .set("batch.size", "131072")
            .set("queue.buffering.max.kbytes", "65536")
            .create()?;
        let (headers, started) = (data.headers(), Instant::now());
        for mut stamp in data.stamps() {
            if let Some(per_second) = per_second {
                let due = Duration::from_secs(stamp.number.into()) / per_second;
                std::thread::sleep(due.saturating_sub(started.elapsed()));
                stamp = Stamp { sent: wrapping_micros(), ..stamp };
            }
            let (key, body) = (data.key(stamp), data.body(stamp));
            let partition = data.partition(stamp) as i32;
            let mut record = BaseRecord::to(topic).partition(partition).payload(&body);
            record.key = key.as_ref();
            record.headers = (!headers.is_empty()).then(|| {
                let headers = headers.iter().map(|(key, value)| Header { key, value: Some(value) });
                headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)
            });
            while let Err((error, refused)) = producer.send(record) {
                ensure!(error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), error);
                producer.poll(Duration::from_millis(5));
                record = refused;
            }
            if stamp.number.is_multiple_of(16) {
                producer.poll(Duration::ZERO);
            }
        }
        Ok(producer.flush(TIMEOUT)?)
    }
}
