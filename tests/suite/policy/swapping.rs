//! Policies that change under a running host.

use std::fs;
use std::time::Duration;

use retake::internals::policy::shipped;

use super::{guest, install};
use crate::support::load::{Progress, flaky, judge, traffic};
use crate::support::{Host, Kind, Reply, Rig, wait_for};

const APPLIED: &str = "policy reloaded";
const REFUSED: &str = "new policy refused";

/// Runs `standard` from `policy.wasm`.
fn start(rig: &Rig) -> Host {
    install(rig.dir(), shipped("standard").unwrap());
    rig.configure("policy.module = 'policy.wasm'");
    let mut host = rig.start();
    host.wait_for_log("started");
    host
}

#[test]
fn two_hundred_swaps_under_load_lose_reorder_and_repeat_nothing() {
    let rig = Rig::new(Kind::Local);
    rig.service.answer(flaky(1));
    let mut host = start(&rig);
    let messages = traffic("k", 20_000, 50);
    let standard = shipped("standard").unwrap();
    let (mut applied, mut refused) = (0, 0);
    for (swap, batch) in messages.chunks(100).enumerate() {
        rig.site.produce(batch);
        let good = shipped(["strict-order", "latest-wins"][swap % 2]).unwrap();
        let (module, attempts, route) = match swap % 9 {
            2 => (&standard[..swap * 800], 5, "default"),
            5 => (good, 0, "default"),
            8 => (good, 5, "undefined"),
            _ => (good, 5 + swap, "default"),
        };
        rig.configure(&format!(
            "policy.settings = {{ max_attempts = {attempts}, route = '{route}' }}"
        ));
        install(rig.dir(), module);
        host.signal("HUP");
        let (outcome, count) =
            if swap % 3 == 2 { (REFUSED, &mut refused) } else { (APPLIED, &mut applied) };
        *count += 1;
        host.wait_for_logs(outcome, *count);
    }
    Progress::default().reach(&rig, messages.len());
    rig.settle("");
    host.stop();
    assert_eq!((applied, refused), (134, 66));
    assert_eq!(judge(&rig, &messages, &[]).duplicates, 0);
}

#[test]
fn a_waiting_message_keeps_its_attempts_and_its_due_time() {
    let rig = Rig::new(Kind::Local);
    rig.configure("policy.settings.backoff = { initial = '4s', max = '4s' }");
    rig.service.fail("A1", 503);
    rig.produce("A1");
    let mut host = start(&rig);
    rig.service.wait_for("A", "A1!");
    rig.configure("policy.settings = { max_attempts = 3, backoff.initial = '1ms' }");
    host.wait_for_log(APPLIED);
    rig.wait_for_dead_letters("A1");
    let log = host.stop();

    let calls = rig.service.calls("A1");
    assert_eq!(rig.service.attempts("A1"), [1, 2, 3]);
    assert!(calls[1].began - calls[0].began >= Duration::from_millis(3999));
    let label = rig.dead_letters()[0].header("retake-policy");
    let says = |what| log.lines().any(|line| line.contains(what) && line.contains(&label));
    assert!(says(APPLIED) && says("dead-lettered") && !says("started"), "{log}");
}

#[test]
fn a_change_that_needs_a_restart_is_reported_and_not_half_applied() {
    let rig = Rig::new(Kind::Local);
    let mut host = start(&rig);
    rig.configure("handler.concurrency = 3\npolicy.settings.then = 'continue'");
    host.wait_for_log("needs a restart: handler");
    rig.service.fail("A1", 400);
    rig.produce("A1 A2");
    rig.settle("A1:dead A2:parked");
    assert!(!host.stop().contains(APPLIED));
}

#[test]
fn a_candidate_that_fails_its_cases_is_refused_with_the_line() {
    let rig = Rig::new(Kind::Local);
    let cases = "\n{\"error\": {\"status\": 400}, \"expect\": {\"then\": \"park\"}}\n";
    fs::write(rig.dir().join("cases.jsonl"), cases).unwrap();
    rig.configure("policy.cases = 'cases.jsonl'");
    let mut host = start(&rig);
    install(rig.dir(), shipped("latest-wins").unwrap());
    host.wait_for_log("cases.jsonl:2: expected");
    assert!(!host.stop().contains(APPLIED));
}

#[test]
fn a_shadow_reports_where_it_disagrees_and_changes_nothing() {
    let rig = Rig::new(Kind::Local);
    rig.configure("policy.shadow = 'latest-wins'");
    rig.service.answer(|call| match (call.body.as_str(), call.attempt) {
        ("A1", _) => 400,
        ("B1", 1) => 503,
        _ => 200,
    });
    rig.produce("A1 A2 B1");
    let host = start(&rig);
    rig.service.wait_for("B", "B1! B1");
    rig.settle("A1:dead A2:parked");
    let log = host.stop();
    let disagreements: Vec<_> = log.lines().filter(|line| line.contains("disagrees")).collect();
    assert!(matches!(disagreements[..], [line] if line.contains("supersede")), "{log}");
}

#[test]
#[ignore = "needs the wasm target"]
fn a_new_policy_that_keeps_trapping_is_rolled_back() {
    let rig = Rig::with_defaults(Kind::Local.site(1));
    rig.service.answer(|_| Reply::text(400, "rogue:panic"));
    let mut host = start(&rig);
    install(rig.dir(), &guest("rogue"));
    host.wait_for_log(APPLIED);
    rig.produce("A1 B1 C1 D1 E1");
    let deciders = || {
        let decider = |letter: &crate::support::Msg| letter.header("retake-class");
        let mut classes: Vec<_> = rig.dead_letters().iter().map(decider).collect();
        classes.sort();
        classes.join(" ")
    };
    wait_for("permanent permanent permanent policy-error policy-error", deciders);
    host.wait_for_log("policy rolled back");

    // The same file stays out when it is merely touched, but an operator can insist.
    install(rig.dir(), &guest("rogue"));
    rig.configure("policy.shadow = 'standard'");
    host.wait_for_log("shadow loaded");
    assert_eq!(host.log().matches(APPLIED).count(), 1);
    host.signal("HUP");
    host.wait_for_logs(APPLIED, 2);
    host.stop();
}

#[test]
#[ignore = "needs the wasm target"]
fn a_shadow_that_keeps_spinning_is_stopped() {
    let rig = Rig::new(Kind::Local);
    fs::write(rig.dir().join("rogue.wasm"), guest("rogue")).unwrap();
    rig.configure("policy = { shadow = 'rogue.wasm', shadow_settings = {} }");
    rig.service.answer(|call| Reply::text(if call.attempt < 5 { 503 } else { 200 }, "rogue:loop"));
    rig.produce("A1");
    let host = start(&rig);
    rig.service.wait_for("A", "A1! A1! A1! A1! A1");
    let log = host.stop();
    assert_eq!((log.matches("disagrees").count(), log.matches("shadow stopped").count()), (3, 1));
}
