//! The source's delivery limit and consumer timeout, and the ledger's size.

use std::fs;

use crate::support::load::{Progress, judge, traffic};
use crate::support::rabbitmq::Node;
use crate::support::{Host, Msg, Reply, Rig, Site, msgs, wait_for, wait_until};

/// More than a quorum queue's default delivery limit of 20.
const ROUNDS: usize = 25;

/// A node that takes back a delivery after `millis`. By default it looks only once a minute.
fn impatient(millis: u32) -> Node {
    Node::start_with(|dir, _| {
        let settings = format!("{{consumer_timeout, {millis}}}, {{channel_tick_interval, 50}}");
        fs::write(dir.join("advanced.config"), format!("[{{rabbit, [{settings}]}}].")).unwrap();
    })
}

/// The hold limit is left far above the timeout, so that the broker takes back each new message.
#[test]
#[ignore = "needs RabbitMQ"]
fn a_parked_key_and_an_outage_outlast_25_timeouts_and_25_kills() {
    let node = impatient(400);
    let rig = Rig::on(node.site(1));
    rig.configure(
        "policy.settings.max_attempts = 1000\nhandler = { timeout = '1h', concurrency = 1 }",
    );
    let mut produced = msgs("A0 A1");
    rig.service.fail("A0", 400);
    rig.site.produce(&produced);
    let mut host = rig.start();
    rig.settle("A0:dead A1:parked");

    let mut add = |round: usize| {
        let mut more = msgs(&format!("A{} B{round}", round + 2));
        more.push(Msg::new(&format!("new{round}"), format!("new{round}")));
        rig.site.produce(&more);
        produced.extend(more);
    };
    // First the handler hangs in its one call, and then it refuses connections.
    rig.service.answer(|_| Reply::held(503));
    let log = || fs::read_to_string(node.dir().join("server.out")).unwrap();
    let timeouts = || log().matches("has timed out waiting for").count();
    for round in 0..ROUNDS {
        let before = timeouts();
        add(round);
        wait_until(|| timeouts() > before);
        wait_for(0, || rig.site.lag(&rig.name));
    }
    rig.service.close();
    for round in ROUNDS..2 * ROUNDS {
        add(round);
        host.kill();
        host = rig.start();
        host.wait_for_log("took over");
    }

    rig.service.heal();
    rig.service.listen();
    Progress::default().reach(&rig, 4 * ROUNDS);
    assert_eq!(rig.service.story("A"), "A0!");
    rig.retake("dlq redrive --all --yes").ok();
    rig.settle("");
    host.stop();
    judge(&rig, &produced, &[]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_is_running_at_25_kills_takes_no_other_with_it() {
    let rig = super::rig();
    rig.configure("policy.settings.max_attempts = 100");
    rig.service.fail("A1", Reply::held(200));
    rig.produce("A1 A2");
    for round in 1..=ROUNDS {
        let host = rig.start();
        wait_for(round, || rig.service.calls("A1").len());
        host.kill();
    }
    rig.service.heal();
    rig.drain();
    assert_eq!(rig.service.story("A"), format!("{}A1 A2", "A1? ".repeat(ROUNDS)));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn two_hosts_that_both_time_out_each_subscribe_again_in_order() {
    let node = impatient(1_000);
    let rig = Rig::on(node.site(1));
    rig.service.answer(|call| Reply { held: call.body.ends_with('1'), ..200.into() });
    let mut hosts = [rig.start(), rig.start()];
    for key in ["A", "B"] {
        let timeouts = |hosts: &[Host; 2]| {
            hosts.iter().map(|host| host.log().matches("reconnecting").count()).sum::<usize>()
        };
        wait_until(|| hosts.iter().any(|host| host.log().contains("standing by")));
        let before = timeouts(&hosts);
        rig.produce(&format!("{key}1 {key}2"));
        wait_until(|| timeouts(&hosts) > before);
        wait_for(0, || rig.site.lag(&rig.name));
    }
    hosts.iter_mut().for_each(|host| host.wait_for_log("reconnecting"));

    rig.service.heal();
    rig.service.release();
    rig.settle("");
    hosts.into_iter().for_each(|host| drop(host.stop()));
    for key in ["A", "B"] {
        let story = rig.service.story(key);
        assert!(story.ends_with(&format!("{key}1 {key}2")), "{story}");
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_moves_to_the_ledger_before_the_source_would_time_out() {
    let rig = super::rig();
    rig.configure("source.hold_limit = '200ms'");
    rig.service.fail("A1", Reply::held(200));
    rig.produce("A1 A2");
    let host = rig.start();
    rig.settle("A1:parked A2:parked");
    rig.service.release();
    rig.settle("");
    host.stop();
    assert_eq!(rig.service.story("A"), "A1 A2");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn fifty_thousand_parked_messages_survive_a_takeover_and_a_full_ledger_takes_commands() {
    const KEYS: usize = 100;
    const PARKED: usize = 50_000;
    let (rig, produced) = (super::rig(), traffic("k", 62_000, KEYS));
    rig.service.answer(|_| 400);
    rig.site.produce(&produced[..PARKED + KEYS]);
    let first = rig.start();
    wait_for(0, || rig.site.lag(&rig.name));
    let mut second = rig.start();
    second.wait_for_log("standing by");
    first.kill();
    second.wait_for_log("took over");
    let entries = rig.ledger().unwrap();
    let bodies = entries.iter().map(|entry| Some(entry.message.body()));
    assert!(bodies.eq(produced[..PARKED + KEYS].iter().map(|message| message.body.as_deref())));

    rig.site.produce(&produced[PARKED + KEYS..]);
    second.wait_for_log("the ledger is full");
    assert_eq!(rig.retake("dlq list --json").ok().lines().count(), KEYS);
    assert!(rig.site.lag(&rig.name) >= 3_000, "intake went on");

    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    Progress::default().reach(&rig, produced.len());
    rig.settle("");
    rig.wait_for_dead_letters("");
    second.stop();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}
