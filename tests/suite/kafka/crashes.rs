//! A broker that goes away, and comes back.

use std::fs;
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::support::kafka::{Kafka, Node};
use crate::support::{Host, Rig, wait_until};

/// A host that has handled a message.
fn host_on(node: &Node, config: &str) -> (Rig<Kafka>, Host) {
    let rig = Rig::on(Box::new(Kafka::at(&node.address(), 1, 1)));
    rig.configure(config);
    rig.produce("A1");
    let host = rig.start();
    rig.settle("");
    (rig, host)
}

fn goes_on(rig: &Rig<Kafka>, host: Host) {
    rig.produce("A2");
    rig.settle("");
    host.stop();
    assert!(rig.service.story("A").ends_with("A1 A2"));
}

/// The session's end is queued behind every failed connection since the crash. Taken one a poll,
/// they would outlast the test's patience.
#[test]
#[ignore = "needs Kafka"]
fn an_idle_host_hears_that_its_session_has_ended_while_the_broker_is_down() {
    let node = Node::new();
    node.start();
    let (rig, mut host) = host_on(&node, "source.properties.'session.timeout.ms' = '25000'");
    node.end("kill");
    host.wait_for_log("lost the partition");
    node.start();
    goes_on(&rig, host);
}

/// A node that has crashed loads its groups, loses the lead, regains it and loads them again. If
/// the first load is still running by then, Kafka takes its end for that of the second, and never
/// times out the sessions of the members that it finds afterwards.
#[test]
#[ignore = "needs Kafka"]
fn a_group_outlasts_the_members_that_its_coordinator_forgot_to_time_out() {
    let mut node = Node::new();
    node.set("offsets.topic.num.partitions=1\noffsets.topic.segment.bytes=1000000000");
    // In one read, so that the first load never sees that the lead has gone.
    node.set("offsets.load.buffer.size=250000000");
    node.start();
    lengthen_the_coordinators_log(&Kafka::at(&node.address(), 1, 1));
    let (rig, host) = host_on(&node, "handler.drain_timeout = '100ms'");
    node.end("kill");
    host.kill();

    let settings = node.dir.path().join("server.properties");
    let hasty = "broker.session.timeout.ms=1500\nbroker.heartbeat.interval.ms=100\n";
    fs::write(&settings, fs::read_to_string(&settings).unwrap() + hasty).unwrap();
    // It is a race inside Kafka, which a crash does not win every time.
    wait_until(|| {
        node.start();
        let pause = || std::thread::sleep(Duration::from_millis(100));
        let won = (0..200).inspect(|_| pause()).any(|_| node.has_loaded_badly());
        if !won {
            node.end("kill");
        }
        won
    });
    goes_on(&rig, rig.start());
}

fn lengthen_the_coordinators_log(kafka: &Kafka) {
    let (consumer, mut offsets) = (kafka.consumer("padding"), TopicPartitionList::new());
    for _ in 0..5_000 {
        offsets.add_partition(&kafka.topic, 0).set_offset(Offset::Offset(0)).unwrap();
    }
    (0..500).for_each(|_| wait_until(|| consumer.commit(&offsets, CommitMode::Sync).is_ok()));
}

/// librdkafka keeps the leader with the higher epoch, though that was another topic's.
#[test]
#[ignore = "needs Kafka"]
fn a_route_that_is_made_anew_on_another_node_gets_its_copies() {
    let first = Node::new();
    first.start();
    let (rig, mut host) = host_on(&first, "");
    let second = first.add_broker();
    rig.site.delete(&rig.dlq());
    rig.site.create_on(2, &rig.dlq(), &[]);
    second.end("stop");
    second.start();
    rig.service.fail("B1 C1", 400);
    rig.produce("B1");
    rig.wait_for_dead_letters("B1");
    wait_until(|| rig.ledger().unwrap().iter().all(|it| it.death().is_some_and(|it| it.copied)));

    host.signal("STOP");
    rig.site.delete(&rig.dlq());
    rig.site.create_on(1, &rig.dlq(), &[]);
    host.signal("CONT");
    rig.produce("C1");
    rig.wait_for_dead_letters("C1");
    host.stop();
}
