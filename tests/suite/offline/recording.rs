//! What a live host records, and how well that predicts it.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{column, json_lines};
use crate::support::{Call, Kind, Msg, Rig, wait_for};

on_brokers!(a_recording_goes_to_the_broker_and_comes_back);

fn a_recording_goes_to_the_broker_and_comes_back(kind: Kind) {
    let rig = Rig::new(kind);
    let to = format!("{}.failures", rig.site.sources()[0]);
    rig.configure(&format!("record.{} = '{to}'\nrecord.bodies = true", rig.site.route_field()));
    rig.service.answer(|call| if call.body == "A1" && call.attempt < 3 { 503 } else { 200 });
    rig.produce("A1");
    rig.drain();

    let text = rig.retake(&format!("dlq export --from {to}")).ok();
    let lines = json_lines(&text);
    assert_eq!(column(&lines, "/decision/action"), "retry retry -");
    assert_eq!(column(&lines, "/message/body"), "A1 A1 -");
    assert_eq!(column(&lines, "/succeeded"), "- - true");
    fs::write(rig.dir().join("failures.jsonl"), text).unwrap();
    assert!(rig.retake("policy test retake.toml failures.jsonl").ok().contains("2 passed"));
}

#[test]
fn a_recording_on_stdout_has_hashed_keys_and_the_shadows_view() {
    let rig = Rig::new(Kind::Local);
    rig.configure("record = { path = '-', hash_keys = true }\npolicy.shadow = 'strict-order'");
    rig.service.fail("Anna1", crate::support::Reply::text(400, "Anna is unknown"));
    rig.produce("Anna1");
    let text = rig.retake("run --drain").ok();
    let lines = json_lines(&text);
    assert!(
        !text.contains("Anna") && column(&lines, "/message/key").starts_with("sha256:"),
        "{text}"
    );
    assert_eq!(column(&lines, "/shadow/decision/then"), "halt");
}

#[test]
fn a_recording_that_cannot_be_written_is_counted_and_stops_nothing() {
    let rig = Rig::new(Kind::Local);
    rig.configure("record.path = 'retake.toml/failures.jsonl'");
    rig.service.fail("A1 B1", 400);
    rig.produce("A1 B1");
    let exit = rig.retake("run --drain");
    assert!(exit.stderr.contains("lacks some lines of this run dropped=2"), "{}", exit.stderr);
    exit.ok();
    assert_eq!(rig.held(), "A1:dead B1:dead");
}

const MESSAGES: usize = 600;

/// Runs the same failures under any policy: an outage at the 200th call, messages that fail for
/// their first 600 ms, and poison of two kinds. Gives the rig, its calls and its dead letters.
fn live(settings: &str) -> (Rig, [u64; 2]) {
    let rig = Rig::with_defaults(Kind::Local.site(1));
    rig.configure("record.path = 'failures.jsonl'\nhandler.rate = '200/s'");
    rig.configure(&format!("[policy.settings]\n{settings}"));
    let (mut calls, mut down, mut first) = (0, None::<Instant>, HashMap::new());
    rig.service.answer(move |call: &Call| {
        calls += 1;
        down = down.or((calls == 200).then_some(call.began));
        if down.is_some_and(|down| call.began - down < Duration::from_millis(700)) {
            return 503;
        }
        let number: usize = call.body.parse().unwrap();
        let since = call.began - *first.entry(number).or_insert(call.began);
        match number % 40 {
            3 => 422,
            17 if number < MESSAGES / 2 => 500,
            9 | 29 if since < Duration::from_millis(600) => 429,
            _ => 200,
        }
    });
    let message = |number: usize| Msg::new(&format!("k{number}"), number.to_string());
    rig.site.produce(&(0..MESSAGES).map(message).collect::<Vec<_>>());
    rig.drain();
    let counts = [rig.service.inspect(<[Call]>::len), rig.ledger().unwrap().len()];
    (rig, counts.map(|count| count as u64))
}

fn simulated(rig: &Rig, policy: &str) -> Vec<[u64; 2]> {
    let text = rig.retake(&format!("policy simulate failures.jsonl --json --policy {policy}")).ok();
    let counts = |line: &Value| ["calls", "dead_lettered"].map(|name| line[name].as_u64().unwrap());
    json_lines(&text).iter().map(counts).collect()
}

#[test]
fn a_live_run_replays_exactly_and_simulates_closely() {
    let (rig, [calls, dead]) = live(
        "max_attempts = 6
         backoff = { initial = '100ms', max = '400ms', jitter = 'equal' }
         pause = { min = '100ms' }",
    );
    let lines = json_lines(&fs::read_to_string(rig.dir().join("failures.jsonl")).unwrap());
    let actions = column(&lines, "/decision/action");
    assert!(["retry", "pause", "dead-letter"].iter().all(|action| actions.contains(action)));
    let failed = rig.service.inspect(|calls| calls.iter().filter(|it| !it.succeeded()).count());
    let report = rig.retake("policy test retake.toml failures.jsonl").ok();
    assert!(report.contains(&format!(": {failed} passed, 0 failed")), "{report}");

    let [recorded, predicted] = simulated(&rig, "retake.toml")[..] else { panic!("two columns") };
    assert_eq!(recorded, [calls, dead]);
    assert_eq!(predicted[1], dead);
    assert!(predicted[0].abs_diff(calls) * 20 <= calls, "{predicted:?} for {calls} calls");
}

#[test]
fn a_crash_leaves_a_recording_that_the_next_run_goes_on_with() {
    let rig = Rig::new(Kind::Local);
    rig.configure("record.path = 'failures.jsonl'");
    rig.service.answer(|_| 400);
    rig.produce("A1 B1");
    rig.drain();
    let path = rig.dir().join("failures.jsonl");
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 30]).unwrap();
    let exit = rig.retake("policy test retake.toml failures.jsonl");
    assert!(
        exit.stderr.contains("failures.jsonl:2: the file ends in the middle"),
        "{}",
        exit.stderr
    );
    assert!(exit.ok().contains("1 passed"));

    let host = rig.start();
    rig.produce("C1");
    wait_for(2, || {
        fs::read_to_string(&path).unwrap().lines().filter(|it| it.ends_with("}}")).count()
    });
    host.stop();
    assert!(
        rig.retake("policy test retake.toml failures.jsonl").ok().contains("2 passed, 0 failed")
    );
}
