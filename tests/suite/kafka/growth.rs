//! A source that gains a partition.

use std::time::Duration;

use super::rig;
use crate::support::kafka::Kafka;
use crate::support::{PATIENCE, Reply, Rig, Site, wait_until};

fn refresh_every(rig: &Rig<Kafka>, millis: u32) {
    rig.configure(&format!("source.properties.'topic.metadata.refresh.interval.ms' = '{millis}'"));
}

fn stable_members(rig: &Rig<Kafka>) -> usize {
    let list = rig.site.admin.inner().fetch_group_list(Some(&rig.name), PATIENCE).unwrap();
    let stable = list.groups().iter().filter(|group| group.state() == "Stable");
    stable.map(|group| group.members().len()).sum()
}

/// Leaves a dead letter from before the new partition, and one from after.
fn grow_between_two_letters(rig: &Rig<Kafka>) {
    rig.service.fail("A1 B1", 400);
    rig.produce("A1");
    let host = rig.start();
    rig.settle("A1:dead");
    rig.site.grow();
    rig.produce("B1 B2");
    rig.settle("A1:dead B1:dead B2:parked");
    host.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_partition_gets_a_ledger_and_older_letters_need_force() {
    let rig = rig(1);
    refresh_every(&rig, 500);
    grow_between_two_letters(&rig);
    let redrive =
        |body| rig.retake(&format!("dlq redrive {} --yes", rig.service.calls(body)[0].id));
    let refusal = redrive("A1");
    assert!(refusal.code != Some(0) && refusal.stderr.contains("--force"), "{refusal:?}");
    redrive("B1").ok();
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_partition_is_read_before_any_client_would_refresh_its_metadata() {
    let rig = rig(1);
    rig.configure("source.properties.'group.protocol' = 'consumer'");
    refresh_every(&rig, 1_800_000);
    grow_between_two_letters(&rig);
}

#[test]
#[ignore = "needs Kafka"]
fn a_handover_that_a_new_partition_overtakes_writes_nothing_under_the_next_owner_and_both_go_on() {
    let rig = rig(2);
    refresh_every(&rig, 300);
    rig.configure("source.properties.'heartbeat.interval.ms' = '300'");
    let slow = Duration::from_secs(18);
    rig.service.answer(move |_| Reply { delay: slow, ..200.into() });
    rig.produce("A1 B1");
    let mut first = rig.start();
    wait_until(|| rig.service.inspect(<[_]>::len) == 2);
    rig.service.answer(|_| 200);
    let second = rig.start();
    // Once the group is stable with both, the first host's revoke has begun.
    wait_until(|| stable_members(&rig) == 2);
    rig.site.grow();
    first.wait_for_log("lost the partition");
    let log = first.log();
    assert!(!log.split("lost the partition").next().unwrap().contains("handed over"));
    rig.produce("A2 B2 C1 D1 E1");
    rig.settle("");
    first.stop();
    second.stop();
    for key in ["A", "B"] {
        assert!(rig.service.story(key).ends_with(&format!("{key}2")));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_classic_member_that_has_seen_a_new_partition_is_replaced_and_repeats_nothing() {
    let rig = rig(1);
    refresh_every(&rig, 300);
    rig.produce("A1");
    let mut host = rig.start();
    rig.service.wait_for("A", "A1");
    rig.site.grow();
    host.wait_for_log("joining the group afresh");
    rig.produce("A2 B1");
    rig.settle("");
    assert!(!host.stop().contains("lost the partition"));
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1 A2", "B1"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_member_that_is_dropped_while_it_is_being_replaced_does_not_wait_out_its_handover() {
    let rig = rig(1);
    refresh_every(&rig, 300);
    rig.configure(rig.site.quick_takeover());
    rig.configure("handler.timeout = '10m'");
    rig.service.answer(|_| Reply { held: true, ..200.into() });
    rig.produce("A1");
    let mut host = rig.start();
    wait_until(|| rig.service.inspect(<[_]>::len) == 1);
    rig.service.heal();
    rig.site.grow();
    host.wait_for_log("joining the group afresh");
    host.signal("STOP");
    wait_until(|| stable_members(&rig) == 0);
    host.signal("CONT");
    rig.service.release();
    host.wait_for_log("lost the partition");
    rig.produce("A2");
    rig.settle("");
    host.stop();
    assert!(rig.service.story("A").ends_with("A1 A2"));
}
