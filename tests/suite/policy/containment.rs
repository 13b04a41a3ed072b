//! Policies that misbehave, in the real sandbox.

use std::fs;

use retake::Config;
use retake::internals::model::{Action, Decision, Then};
use retake::internals::policy::{self, Module, Policy, Reads};
use retake::internals::recording::Line;
use serde_json::{Value, json};

use super::{guest, install};
use crate::support::{Kind, Reply, Rig, repository};

fn load(name: &str, settings: &Value) -> anyhow::Result<Policy> {
    Policy::new(Module::from_bytes(name, &guest(name))?, settings)
}

fn decide(policy: &mut Policy, line: &Value) -> Decision {
    let line = Line::parse(&line.to_string()).unwrap();
    policy.decide(&line.input("orders").unwrap().failure()).decision
}

fn ask(policy: &mut Policy, how: &str) -> Decision {
    decide(policy, &json!({"error": {"type": how, "message": "teapots"}}))
}

#[test]
#[ignore = "needs the wasm target"]
fn each_fault_is_a_parked_dead_letter_that_names_its_cause() {
    let mut rogue = load("rogue", &json!({})).unwrap();
    let faults = [
        ("loop", "ran out of fuel"),
        ("recurse", "overflowed its stack"),
        ("recurse-with-buffers", "stack overflow"),
        ("grow", "more than 128 MiB of memory"),
        ("panic", "panicked: no rule for teapots at tests/guests/rogue/src/lib.rs:"),
        ("flood", "flooded the log"),
        ("reread", "fetched the failure's details over and over"),
        ("huge-reason", "a reason of 2097152 bytes"),
        ("huge-class", "a class of 2097152 bytes"),
        ("odd-class", "a class that is empty or holds a quote"),
        ("long-retry", "the limit is 30d"),
        ("long-pause", "a pause delay of 2d"),
        ("undeclared-route", "the route `nowhere`, which it does not declare"),
    ];
    for (how, cause) in faults {
        let Decision { class, reason, action } = ask(&mut rogue, how);
        assert_eq!(action, Action::DeadLetter { route: None, then: Then::Park }, "{how}");
        assert!(class == "policy-error" && reason.contains(cause), "{how}: {reason}");
        assert_eq!(ask(&mut rogue, "behave").class, "fine", "after {how}");
        assert_eq!(rogue.report().fault, None);
    }
}

#[test]
#[ignore = "needs the wasm target"]
fn a_fault_while_reading_the_settings_fails_the_load() {
    for (how, cause) in [("loop", "ran out of fuel"), ("grow", "memory"), ("panic", "no rule for")]
    {
        let error = load("rogue", &json!({"in_settings": how})).err().unwrap().to_string();
        assert!(error.contains(cause) && error.ends_with("reading its settings"), "{error}");
    }
}

#[test]
#[ignore = "needs the wasm target"]
fn a_leak_or_a_talkative_policy_costs_no_message() {
    let mut rogue = load("rogue", &json!({})).unwrap();
    for _ in 0..20 {
        assert_eq!(ask(&mut rogue, "leak").class, "fine");
    }
    assert_eq!(ask(&mut rogue, "chatter").class, "fine");
    let log: Vec<_> = rogue.report().log.iter().map(|line| line.text.as_str()).collect();
    assert_eq!(log[15..], ["line 15", "the log is cut at 16 lines for one decision"]);
    ask(&mut rogue, "behave");
    assert_eq!(rogue.report().log, []);
}

#[test]
#[ignore = "needs the wasm target"]
fn every_input_reaches_the_policy_and_reads_are_reported() {
    let mut rogue = load("rogue", &json!({})).unwrap();
    let line = json!({
        "message": {"source": "in", "key": "k", "headers": {"h": "v"}, "body": "b"},
        "error": {"kind": "grpc", "status": 14, "type": "echo", "message": "m",
                  "permanent": true, "retry_after": "1s"},
        "attempt": 2, "previous_delay": "3s", "since_first_failure": "4s", "age": "5s",
        "redrives": 6, "seed": u64::MAX,
        "health": {"calls": 7, "failures": 8, "failing_messages": 9, "failing_keys": 10,
                   "paused_for": "11s"},
        "history": [{"ago": "12s", "error": {"status": 503, "type": "t", "message": "old"}}],
    });
    let expected = "((Grpc, Some(14), true, Some(1s), \"m\"), (2, 3s, 4s, 5s), 6, \
        18446744073709551615, (\"in\", Some([107]), Some(\"v\"), [98]), \
        Health { calls: 7, failures: 8, failing_messages: 9, failing_keys: 10, paused_for: 11s }, \
        [PastError { attempt: 1, ago: 12s, kind: Http, status: Some(503), type_name: \"t\", \
        message: \"old\" }])";
    assert_eq!(decide(&mut rogue, &line).reason, expected);
    let all = Reads { error_message: true, history: true, key: true, headers: true, body: true };
    assert_eq!(rogue.report().reads, all);
    ask(&mut rogue, "behave");
    assert_eq!(rogue.report().reads, Reads { error_message: true, ..Reads::default() });
}

