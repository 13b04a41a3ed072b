//! What the binary does the same on every broker: usage, exit status, output and the demo.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use super::json;
use crate::support::{Kind, Msg, Reply, Rig, wait_until};

fn with_a_dead_letter() -> Rig {
    let rig = Rig::new(Kind::Local);
    rig.service.fail("A1", 422);
    rig.produce("A1 A2");
    rig.drain();
    rig
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let rig = Rig::new(Kind::Local);
    let (mut commands, mut seen) = (vec![String::new()], 0);
    while let Some(command) = commands.pop() {
        let help = rig.retake(&format!("{command} --help")).ok();
        assert!(
            help.contains(&format!("  retake{command} "))
                || help.contains(&format!("  retake{command}\n")),
            "{help}"
        );
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next());
        commands
            .extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 15, "only {seen} commands were found");
}

#[test]
fn bad_usage_exits_with_2_and_a_failure_with_1_and_neither_changes_anything() {
    let rig = with_a_dead_letter();
    for (arguments, code, cause) in [
        ("run -c absent.toml", 2, "absent.toml: no such config file"),
        ("run retake.toml", 2, "name the config with `-c FILE`"),
        ("redrive --all", 2, "did you mean `retake dlq redrive`?"),
        ("dlq status", 2, "did you mean `retake status`?"),
        ("init", 2, "`retake demo` writes a config"),
        ("policy new payments", 0, "or in the [policy] that it has"),
        ("dlq redrive --yes", 2, "ids, filters or --all"),
        ("dlq discard x --all --yes", 2, "do not combine"),
        ("dlq discard --error= --yes", 2, "a value is required"),
        ("dlq discard --all", 2, "pass --yes"),
        ("dlq list --since 2027-01-02T10:00", 2, "no zone"),
        ("dlq list --since 1h --until 2h", 2, "earlier than --until"),
        ("eject --yes", 2, "--to"),
        ("dlq show nothing/0/0", 1, "not in the ledger"),
        ("dlq discard nothing/0/0 --yes", 1, "not an open dead letter"),
        ("dlq redrive A --yes", 1, "to name a key, use --key"),
        ("dlq redrive --key B --yes", 0, "nothing to redrive: no open dead letter matches"),
        ("pause --source other", 1, "other is not a source"),
        ("dlq discard --all --dry-run", 0, "1 dead letter to discard, with 1 message parked"),
        ("purge --key A --dry-run", 0, "1 dead, 0 waiting, 1 parked"),
        ("eject --file out --dry-run", 0, "2 messages"),
    ] {
        let exit = rig.retake(arguments);
        assert!(exit.code == Some(code) && exit.stderr.contains(cause), "{arguments}: {exit:?}");
    }
    assert_eq!(json(&rig, "status")[0]["queued_commands"], 0);
}

#[test]
fn a_change_is_made_only_if_the_answer_is_yes() {
    let rig = with_a_dead_letter();
    for (answer, code, held) in [("\n", 1, "A1:dead A2:parked"), ("Y\r\n", 0, "")] {
        let mut command = rig.command("dlq discard --all");
        command.env("HOST", "operator").stdin(Stdio::piped());
        let mut asking = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        asking.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
        assert_eq!(asking.wait().unwrap().code(), Some(code));
        rig.drain();
        assert_eq!(rig.held(), held);
    }
}

#[test]
fn check_finds_each_kind_of_mistake_and_creates_nothing() {
    let rig = Rig::new(Kind::Local);
    rig.produce("A1");
    for _ in 0..2 {
        assert!(rig.retake("check").ok().contains("missing  ledger"));
    }
    rig.service.close();
    assert!(rig.retake("check").ok().contains("warning  handler: cannot connect"));

    rig.configure("policy.settings.max_atempts = 3");
    let exit = rig.retake("check --offline");
    assert!(exit.code == Some(2) && exit.stderr.contains("| max_atempts = 3"), "{exit:?}");
}

