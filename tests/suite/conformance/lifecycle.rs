//! Stops, crashes, handovers and reloads.

use crate::support::{Kind, Reply, Rig, wait_for, wait_until};

on_brokers!(
    a_drain_of_nothing_ends,
    a_restart_goes_on_where_it_stopped,
    a_stop_waits_for_running_calls,
    a_call_cut_short_by_a_stop_is_no_failure,
    a_second_host_takes_over_a_failing_message,
    attempts_survive_being_killed,
    new_settings_apply_to_a_waiting_message,
    a_full_ledger_stops_intake_and_still_takes_commands,
);

fn a_drain_of_nothing_ends(kind: Kind) {
    let rig = Rig::new(kind);
    rig.drain();
    assert_eq!(rig.service.inspect(<[_]>::len), 0);
}

fn a_restart_goes_on_where_it_stopped(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.fail("B1", 400);
    for words in ["A1", "A2 B1", "B2 A3"] {
        rig.produce(words);
        rig.drain();
    }
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1 A2 A3", "B1!"]);
    rig.settle("B1:dead B2:parked");
    rig.wait_for_dead_letters("B1");
}

fn a_stop_waits_for_running_calls(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.fail("A1", Reply::held(200));
    rig.produce("A1 A2 B1");
    let mut host = rig.start();
    rig.service.wait_for("A", "A1?");
    rig.service.wait_for("B", "B1");
    host.signal("TERM");
    host.wait_for_log("stopping");
    rig.service.release();
    host.exit().ok();
    assert_eq!(rig.service.story("A"), "A1");
    rig.drain();
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1 A2", "B1"]);
}

fn a_call_cut_short_by_a_stop_is_no_failure(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("handler.drain_timeout = '100ms'\npolicy.settings.max_attempts = 1");
    rig.service.fail("A1", Reply::held(200));
    rig.produce("A1 A2");
    let host = rig.start();
    rig.service.wait_for("A", "A1?");
    host.stop();
    rig.service.heal();
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1? A1 A2");
    assert_eq!(rig.service.attempts("A1"), [1, 1]);
}

/// Commits pass the message while it fails, and it must still be there for the next owner.
fn a_second_host_takes_over_a_failing_message(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.max_attempts = 100000");
    let first = rig.start();
    let failing = first.name.clone();
    rig.service
        .answer(move |call| if call.body == "A1" && call.host == failing { 500 } else { 200 });
    rig.produce("B1 A1 A2 B2");
    rig.settle("A1:waiting A2:parked");
    let mut second = rig.start();
    second.wait_for_log("started");
    first.stop();
    rig.settle("");
    second.stop();

    let attempts = rig.service.attempts("A1");
    assert!(attempts.iter().copied().eq(1..=attempts.len() as u32), "{attempts:?}");
    assert!(rig.service.story("A").ends_with("A1! A1 A2"));
    assert_eq!(rig.service.story("B"), "B1 B2");
}

/// Each host makes two attempts, and is killed during a third.
fn attempts_survive_being_killed(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure(rig.site.quick_takeover());
    rig.produce("A1");
    let spent = || Some(rig.ledger().ok()?.first()?.history.as_ref()?.attempts);
    for goal in [2, 4] {
        rig.service.answer(move |call| Reply { held: call.attempt > goal, ..500.into() });
        let host = rig.start();
        wait_for(Some(goal), spent);
        wait_until(|| rig.service.attempts("A1").last() == Some(&(goal + 1)));
        host.kill();
    }
    rig.service.fail("A1", 500);
    let host = rig.start();
    rig.wait_for_dead_letters("A1");
    host.stop();
    assert_eq!(rig.service.attempts("A1"), [1, 2, 3, 3, 4, 5, 5]);
}

fn new_settings_apply_to_a_waiting_message(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.max_attempts = 100000");
    rig.service.fail("A1", 500);
    rig.produce("A1 A2");
    let mut host = rig.start();
    rig.settle("A1:waiting A2:parked");
    rig.configure("policy.settings.max_attempts = 'many'");
    host.wait_for_log("new policy refused");
    rig.configure("[policy.settings]\nmax_attempts = 2\nthen = 'continue'");
    rig.settle("A1:dead");
    host.stop();
    let attempts = rig.service.attempts("A1");
    assert!(attempts.iter().copied().eq(1..=attempts.len() as u32), "{attempts:?}");
    assert!(rig.service.story("A").ends_with("A1! A2"));
}

fn a_full_ledger_stops_intake_and_still_takes_commands(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("ledger.max_entries = 3");
    rig.service.fail("A1", 400);
    rig.produce("A1 A2 A3");
    let mut host = rig.start();
    host.wait_for_log("the ledger is full");
    rig.wait_for_dead_letters("A1");
    rig.produce("A4 A5");
    rig.retake("dlq discard --all --yes").ok();
    rig.service.wait_for("A", "A1! A2 A3 A4 A5");
    rig.settle("");
    host.stop();
}
