//! The broker and the network misbehave, and nobody steps in.

use std::time::Duration;

use retake::internals::broker;
use retake::internals::ledger::{Key, Record};

use super::rig;
use crate::support::load::{Progress, flaky, judge, traffic};
use crate::support::rabbitmq::{Node, Rabbit};
use crate::support::{Proxy, Reply, Rig, Site, block_on, wait_until};

const ROUND: usize = 1_500;

/// Runs flaky traffic past a parked key, with `fault` struck in the thick of each round.
fn ride_out(rig: &Rig<Rabbit>, rounds: usize, mut fault: impl FnMut(usize)) {
    let mut otherwise = flaky(7);
    rig.service.answer(move |call| if call.body == "P1" { 400.into() } else { otherwise(call) });
    let mut produced = crate::support::msgs("P1 P2");
    rig.site.produce(&produced);
    let mut host = rig.start();
    rig.settle("P1:dead P2:parked");

    let mut progress = Progress::default();
    for (round, batch) in traffic("k", rounds * ROUND, 20).chunks(ROUND).enumerate() {
        rig.site.produce(batch);
        produced.extend_from_slice(batch);
        progress.reach(rig, round * ROUND + ROUND / 5);
        fault(round);
        progress.reach(rig, (round + 1) * ROUND);
        // No fault strikes during a repeat, so the checker needs to excuse nothing.
        rig.settle("P1:dead P2:parked");
    }
    assert!(host.is_running());

    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.settle("");
    rig.wait_for_dead_letters("");
    host.stop();
    judge(rig, &produced, &[]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_broker_restart_or_crash_loses_nothing() {
    let node = Node::start();
    let site = Rabbit::of(&node.url, 2, ["quorum", "classic"]);
    ride_out(&Rig::on(Box::new(site)), 2, |round| {
        node.run(["stop", "kill"][round], &[]);
        node.run("start", &[]);
    });
}

#[test]
#[ignore = "needs RabbitMQ"]
fn cutting_the_ledgers_connection_or_the_sources_or_both_loses_nothing() {
    let rig = Rig::on(Box::new(Rabbit::shared(2)));
    ride_out(&rig, 6, |round| rig.site.relay.cut(|source| [true, source, !source][round % 3]));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_drain_that_loses_its_queue_takes_it_again_and_finishes() {
    let rig = rig();
    rig.service.fail("A1", Reply::held(200));
    rig.produce("A1 A2 A3");
    let mut host = rig.spawn(rig.command("run --drain"));
    rig.service.wait_for("A", "A1?");
    rig.site.relay.cut(|source| source);
    host.wait_for_log("reconnecting");
    rig.service.heal();
    rig.service.release();
    wait_until(|| !host.is_running());
    assert_eq!(rig.service.story("A"), "A1 A1 A2 A3");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn under_a_memory_alarm_healthy_messages_drain_and_the_rest_wait() {
    let node = Node::start();
    let rig = Rig::on(node.site(1));
    rig.configure("handler.concurrency = 1\nsource.prefetch = 10");
    rig.service.answer(|call| match &*call.body {
        "k0-0" => Reply::held(200),
        "A1" => 400.into(),
        _ => 200.into(),
    });
    let backlog = traffic("k", 300, 20);
    rig.site.produce(&backlog);
    rig.produce("A1 A2 B1");
    let mut host = rig.start();
    rig.service.wait_for("k0", "k0-0?");

    node.ctl(&["set_vm_memory_high_watermark", "0.000001"]);
    host.wait_for_log("memory or disk alarm");
    // This makes the host write its status, which must not hold up the acknowledgements.
    rig.configure("policy.settings.max_attempts = 4");
    host.wait_for_log("policy reloaded");
    rig.service.release();
    Progress::default().reach(&rig, backlog.len());
    rig.service.wait_for("A", "A1!");
    assert!(rig.site.relay.counts().0 > 0, "A1 was acknowledged with no ledger entry");

    node.ctl(&["set_vm_memory_high_watermark", "0.6"]);
    rig.settle("A1:dead A2:parked");
    rig.wait_for_dead_letters("A1");
    host.stop();
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1!", "B1"]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn after_a_reconnect_a_key_waits_for_its_old_call_which_settles_nothing() {
    let rig = rig();
    rig.service.fail("A1", Reply::held(200));
    rig.produce("A1 A2");
    let mut host = rig.start();
    rig.service.wait_for("A", "A1?");
    rig.site.relay.cut(|_| true);
    host.wait_for_log("reconnecting");
    rig.produce("B1");
    rig.service.wait_for("B", "B1");
    assert_eq!(rig.service.story("A"), "A1?");

    rig.service.heal();
    rig.service.release();
    rig.service.wait_for("A", "A1 A1 A2");
    rig.settle("");
    host.stop();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_frozen_owner_is_replaced_and_makes_no_call_when_it_wakes() {
    let rig = rig();
    rig.configure(&format!("source.url = '{}?heartbeat=2'", rig.site.relay.url));
    rig.configure("policy.settings.max_attempts = 100000");
    rig.service.fail("A1", 500);
    rig.produce("A1 A2");
    let mut frozen = rig.start();
    rig.settle("A1:waiting A2:parked");
    let mut standby = rig.start();
    standby.wait_for_log("standing by");

    frozen.signal("STOP");
    wait_until(|| rig.service.calls("A1").last().is_some_and(|call| call.host == standby.name));
    rig.service.heal();
    rig.settle("");
    let calls = rig.service.inspect(<[_]>::len);
    frozen.signal("CONT");
    frozen.wait_for_log("standing by");
    frozen.stop();
    standby.stop();
    // A call that it had already begun may still land.
    assert!(rig.service.inspect(<[_]>::len) <= calls + 1);
    assert_eq!(rig.service.calls("A2").len(), 1);
}

/// The broker may replace it before its own heartbeats have run out.
#[test]
#[ignore = "needs RabbitMQ"]
fn an_owner_that_hears_nothing_makes_no_more_calls() {
    let (rig, produced) = (rig(), traffic("k", 900, 1));
    let port = rig.site.relay.port;
    let proxy = Proxy::to(port);
    let url = rig.site.relay.url.replace(&format!(":{port}"), &format!(":{}", proxy.port));
    rig.configure(&format!("source.url = '{url}?heartbeat=6'"));
    rig.service.answer(|_| Reply { delay: Duration::from_millis(50), ..200.into() });
    rig.site.produce(&produced);
    let mut host = rig.start();
    let mut progress = Progress::default();
    progress.reach(&rig, 10);

    proxy.stall(true);
    host.wait_for_log("calls wait");
    let calls = progress.of(&rig);
    host.wait_for_log("lost the partition");
    assert!(progress.of(&rig) <= calls + 1 && calls < produced.len() / 2);
    rig.service.answer(|_| 200);
    proxy.stall(false);
    progress.reach(&rig, produced.len());
    host.stop();
    judge(&rig, &produced, &[]);
}

/// The engine has a checkpoint to make when it hears of the fault, and none can be saved.
#[test]
#[ignore = "needs RabbitMQ"]
fn a_host_stops_cleanly_after_its_queue_has_broken() {
    let rig = rig();
    rig.service.fail("A1", 400);
    rig.produce("A1");
    let mut host = rig.start();
    rig.settle("A1:dead");
    let ledger = format!("{}.{}.ledger", rig.site.queues[0], rig.name);
    rig.site.publish("", &ledger, Default::default(), "hello");
    host.wait_for_log("stopped the partition");
    assert!(!host.stop().contains("reconnecting"));

    let exit = rig.retake("run --drain");
    assert!(exit.code == Some(1) && exit.stderr.contains("did not write it"), "{exit:?}");
}

/// A subscription would use up the delivery limit of messages that can be neither handled nor stored.
#[test]
#[ignore = "needs RabbitMQ"]
fn an_entry_of_a_newer_format_stops_its_queue_before_any_delivery() {
    let rig = rig();
    rig.drain();
    let newer = Record { key: Key::Entry(1), value: Some(vec![9, 1, 2, 3].into()) };
    block_on(async {
        let broker = broker::open(&rig.config()).unwrap();
        broker.append(&broker.partitions().await.unwrap()[0], vec![newer]).await.unwrap();
    });
    rig.produce("A1");
    let mut host = rig.start();
    host.wait_for_log("format version 9");
    // An answer from the owner shows that it has had time to subscribe.
    assert!(rig.held().contains("format version 9"));
    host.stop();
    let left = rig.site.deliveries(&rig.site.queues[0]);
    assert!(matches!(&left[..], [only] if !only.redelivered), "{left:?}");
}
