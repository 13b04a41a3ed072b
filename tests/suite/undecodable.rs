//! Lines of a local topic that are not messages.

use std::fs;

use serde_json::Value;

use crate::support::{Kind, Rig};

const BAD: &str = r#"{"headers": "Bearer hunter2-token", "key": "A", "body": {"of": "A"}}"#;

fn rig() -> Rig {
    let rig = Rig::new(Kind::Local);
    rig.configure("source = { dir = '.', topics = ['orders'] }");
    let good = |word: &str| format!(r#"{{"key": "{}", "body": "{word}"}}"#, &word[..1]);
    let lines = [good("A1"), BAD.into(), "hello".into(), good("A3"), good("B1")];
    fs::write(rig.dir().join("orders.jsonl"), lines.join("\n")).unwrap();
    rig
}

fn json(rig: &Rig, arguments: &str) -> Value {
    serde_json::from_str(&rig.retake(arguments).ok()).unwrap()
}

fn calls(rig: &Rig) -> usize {
    rig.service.inspect(<[_]>::len)
}

#[test]
fn a_bad_line_is_a_dead_letter_that_holds_only_its_key() {
    let rig = rig();
    rig.configure("record.path = 'failures.jsonl'");
    let checked = rig.retake("check").stdout;
    assert!(checked.contains("orders.jsonl:2: ") && checked.contains("2 of 5"), "{checked}");
    let run = rig.retake("run --drain");
    assert!(run.code == Some(0) && run.stderr.contains("orders.jsonl:3: "), "{run:?}");
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1", "B1"]);
    assert_eq!(calls(&rig), 2);

    let shown = json(&rig, "dlq show orders/0/1 --json");
    let said = shown["error"]["message"].as_str().unwrap();
    assert!(said.contains("orders.jsonl:2: invalid type"), "{said}");
    assert!(shown["error"]["type"] == "undecodable" && shown["parked_behind"] == 1, "{shown}");
    assert_eq!(shown["headers"].as_array().unwrap().last().unwrap()[1], BAD);
    let exported = json(&rig, "dlq export --bodies --error orders.jsonl:3");
    assert_eq!(exported["message"]["headers"]["retake-undecodable-bytes"], "***");

    let recording = fs::read_to_string(rig.dir().join("failures.jsonl")).unwrap();
    assert!(recording.contains("orders.jsonl:2: "), "{recording}");
    for text in [recording, run.stderr, checked, rig.retake("dlq export").ok()] {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_redrive_fails_again_unless_it_gives_a_body() {
    let rig = rig();
    rig.drain();
    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    let shown = json(&rig, "dlq show orders/0/1 --json");
    assert!(shown["state"] == "dead" && shown["redrives"] == 1 && calls(&rig) == 2, "{shown}");

    fs::write(rig.dir().join("body"), "A2").unwrap();
    rig.retake("dlq redrive orders/0/1 --body body --yes").ok();
    rig.retake("dlq discard orders/0/2 --yes").ok();
    rig.drain();
    assert_eq!((rig.service.story("A"), rig.held()), ("A1 A2 A3".into(), String::new()));
    let call = &rig.service.calls("A2")[0];
    assert!(!format!("{call:?}").contains("undecodable"), "{call:?}");
}

#[test]
fn a_key_in_the_body_of_a_bad_line_is_held() {
    let rig = rig();
    rig.configure("source.key = { json = '/of' }");
    rig.drain();
    assert_eq!(json(&rig, "dlq show orders/0/1 --json")["key"], "A");
}

#[test]
fn a_copy_that_is_imported_is_still_not_handled() {
    let rig = rig();
    rig.drain();
    let route = format!("orders.{}.dlq.jsonl", rig.name);
    fs::rename(rig.dir().join(route), rig.dir().join("old.jsonl")).unwrap();
    rig.retake("dlq discard --all --yes").ok();
    rig.drain();
    rig.retake("dlq import --from old --yes").ok();
    rig.drain();
    rig.retake("dlq redrive --all --force --yes").ok();
    rig.drain();
    assert_eq!((rig.ledger().unwrap().len(), calls(&rig)), (2, 3));
    assert!(rig.ledger().unwrap().iter().all(|entry| entry.redrives() == 1));
}

#[test]
fn a_message_appended_to_a_torn_line_outlives_it_and_keeps_its_place() {
    let rig = rig();
    let lines = [r#"{"key":"T","body":"torn{"key":"B","body":"B1"}"#, r#"{"key":"B","body":"B2"}"#];
    fs::write(rig.dir().join("orders.jsonl"), lines.join("\n")).unwrap();
    rig.drain();
    rig.retake("dlq discard --key T --yes").ok();
    rig.drain();
    let shown = json(&rig, "dlq show orders/0/1 --json");
    assert!(shown["key"] == "B" && shown["parked_behind"] == 1 && calls(&rig) == 0, "{shown}");

    fs::write(rig.dir().join("body"), "B1").unwrap();
    rig.retake("dlq redrive orders/0/1 --body body --yes").ok();
    rig.drain();
    assert_eq!(rig.service.story("B"), "B1 B2");
}

#[test]
fn messages_that_get_no_call_do_not_make_an_outage_of_one_failure() {
    let rig = rig();
    rig.configure("record.path = 'failures.jsonl'\nhandler.concurrency = 1");
    let oversized = format!("{{\"headers\": {{{}\"h\": 1}}}}\n", "\"h\": 1, ".repeat(1_000));
    let lines = "junk\n".repeat(4) + &oversized.repeat(4) + r#"{"key": "A", "body": "A1"}"#;
    fs::write(rig.dir().join("orders.jsonl"), lines).unwrap();
    rig.service.answer(|call| if call.attempt == 1 { 503 } else { 200 });
    rig.drain();
    let recording = fs::read_to_string(rig.dir().join("failures.jsonl")).unwrap();
    let line = recording.lines().find(|line| line.contains(r#""status":503"#)).unwrap();
    // A recording leaves the health out when the failure is the only call.
    assert!(line.contains(r#""action":"retry""#) && !line.contains("health"), "{line}");
    let replayed = rig.retake("policy simulate failures.jsonl --policy retake.toml --json").ok();
    let replayed: Value = serde_json::from_str(replayed.lines().last().unwrap()).unwrap();
    assert_eq!(["recovered", "dead_lettered", "paused_ms"].map(|it| &replayed[it]), [1, 8, 0]);
}
