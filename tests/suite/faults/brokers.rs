//! Brokers that a run may harm, and one line to them for each host.

use std::thread::sleep;
use std::time::Duration;

use super::inject::Fault;
use crate::support::kafka::{self, Kafka};
use crate::support::rabbitmq::{self, Rabbit};
use crate::support::{Proxy, Rig, Site, wait_until};

pub const HOSTS: usize = 3;
pub const WIDTH: usize = 6;

pub trait Brokers {
    type Site: Site;
    /// The faults that only this broker has.
    const OWN_FAULTS: &[Fault];

    fn site(&self) -> Box<Self::Site>;
    fn nodes(&self) -> usize;
    /// One host's proxy to each node.
    fn line(&self, host: usize) -> &[Proxy];
    /// The config that has a host use its line, and be given up for dead within seconds.
    fn config(&self, host: usize) -> String;
    /// `how` is `stop` or `kill`.
    fn end_node(&self, node: usize, how: &str);
    fn start_node(&self, node: usize);
    fn remove(site: &Self::Site, destination: &str);

    /// Does what the manual asks of an operator whose hosts stand still, if it asks anything.
    fn tend(&self) -> bool {
        false
    }

    /// Carries out one of `OWN_FAULTS`.
    fn inject(_: &Rig<Self::Site>, fault: Fault) {
        unreachable!("{fault:?}");
    }
}

pub struct KafkaNodes {
    nodes: Vec<kafka::Node>,
    lines: [Vec<Proxy>; HOSTS],
    protocol: &'static str,
}

impl KafkaNodes {
    pub fn start(count: usize, protocol: &'static str) -> Self {
        let mut nodes: Vec<_> = (0..count).map(|_| kafka::Node::new()).collect();
        let voters =
            nodes.iter().zip(1..).map(|(node, id)| format!("{id}@127.0.0.1:{}", node.port + 1));
        let voters = voters.collect::<Vec<_>>().join(",");
        let mut lines = [const { Vec::new() }; HOSTS];
        for (node, id) in nodes.iter_mut().zip(1..) {
            node.set(format!("node.id={id}"));
            node.set(format!("controller.quorum.voters={voters}"));
            node.set(format!("offsets.topic.replication.factor={count}"));
            node.set(format!("transaction.state.log.replication.factor={count}"));
            node.set(format!("transaction.state.log.min.isr={}", count.div_ceil(2)));
            node.set(format!("min.insync.replicas={}", count.div_ceil(2)));
            for line in &mut lines {
                node.listen("PLAINTEXT", |port| line.push_mut(Proxy::to(port)).port);
            }
        }
        // None is up until a majority is.
        std::thread::scope(|scope| {
            nodes.iter().for_each(|node| drop(scope.spawn(|| node.start())))
        });
        Self { nodes, lines, protocol }
    }
}

impl Brokers for KafkaNodes {
    type Site = Kafka;
    const OWN_FAULTS: &[Fault] = &[Fault::Compaction, Fault::AddPartition, Fault::OffsetReset];

    fn site(&self) -> Box<Kafka> {
        let addresses: Vec<_> = self.nodes.iter().map(kafka::Node::address).collect();
        Box::new(Kafka::at(&addresses.join(","), WIDTH, self.nodes.len() as i32))
    }

    fn nodes(&self) -> usize {
        self.nodes.len()
    }

    fn line(&self, host: usize) -> &[Proxy] {
        &self.lines[host]
    }

    fn config(&self, host: usize) -> String {
        let brokers = self.lines[host].iter().map(|proxy| format!("127.0.0.1:{}", proxy.port));
        // On the consumer protocol the broker sets the session's timeout.
        let session = match self.protocol {
            "classic" => "'session.timeout.ms' = '4000'\n'heartbeat.interval.ms' = '400'",
            _ => "",
        };
        format!(
            "source.brokers = {:?}\n[source.properties]\n'group.protocol' = '{}'\n{session}
            'topic.metadata.refresh.interval.ms' = '2000'",
            brokers.collect::<Vec<_>>(),
            self.protocol,
        )
    }

    fn end_node(&self, node: usize, how: &str) {
        self.nodes[node].end(how);
    }

    fn start_node(&self, node: usize) {
        self.nodes[node].start();
    }

    /// On the newer protocol, a coordinator that has loaded badly needs a clean restart.
    fn tend(&self) -> bool {
        let mut nodes = self.nodes.iter().filter(|_| self.protocol == "consumer");
        let Some(node) = nodes.find(|node| node.has_loaded_badly()) else { return false };
        node.end("stop");
        node.start();
        true
    }

    fn remove(site: &Kafka, destination: &str) {
        site.delete(destination);
    }

    fn inject(rig: &Rig<Kafka>, fault: Fault) {
        let kafka = &rig.site;
        match fault {
            Fault::AddPartition => kafka.grow(),
            Fault::OffsetReset => {
                let back = |offset: &i64| (offset - 40).max(0);
                let offsets: Vec<_> = kafka.committed(&rig.name).iter().map(back).collect();
                kafka.commit(&rig.name, &offsets);
            }
            Fault::Compaction => compact(kafka, &format!("{}.{}.ledger", kafka.topic, rig.name)),
            _ => unreachable!("{fault:?}"),
        }
    }
}

/// Returns once the cleaner has removed a record.
fn compact(kafka: &Kafka, ledger: &str) {
    let offsets = || {
        kafka.scan(ledger, |record| {
            (rdkafka::Message::partition(record), rdkafka::Message::offset(record))
        })
    };
    let usual = [("cleanup.policy", "compact"), ("max.message.bytes", "33554432")];
    let eager = [("max.compaction.lag.ms", "500"), ("min.cleanable.dirty.ratio", "0.01")];
    let before = offsets();
    kafka.alter(ledger, &[usual, eager].concat());
    wait_until(|| {
        sleep(Duration::from_secs(1));
        let now: std::collections::HashSet<_> = offsets().into_iter().collect();
        before.iter().any(|record| !now.contains(record))
    });
    kafka.alter(ledger, &usual);
}

pub struct RabbitNodes {
    nodes: Vec<rabbitmq::Node>,
    lines: [Vec<Proxy>; HOSTS],
}

impl RabbitNodes {
    pub fn start(count: usize) -> Self {
        let mut nodes = vec![rabbitmq::Node::start()];
        (1..count).for_each(|_| nodes.push(nodes[0].peer()));
        let line = |_| nodes.iter().map(|node| Proxy::to(node.port)).collect();
        Self { lines: std::array::from_fn(line), nodes }
    }
}

impl Brokers for RabbitNodes {
    type Site = Rabbit;
    const OWN_FAULTS: &[Fault] = &[];

    fn site(&self) -> Box<Rabbit> {
        self.nodes[0].site(WIDTH)
    }

    fn nodes(&self) -> usize {
        self.nodes.len()
    }

    fn line(&self, host: usize) -> &[Proxy] {
        &self.lines[host]
    }

    fn config(&self, host: usize) -> String {
        let url =
            |proxy: &Proxy| format!("amqp://guest:guest@127.0.0.1:{}/%2f?heartbeat=2", proxy.port);
        let mut urls: Vec<_> = self.lines[host].iter().map(url).collect();
        urls.rotate_left(host % self.nodes.len());
        format!("source.url = {urls:?}")
    }

    fn end_node(&self, node: usize, how: &str) {
        self.nodes[node].run(how, &[]);
    }

    fn start_node(&self, node: usize) {
        self.nodes[node].run("start", &[]);
    }

    fn remove(site: &Rabbit, destination: &str) {
        site.delete(destination);
    }
}