#[test]
fn a_setting_directly_under_policy_is_shown_its_place() {
    let rig = Rig::new(Kind::Local);
    rig.configure("policy.max_attempts = 3");
    let exit = rig.retake("check --offline");
    assert!(exit.code == Some(2) && exit.stderr.contains("under [policy.settings]"), "{exit:?}");
}

#[test]
fn a_config_in_the_folder_above_is_named_and_not_used() {
    let rig = Rig::new(Kind::Local);
    let below = rig.dir().join("payments");
    fs::create_dir(&below).unwrap();
    let mut command = rig.command("status -c retake.toml");
    command.current_dir(below);
    let exit = rig.spawn(command).exit();
    assert!(exit.code == Some(2) && exit.stderr.contains("--config ../retake.toml"), "{exit:?}");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let rig = with_a_dead_letter();
    for arguments in ["dlq list", "dlq list --json", "status", "check"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = rig.command(arguments).env("HOST", "operator").stdout(writer).output().unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{arguments}: {ended:?}");
    }
}

#[test]
fn a_messages_text_cannot_steer_the_terminal_or_forge_a_line() {
    let (rig, text) = (Rig::new(Kind::Local), "x\u{1b}[2J\u{9b}\rz\nforged");
    rig.service.answer(move |_| Reply::text(422, text));
    // `stats` would mask an error that is only the key.
    let key = format!("k{text}");
    rig.site.produce(&[Msg::new(&key, text).with_header(text, text)]);
    let mut shown = vec![rig.retake("run --drain").stderr];
    let letter = json(&rig, "dlq list").remove(0);
    assert_eq!((&letter["key"], &letter["error"]["message"]), (&key.into(), &text.into()));
    let show = format!("dlq show {}", letter["id"].as_str().unwrap());
    shown.extend(["dlq list", "dlq stats", &show].map(|arguments| rig.retake(arguments).ok()));
    for output in shown {
        assert!(output.contains("\\u{1b}") && !output.contains("\nforged"), "{output}");
        assert!(!output.contains(|c: char| c.is_control() && c != '\n'), "{output:?}");
    }
}

#[test]
fn logs_can_be_json_to_the_last_line() {
    let rig = Rig::new(Kind::Local);
    rig.service.fail("A1", 422);
    rig.produce("A1");
    for (arguments, expected) in [("run --drain", "dead-lettered"), ("run -c absent", "no such")] {
        let log = rig.retake(&format!("{arguments} --log-format json")).stderr;
        let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
        assert!(lines.iter().any(|line| line["message"].to_string().contains(expected)), "{log}");
    }
}

#[test]
fn the_demo_tells_its_story_and_leaves_a_folder_that_runs() {
    let rig = Rig::new(Kind::Local);
    let story = rig.retake("demo").ok();
    let mut rest = &*story;
    for step in [
        "alice  order 1  attempt 3  ->  200",
        "alice  order 2  attempt 1  ->  200",
        "bob    order 4  attempt 1  ->  422",
        "carol  order 7  attempt 1  ->  200",
        " is now standard@",
        "dave   order 9  attempt 1  ->  200",
        "bob    order 4  attempt 1  ->  200",
        "bob    order 6  attempt 1  ->  200",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no {step:?} in {story}")).1;
    }
    assert_eq!(rig.retake("demo retake-demo").code, Some(2));

    let topic = rig.dir().join("retake-demo/data/orders.jsonl");
    let mut topic = fs::OpenOptions::new().append(true).open(topic).unwrap();
    writeln!(topic, r#"{{"key": "erin", "body": {{"order": 10}}}}"#).unwrap();
    let mut service = rig.spawn(rig.command("demo --serve -c retake-demo/retake.toml"));
    service.wait_for_log("listens at");
    rig.retake("run --drain -c retake-demo/retake.toml").ok();
    let calls = rig.dir().join(format!("{}.out", service.name));
    wait_until(|| fs::read_to_string(&calls).unwrap().starts_with("erin   order 10"));
}
