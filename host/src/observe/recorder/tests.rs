use std::fs;

use super::file::append;
use super::queue::{BUDGET, Queue, Shared};
use crate::model::{Action, Decision, Verdict};
use crate::recording::{Line, Scrub};
use crate::secrets::Secrets;

fn numbered(lines: std::ops::Range<usize>) -> String {
    lines.map(|number| format!("{{\"v\":1,\"n\":{number:05}}}\n")).collect()
}

fn fail(shared: &Shared, line: &str, action: Action) {
    let decision = Decision { class: "busy".into(), reason: String::new(), action };
    let (line, verdict) = (Line::parse(line).unwrap(), Verdict { decision, policy: "p@1".into() });
    shared.lock().decided(&line.input("orders").unwrap().failure(), &verdict);
}

#[test]
fn rotation_keeps_the_newest_lines_within_the_cap() {
    let dir = tempfile::tempdir().unwrap();
    let (path, mut written) = (dir.path().join("new/failures.jsonl"), 0);
    for batch in [0..3, 3..40, 40..47] {
        append(&path, (100, 2), numbered(batch).as_bytes(), &mut written).unwrap();
    }
    let read = |suffix| fs::read_to_string(path.with_added_extension(suffix)).ok();
    assert_eq!(written, 47);
    let expected = [None, Some(numbered(35..40)), Some(numbered(40..45)), Some(numbered(45..47))];
    assert_eq!(["3", "2", "1", ""].map(read), expected);
}

#[test]
fn a_line_above_the_cap_costs_only_itself() {
    let dir = tempfile::tempdir().unwrap();
    let (path, mut written) = (dir.path().join("failures.jsonl"), 0);
    let text = format!("{}{}\n{}", numbered(0..1), "x".repeat(200), numbered(1..2));
    append(&path, (100, 0), text.as_bytes(), &mut written).unwrap_err();
    assert_eq!((written, fs::read_to_string(path).unwrap()), (2, numbered(0..2)));
}

#[test]
fn only_a_fragment_of_our_own_is_cut_off() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("failures.jsonl");
    let long = format!("{{\"v\":1,\"n\":\"{}", "x".repeat(200_000));
    for (tail, kept) in [("{\"", ""), (&long, ""), ("{\"v\":1}", "{\"v\":1}\n"), ("a", "a\n")] {
        fs::write(&path, numbered(0..1) + tail).unwrap();
        append(&path, (1 << 20, 0), numbered(1..2).as_bytes(), &mut 0).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), numbered(0..1) + kept + &numbered(1..2));
    }
}

#[test]
fn a_writer_that_lags_costs_lines_and_they_are_counted() {
    let shared = Shared::new(Queue::new(&["orders".into()], true));
    let line = format!(r#"{{"error":{{}},"message":{{"body":"{}"}}}}"#, "x".repeat(BUDGET / 32));
    (0..40).for_each(|_| fail(&shared, &line, Action::Discard));
    assert_eq!(shared.lock().dropped, 8);
    assert_eq!(shared.take().unwrap().len(), 32);
    fail(&shared, &line, Action::Discard);
    assert_eq!(shared.take().unwrap().len(), 1);
}

#[test]
fn healthy_traffic_is_counted_around_failures_and_never_across_a_pause() {
    let shared = Shared::new(Queue::new(&["orders".into()], false));
    let succeed = |times: &[u64]| times.iter().for_each(|&at| shared.lock().healthy("orders", at));
    succeed(&[400, 700]);
    shared.lock().tick();
    fail(&shared, r#"{"at":"1970-01-01T00:00:01Z","error":{}}"#, Action::Pause { delay: 1_000 });
    succeed(&[1_001, 2_000, 2_100]);
    shared.lock().tick();
    succeed(&[70_000]);
    shared.lock().tick();
    succeed(&[80_000]);
    shared.close();
    let lines = shared.take().unwrap().into_iter().map(|line| (line.at, line.healthy.unwrap()));
    let counts: Vec<_> = lines.map(|(at, it)| (at.unwrap().0, it.count, it.over.0)).collect();
    assert_eq!(counts, [(1_000, 2, 600), (1_001, 1, 0), (2_100, 2, 100), (80_000, 2, 10_000)]);
}

#[test]
fn a_scrubbed_line_holds_no_credential_and_no_key() {
    let mut line = Line::parse(
        r#"{"message": {"key": "ann@example.org", "body": {"for": "ann@example.org", "t": "t0ps3cret"},
            "headers": {"X-Api-Key": "t0ps3cret", "customer": "ann@example.org", "tier": "gold"}},
            "error": {"message": "t0ps3cret is not for ann@example.org"},
            "history": [{"error": {"type": "t0ps3cret"}}], "decision": {"reason": "t0ps3cret"}}"#,
    )
    .unwrap();
    let hash = |salt: &str, mut line: Line| {
        Scrub::new(Secrets::default(), Some(salt.into())).apply(&mut line);
        line
    };
    assert_ne!(hash("a", line.clone()).message.key, hash("b", line.clone()).message.key);
    line = hash("", line);
    let text = serde_json::to_string(&line).unwrap();
    assert!(!text.contains("t0ps3cret") && !text.contains("ann@"), "{text}");
    assert!(text.contains(r#""tier":"gold""#) && text.contains("*** is not for sha256:"), "{text}");
}
