//! `policy test`, `diff` and `simulate` as a user meets them.

use std::fs;

use serde_json::json;

use super::{column, json_lines};
use crate::support::{Kind, Rig, repository};

const RETRIED: &str = r#"{"error": {"status": 503}, "expect": {"action": "retry"}}"#;

fn rig_with(files: &[(&str, &str)]) -> Rig {
    let rig = Rig::with_defaults(Kind::Local.site(1));
    files.iter().for_each(|(name, text)| fs::write(rig.dir().join(name), text).unwrap());
    rig
}

#[test]
fn a_mismatch_names_its_place_and_fails_the_junit_report() {
    let wrong = r#"{"name": "<a\u001b>", "error": {"status": 400}, "expect": {"action": "retry"}}"#;
    let rig = rig_with(&[("cases", &format!("{RETRIED}\n\n{wrong}\n")), ("empty", "")]);
    let exit = rig.retake("policy test standard cases --junit report.xml");
    assert_eq!(exit.code, Some(1));
    for part in [
        "cases:3 (<a\\u{1b}>): the decision differs\n  expected  {\"action\":\"retry\"}\n",
        "  got       {\"action\":\"dead-letter\"",
        "1 passed, 1 failed\nfuel: at most ",
    ] {
        assert!(exit.stdout.contains(part), "{}", exit.stdout);
    }
    let report = || fs::read_to_string(rig.dir().join("report.xml")).unwrap();
    assert!(
        report().contains(r#"tests="2" failures="1""#) && report().contains("&#60;a\\u{1b}&#62;")
    );

    assert_eq!(rig.retake("policy test standard empty --junit report.xml").code, Some(1));
    assert!(report().contains(r#"<failure message="there are no cases">"#));
    assert_eq!(rig.retake("policy test standard cases --junit cases").code, Some(2));
}

#[test]
fn files_are_read_as_people_save_them() {
    let case = r#"{"at": "Sat, 02 Jan 2027 10:00:00 GMT", "message": {"key": "顧客"}, "error": {"status": 503}, "expect": {"delay": "1.5 Minutes"}}"#;
    let toml = "backoff = { initial = '90s', max = '1h', jitter = 'none' }";
    let rig = rig_with(&[
        ("cases", &format!("\u{feff}\r\n{case}\r\n\r\n")),
        ("top.toml", &format!("\u{feff}# später\r\n{toml}\r\n")),
        ("table.toml", &format!("[policy.settings]\n{toml}")),
        ("a.json", "\u{feff}{\"backoff\": {\"initial\": \"90s\", \"jitter\": \"none\"}}\r\n"),
        ("bad.toml", "\nmax_attempts = 'many'"),
        ("zoneless", &case.replace("Sat, 02 Jan 2027 10:00:00 GMT", "2027-01-02 10:00")),
    ]);
    for settings in ["top.toml", "table.toml", "a.json"] {
        let mut command = rig.command(&format!("policy test standard - --settings {settings}"));
        let output =
            command.stdin(fs::File::open(rig.dir().join("cases")).unwrap()).output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed, 0 failed"),
            "{output:?}"
        );
    }
    let exit = rig.retake("policy test standard cases --settings bad.toml");
    assert!(exit.code == Some(2) && exit.stderr.contains("bad.toml:2"), "{}", exit.stderr);
    let exit = rig.retake("policy simulate zoneless --policy standard");
    assert!(exit.stderr.contains("zoneless:1: the time has no zone"), "{}", exit.stderr);
}

#[test]
fn watch_runs_again_when_the_settings_change() {
    let rig = rig_with(&[("cases", RETRIED)]);
    let mut watcher = rig.spawn(rig.command("policy test retake.toml cases --watch"));
    watcher.wait_for_log("watching for changes");
    assert!(!watcher.log().contains("failed"));
    rig.configure("policy.settings.max_attempts = 1");
    watcher.wait_for_log("error: 1 case failed");
    watcher.kill();
}

#[test]
#[ignore = "needs the wasm target"]
fn a_policy_that_keeps_state_or_fails_does_not_pass() {
    let case = |(how, action)| json!({"error": {"type": how}, "expect": {"action": action}});
    let cases =
        [("count", "retry"), ("loop", "dead-letter"), ("chatter", "pause"), ("ok", "retry")];
    let rig = rig_with(&[("cases", &cases.map(|it| case(it).to_string()).join("\n"))]);
    fs::write(rig.dir().join("rogue.wasm"), crate::policy::guest("rogue")).unwrap();
    let exit = rig.retake("policy test rogue.wasm cases --json");
    let lines = json_lines(&exit.stdout);
    assert_eq!((exit.code, &*column(&lines, "/line")), (Some(1), "1 2 3 -"));
    assert!(column(&lines[..1], "/problem").contains("keeps state"), "{}", exit.stdout);
    assert!(column(&lines[1..2], "/problem").contains("fuel"), "{}", exit.stdout);
    assert_eq!(column(&lines[2..3], "/log/0"), "warn: line 0");
    assert_eq!(lines[3]["totals"]["fuel"]["used"], lines[3]["totals"]["fuel"]["limit"]);
}

/// Each `$ retake` command of the walk-through prints what it shows; `...` stands for more lines.
#[test]
fn the_walk_through_shows_real_output() {
    let (rig, example) = (rig_with(&[]), repository("examples/improve-a-policy"));
    for name in ["current.toml", "hasty.toml", "better.toml", "failures.jsonl"] {
        fs::copy(example.join(name), rig.dir().join(name)).unwrap();
    }
    let guide = fs::read_to_string(example.join("README.md")).unwrap();
    let sessions: Vec<_> = guide.split("```console\n$ retake ").skip(1).collect();
    assert!(sessions.len() >= 3);
    for session in sessions {
        let (command, shown) = session.split("```").next().unwrap().split_once('\n').unwrap();
        let exit = rig.retake(command);
        assert_eq!(exit.code, Some(command.contains("diff").into()), "{}", exit.stderr);
        // A digest changes with the compiler, and so does the fuel.
        let lines = shown.lines().filter(|line| *line != "..." && !line.starts_with("fuel"));
        for line in lines.map(|line| line.rsplit_once('@').map_or(line, |(_, rest)| &rest[12..])) {
            assert!(exit.stdout.contains(line), "{line}\nis not in\n{}", exit.stdout);
        }
    }
    assert!(fs::read_to_string(rig.dir().join("report.html")).unwrap().contains("<svg"));
}
