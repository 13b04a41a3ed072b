//! Bad days under the real `standard` policy and default settings, on both kinds of broker.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use retake::internals::model::{Action, Error, Failure, Message, Millis, Then, Verdict};
use retake::internals::policy::{Module, Policy};
use serde_json::{Value, json};

use super::plan::{Kind, Plan};
use super::script::{Script, verdict};
use super::witness::position;
use super::world::{Cast, HOUR, MINUTE, SECOND, START, World};

const KINDS: [Kind; 2] = [Kind::Log, Kind::Queue { prefetch: 500 }];

static STANDARD: LazyLock<Arc<Module>> = LazyLock::new(|| Module::load("standard").unwrap());

/// Calls take 5 ms. Also gives the longest that the policy was told a message had been failing.
fn deploy(
    plan: Plan,
    service: impl FnMut(&Message, Millis) -> Result<(), Error> + 'static,
) -> (World, Rc<Cell<Millis>>) {
    deploy_with(&json!({}), plan, service)
}

fn deploy_with(
    settings: &Value,
    plan: Plan,
    mut service: impl FnMut(&Message, Millis) -> Result<(), Error> + 'static,
) -> (World, Rc<Cell<Millis>>) {
    let mut policy = Policy::new(Arc::clone(&STANDARD), settings).unwrap();
    let longest = Rc::new(Cell::new(0));
    let seen = Rc::clone(&longest);
    let script = Script(
        move |message: &Message, now| (5, service(message, now)),
        move |failure: &Failure<'_>| {
            seen.set(seen.get().max(failure.since_first_failure));
            policy.decide(failure)
        },
    );
    (World::new(plan, script, 0), longest)
}

fn answer(status: u16) -> Error {
    Error::from("no").with_status(status)
}

fn rides_out_three_hours_of(error: &Error) {
    for kind in KINDS {
        let (error, outage) = (error.clone(), START + 10 * SECOND..START + 10 * SECOND + 3 * HOUR);
        let service = move |_: &Message, now| match outage.contains(&now) {
            true => Err(error.clone()),
            false => Ok(()),
        };
        let (mut world, longest) = deploy(Plan::of(kind), service);
        world.traffic(10, 10 * SECOND, 200);
        let healthy = world.total("call") * (MINUTE / (10 * SECOND));
        assert!(healthy > 5_900, "{healthy} calls a minute");

        world.traffic(10, SECOND, 200);
        assert!(world.total("pause") > 0, "{kind:?} has not paused");
        let mut busiest = 0;
        for _ in 0..179 {
            let before = world.total("call");
            world.traffic(4 * SECOND, MINUTE, 200);
            busiest = busiest.max(world.total("call") - before);
        }
        assert!(busiest * 100 < healthy, "{kind:?}: {busiest} probes in a minute");
        assert!(longest.get() < MINUTE, "paused time has aged a message");

        // The checker holds every call of the recovery to the set concurrency.
        world.run_for(2 * MINUTE);
        assert!(world.stores[0].is_spent(), "{kind:?} has not recovered by itself");
        assert_eq!(world.total("dead-letter") + world.total("discard"), 0);
        println!("{kind:?}: at most {busiest} probes a minute, against {healthy} healthy calls");
        world.finish();
    }
}

#[test]
fn three_hours_of_refused_connections_kill_nothing() {
    rides_out_three_hours_of(&Error::unreachable("connection refused"));
}

#[test]
fn three_hours_of_503s_kill_nothing() {
    rides_out_three_hours_of(&answer(503));
}

/// Only a key's first message can fail, so fewer keys than `pause.after` never make an outage.
#[test]
fn an_outage_of_few_keys_needs_a_lower_threshold() {
    for (keys, after, dead) in [(5, 5, 0), (4, 5, 4), (4, 1, 0), (1, 1, 0)] {
        for kind in KINDS {
            let service = |_: &Message, now| (now > START + HOUR).then_some(()).ok_or(answer(503));
            let settings = json!({"pause": {"after": after}});
            let (mut world, _) = deploy_with(&settings, Plan::of(kind), service);
            (0..100).for_each(|number| world.publish(0, Some(number % keys)));
            world.run_for(2 * HOUR);
            assert_eq!(world.dead_letters(0).len(), dead, "{kind:?}, {keys} keys, after {after}");
            assert_eq!(world.entries(0).len(), if dead > 0 { 100 } else { 0 });
        }
    }
}

#[test]
fn a_poison_503_among_healthy_traffic_is_dead_lettered() {
    for kind in KINDS {
        let service = |message: &Message, _| match position(message) {
            7 => Err(answer(503)),
            _ => Ok(()),
        };
        let (mut world, _) = deploy(Plan::of(kind), service);
        world.traffic(100, MINUTE, 20);
        world.run_for(5 * MINUTE);

        let letters = world.dead_letters(0);
        let [letter] = &letters[..] else { panic!("{kind:?} has {letters:?}") };
        assert_eq!((position(&letter.message), letter.history.as_ref().unwrap().attempts), (7, 5));
        assert_eq!(world.total("pause"), 0);
        // Its key has 30 of the 600 messages.
        assert_eq!((world.entries(0).len(), world.total("call")), (30, 570 + 5));
    }
}

