use super::rig::{Rig, dead, retry};
use crate::broker::Event;
use crate::engine::Notice;
use crate::model::{Action, Ordering, Then};

#[test]
fn keys_run_at_once_and_each_in_order() {
    let mut rig = Rig::new("a1 a2 b1 _1 _2 b2");
    assert_eq!(rig.running(), "a1 b1 _1 _2");
    rig.succeed("b1 a1");
    assert_eq!(rig.running(), "_1 _2 b2 a2");
}

#[test]
fn ordering_can_cover_the_partition_or_nothing() {
    assert_eq!(Rig::with("a1 b1 _1", |s| s.ordering = Ordering::Partition).running(), "a1");
    assert_eq!(Rig::with("a1 a2", |s| s.ordering = Ordering::None).running(), "a1 a2");
}

#[test]
fn concurrency_and_rate_limit_the_calls() {
    let mut rig = Rig::with("a1 b1 c1", |s| s.concurrency = 2);
    assert_eq!(rig.running(), "a1 b1");
    rig.succeed("a1");
    assert_eq!(rig.running(), "b1 c1");

    let mut rig = Rig::with(&"_1 ".repeat(60), |s| s.rate = Some(10.0));
    rig.wait(3_000);
    assert_eq!(rig.calls.len(), 31);
}

#[test]
fn a_retry_holds_up_only_its_own_key_for_exactly_its_delay() {
    let mut rig = Rig::new("a1 a2 b1 b2");
    assert_eq!(rig.fail("a1", retry(3_600_000)), 1);
    rig.succeed("b1 b2");
    rig.wait(3_599_999);
    assert_eq!(rig.running(), "");
    assert!(!rig.engine.is_drained());
    rig.wait(1);
    assert_eq!(rig.fail("a1", Action::Discard), 2);
    rig.succeed("a2");
    rig.wait(200);
    assert!(rig.engine.is_drained());
}

#[test]
fn a_call_that_outlives_its_lease_locks_its_key_and_settles_nothing() {
    let mut rig = Rig::new("a1");
    rig.tell(|lease| Event::Lost { lease });
    rig.take_over();
    rig.publish("b1");
    assert_eq!(rig.running(), "a1 b1");
    rig.succeed("a1");
    assert_eq!(rig.running(), "b1 a1");
}

#[test]
fn a_slow_key_stops_intake_at_the_window_and_a_blocked_key_does_not() {
    let mut rig = Rig::with(&"a1 ".repeat(100), |s| s.window = 10_000);
    assert!(!rig.open);
    rig.fail("a1", dead(Then::Park));
    rig.wait(200);
    assert!(rig.open);
    assert_eq!(rig.cut, 100);
}

#[test]
fn a_full_ledger_stops_intake_and_still_takes_commands() {
    let mut rig = Rig::with("a1 a2 a3 b1", |s| s.pace.ledger_capacity = 3);
    rig.fail("a1", dead(Then::Park));
    rig.wait(1_000);
    assert_eq!((&*rig.running(), rig.cut), ("", 3));
    assert!(
        rig.notices.iter().any(|notice| matches!(notice, Notice::LedgerFull { full: true, .. }))
    );
    rig.redrive("a1");
    rig.succeed("a1");
    assert_eq!(rig.running(), "b1 a2");
}

#[test]
fn a_spent_budget_slows_intake_to_the_refill_rate_until_calls_succeed() {
    let mut rig = Rig::new(&"_1 ".repeat(5_000));
    let mut killed = 0;
    for _ in 0..=300 {
        while !rig.calls.is_empty() {
            rig.fail("_1", Action::Discard);
            killed += 1;
        }
        rig.wait(100);
    }
    assert!((1_290..=1_310).contains(&killed), "{killed} in 30 s");
    assert!(rig.notices.contains(&Notice::Throttled(true)));

    (0..100).for_each(|_| rig.succeed("_1"));
    assert_eq!(rig.calls.len(), 64);
}

#[test]
fn a_due_retry_and_a_redrive_do_not_wait_for_a_long_line_to_end() {
    let mut rig = Rig::with(&format!("a1 b1 {} d1", "c1 ".repeat(50)), |s| s.concurrency = 2);
    rig.fail("a1", retry(1_000));
    rig.fail("b1", dead(Then::Park));
    // From here `d1` keeps one call, and `c` has the other for as long as it likes.
    assert_eq!(rig.running(), "c1 d1");
    rig.wait(1_000);
    rig.redrive("b1");
    let mut order = Vec::new();
    for _ in 0..4 {
        let other = rig.running().replace("d1", "").trim().to_owned();
        rig.succeed(&other);
        order.push(other);
    }
    assert!(["a1", "b1"].iter().all(|body| order.contains(&body.to_string())), "{order:?}");
}
