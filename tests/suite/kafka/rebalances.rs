//! A partition that goes away and comes back, under each way of assigning it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rdkafka::admin::AdminOptions;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::rig;
use crate::support::kafka::{Kafka, Node, client};
use crate::support::load::{Progress, judge, traffic};
use crate::support::{Call, Host, Msg, Proxy, Reply, Rig, Site, block_on, msgs, wait_until};

macro_rules! on_protocols {
    ($($test:ident),+ $(,)?) => {
        on_protocols!(cooperative, "'heartbeat.interval.ms' = '300'", $($test),+);
        on_protocols!(eager, "'partition.assignment.strategy' = 'range'", $($test),+);
        on_protocols!(consumer, "'group.protocol' = 'consumer'", $($test),+);
    };
    ($protocol:ident, $property:literal, $($test:ident),+) => {
        mod $protocol {
            $(#[test] #[ignore = "needs Kafka"]
            fn $test() {
                let rig = super::rig(2);
                rig.configure(concat!("[source.properties]\n", $property));
                super::$test(&rig);
            })+
        }
    };
}

on_protocols!(
    a_waiting_message_runs_when_its_partition_is_back,
    attempts_belong_to_a_message_and_not_to_its_partition,
    a_key_waits_for_its_old_call_which_settles_nothing,
    a_partition_that_was_paused_is_read_when_it_is_back,
    a_host_whose_handover_outlasts_the_poll_interval_comes_back,
);

/// Lends one of the two partitions to a second host, and returns once `first` has it again.
fn lend(rig: &Rig<Kafka>, first: &mut Host, meanwhile: impl FnOnce()) {
    first.wait_for_logs("took over", 2);
    let mut second = rig.start();
    second.wait_for_log("took over");
    meanwhile();
    second.stop();
    wait_until(|| {
        let [won, given] =
            ["took over", "handed over"].map(|text| first.log().matches(text).count());
        won == given + 2
    });
}

fn a_waiting_message_runs_when_its_partition_is_back(rig: &Rig<Kafka>) {
    rig.configure("policy.settings.max_attempts = 100000");
    rig.service.fail("A2 B2", 500);
    rig.produce("A1 B1 A2 B2 A3 B3");
    let mut host = rig.start();
    rig.settle("A2:waiting A3:parked B2:waiting B3:parked");
    lend(rig, &mut host, || {});
    rig.service.heal();
    rig.produce("A4 B4");
    rig.settle("");
    host.stop();
    let all = msgs("A1 B1 A2 B2 A3 B3 A4 B4");
    assert_eq!(judge(rig, &all, &[]).duplicates, 0);
    assert_eq!(rig.site.committed(&rig.name), [4, 4]);
}

fn attempts_belong_to_a_message_and_not_to_its_partition(rig: &Rig<Kafka>) {
    rig.configure("policy.settings.max_attempts = 100000");
    rig.service.fail("A1 B1", 500);
    rig.produce("A1 B1");
    let mut host = rig.start();
    wait_until(|| ["A1", "B1"].iter().all(|body| rig.service.calls(body).len() > 2));
    lend(rig, &mut host, || {
        rig.service.heal();
        rig.settle("");
    });
    rig.service.answer(|call| if call.attempt == 1 { 500 } else { 200 });
    rig.produce("A2 B2");
    rig.settle("");
    host.stop();
    assert_eq!([rig.service.attempts("A2"), rig.service.attempts("B2")], [[1, 2]; 2]);
}

