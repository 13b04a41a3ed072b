//! Asks about topics, offsets and the group, and creates and grows topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::{Client, ClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Clients, Reporter, TIMEOUT, code_of, create};
use super::{blocking, events};

pub(super) struct Admin {
    client: AdminClient<Reporter>,
    /// Sees past open transactions. Unlike the admin client it can be polled, for its errors.
    pub probe: Arc<BaseConsumer<Reporter>>,
    /// Stops at the first open transaction.
    stable: BaseConsumer<Reporter>,
    brokers: String,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Shape {
    pub partitions: u32,
    pub replicas: u32,
}

pub(super) type TopicConfig = HashMap<String, String>;

impl Admin {
    pub fn new(clients: &Clients) -> Result<Arc<Self>> {
        let mut probe = clients.admin();
        probe.set("isolation.level", "read_uncommitted");
        let admin = Arc::new(Self {
            client: create(&clients.admin(), Reporter::default())?,
            probe: Arc::new(create(&probe, Reporter::default())?),
            stable: create(&clients.admin(), Reporter::default())?,
            brokers: clients.config.brokers.clone(),
        });
        events::sweep(&admin, |admin| {
            events::report(&admin.probe);
            events::discard(admin.stable.client());
            events::discard(admin.client.inner());
        })?;
        Ok(admin)
    }

    /// `None` if there is no such topic.
    pub async fn shape(&self, topic: &str) -> Result<Option<Shape>> {
        let (probe, name) = (Arc::clone(&self.probe), topic.to_owned());
        let metadata = blocking(move || probe.fetch_metadata(Some(&name), TIMEOUT)).await;
        let metadata = metadata.map_err(|error| {
            events::report(&self.probe);
            let cause = self.probe.context().last_error().unwrap_or_else(|| error.to_string());
            anyhow!("cannot reach Kafka at {}: {cause}", self.brokers)
        })?;
        let found = metadata.topics().first().context("Kafka sent no metadata")?;
        match found.error().map(Code::from) {
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => return Ok(None),
            Some(code) => bail!("cannot describe the topic {topic}: {code}"),
            None => {}
        }
        let replicas = found.partitions().first().map_or(1, |first| first.replicas().len());
        Ok(Some(Shape { partitions: found.partitions().len() as u32, replicas: replicas as u32 }))
    }

    pub async fn require(&self, topic: &str) -> Result<Shape> {
        self.shape(topic).await?.with_context(|| format!("the topic {topic} does not exist"))
    }

    /// Waits until every transaction that is open now has ended, and says whether they did. An
    /// open one hides all that was written after its start, committed or not.
    pub fn settle(&self, topic: &str, partitions: &[u32], patience: Duration) -> Result<bool> {
        Ok(self.open_transactions(topic, partitions, patience)?.is_empty())
    }

    /// The partitions that do not `settle`, each with the offset at which its transaction starts.
    pub fn open_transactions(
        &self,
        topic: &str,
        partitions: &[u32],
        patience: Duration,
    ) -> Result<Vec<(u32, u64)>> {
        let started = Instant::now();
        let ends = bounds(&self.probe, topic, partitions, Offset::End)?;
        loop {
            let stable = bounds(&self.stable, topic, partitions, Offset::End)?;
            let all = partitions.iter().copied().zip(stable).zip(&ends);
            let open: Vec<_> = all.filter(|((_, at), end)| at < end).map(|(at, _)| at).collect();
            if open.is_empty() || started.elapsed() > patience {
                return Ok(open);
            }
            // A marker usually follows its commit within a millisecond.
            std::thread::sleep(started.elapsed().min(Duration::from_millis(50)));
        }
    }

