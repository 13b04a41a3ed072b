//! The shortest story for each engine bug that a seed has found.

use std::cell::RefCell;
use std::rc::Rc;

use retake::internals::model::{Action, Error, Failure, Message, Millis, Then};

use super::plan::{Kind, Plan};
use super::script::{Script, verdict};
use super::witness::position;
use super::world::{MINUTE, SECOND, World};

const PAUSE: Action = Action::Pause { delay: 10 * SECOND };

/// The handler and the policy are told each message's position.
fn story(
    plan: Plan,
    mut handle: impl FnMut(usize) -> (Millis, bool) + 'static,
    decide: impl Fn(usize) -> Action + 'static,
) -> World {
    let script = Script(
        move |message: &Message, _| {
            let (delay, succeeds) = handle(position(message));
            (delay, if succeeds { Ok(()) } else { Err(Error::from("no")) })
        },
        move |failure: &Failure<'_>| verdict(decide(position(failure.message))),
    );
    World::new(Plan { announces: false, ..plan }, script, 0)
}

#[test]
fn a_drain_waits_for_a_key_that_an_abandoned_call_holds() {
    let mut plan = Plan::of(Kind::Log);
    plan.settings.drain_timeout = 0;
    let mut world = story(plan, |_| (10 * SECOND, true), |_| PAUSE);
    world.publish(0, Some(0));
    world.run_for(SECOND);
    world.revoke(world.owner(0).unwrap());
    world.run_for(5 * SECOND);
    assert!(world.hosts.values().all(|host| !host.engine.is_drained()));
    world.finish();
}

#[test]
fn a_handover_in_an_outage_spends_no_attempt() {
    let mut world = story(Plan::of(Kind::Queue { prefetch: 10 }), |at| (5, at == 0), |_| PAUSE);
    world.traffic(SECOND, 2 * SECOND, 2);
    world.run_for(2 * MINUTE);
    world.revoke(world.owner(0).unwrap());
    world.run_for(MINUTE);
    assert_eq!(world.entries(0)[0].history.as_ref().unwrap().attempts, 0);
}

#[test]
fn a_fresh_message_probes_first_though_its_key_was_queued_for_a_retry() {
    // Whichever of the two failing keys is next in turn.
    for wait in [15 * SECOND, 25 * SECOND] {
        let calls = Rc::new(RefCell::new(Vec::new()));
        let made = Rc::clone(&calls);
        let handle = move |at| {
            made.borrow_mut().push(at);
            (5, false)
        };
        let aside = || Action::DeadLetter { route: None, then: Then::Continue };
        let decide = move |at| if at == 0 { aside() } else { PAUSE };
        let mut world = story(Plan::of(Kind::Log), handle, decide);
        world.traffic(SECOND, 3 * SECOND, 2);
        world.run_for(wait);
        calls.take();
        world.release_all(0);
        world.run_for(10 * SECOND);
        assert_eq!(calls.borrow()[0], 0);
    }
}

#[test]
fn changes_that_need_no_write_do_not_stall_a_partition() {
    let mut plan = Plan::of(Kind::Log);
    plan.settings.unsaved_limit = 32;
    let mut world = story(plan, |_| (MINUTE, true), |_| PAUSE);
    (0..60).for_each(|key| world.publish(0, Some(key)));
    world.run_for(10 * SECOND);
    assert_eq!(world.total("call"), 60);
}

#[test]
fn the_first_call_after_a_crash_verdict_is_made() {
    let retry = |_: &Failure<'_>| verdict(Action::Retry { delay: SECOND });
    let script = Script(|_: &Message, _| (MINUTE, Ok(())), retry);
    let mut world = World::new(Plan::of(Kind::Log), script, 0);
    world.publish(0, Some(0));
    for _ in 0..8 {
        let calls = world.total("call");
        while world.total("call") == calls {
            world.run_for(100);
        }
        if world.total("crash verdict") > 0 {
            world.run_for(3 * SECOND);
            return assert_eq!(world.total("call"), calls + 2);
        }
        world.remove_host(*world.hosts.keys().next().unwrap());
    }
    panic!("the message was never blamed");
}

#[test]
fn ejecting_an_imported_letter_takes_no_message_that_the_operator_did_not_see() {
    for kind in [Kind::Log, Kind::Queue { prefetch: 10 }] {
        let retry = |_| Action::Retry { delay: 10 * MINUTE };
        let mut calls = 0;
        let fails_once = move |_| {
            calls += 1;
            (10 * SECOND, calls > 1)
        };
        let mut world = story(Plan::of(kind), fails_once, retry);
        world.publish(0, Some(0));
        world.run_for(2 * SECOND);
        let letter = world.stranger(0);
        let import = world.import(&[letter]);
        world.append(0, import);
        world.run_for(2 * SECOND);
        let seen = world.entries(0);
        world.run_for(MINUTE);
        let eject = world.eject(&seen);
        world.append(0, eject);
        world.finish();
    }
}
