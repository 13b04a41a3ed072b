use super::rig::{Rig, dead, retry};
use crate::broker::Event;
use crate::engine::Notice;
use crate::ledger::{Key, Order};
use crate::model::Then;

#[test]
fn healthy_traffic_and_quick_retries_write_nothing() {
    let mut rig = Rig::new("a1 a2 b1");
    rig.fail("a1", retry(10));
    rig.succeed("b1");
    rig.wait(10);
    rig.succeed("a1 a2");
    rig.wait(200);
    assert_eq!((rig.cut, rig.writes), (3, 0));
}

#[test]
fn attempts_and_due_times_survive_a_crash() {
    let mut rig = Rig::new("a1 a2 b1");
    rig.fail("a1", retry(5_000));
    rig.succeed("b1");
    rig.wait(1_000);
    assert_eq!((&*rig.ledger(), rig.cut), ("a1:waiting a2:parked", 3));
    rig.crash();
    rig.wait(3_999);
    assert_eq!(rig.running(), "");
    rig.wait(1);
    assert_eq!(rig.fail("a1", retry(0)), 2);
    rig.succeed("a1 a2");
    rig.wait(200);
    assert_eq!(rig.ledger(), "");
}

/// The calls after a crash that lets only the first change of the next checkpoint land.
fn after_a_torn_checkpoint(mut rig: Rig) -> String {
    rig.lands = 1;
    rig.wait(200);
    rig.crash();
    rig.wait(60_000);
    let mut calls = Vec::new();
    while let Some(call) = Some(rig.running()).filter(|call| !call.is_empty()) {
        rig.succeed(&call);
        calls.push(call);
    }
    calls.join(" ")
}

/// Key `a` has these messages in the ledger, and is calling the first again.
fn retrying(names: &str) -> Rig {
    let mut rig = Rig::new(names);
    rig.fail("a1", retry(250));
    rig.wait(250);
    rig
}

#[test]
fn a_torn_checkpoint_leaves_no_gap_in_a_key() {
    let mut rig = retrying("a1");
    rig.publish("a2 a3");
    rig.succeed("a1 a2");
    rig.fail("a3", retry(5_000));
    assert_eq!(after_a_torn_checkpoint(rig), "a2 a3");
}

#[test]
fn a_torn_checkpoint_does_not_retry_a_letter_after_its_successor() {
    let mut rig = retrying("a1 a2");
    rig.fail("a1", dead(Then::Continue));
    rig.succeed("a2");
    assert_eq!(after_a_torn_checkpoint(rig), "a2");
}

#[test]
fn the_cut_trails_a_slow_call_and_then_stores_it() {
    let mut rig = Rig::new("a1 b1");
    rig.succeed("b1");
    rig.wait(1_000);
    assert_eq!((&*rig.ledger(), rig.cut), ("", 0));
    rig.wait(400);
    assert_eq!((&*rig.ledger(), rig.cut), ("a1:parked", 2));
}

#[test]
fn a_handover_waits_for_calls_and_repeats_nothing() {
    let mut rig = Rig::new("a1 a2 b1 b2");
    rig.tell(|lease| Event::Revoking { lease });
    rig.succeed("b1 a1");
    assert_eq!((&*rig.running(), &*rig.ledger(), rig.cut), ("", "a2:parked", 3));
    rig.take_over();
    rig.succeed("a2 b2");
    assert_eq!(rig.running(), "");
}

#[test]
fn a_stop_does_not_count_an_unfinished_call_as_a_failure() {
    let mut rig = Rig::new("a1 b1");
    rig.succeed("b1");
    rig.engine.stop(rig.now);
    rig.poll();
    rig.wait(25_000);
    assert!(rig.engine.is_stopped());
    rig.crash();
    assert_eq!(rig.fail("a1", retry(0)), 1);
}

#[test]
fn a_hold_limit_stores_whatever_has_waited_too_long() {
    let mut rig = Rig::with("a1 b1", |s| (s.concurrency, s.pace.hold_limit) = (1, Some(60_000)));
    rig.wait(60_000);
    assert_eq!((&*rig.ledger(), rig.cut), ("a1:parked b1:parked", 2));
}

#[test]
fn messages_stored_over_the_window_keep_intake_closed_and_can_still_run_or_park() {
    let mut rig = Rig::with("a1 a2 b1 b2", |s| {
        (s.concurrency, s.window, s.pace.hold_limit) = (1, 1, Some(60_000));
    });
    rig.wait(60_000);
    assert_eq!((&*rig.ledger(), rig.open), ("a1:parked a2:parked b1:parked b2:parked", false));
    rig.fail("a1", dead(Then::Park));
    rig.wait(200);
    rig.succeed("b1 b2");
    rig.wait(200);
    assert_eq!((&*rig.ledger(), rig.open), ("a1:dead a2:parked", true));
}

#[test]
fn messages_read_again_after_an_offset_reset_overwrite_no_entry() {
    let mut rig = Rig::new("a1 a2");
    rig.fail("a1", dead(Then::Park));
    rig.wait(200);
    rig.cut = 0;
    rig.crash();
    rig.wait(200);
    assert_eq!(rig.ledger(), "a1:dead a2:parked a1:parked a2:parked");
}

#[test]
fn a_late_command_hits_no_message_that_was_read_after_an_offset_reset() {
    let mut rig = Rig::new("a1");
    rig.fail("a1", dead(Then::Park));
    rig.wait(200);
    let discard = Order::Discard { targets: rig.target("a1") };
    rig.order(discard.clone());
    rig.wait(200);
    rig.cut = 0;
    rig.crash();
    rig.fail("a1", dead(Then::Park));
    rig.wait(200);
    rig.order(discard);
    rig.wait(200);
    assert_eq!(rig.ledger(), "a1:dead");
}

#[test]
fn an_entry_from_a_newer_release_stops_the_partition() {
    let mut rig = Rig::new("");
    rig.corrupt(Key::Entry(7), b"\x02whatever comes next");
    rig.crash();
    rig.publish("a1");
    rig.wait(60_000);
    assert_eq!((&*rig.running(), rig.cut), ("", 0));
    let Some(Notice::Broken { reason, .. }) = rig.notices.last() else { panic!("not reported") };
    assert!(reason.contains("entry/7") && reason.contains("upgrade retake"), "{reason}");
}

#[test]
fn a_silent_broker_stops_calls_until_it_saves_a_checkpoint() {
    let mut rig = Rig::new("a1 a2");
    let call = rig.calls.remove(0);
    rig.engine.succeeded(call.id, rig.now);
    rig.engine.event(Event::Silent, rig.now);
    let mut effects = crate::engine::Effects::default();
    rig.engine.poll(rig.now, &mut effects);
    assert_eq!((effects.calls.len(), effects.checkpoints.len()), (0, 1));
    rig.tell(|lease| Event::Saved { lease });
    assert_eq!(rig.running(), "a2");
}

#[test]
fn only_the_messages_that_lead_up_to_a_restored_cut_are_passed_over() {
    let mut rig = Rig::new("a1 b1 c1");
    rig.succeed("a1 b1 c1");
    rig.wait(1_000);
    rig.crash();
    // The source goes back while the partition is idle.
    rig.deliver(0);
    assert_eq!(rig.running(), "a1 b1 c1");
}
