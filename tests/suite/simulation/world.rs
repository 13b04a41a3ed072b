//! Virtual time, and everything that lives in it.

use std::collections::BTreeMap;

use fastrand::Rng;
use retake::internals::ledger::Lease;
use retake::internals::model::{Error, Failure, Message, Millis, Verdict};

use super::broker::{Grant, Store};
use super::checker::Checker;
use super::checker::facts::{Fact, HostId, Wish};
use super::host::Host;
use super::plan::Plan;

pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
/// When every run begins.
pub const START: Millis = 1_800_000_000_000;
/// Longer than any pause, trail, hold limit or fault.
pub const SILENCE: Millis = 2 * MINUTE;
/// Steps within one millisecond that can only be a loop.
const SPINNING: usize = 100_000;

/// The handler, the policy and the routes.
pub trait Cast {
    /// How long a call takes, and how it ends.
    fn handle(&mut self, message: &Message, now: Millis) -> (Millis, Result<(), Error>);

    fn decide(&mut self, failure: &Failure<'_>) -> Verdict;

    /// Whether a route confirms one letter.
    fn accepts(&mut self, _route: Option<&str>, _now: Millis) -> bool {
        true
    }
}

type Step = Box<dyn FnOnce(&mut World)>;
type Watch = Box<dyn FnMut(Millis, &Fact)>;

pub struct World {
    pub plan: Plan,
    pub cast: Box<dyn Cast>,
    pub rng: Rng,
    pub now: Millis,
    agenda: BTreeMap<(Millis, u64), Step>,
    serial: u64,

    pub hosts: BTreeMap<HostId, Host>,
    pub stores: Vec<Store>,
    /// The leases that the broker honours.
    pub grants: BTreeMap<Lease, Grant>,
    /// What each command was meant to do.
    pub wishes: BTreeMap<u64, Wish>,
    /// Checkpoints fail, and are sent again, until then.
    pub stalled_until: Millis,
    /// This many of the next checkpoints that both write and remove are cut short.
    pub tears: u32,

    checker: Checker,
    /// Sees each fact before the checker does.
    pub watch: Watch,
    /// How often each thing of note has happened.
    pub tally: BTreeMap<&'static str, u64>,
}

impl World {
    pub fn new(plan: Plan, cast: impl Cast + 'static, seed: u64) -> Self {
        let mut world = Self {
            cast: Box::new(cast),
            rng: Rng::with_seed(seed),
            now: START,
            agenda: BTreeMap::new(),
            serial: 0,
            hosts: BTreeMap::new(),
            stores: Store::all(&plan),
            grants: BTreeMap::new(),
            wishes: BTreeMap::new(),
            stalled_until: 0,
            tears: 0,
            checker: Checker::new(plan.terms()),
            watch: Box::new(|_, _| {}),
            tally: BTreeMap::new(),
            plan,
        };
        (0..world.plan.hosts).for_each(|_| world.after(0, World::start_host));
        world
    }

    /// A number that has not been given before.
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn after(&mut self, delay: Millis, step: impl FnOnce(&mut Self) + 'static) {
        let place = (self.now + delay, self.serial());
        self.agenda.insert(place, Box::new(step));
    }

    /// Takes a step after a random delay of at most `limit`.
    pub fn within(&mut self, limit: Millis, step: impl FnOnce(&mut Self) + 'static) {
        let delay = self.rng.u64(..=limit);
        self.after(delay, step);
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// Panics if the fact breaks a guarantee.
    pub fn note(&mut self, fact: Fact) {
        (self.watch)(self.now, &fact);
        if let Err(violation) = self.checker.check(self.now, fact) {
            panic!("{:?} at {} ms: {}", violation.rule, self.now - START, violation.detail);
        }
    }

    pub fn run_for(&mut self, length: Millis) {
        let (end, mut steps) = (self.now + length, 0);
        loop {
            let wakes = self.hosts.iter().filter_map(|(&id, host)| Some((host.next_turn()?, id)));
            let turn = wakes.min();
            let step = self.agenda.first_key_value().map(|(&(at, _), _)| at);
            let next = turn.map(|(at, _)| at).into_iter().chain(step).min().unwrap_or(Millis::MAX);
            if next.min(end) > self.now + SILENCE {
                self.count("silence");
                self.note(Fact::Silence);
            }
            if next > end {
                self.now = end;
                return;
            }
            steps = if next > self.now { 0 } else { steps + 1 };
            assert!(steps < SPINNING, "Liveness at {} ms: time stands still", self.now - START);
            self.now = self.now.max(next);
            match turn.filter(|&(at, _)| step.is_none_or(|step| at < step)) {
                Some((_, host)) => self.turn(host),
                None => self.agenda.pop_first().expect("a step is next").1(self),
            }
        }
    }

    /// Redrives until the ledgers are empty, and checks that nothing is left anywhere.
    pub fn finish(&mut self) {
        for _ in 0..200 {
            (0..self.stores.len()).for_each(|partition| self.release_all(partition));
            self.run_for(HOUR);
            if self.stores.iter().all(Store::is_spent) {
                break;
            }
        }
        self.note(Fact::End);
        assert!(self.stores.iter().all(Store::is_spent), "Liveness: a command is never removed");
        for host in self.hosts.values() {
            assert_eq!(host.shelf.contents().size, 0, "Limits: the shelf keeps finished messages");
            assert_eq!(host.in_memory(), 0, "Limits: the engine keeps finished messages");
        }
    }
}