fn a_key_waits_for_its_old_call_which_settles_nothing(rig: &Rig<Kafka>) {
    rig.configure("handler = { drain_timeout = '100ms', timeout = '10m' }");
    rig.service.answer(|call| Reply { held: ["A1", "B1"].contains(&&*call.body), ..200.into() });
    rig.produce("A1 B1 A2 B2");
    let mut host = rig.start();
    wait_until(|| rig.service.inspect(<[_]>::len) == 2);
    lend(rig, &mut host, || wait_until(|| rig.service.inspect(<[_]>::len) >= 3));
    // Other keys show that the partitions are being served again.
    rig.produce("C1 D1");
    ["C", "D"].iter().for_each(|key| rig.service.wait_for(key, &format!("{key}1")));
    let moved = rig.service.inspect(|calls| calls.iter().find(|c| c.host != host.name).cloned());
    let moved = moved.unwrap().body;

    rig.service.heal();
    rig.service.release();
    rig.settle("");
    let own: Vec<Call> =
        rig.service.calls(&moved).into_iter().filter(|c| c.host == host.name).collect();
    host.stop();
    let [old, new] = &own[..] else { panic!("{own:?}") };
    assert!(new.succeeded() && new.began >= old.ended.unwrap(), "{own:?}");
    assert!(rig.service.story("A").ends_with("A1 A2") && rig.service.story("B").ends_with("B1 B2"));
}

/// A full ledger closes the flow, and that pauses the partition in librdkafka.
fn a_partition_that_was_paused_is_read_when_it_is_back(rig: &Rig<Kafka>) {
    rig.configure("ledger.max_entries = 1");
    let mut produced = traffic("k", 2_000, 2);
    produced.extend(["k0", "k1"].map(|key| Msg::new(key, format!("{key}-last"))));
    rig.service.fail("k0-0 k1-0", 400);
    rig.site.produce(&produced[..2]);
    let mut host = rig.start();
    host.wait_for_logs("the ledger is full", 2);
    let padded = |message: &Msg| message.clone().with_header("padding", "x".repeat(1_000));
    rig.site.produce(&produced[2..2_000].iter().map(padded).collect::<Vec<_>>());
    lend(rig, &mut host, || {});
    rig.site.produce(&produced[2_000..]);
    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    Progress::default().reach(rig, produced.len());
    rig.settle("");
    host.stop();
    assert_eq!(judge(rig, &produced, &[]).duplicates, 0);
}

fn a_host_whose_handover_outlasts_the_poll_interval_comes_back(rig: &Rig<Kafka>) {
    rig.configure("handler.timeout = '10m'\nsource.properties.'max.poll.interval.ms' = '10000'");
    rig.service.answer(|_| Reply { held: true, ..200.into() });
    rig.produce("A1 B1");
    let mut first = rig.start();
    wait_until(|| rig.service.inspect(<[_]>::len) == 2);
    rig.service.heal();
    let mut second = rig.start();
    second.wait_for_logs("took over", 2);
    rig.settle("");
    rig.service.release();
    first.wait_for_logs("lost the partition", 2);
    second.stop();
    rig.produce("A2 B2");
    rig.settle("");
    first.stop();
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1 A1 A2", "B1 B1 B2"]);
}

