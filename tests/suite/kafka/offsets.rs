//! Commits, and offsets that others have moved.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rdkafka::Offset;
use rdkafka::admin::AdminOptions;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::rig;
use crate::support::kafka::{Kafka, Node, client};
use crate::support::{PATIENCE, Proxy, Rig, block_on, unique, wait_until};

#[test]
#[ignore = "needs Kafka"]
fn automatic_commits_are_refused() {
    let rig = rig(1);
    rig.configure("source.properties.'enable.auto.commit' = 'true'");
    let refusal = rig.retake("run");
    assert!(refusal.code == Some(2) && refusal.stderr.contains("automatic commit"), "{refusal:?}");
}

#[test]
#[ignore = "needs Kafka"]
fn the_record_at_the_committed_offset_is_handled_whoever_committed_it() {
    let rig = rig(1);
    rig.produce("A1 A2");
    rig.site.commit(&rig.name, &[1]);
    rig.drain();
    rig.produce("A3");
    rig.drain();
    assert_eq!(rig.service.story("A"), "A2 A3");
    assert_eq!(rig.site.committed(&rig.name), [3]);
}

#[test]
#[ignore = "needs Kafka"]
fn records_that_retention_took_are_reported_and_commits_move_on() {
    let rig = rig(1);
    rig.service.fail("A1", 400);
    rig.produce("B1 B2 B3 A1");
    rig.drain();
    rig.produce("B4 B5 B6 B7 B8 B9 B10 A2");
    let below = rig.site.all(&rig.site.topic, Offset::Offset(10));
    block_on(rig.site.admin.delete_records(&below, &AdminOptions::new())).unwrap();
    assert!(rig.retake("run --drain").stderr.contains("unread messages were lost"));
    assert_eq!(rig.service.story("B"), "B1 B2 B3 B10");
    assert_eq!(rig.site.committed(&rig.name), [12]);
    assert_eq!(rig.held(), "A1:dead A2:parked");
}

#[test]
#[ignore = "needs Kafka"]
fn after_an_offset_reset_messages_queue_behind_their_keys_entries() {
    let rig = rig(1);
    rig.service.fail("A2", 400);
    rig.produce("A1 A2 A3 B1");
    rig.drain();
    rig.site.commit(&rig.name, &[0]);
    rig.drain();
    assert_eq!(rig.held(), "A2:dead A3:parked A1:parked A2:parked A3:parked");
    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1 A2! A2 A3 A1 A2 A3");
    assert_eq!(rig.service.story("B"), "B1 B1");
}

#[test]
#[ignore = "needs Kafka"]
fn aborted_records_are_unseen_and_a_closing_marker_leaves_no_lag() {
    let rig = rig(1);
    let mut config = client(&rig.site.address);
    config.set("transactional.id", unique("shop")).set("compression.type", "zstd");
    let producer: FutureProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let long = format!("A3{}", " ".repeat(1000));
    for (body, keep) in [("A1", true), ("A2", false), (&long, true), ("A4", false)] {
        producer.begin_transaction().unwrap();
        let record = FutureRecord::to(&rig.site.topic).key("A").payload(body);
        block_on(producer.send(record, PATIENCE)).unwrap();
        if keep {
            producer.commit_transaction(PATIENCE)
        } else {
            producer.abort_transaction(PATIENCE)
        }
        .unwrap();
    }
    let host = rig.start();
    rig.service.wait_for("A", &format!("A1 {long}"));
    rig.settle("");
    host.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_group_may_start_at_the_end_and_never_skips_again() {
    let rig = rig(1);
    rig.configure("source.start = 'latest'");
    for words in ["A1", "A2", "A3"] {
        rig.produce(words);
        rig.drain();
    }
    assert_eq!(rig.service.story("A"), "A2 A3");
}

/// The answer to a commit of partition 0, plain or in a transaction, ends with the topic's name,
/// the partition, an error code and three empty tag lists.
fn refuse_commits(code: u8, story: impl FnOnce(&Rig<Kafka>, &AtomicUsize)) {
    let (mut node, left) = (Node::new(), Arc::new(AtomicUsize::new(0)));
    let (mut proxy, refusals) = (None, Arc::clone(&left));
    let refuse = move |answer: &mut [u8]| {
        let Some(head) = answer.strip_suffix(&[2, 0, 0, 0, 0, 0, 0, 0, 0, 0]) else { return };
        let topic = &head[head.len().saturating_sub("orders-0123456789".len())..];
        if topic.starts_with(b"orders-")
            && refusals.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok()
        {
            answer[answer.len() - 4] = code;
        }
    };
    node.listen("PLAINTEXT", |port| proxy.insert(Proxy::tampering(port, refuse)).port);
    node.start();
    let rig = Rig::on(Box::new(Kafka::at(&node.address(), 1, 1)));
    rig.configure(&format!("source.brokers = '127.0.0.1:{}'", proxy.as_ref().unwrap().port));
    rig.service.fail("A1", 400);
    story(&rig, &left);
}

#[test]
#[ignore = "needs Kafka"]
fn commits_refused_for_a_rebalance_are_made_again() {
    const REBALANCE_IN_PROGRESS: u8 = 27;
    refuse_commits(REBALANCE_IN_PROGRESS, |rig, left| {
        let mut host = rig.start();
        host.wait_for_log("took over");
        for words in ["A1 A2 B1", "B2"] {
            left.store(3, SeqCst);
            rig.produce(words);
            wait_until(|| left.load(SeqCst) == 0);
            rig.settle("A1:dead A2:parked");
        }
        host.stop();
        assert!(
            rig.service.story("B").ends_with("B1 B2") && !rig.service.story("A").contains("A2")
        );
    });
}

#[test]
#[ignore = "needs Kafka"]
fn a_host_that_the_group_does_not_know_gives_up_its_partitions_and_joins_again() {
    const UNKNOWN_MEMBER_ID: u8 = 25;
    refuse_commits(UNKNOWN_MEMBER_ID, |rig, left| {
        let mut host = rig.start();
        host.wait_for_log("took over");
        left.store(1, SeqCst);
        rig.produce("A1 A2");
        host.wait_for_log("lost the partition");
        host.wait_for_logs("took over", 2);
        rig.settle("A1:dead A2:parked");
        host.stop();
    });
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_is_made_anew_is_read_once_from_its_start_across_a_rebalance() {
    let rig = rig(1);
    rig.configure("source.properties.'topic.metadata.refresh.interval.ms' = '500'");
    rig.produce("A1 A2 A3");
    rig.drain();
    let mut host = rig.start();
    host.wait_for_log("took over");
    rig.produce("A4 A5");
    rig.service.wait_for("A", "A1 A2 A3 A4 A5");
    rig.site.delete(&rig.site.topic);
    rig.site.create(&rig.site.topic, 1, &[]);
    let producer: FutureProducer = client(&rig.site.address).create().unwrap();
    let send = |body: &str| {
        let record = FutureRecord::to(&rig.site.topic).key("B").payload(body);
        block_on(producer.send(record, PATIENCE)).unwrap();
    };
    send("B1");
    rig.service.wait_for("B", "B1");
    wait_until(|| rig.site.committed(&rig.name) == [1]);
    rig.retake("run --drain").ok();
    send("B2");
    rig.service.wait_for("B", "B1 B2");
    host.stop();
}