#[test]
fn a_handler_that_refuses_everything_meets_the_budget() {
    for kind in KINDS {
        let (mut world, _) = deploy(Plan::of(kind), |_, _| Err(answer(400)));
        (0..2_000).for_each(|key| world.publish(0, Some(key)));
        world.run_for(MINUTE);
        let dead = world.total("dead-letter");
        assert!((1_550..=1_600).contains(&dead), "{kind:?}: {dead} in the first minute");
        assert!(world.hosts.values().all(|host| host.engine.stats(world.now).throttled));
        println!("{kind:?}: {dead} dead letters in the first minute");

        world.run_for(MINUTE);
        assert_eq!(world.dead_letters(0).len(), 2_000, "real poison must still drain");
    }
}

#[test]
fn a_long_line_behind_a_dead_letter_leaves_memory_and_delays_nobody() {
    for kind in KINDS {
        let mut plan = Plan::of(kind);
        (plan.settings.window, plan.settings.read_ahead) = (64 << 10, 16 << 10);
        let service = |message: &Message, now| match position(message) {
            0 if now < START + HOUR => Err(answer(422)),
            _ => Ok(()),
        };
        let (mut world, _) = deploy(plan, service);
        (0..5_000).for_each(|_| world.publish(0, Some(0)));
        world.publish(0, Some(1));
        let mut peak = 0;
        for _ in 0..2_000 {
            world.run_for(10);
            peak = world.hosts.values().map(|host| host.in_memory()).fold(peak, usize::max);
        }
        assert_eq!((world.total("call"), world.entries(0).len()), (2, 5_000), "{kind:?}");
        assert!((100..1_000).contains(&peak), "{kind:?} held {peak} messages in memory");
        world.run_for(HOUR);
        world.finish();
    }
}

/// The first message is poison, and its route refuses every write for a minute. Notes each write.
struct BrokenRoute(Rc<RefCell<Vec<Millis>>>);

impl Cast for BrokenRoute {
    fn handle(&mut self, message: &Message, _: Millis) -> (Millis, Result<(), Error>) {
        (5, if position(message) == 0 { Err(answer(400)) } else { Ok(()) })
    }

    fn decide(&mut self, _: &Failure<'_>) -> Verdict {
        verdict(Action::DeadLetter { route: None, then: Then::Park })
    }

    fn accepts(&mut self, _: Option<&str>, now: Millis) -> bool {
        let mut writes = self.0.borrow_mut();
        writes.push(now);
        now > writes[0] + MINUTE
    }
}

#[test]
fn a_route_that_fails_for_a_minute_is_retried_with_backoff_and_the_handler_is_not() {
    for kind in KINDS {
        let writes = Rc::new(RefCell::new(Vec::new()));
        let mut world = World::new(Plan::of(kind), BrokenRoute(Rc::clone(&writes)), 0);
        world.traffic(100, MINUTE, 20);
        let stats = world.hosts.values().next().unwrap().engine.stats(world.now);
        assert_eq!((stats.partitions[0].uncopied, world.total("copy")), (1, 0), "{kind:?}");

        world.run_for(MINUTE);
        let waits = Vec::from_iter(writes.borrow().windows(2).map(|pair| pair[1] - pair[0]));
        assert!((6..12).contains(&waits.len()), "{kind:?}: {waits:?}");
        assert!(waits[0] < 3 * SECOND && waits[5] > 10 * SECOND, "{kind:?}: {waits:?}");
        assert!(waits.iter().all(|&wait| wait < 18 * SECOND), "{kind:?}: {waits:?}");
        assert!(world.dead_letters(0)[0].death().unwrap().copied && world.total("copy") == 1);
        // Its key has 30 of the 600 messages, which all wait. Every other one has run once.
        assert_eq!((world.entries(0).len(), world.total("call")), (30, 570 + 1), "{kind:?}");
    }
}

/// The checker sees to it that each copy, and each call, has the original's headers and no more.
#[test]
fn a_hundred_rounds_of_retries_and_redrives_with_long_errors_leave_a_letter_no_larger() {
    for kind in KINDS {
        let error = Error::from("é".repeat(5_000)).with_status(500);
        let (mut world, _) = deploy(Plan::of(kind), move |_, _| Err(error.clone()));
        world.publish(0, Some(0));
        let mut sizes = Vec::new();
        for round in 0..100 {
            world.run_for(MINUTE);
            let letters = world.dead_letters(0);
            assert_eq!(letters[0].redrives(), round);
            sizes.push(letters[0].encode().len());
            let redrive = world.redrive(&letters, None);
            world.append(0, redrive);
        }
        assert_eq!((world.total("call"), world.total("copy")), (500, 100), "{kind:?}");
        let bound = (sizes[2] + 16).min(64 << 10);
        assert!(sizes.iter().all(|&size| size <= bound), "{kind:?}: {sizes:?}");
    }
}
