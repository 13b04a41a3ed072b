//! A bad deploy buries older dead letters under new ones. The operator finds its cause, and
//! redrives only its window.
//!
//! `RETAKE_TEST_LETTERS=200000` runs it at full size.

use std::time::UNIX_EPOCH;

use retake::internals::model::time::{format_moment, millis};
use serde_json::Value;

use super::{json, wait_for_owners};
use crate::support::load::Progress;
use crate::support::{Call, Kind, Msg, Reply, Rig, check, wait_for};

on_brokers!(only_the_window_of_a_bad_deploy_is_redriven);

const OLDER: usize = 30;

/// A quarter of the letters park a key, and the rest have none. Two messages succeed for each, or
/// the dead-letter budget would keep the deploy from doing this much damage.
fn traffic(letters: usize) -> Vec<Msg> {
    let around = |number: usize| {
        let keyed = number.is_multiple_of(4);
        let kinds = &["ok-a", "ok-b", "bad", "later-a", "later-b"][..if keyed { 5 } else { 3 }];
        kinds.iter().map(move |kind| Msg {
            key: keyed.then(|| format!("k{number}")),
            ..Msg::new("", format!("{kind}-{number}"))
        })
    };
    (0..letters).flat_map(around).collect()
}

fn broken(call: &Call) -> Reply {
    let number = call.body.rsplit('-').next().unwrap();
    match call.body.split('-').next().unwrap() {
        "bad" => {
            Reply::text(422, format!("order {number}: no column tax_rate (trace {number}f3a)"))
        }
        "declined" => Reply::text(402, format!("card 4242-{number} was declined")),
        _ => 200.into(),
    }
}

fn total(lines: &[Value], field: &str) -> usize {
    lines.iter().filter_map(|line| line[field].as_u64()).sum::<u64>() as usize
}

fn only_the_window_of_a_bad_deploy_is_redriven(kind: Kind) {
    let letters = std::env::var("RETAKE_TEST_LETTERS").map_or(2_000, |size| size.parse().unwrap());
    let rig = Rig::on(kind.site(if kind == Kind::Kafka { 6 } else { 1 }));
    rig.service.answer(broken);

    // Some older letters have the same error, so only the window tells them apart.
    let older = (0..OLDER).map(|number| {
        let kind = if number < 10 { "bad-old" } else { "declined" };
        Msg::new(&format!("old{number}"), format!("{kind}-{number}"))
    });
    rig.site.produce(&older.collect::<Vec<_>>());
    rig.drain();
    let untouched = rig.ledger().unwrap();
    let deployed = format_moment(millis(UNIX_EPOCH.elapsed().unwrap()));

    let (produced, mut progress) = (traffic(letters), Progress::default());
    rig.site.produce(&produced);
    let host = rig.start();
    progress.reach(&rig, 2 * letters);
    wait_for([OLDER + letters, letters / 2, OLDER + letters / 4], || {
        let status = json(&rig, "status");
        ["dead", "parked", "parked_keys"].map(|field| total(&status, field))
    });
    wait_for_owners(&rig);

    let causes = json(&rig, "dlq stats");
    let counts: Vec<_> = causes.iter().map(|cause| &cause["count"]).collect();
    assert_eq!(counts, [letters + 10, OLDER - 10]);
    assert_eq!(causes[0]["error"], "order #: no column tax_rate (trace #)");

    rig.service.heal();
    let (cause, rate) = (causes[0]["cause"].as_str().unwrap(), (letters / 100).max(1_000));
    let redrive = format!("dlq redrive --cause {cause} --since {deployed} --rate {rate}/s --wait");
    let redrive = rig.spawn(rig.command(&format!("{redrive} --yes --json")));
    progress.reach(&rig, produced.len());
    assert_eq!(redrive.exit().ok().parse::<Value>().unwrap()["finished"], letters);
    host.stop();

    assert_eq!(rig.ledger().unwrap(), untouched);
    rig.service.inspect(|calls| {
        assert_eq!(calls.len(), OLDER + produced.len() + letters, "something was repeated");
        let keyed: Vec<_> = produced.into_iter().filter(|message| message.key.is_some()).collect();
        let calls = calls[OLDER..].iter().filter(|call| call.key.is_some());
        check(&keyed, &calls.cloned().collect::<Vec<_>>(), &[]).unwrap();
    });
}