#[test]
#[ignore = "needs Kafka"]
fn the_poll_interval_follows_a_long_session_timeout_and_check_refuses_a_shorter_one() {
    let rig = rig(1);
    rig.configure("source.properties.'session.timeout.ms' = '400000'");
    rig.produce("A1");
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1");
    rig.retake("check").ok();
    rig.configure("source.properties.'max.poll.interval.ms' = '5000'");
    let refusal = rig.retake("check");
    assert!(refusal.code == Some(1) && format!("{refusal:?}").contains("max.poll"), "{refusal:?}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_with_another_kind_of_member_is_refused() {
    let rig = rig(1);
    let stranger = rig.site.consumer(&rig.name);
    stranger.subscribe(&[&rig.site.topic]).unwrap();
    // The first thing that it hears is the end of the empty partition.
    wait_until(|| stranger.poll(Duration::from_millis(100)).is_some());
    let refusal = rig.retake("run");
    assert!(refusal.code == Some(1) && refusal.stderr.contains("is not retake"), "{refusal:?}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_host_that_a_stalled_rebalance_keeps_out_says_so() {
    let rig = rig(1);
    rig.configure("handler.drain_timeout = '100ms'");
    rig.configure("source.properties.'partition.assignment.strategy' = 'range'");
    let mut config = client(&rig.site.address);
    config.set("group.id", &rig.name).set("client.id", "retake-deaf");
    let deaf: BaseConsumer = config.set("enable.partition.eof", "true").create().unwrap();
    deaf.subscribe(&[&rig.site.topic]).unwrap();
    wait_until(|| deaf.poll(Duration::from_millis(100)).is_some());
    let mut host = rig.start();
    host.wait_for_log("has not let this host in");
    drop(deaf);
    rig.produce("A1");
    rig.service.wait_for("A", "A1");
    host.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn one_host_reads_several_topics_each_with_its_own_ledger() {
    let (rig, refunds) = (rig(2), Kafka::shared(1));
    rig.configure(&format!("source.topics = ['{}', '{}']", rig.site.topic, refunds.topic));
    rig.service.fail("A1", 400);
    rig.produce("A1 A2 B1");
    refunds.produce(&[Msg::new("A", "refund")]);
    rig.drain();
    assert_eq!(rig.held(), "A1:dead A2:parked");
    assert!(["B1", "refund"].iter().all(|body| rig.service.attempts(body) == [1]));
    assert_eq!(refunds.committed(&rig.name), [1]);
}

/// A heartbeat's answer ends with the assigned partitions and three empty tag lists.
#[test]
#[ignore = "needs Kafka"]
fn after_a_heartbeat_has_timed_out_a_host_joins_afresh_and_repeats_nothing() {
    let (mut node, mut proxy, done) = (Node::new(), None, AtomicBool::new(false));
    let delay = move |answer: &mut [u8]| {
        // The answer's only topic id stands before them, and the assignment's marker before that.
        if let [.., 2, 0, 0, 0, 0 | 1, 0, 0, 0] = *answer
            && answer.len().checked_sub(26).is_some_and(|at| answer[at..at + 2] == [1, 2])
            && !done.swap(true, SeqCst)
        {
            let wait = || std::thread::sleep(Duration::from_secs(3));
            tokio::task::block_in_place(wait);
        }
    };
    node.listen("PLAINTEXT", |port| proxy.insert(Proxy::tampering(port, delay)).port);
    node.start();
    let rig = Rig::on(Box::new(Kafka::at(&node.address(), 2, 1)));
    rig.configure("source.properties.'group.protocol' = 'consumer'");
    let mut first = rig.start();
    // A slow handover puts the assignment in an ordinary heartbeat, which acknowledges nothing.
    rig.service.answer(|call| if call.body.ends_with('1') { Reply::held(200) } else { 200.into() });
    rig.produce("A1 B1");
    wait_until(|| rig.service.inspect(<[_]>::len) == 2);
    rig.configure(&format!("source.brokers = '127.0.0.1:{}'", proxy.as_ref().unwrap().port));
    let mut second = rig.start();
    std::thread::sleep(Duration::from_secs(4));
    rig.service.release();
    first.wait_for_log("handed over");
    second.wait_for_log("joining the group afresh");
    rig.produce("A2 B2");
    rig.service.wait_for("A", "A1 A2");
    rig.service.wait_for("B", "B1 B2");
    first.stop();
    second.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn a_static_member_waits_for_its_dead_predecessor_to_time_out() {
    let rig = rig(1);
    rig.configure(
        "source.properties = { 'group.protocol' = 'consumer', 'group.instance.id' = 'a' }",
    );
    let mut first = rig.start();
    first.wait_for_log("took over");
    let mut second = rig.start();
    second.wait_for_log("release group.instance.id");
    first.kill();
    rig.produce("A1");
    rig.service.wait_for("A", "A1");
    second.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn a_host_that_is_told_that_its_group_does_not_exist_joins_afresh() {
    let rig = rig(1);
    rig.configure("source.properties.'group.protocol' = 'consumer'");
    let mut host = rig.start();
    host.wait_for_log("took over");
    host.signal("STOP");
    wait_until(|| {
        let deleted = block_on(rig.site.admin.delete_groups(&[&rig.name], &AdminOptions::new()));
        matches!(deleted.as_deref(), Ok([Ok(_)]))
    });
    host.signal("CONT");
    host.wait_for_log("the group is gone: waiting");
    host.wait_for_logs("took over", 2);
    rig.produce("A1");
    rig.service.wait_for("A", "A1");
    host.stop();
}
