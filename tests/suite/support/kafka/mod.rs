//! A topic on a real Kafka.

mod node;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

pub use self::node::Node;
use super::{Msg, PATIENCE, Site, block_on, unique, wait_for, wait_until};

const REQUEST: Duration = Duration::from_secs(20);

pub struct Kafka {
    pub address: String,
    pub topic: String,
    pub admin: AdminClient<DefaultClientContext>,
    pub producer: FutureProducer,
    replicas: i32,
    width: AtomicUsize,
    /// A key keeps its partition when the topic grows.
    homes: Mutex<HashMap<Option<String>, i32>>,
}

impl Kafka {
    /// On the broker that all tests share.
    pub fn shared(width: usize) -> Self {
        let address = std::env::var("RETAKE_TEST_KAFKA");
        Self::at(&address.expect("RETAKE_TEST_KAFKA names no broker: use tests/run"), width, 1)
    }

    pub fn at(address: &str, width: usize, replicas: i32) -> Self {
        let mut producer = client(address);
        producer.set("enable.idempotence", "true").set("message.max.bytes", "100000000");
        let kafka = Self {
            address: address.into(),
            topic: unique("orders"),
            admin: client(address).create().unwrap(),
            producer: producer.create().unwrap(),
            replicas,
            width: width.into(),
            homes: Mutex::default(),
        };
        kafka.create(&kafka.topic, width, &[]);
        kafka
    }

    pub fn create(&self, name: &str, partitions: usize, settings: &[(&str, &str)]) {
        self.add(name, partitions, TopicReplication::Fixed(self.replicas), settings);
    }

    /// With one partition, on that node alone.
    pub fn create_on(&self, node: i32, name: &str, settings: &[(&str, &str)]) {
        self.add(name, 1, TopicReplication::Variable(&[&[node]]), settings);
    }

    fn add(
        &self,
        name: &str,
        partitions: usize,
        on: TopicReplication<'_>,
        settings: &[(&str, &str)],
    ) {
        let mut topic = NewTopic::new(name, partitions as i32, on);
        topic.config = settings.to_vec();
        wait_until(|| {
            let made = block_on(self.admin.create_topics([&topic], &AdminOptions::new()));
            matches!(made.as_deref(), Ok([Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists))]))
        });
        wait_for(partitions as i32, || self.partitions(name));
    }

    /// Replaces all of a topic's settings.
    pub fn alter(&self, topic: &str, settings: &[(&str, &str)]) {
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        change.entries = settings.iter().copied().collect();
        wait_until(|| {
            let altered = block_on(self.admin.alter_configs([&change], &AdminOptions::new()));
            matches!(altered.as_deref(), Ok([Ok(_)]))
        });
        // The controller has it first, and the brokers a moment later.
        wait_until(|| {
            let now =
                block_on(self.admin.describe_configs([&change.specifier], &AdminOptions::new()));
            let Ok([Ok(now)]) = now.as_deref() else { return false };
            let value = |name| now.get(name).and_then(|entry| entry.value.as_deref());
            settings.iter().all(|(name, wanted)| value(name) == Some(wanted))
        });
    }

    pub fn delete(&self, name: &str) {
        wait_for(0, || {
            let _ = block_on(self.admin.delete_topics(&[name], &AdminOptions::new()));
            self.partitions(name)
        });
    }

    /// Gives the source one more partition, which only new keys use.
    pub fn grow(&self) {
        let width = self.width.load(SeqCst) + 1;
        wait_for(width, || {
            let more = NewPartitions::new(&self.topic, width);
            let _ = block_on(self.admin.create_partitions([&more], &AdminOptions::new()));
            let known =
                patiently(|| self.producer.client().fetch_metadata(Some(&self.topic), REQUEST));
            known.topics()[0].partitions().len()
        });
        self.width.store(width, SeqCst);
    }

    /// Sets a group's offsets as another client would, which waits for the group to be empty.
    pub fn commit(&self, group: &str, offsets: &[i64]) {
        let mut list = TopicPartitionList::new();
        for (partition, &offset) in (0..).zip(offsets) {
            let mut element = list.add_partition(&self.topic, partition);
            element.set_offset(Offset::Offset(offset)).unwrap();
            element.set_metadata("{\"written by\": \"another client\"}");
        }
        let consumer = self.consumer(group);
        patiently(|| consumer.commit(&list, CommitMode::Sync));
    }

    /// 0 if the topic does not exist.
    pub fn partitions(&self, topic: &str) -> i32 {
        let metadata = patiently(|| self.admin.inner().fetch_metadata(Some(topic), REQUEST));
        metadata.topics()[0].partitions().len() as i32
    }

    /// A client of `group` that commits nothing by itself.
    pub fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = client(&self.address);
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        config.set("auto.offset.reset", "earliest").create().unwrap()
    }

    /// Every partition of a topic, each at `offset`.
    pub fn all(&self, topic: &str, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in 0..self.partitions(topic) {
            list.add_partition_offset(topic, partition, offset).unwrap();
        }
        list
    }

    /// A group's offset for each partition of the source, or 0.
    pub fn committed(&self, group: &str) -> Vec<i64> {
        // An offset that a stopped host has left pending must not keep the test waiting.
        let mut config = client(&self.address);
        config.set("group.id", group).set("isolation.level", "read_uncommitted");
        let (consumer, all) =
            (config.create::<BaseConsumer>().unwrap(), self.all(&self.topic, Offset::Invalid));
        let found = patiently(|| consumer.committed_offsets(all.clone(), REQUEST));
        found.elements().iter().map(|each| each.offset().to_raw().unwrap().max(0)).collect()
    }

    /// Reads a whole topic.
    pub fn scan<T>(&self, topic: &str, take: impl Fn(&BorrowedMessage<'_>) -> T) -> Vec<T> {
        let (consumer, all) = (self.consumer("reader"), self.all(topic, Offset::Beginning));
        consumer.assign(&all).unwrap();
        let (mut open, mut found) = ((0..all.count() as i32).collect::<Vec<_>>(), Vec::new());
        while !open.is_empty() {
            match consumer.poll(PATIENCE).expect("the topic has no end") {
                Ok(record) => found.push(take(&record)),
                Err(KafkaError::PartitionEOF(ended)) => open.retain(|&each| each != ended),
                Err(error) => eprintln!("reading {topic}: {error}"),
            }
        }
        found
    }
}

