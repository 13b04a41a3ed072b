use super::rig::{Rig, dead};
use crate::ledger::Order;
use crate::model::Then;

/// Dead-letters a1, and restarts so that the ledger alone carries the state.
fn with_dead_letter(then: Then) -> Rig {
    let mut rig = Rig::new("a1 a2");
    rig.fail("a1", dead(then));
    rig.wait(1_000);
    rig.crash();
    rig.publish("b1");
    rig
}

#[test]
fn park_holds_the_key_until_a_redrive_succeeds() {
    let mut rig = with_dead_letter(Then::Park);
    assert_eq!((&*rig.running(), &*rig.ledger()), ("b1", "a1:dead a2:parked"));
    rig.redrive("a1");
    assert_eq!(rig.fail("a1", dead(Then::Park)), 1);
    rig.wait(200);
    assert_eq!(rig.running(), "b1");
    rig.redrive("a1");
    rig.succeed("a1 a2 b1");
    rig.wait(200);
    assert_eq!((&*rig.ledger(), &*rig.copies.join(" ")), ("", "a1 a1"));
}

#[test]
fn a_discard_releases_the_key() {
    let mut rig = with_dead_letter(Then::Park);
    rig.order(Order::Discard { targets: rig.target("a1") });
    assert_eq!(rig.running(), "b1 a2");
}

#[test]
fn continue_lets_the_key_go_on_and_its_redrive_waits_for_the_running_call() {
    let mut rig = with_dead_letter(Then::Continue);
    rig.redrive("a1");
    assert_eq!(rig.running(), "a2 b1");
    rig.succeed("a2");
    assert_eq!(rig.running(), "b1 a1");
}

#[test]
fn supersede_closes_the_letter_on_a_newer_success_even_if_it_was_redriven() {
    for redrive in [false, true] {
        let mut rig = with_dead_letter(Then::Supersede);
        if redrive {
            rig.redrive("a1");
        }
        rig.succeed("a2 b1");
        rig.wait(200);
        assert_eq!((&*rig.running(), &*rig.ledger()), ("", ""));
    }
}

#[test]
fn halt_holds_every_key_until_the_redriven_letter_has_succeeded() {
    let mut rig = with_dead_letter(Then::Halt);
    assert_eq!(rig.running(), "");
    assert!(rig.engine.is_drained());
    rig.redrive("a1");
    rig.wait(200);
    rig.crash();
    assert_eq!(rig.running(), "a1");
    rig.succeed("a1");
    assert_eq!(rig.calls.len(), 2);
}

#[test]
fn a_repeated_command_does_nothing() {
    let mut rig = with_dead_letter(Then::Park);
    let order = Order::Redrive { targets: rig.target("a1"), body: None };
    rig.order(order.clone());
    rig.fail("a1", dead(Then::Park));
    rig.wait(200);
    rig.order(order);
    assert_eq!(rig.running(), "b1");
}

#[test]
fn an_edited_body_is_handled_and_the_original_is_kept() {
    let mut rig = with_dead_letter(Then::Park);
    rig.order(Order::Redrive { targets: rig.target("a1"), body: Some("fixed".into()) });
    rig.fail("fixed", dead(Then::Park));
    rig.wait(200);
    assert_eq!(rig.ledger(), "a1:dead a2:parked");
}

#[test]
fn a_broken_route_blocks_nothing_and_gets_its_copy_later() {
    let mut rig = Rig::new("a1 _1 b1");
    rig.route_works = false;
    rig.fail("a1", dead(Then::Park));
    rig.fail("_1", dead(Then::Park));
    rig.succeed("b1");
    rig.wait(60_000);
    rig.crash();
    rig.route_works = true;
    rig.wait(15_000);
    rig.crash();
    assert_eq!((&*rig.running(), &*rig.copies.join(" ")), ("", "a1 _1"));
}

#[test]
fn a_handoff_closes_letters_that_hold_no_key() {
    let mut rig = Rig::with("a1 b1 _1", |s| s.handoff = vec![None]);
    rig.fail("a1", dead(Then::Park));
    rig.fail("b1", dead(Then::Continue));
    rig.fail("_1", dead(Then::Park));
    rig.wait(1_000);
    assert_eq!((&*rig.ledger(), rig.copies.len()), ("a1:dead", 3));
}
