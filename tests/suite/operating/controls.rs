//! Status, pause, resume, retry-now, purge and eject.

use std::fs;

use serde_json::{Value, json};

use super::{json, wait_for_owners};
use crate::support::{Kind, Msg, Rig, wait_for};

on_brokers!(
    status_shows_the_backlog_the_ledger_and_each_hosts_policy,
    a_pause_survives_a_crash_and_a_restart,
    retry_now_ends_a_long_wait,
    a_purge_erases_one_key_and_handles_none_of_it,
    an_ejection_hands_over_every_entry_once,
);

fn status_shows_the_backlog_the_ledger_and_each_hosts_policy(kind: Kind) {
    let rig = Rig::new(kind);
    let counts = || {
        let source = json(&rig, "status").remove(0);
        json!(["backlog", "dead", "parked", "parked_keys"].map(|name| &source[name]))
    };
    let policies = || -> Vec<_> {
        json(&rig, "status").iter().filter_map(|line| line.get("policy").cloned()).collect()
    };
    rig.service.fail("A1", 422);
    rig.produce("A1 A2 A3 B1");
    assert_eq!(counts(), json!([4, 0, 0, 0]));

    let host = rig.start();
    wait_for(json!([0, 1, 2, 1]), counts);
    wait_for_owners(&rig);
    let first = policies();
    assert_eq!(first, [json(&rig, "dlq list")[0]["policy"].clone()]);
    rig.configure("policy.settings.max_attempts = 9");
    wait_for(false, || policies() == first);
    host.stop();
    assert_eq!(policies(), [Value::Null; 0]);
    assert!(rig.retake("status").ok().contains("no host"));
}

fn a_pause_survives_a_crash_and_a_restart(kind: Kind) {
    let rig = Rig::on(kind.site(2));
    rig.configure(rig.site.quick_takeover());
    let mut host = rig.start();
    host.wait_for_logs("took over", 2);
    wait_for_owners(&rig);
    rig.retake("pause").ok();
    wait_for(0, || {
        json(&rig, "status").iter().filter_map(|s| s["queued_commands"].as_u64()).sum::<u64>()
    });
    rig.produce("A1 B1 A2");
    host.kill();

    let log = rig.retake("run --drain").stderr;
    assert_eq!(log.matches("paused by an operator").count(), 2, "{log}");
    assert_eq!(rig.service.inspect(<[_]>::len), 0);
    assert!(rig.retake("status").ok().contains("paused"));
    assert!(rig.retake("resume").ok().contains("queued for 2 of 2"));
    rig.drain();
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1 A2", "B1"]);
}

fn retry_now_ends_a_long_wait(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.backoff = { initial = '1h', max = '1h' }");
    rig.service.fail("A1 B1", 503);
    rig.produce("A1 A2 B1");
    let host = rig.start();
    rig.settle("A1:waiting A2:parked B1:waiting");
    rig.service.heal();
    rig.retake("retry-now --key B").ok();
    rig.settle("A1:waiting A2:parked");
    rig.retake("retry-now").ok();
    rig.service.wait_for("A", "A1! A1 A2");
    host.stop();
}

fn a_purge_erases_one_key_and_handles_none_of_it(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.fail("A1 B1", 422);
    rig.produce("A1 A2 B1 A3");
    let host = rig.start();
    rig.settle("A1:dead A2:parked B1:dead A3:parked");
    let report = rig.retake("purge --key A --yes").ok();
    assert!(report.contains("purged 3 messages") && report.contains(&rig.dlq()), "{report}");
    rig.settle("B1:dead");
    rig.produce("A4");
    rig.service.wait_for("A", "A1! A4");
    host.stop();
}

fn an_ejection_hands_over_every_entry_once(kind: Kind) {
    let rig = Rig::on(kind.site(2));
    // A host creates its routes, which gives the test a destination on every broker.
    let leftover = rig.add_route("leftover");
    rig.service.fail("A1 B1 C1", 422);
    rig.produce("A1 B1 A2 B2 A3");
    let host = rig.start();
    rig.settle("A1:dead A2:parked A3:parked B1:dead B2:parked");
    wait_for_owners(&rig);
    let eject = format!("eject --to {leftover} --yes");
    assert!(rig.retake(&eject).stderr.contains("stop every host first"));
    host.stop();

    assert_eq!(rig.retake(&eject).ok(), "ejected 5 messages\n");
    rig.retake(&eject).ok();
    let ejected = rig.site.read(&leftover);
    let of_key = |key: &str| {
        let ours = ejected.iter().filter(|message| message.key.as_deref() == Some(key));
        let show = |message: &Msg| format!("{}:{}", message.text(), message.header("retake-state"));
        ours.map(show).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([of_key("A"), of_key("B")], ["A1:dead A2:parked A3:parked", "B1:dead B2:parked"]);

    // Back with retake, nothing that was handed over is handled, and the keys are free.
    rig.produce("A4 C1 C2");
    rig.drain();
    assert_eq!([rig.service.story("A"), rig.held()], ["A1! A4", "C1:dead C2:parked"]);

    let file = rig.dir().join("leftover.jsonl");
    fs::write(&file, "precious").unwrap();
    assert_eq!(rig.retake("eject --file leftover.jsonl --yes").code, Some(1));
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
    rig.retake("eject --file new.jsonl --yes").ok();
    let text = fs::read_to_string(rig.dir().join("new.jsonl")).unwrap();
    let bodies: Vec<_> = text.lines().map(|l| l.parse::<Value>().unwrap()["body"].take()).collect();
    assert_eq!(bodies, ["C1", "C2"]);
}