impl Site for Kafka {
    fn sources(&self) -> Vec<String> {
        vec![self.topic.clone()]
    }

    fn config(&self) -> String {
        let Self { address, topic, .. } = self;
        format!("[source]\nkind = 'kafka'\nbrokers = '{address}'\ntopics = ['{topic}']")
    }

    fn quick_takeover(&self) -> &'static str {
        "[source.properties]\n'session.timeout.ms' = '3000'\n'heartbeat.interval.ms' = '300'"
    }

    fn produce(&self, messages: &[Msg]) {
        let (mut homes, width) = (self.homes.lock().unwrap(), self.width.load(SeqCst));
        for chunk in messages.chunks(20_000) {
            let send = |message: &Msg| {
                let home = homes.entry(message.key.clone()).or_insert(message.stream(width) as i32);
                let mut record = FutureRecord::to(&self.topic).partition(*home);
                (record.key, record.payload) = (message.key.as_ref(), message.body.as_ref());
                for (key, value) in &message.headers {
                    let headers = record.headers.unwrap_or_else(OwnedHeaders::new);
                    record.headers = Some(headers.insert(Header { key, value: value.as_ref() }));
                }
                self.producer.send_result(record).map_err(|(error, _)| error).unwrap()
            };
            let sent: Vec<_> = chunk.iter().map(send).collect();
            block_on(async {
                for delivery in sent {
                    delivery.await.unwrap().map_err(|(error, _)| error).unwrap();
                }
            });
        }
    }

    fn read(&self, destination: &str) -> Vec<Msg> {
        self.scan(destination, |record| {
            let headers = record.headers().into_iter().flat_map(Headers::iter);
            Msg {
                key: record.key().map(|key| String::from_utf8_lossy(key).into()),
                headers: headers.map(|each| (each.key.into(), each.value.map(Vec::from))).collect(),
                body: record.payload().map(Vec::from),
            }
        })
    }

    fn lag(&self, consumer: &str) -> u64 {
        let lag = |(partition, committed): (i32, i64)| {
            let ends = || self.admin.inner().fetch_watermarks(&self.topic, partition, REQUEST);
            patiently(ends).1.abs_diff(committed)
        };
        (0..).zip(self.committed(consumer)).map(lag).sum()
    }

    /// A host would create a missing topic when it starts, so this one exists and takes nothing.
    fn break_route(&self, destination: &str) {
        self.delete(destination);
        self.create(destination, 1, &[("max.message.bytes", "1")]);
    }

    fn mend_route(&self, destination: &str) {
        self.alter(destination, &[("max.message.bytes", "33554432")]);
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let timeout = Duration::from_secs(5);
        let Ok(all) = self.admin.inner().fetch_metadata(None, timeout) else { return };
        let names = all.topics().iter().map(|topic| topic.name());
        let ours: Vec<_> = names.filter(|name| name.starts_with(&self.topic)).collect();
        let options = AdminOptions::new().request_timeout(Some(timeout));
        let _ = block_on(self.admin.delete_topics(&ours, &options));
    }
}

pub fn client(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("allow.auto.create.topics", "false");
    config.set("reconnect.backoff.max.ms", "500").set_log_level(RDKafkaLogLevel::Emerg);
    config
}

/// Asks until the broker answers: it may be restarting, or electing a leader.
#[track_caller]
fn patiently<T>(mut ask: impl FnMut() -> Result<T, KafkaError>) -> T {
    let began = Instant::now();
    loop {
        match ask() {
            Ok(answer) => return answer,
            Err(error) => assert!(began.elapsed() < PATIENCE, "{error}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}