    pub async fn config(&self, topic: &str) -> Result<TopicConfig> {
        let wanted = [ResourceSpecifier::Topic(topic)];
        let found = self.client.describe_configs(&wanted, &options()).await?.pop();
        let entries = found.context("Kafka sent no settings")??.entries;
        // The crate drops a resource's own error, which leaves it with no entries.
        ensure!(!entries.is_empty(), "Kafka did not reveal the settings of {topic}");
        Ok(entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    /// Succeeds if another host got there first.
    pub async fn create(&self, topic: &str, shape: Shape, config: &[(&str, String)]) -> Result<()> {
        let replicas = TopicReplication::Fixed(shape.replicas as i32);
        let new = NewTopic::new(topic, shape.partitions as i32, replicas);
        let new = config.iter().fold(new, |new, (name, value)| new.set(name, value));
        match self.client.create_topics([&new], &options()).await?.pop() {
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => bail!(code),
            _ => self.await_partitions(topic, 1).await,
        }
    }

    /// Gives a topic at least this many partitions.
    pub async fn grow(&self, topic: &str, partitions: u32) -> Result<()> {
        if self.require(topic).await?.partitions >= partitions {
            return Ok(());
        }
        let new = NewPartitions::new(topic, partitions as usize);
        match self.client.create_partitions([&new], &options()).await?.pop() {
            Some(Err((_, code))) if code != Code::InvalidPartitions => bail!(code),
            _ => self.await_partitions(topic, partitions).await,
        }
    }

    /// Brokers learn of a change a moment after the controller has accepted it.
    async fn await_partitions(&self, topic: &str, partitions: u32) -> Result<()> {
        let started = Instant::now();
        while !matches!(self.shape(topic).await, Ok(Some(shape)) if shape.partitions >= partitions)
        {
            ensure!(started.elapsed() < TIMEOUT, "the topic {topic} has not appeared");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// The client ids of a group's members.
    pub async fn members(&self, group: &str) -> Result<Vec<String>> {
        let (probe, group) = (Arc::clone(&self.probe), group.to_owned());
        blocking(move || {
            let list = probe.fetch_group_list(Some(&group), TIMEOUT)?;
            let members = list.groups().iter().flat_map(|group| group.members());
            Ok(members.map(|member| member.client_id().to_owned()).collect())
        })
        .await
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

/// Some partitions of one topic, all at one offset.
pub(super) fn list(topic: &str, partitions: &[u32], offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::with_capacity(partitions.len());
    for &partition in partitions {
        let added = list.add_partition_offset(topic, partition as i32, offset);
        added.expect("the offset is a logical one, or not negative");
    }
    list
}

/// The offset of each of `partitions` in a reply, where it has one.
pub(super) fn offsets_in(
    reply: &TopicPartitionList,
    topic: &str,
    partitions: &[u32],
) -> Result<Vec<Option<u64>>> {
    let offset = |&partition: &u32| {
        let found = reply.find_partition(topic, partition as i32).context("no reply")?;
        found.error().with_context(|| format!("cannot get an offset of {topic}/{partition}"))?;
        Ok(found.offset().to_raw().and_then(|offset| u64::try_from(offset).ok()))
    };
    partitions.iter().map(offset).collect()
}

/// Gives an error back, unless it is about a partition that the client may not have heard of yet.
/// Left alone, librdkafka would not look for minutes.
pub(super) fn refresh<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    error: Error,
) -> Result<()> {
    ensure!(code_of(&error) == Some(Code::UnknownPartition), error);
    Ok(client.fetch_metadata(Some(topic), TIMEOUT).map(drop)?)
}

/// The first (`Offset::Beginning`) or next (`Offset::End`) offset of each partition. A
/// `read_committed` consumer's end is the start of the oldest open transaction.
pub(super) fn bounds<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: &[u32],
    which: Offset,
) -> Result<Vec<u64>> {
    let ask = || {
        let reply = consumer.offsets_for_times(list(topic, partitions, which), TIMEOUT)?;
        offsets_in(&reply, topic, partitions)
    };
    let offsets =
        ask().or_else(|error| refresh(consumer.client(), topic, error).and_then(|()| ask()));
    let offsets = offsets?.into_iter().collect::<Option<_>>();
    offsets.with_context(|| format!("Kafka gave no offsets for {topic}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{BrokerConfig, Config};

    #[test]
    fn clients_that_cannot_connect_keep_no_events() {
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let text =
            format!("name = 'a'\n[source]\nkind = 'kafka'\nbrokers = '{closed}'\ntopics = ['t']");
        let config = Config::parse(&text, ".").unwrap();
        let BrokerConfig::Kafka(kafka) = &config.source.broker else { unreachable!() };
        let admin = Admin::new(&Clients::new("a", kafka)).unwrap();
        for client in [admin.probe.client(), admin.stable.client(), admin.client.inner()] {
            let began = Instant::now();
            let in_time = || began.elapsed() < Duration::from_mins(2);
            // A request keeps it trying to connect. Left alone, it adds three events a second.
            while events::queued(client) < 20 {
                assert!(
                    client.fetch_metadata(None, Duration::from_millis(50)).is_err() && in_time()
                );
            }
            while events::queued(client) > 6 {
                assert!(in_time(), "nothing serves its events");
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}