#[test]
#[ignore = "needs the wasm target"]
fn a_large_body_brings_the_fuel_to_parse_it() {
    let mut payments = load("payments", &json!({})).unwrap();
    let body = json!({"a_list": vec![json!({"sku": 1.5}); 400_000], "amount_cents": 5});
    let line = json!({"message": {"body": body}, "error": {"status": 402}});
    assert_eq!(decide(&mut payments, &line).class, "declined");
    assert!(payments.report().fuel > policy::limits::FUEL);
}

#[test]
fn a_thousand_phrases_on_the_longest_error_stay_within_the_fuel() {
    let phrase = |n: usize| format!("{}{n}b", "a".repeat(n % 40));
    let rule = |n| json!({"when": {"message": phrase(n)}, "action": "discard"});
    let settings = json!({"rules": (0..1000).map(rule).collect::<Vec<_>>()});
    let mut standard = Policy::load("standard", &settings).unwrap();
    let line = json!({"error": {"message": "a".repeat(retake::Error::MAX_MESSAGE)}});
    assert_eq!(decide(&mut standard, &line).class, "transient");
}

#[test]
#[ignore = "needs the wasm target"]
fn the_payments_example_passes_its_cases() {
    let dir = tempfile::tempdir().unwrap();
    for file in ["retake.toml", "cases.jsonl"] {
        fs::copy(repository("examples/payments-policy").join(file), dir.path().join(file)).unwrap();
    }
    fs::write(dir.path().join("payments.wasm"), guest("payments")).unwrap();
    let summary = policy::check(&Config::load(dir.path().join("retake.toml")).unwrap()).unwrap();
    assert_eq!((summary.cases, summary.routes.join(" ").as_str()), (7, "fraud review"));
}

fn with_rogue(settings: &str) -> Rig {
    rogue_on(Kind::Local, settings)
}

fn rogue_on(kind: Kind, settings: &str) -> Rig {
    let rig = Rig::with_defaults(kind.site(1));
    install(rig.dir(), &guest("rogue"));
    rig.configure(&format!("policy = {{ module = 'policy.wasm', settings = {{ {settings} }} }}"));
    rig
}

#[test]
#[ignore = "needs the wasm target"]
fn a_host_does_not_start_on_a_bad_policy_and_check_finds_state() {
    let exit = with_rogue("always = 'loop'").retake("run");
    assert_eq!(exit.code, Some(2));
    assert!(exit.stderr.contains("ran out of fuel"), "{}", exit.stderr);

    let exit = with_rogue("always = 'count'").retake("check");
    assert_eq!(exit.code, Some(1));
    assert!((exit.stdout + &exit.stderr).contains("policy rogue keeps state"));
}

#[test]
#[ignore = "needs the wasm target"]
fn a_running_host_parks_only_the_keys_on_which_its_policy_faults() {
    a_policys_faults_park_only_their_keys(Kind::Local);
}

on_brokers!(real: a_policys_faults_park_only_their_keys);

fn a_policys_faults_park_only_their_keys(kind: Kind) {
    let rig = rogue_on(kind, "");
    let faults = "loop recurse grow panic flood huge-reason long-retry";
    rig.service.answer(|call| match call.body.strip_suffix('1') {
        Some(how) if how != "fine" => Reply::text(500, format!("rogue:{how}")),
        _ => 200.into(),
    });
    for key in faults.split(' ').chain(["fine"]) {
        rig.produce(&format!("{key}1 {key}2"));
    }
    rig.drain();
    assert_eq!(rig.service.story("fine"), "fine1 fine2");
    for key in faults.split(' ') {
        assert_eq!(rig.service.story(key), format!("{key}1!"));
    }
    let classes: Vec<_> = rig.dead_letters().iter().map(|it| it.header("retake-class")).collect();
    assert_eq!(classes, ["policy-error"; 7]);
}

#[test]
#[ignore = "needs the wasm target"]
fn classes_past_the_limit_become_other() {
    let rig = with_rogue("always = 'name-classes'");
    rig.service.answer(|call| Reply::text(500, &call.body));
    rig.produce(&(0..300).map(|n| format!("{n} ")).collect::<String>());
    rig.drain();
    let letters = rig.dead_letters();
    let classes: std::collections::BTreeSet<_> =
        letters.iter().map(|it| it.header("retake-class")).collect();
    assert_eq!((letters.len(), classes.len()), (300, policy::limits::CLASSES + 1));
    let other = letters.iter().find(|it| it.header("retake-class") == "other").unwrap();
    assert_eq!(other.header("retake-reason"), other.text());
}
