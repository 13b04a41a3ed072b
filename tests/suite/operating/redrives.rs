//! Redrives that are repeated, interrupted, edited or in vain.

use std::fs;

use retake::internals::ledger::Entry;

use super::{json, wait_for_owners};
use crate::support::load::{Progress, judge, traffic};
use crate::support::{Host, Kind, Msg, Rig, wait_for, wait_until};

on_brokers!(
    a_redrive_sent_twice_applies_once,
    killing_the_command_loses_and_repeats_nothing,
    killing_the_owner_applies_each_redrive_once,
    a_bulk_redrive_stops_when_it_mostly_fails_again,
    an_edited_body_is_handled_and_the_original_kept,
);

const LETTERS: usize = 400;

/// A running host with `LETTERS` dead letters, each with one message parked behind it.
fn with_letters(kind: Kind) -> (Rig, Host, Vec<Msg>) {
    let (rig, produced) = (Rig::on(kind.site(2)), traffic("k", 2 * LETTERS, LETTERS));
    rig.configure(rig.site.quick_takeover());
    rig.service.answer(|_| 422);
    rig.site.produce(&produced);
    let host = rig.start();
    wait_for(Some([LETTERS, 0]), || dead_by_redrives(&rig));
    wait_for_owners(&rig);
    (rig, host, produced)
}

/// The dead letters that have had no redrive, and those that have had one.
fn dead_by_redrives(rig: &Rig) -> Option<[usize; 2]> {
    let entries = rig.ledger().ok()?;
    let dead = || entries.iter().filter(|entry| entry.death().is_some()).map(Entry::redrives);
    Some([0, 1].map(|redrives| dead().filter(|&had| had == redrives).count()))
}

fn a_redrive_sent_twice_applies_once(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.fail("A1", 422);
    rig.produce("A1 A2");
    rig.drain();
    for _ in 0..2 {
        rig.retake("dlq redrive --key A --yes").ok();
    }
    assert_eq!(json(&rig, "dlq list")[0]["queued"], "redrive");
    rig.drain();
    rig.drain();
    assert_eq!([rig.service.story("A"), rig.held()], ["A1! A1!", "A1:dead A2:parked"]);
}

fn killing_the_command_loses_and_repeats_nothing(kind: Kind) {
    let (rig, host, produced) = with_letters(kind);
    rig.service.heal();
    let command = rig.spawn(rig.command("dlq redrive --all --rate 10/s --yes"));
    Progress::default().reach(&rig, 10);
    command.kill();
    rig.retake("dlq redrive --all --wait --yes").ok();
    rig.settle("");
    host.stop();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}

fn killing_the_owner_applies_each_redrive_once(kind: Kind) {
    let (rig, host, _) = with_letters(kind);
    let redrive = "dlq redrive --all --rate 200/s --keep-going --wait --yes --json";
    let command = rig.spawn(rig.command(redrive));
    wait_until(|| rig.service.inspect(<[_]>::len) > LETTERS + 50);
    host.kill();
    let host = rig.start();
    let exit = command.exit();
    assert!(exit.code == Some(1) && exit.stderr.contains("400 letters died again"), "{exit:?}");
    host.stop();
    assert_eq!(dead_by_redrives(&rig), Some([0, LETTERS]));
    assert_eq!(rig.ledger().unwrap().len(), 2 * LETTERS);
}

fn a_bulk_redrive_stops_when_it_mostly_fails_again(kind: Kind) {
    let (rig, host, _) = with_letters(kind);
    let exit = rig.retake("dlq redrive --all --yes");
    assert!(exit.code == Some(1) && exit.stderr.contains("300 letters not sent"), "{exit:?}");
    wait_for(Some([LETTERS - 100, 100]), || dead_by_redrives(&rig));
    host.stop();
}

fn an_edited_body_is_handled_and_the_original_kept(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.fail("A1 wrong", 422);
    rig.produce("A1 A2");
    let host = rig.start();
    rig.settle("A1:dead A2:parked");
    let id = rig.service.calls("A1").remove(0).id;
    let redrive = |body: &str| {
        fs::write(rig.dir().join("fix"), body).unwrap();
        rig.retake(&format!("dlq redrive {id} --body fix --wait --yes")).code
    };

    assert_eq!(redrive("wrong"), Some(1));
    let letter = json(&rig, &format!("dlq show {id}")).remove(0);
    assert_eq!([&letter["body"], &letter["edited_body"]], ["A1", "wrong"]);
    assert_eq!(letter["failures"].as_array().unwrap().len(), 2);
    assert_eq!(redrive(&"x".repeat(1 << 20)), Some(1));
    assert_eq!(redrive("right"), Some(0));
    rig.service.wait_for("A", "A1! wrong! right A2");
    host.stop();
}
