//! More to read than one fetch can hold.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::rig;
use crate::support::kafka::Kafka;
use crate::support::load::{judge, traffic};
use crate::support::{Call, Msg, PATIENCE, Site, wait_until};

const PARTITIONS: usize = 10;
const EACH: usize = 5_000;

fn calls_by_partition(calls: &[Call]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for call in calls {
        *counts.entry(call.id.rsplit_once('/').unwrap().0.to_owned()).or_default() += 1;
    }
    counts
}

fn padded(messages: &[Msg]) -> Vec<Msg> {
    messages.iter().map(|it| it.clone().with_header("padding", "x".repeat(1_000))).collect()
}

#[test]
#[ignore = "needs Kafka"]
fn every_partition_gets_a_turn_before_any_backlog_is_finished() {
    let (rig, produced) = (rig(PARTITIONS as _), traffic("k", PARTITIONS * EACH, 1_000));
    rig.configure("handler.rate = '1000/s'");
    // Each fetch now fills the queue, as one of small messages does by default.
    rig.configure("source.properties.'queued.min.messages' = '2000'");
    rig.site.produce(&padded(&produced));
    let host = rig.start();
    wait_until(|| {
        let counts = rig.service.inspect(calls_by_partition);
        assert!(counts.values().all(|&count| count < EACH * 9 / 10), "{counts:?}");
        counts.len() == PARTITIONS
    });
    host.stop();
    rig.configure("handler.rate = '1000000/s'");
    rig.drain();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}

/// The partition that has waited longest gets a turn, catches up, and never falls silent.
#[test]
#[ignore = "needs Kafka"]
fn a_steady_trickle_keeps_no_backlog_waiting() {
    let (rig, mut backlog) = (rig(6), traffic("k", 36_000, 600));
    backlog.retain(|message| message.stream(6) != 5);
    rig.configure("handler.rate = '2000/s'");
    rig.configure("source.properties.'queued.min.messages' = '2000'");
    rig.site.produce(&padded(&backlog));
    let host = rig.start();
    let is_old = |call: &&Call| call.body != "new";
    let began = Instant::now();
    while rig.service.inspect(|calls| calls.iter().filter(is_old).count()) < backlog.len() {
        assert!(began.elapsed() < PATIENCE, "{:?}", rig.service.inspect(calls_by_partition));
        rig.site.produce(&[Msg::new("F", "new")]);
        std::thread::sleep(Duration::from_millis(10));
    }
    host.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn another_topic_is_read_while_a_slow_handler_works_off_an_outage() {
    let (rig, refunds) = (rig(2), Kafka::shared(1));
    rig.configure(&format!("source.topics = ['{}', '{}']", rig.site.topic, refunds.topic));
    rig.configure("handler.rate = '20/s'");
    // These fill the window during the pause, and would take half an hour.
    rig.site.produce(&padded(&traffic("k", 35_000, 1_000)));
    rig.service.close();
    let mut host = rig.start();
    host.wait_for_logs("holding off", 10);
    rig.service.listen();
    wait_until(|| rig.service.inspect(<[_]>::len) > 20);
    for story in ["A1", "A1 A2", "A1 A2 A3"] {
        refunds.produce(&[Msg::new("A", &story[story.len() - 2..])]);
        rig.service.wait_for("A", story);
    }
    host.stop();
}
