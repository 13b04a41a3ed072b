//! One seed's story: traffic and faults, a calm spell with the damage in place, then the repair.

use fastrand::Rng;
use retake::internals::model::{Action, Decision, Error, Failure, Message, Millis, Then, Verdict};

use super::checker::facts::{Fact, HostId, Terms};
use super::host::Input;
use super::plan::{Kind, Plan, pick, routes};
use super::witness;
use super::world::{Cast, HOUR, MINUTE, SECOND, START, World};

/// How long traffic and faults go on.
const STORM: Millis = 20 * SECOND;
/// When the handler is fixed.
const REPAIR: Millis = 10 * MINUTE;
/// The type of an error that makes a crash suspect of its message.
const CUT_OFF: &str = "connection-lost";

/// Plays a seed to its end. Panics at the first broken guarantee.
pub fn play(seed: u64, watch: impl FnMut(Millis, &Fact) + 'static) -> World {
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::random(&mut rng);
    let troupe = Troupe::new(rng.fork(), plan.announces);
    let mut world = World::new(plan, troupe, rng.u64(..));
    world.watch = Box::new(watch);

    let (keys, keyless) = (pick(&mut rng, &[1, 3, 8, 40]), pick(&mut rng, &[0, 0, 2, 10]));
    for _ in 0..rng.usize(3..20) {
        let at = rng.u64(..STORM);
        for _ in 0..pick(&mut rng, &[1, 2, 5, 20]) {
            let partition = rng.usize(..world.stores.len());
            let key = (rng.u8(..20) >= keyless).then(|| rng.u32(..keys));
            world.after(at + rng.u64(..30), move |world| world.publish(partition, key));
        }
        // Faults are most telling while there is work in hand.
        let gentle = seed.is_multiple_of(4);
        for _ in 0..rng.usize(..3) {
            let delay = rng.u64(..=pick(&mut Rng::with_seed(at), &[100, 1_000, 5_000]));
            world.after(at + delay, if gentle { World::upkeep } else { World::fault });
        }
        world.after(at + rng.u64(..5 * SECOND), World::triage);
    }
    world.run_for(REPAIR);
    world.finish();
    world
}

impl World {
    /// Something that must cause no duplicate.
    fn upkeep(&mut self) {
        let partition = self.rng.usize(..self.stores.len());
        match (self.rng.u8(..6), self.some_host(), self.owner(partition)) {
            (0, Some(host), _) => self.stop_host(host),
            (1 | 2, _, Some(lease)) => self.revoke(lease),
            (3, ..) => self.stalled_until = self.now + self.rng.u64(..4 * SECOND),
            (4, Some(host), _) => self.freeze(host),
            _ => self.stores[partition].compact(),
        }
    }

    fn fault(&mut self) {
        let partition = self.rng.usize(..self.stores.len());
        match (self.rng.u8(..16), self.some_host(), self.owner(partition)) {
            (0..3, Some(host), _) => {
                self.count("crash");
                self.remove_host(host);
            }
            (3..6, _, Some(lease)) => {
                let unaware = pick(&mut self.rng, &[0, 3 * SECOND]);
                self.depose(lease, unaware);
            }
            (6, Some(host), _) => {
                self.freeze(host);
                self.leases_of(host).into_iter().for_each(|lease| self.depose(lease, 10 * SECOND));
            }
            (7 | 8, _, Some(lease)) if self.plan.kind == Kind::Log => {
                self.stores[partition].rewind = true;
                self.revoke(lease);
            }
            (9, Some(host), _) => {
                self.host(host).shelf.contents().unreadable = true;
                self.within(5 * SECOND, move |world| world.stop_host(host));
            }
            (7 | 8, ..) if self.plan.kind != Kind::Log => self.tears += 3,
            _ => self.upkeep(),
        }
    }

    fn some_host(&mut self) -> Option<HostId> {
        self.rng.choice(self.hosts.keys()).copied()
    }

    fn freeze(&mut self, id: HostId) {
        self.count("freeze");
        let until = self.now + self.rng.u64(3 * SECOND..6 * SECOND);
        let host = self.host(id);
        host.frozen_until = until;
        host.inbox.push_front(Input::Thaw);
        host.nudge(until);
        self.after(until - self.now, Self::balance);
    }

    /// An import. Parts of it are sent again, perhaps after its letters have been resolved.
    fn adopt(&mut self, partition: usize) {
        let mut letters =
            Vec::from_iter((0..self.rng.usize(1..5)).map(|_| self.stranger(partition)));
        for limit in [0, 100, 5 * SECOND, STORM].into_iter().take(self.rng.usize(1..=4)) {
            let record = self.import(&letters);
            self.within(limit, move |world| world.append(partition, record));
            letters.truncate(self.rng.usize(1..=letters.len()));
        }
        self.within(SECOND, Self::triage);
    }

    /// An operator acts on what a ledger shows. The command may be late, and may come again.
    fn triage(&mut self) {
        let partition = self.rng.usize(..self.stores.len());
        let (entries, mut letters) = (self.entries(partition), self.dead_letters(partition));
        letters.retain(|_| self.rng.u8(..4) > 0);
        self.rng.shuffle(&mut letters);
        let some = &entries[..self.rng.usize(..=entries.len())];
        // The checker can follow some commands only if no checkpoint holds up them or a call.
        let Terms { roomy, announces, one_line, ledger_capacity, .. } = self.plan.terms();
        let record = match (self.rng.u8(..16), some.last()) {
            (0, _) => {
                let resume = self.pause(false);
                self.within(5 * SECOND, move |world| world.append(partition, resume));
                self.pause(true)
            }
            (1, _) if roomy => self.retry_now(None),
            (2, Some(_)) if roomy => self.retry_now(Some(some)),
            (3, Some(sample)) if roomy && !announces => self.purge(partition, sample),
            (4, Some(_)) if !announces => self.eject(some),
            // The command line refuses an import that could fill a ledger.
            (14.., _) if !one_line && ledger_capacity > 1_000 => return self.adopt(partition),
            _ if letters.is_empty() => return,
            (5..8, _) => self.discard(&letters),
            (8..10, _) => self.redrive(&letters, Some(format!("fixed at {}", self.now).into())),
            _ => self.redrive(&letters, None),
        };
        for limit in [100, 2 * SECOND, STORM].into_iter().take(self.rng.usize(1..=3)) {
            let record = record.clone();
            self.within(limit, move |world| world.append(partition, record));
        }
        self.within(2 * SECOND, |world| {
            if world.now < START + 2 * STORM && world.rng.bool() {
                world.triage();
            }
        });
    }
}

/// A handler, routes and a series of policies, all unreliable until the repair.
struct Troupe {
    rng: Rng,
    error: Error,
    /// Percentages: of calls that fail, of messages that always do, of calls that are slow, and
    /// of letters that a route refuses.
    flaky: u8,
    poison: u64,
    slow: u8,
    refused: u8,
    outage: std::ops::Range<Millis>,
    /// The "fraud" route is missing until then.
    missing_until: Millis,
    policy: Leanings,
    next_swap: Millis,
}

/// What one policy chooses from.
struct Leanings {
    actions: Vec<Action>,
    label: String,
}

impl Leanings {
    fn random(rng: &mut Rng) -> Self {
        let thens = [Then::Park, Then::Park, Then::Continue, Then::Supersede, Then::Halt];
        let last_resort = Action::DeadLetter { route: None, then: pick(rng, &thens) };
        let actions = (0..rng.usize(1..8)).map(|_| match rng.u8(..10) {
            0..4 => Action::Retry { delay: pick(rng, &[0, 5, 50, 400, 3 * SECOND, HOUR]) },
            4 | 5 => Action::Pause { delay: pick(rng, &[0, 100, 2 * SECOND]) },
            6..9 => Action::DeadLetter { route: pick(rng, &routes()), then: pick(rng, &thens) },
            _ => Action::Discard,
        });
        let actions = actions.chain([last_resort]).collect();
        Self { actions, label: format!("random@{:x}", rng.u32(..)) }
    }
}

impl Troupe {
    fn new(mut rng: Rng, announces: bool) -> Self {
        let outage = START + rng.u64(..STORM);
        Self {
            error: Error::from("no").with_type(if announces && rng.bool() { CUT_OFF } else { "" }),
            flaky: pick(&mut rng, &[0, 5, 20, 50]),
            poison: pick(&mut rng, &[0, 3, 15]),
            slow: pick(&mut rng, &[0, 3, 30]),
            refused: pick(&mut rng, &[0, 0, 40]),
            outage: outage..outage + pick(&mut rng, &[0, SECOND, 10 * SECOND]),
            missing_until: START + pick(&mut rng, &[0, STORM, 3 * MINUTE]),
            policy: Leanings::random(&mut rng),
            next_swap: START + rng.u64(..STORM),
            rng,
        }
    }
}

impl Cast for Troupe {
    fn handle(&mut self, message: &Message, now: Millis) -> (Millis, Result<(), Error>) {
        let limit = if self.rng.u8(..100) < self.slow { 3 * SECOND } else { 20 };
        let poisoned = Rng::with_seed(witness::digest(message.body())).u64(..100) < self.poison;
        let fails = poisoned || self.outage.contains(&now) || self.rng.u8(..100) < self.flaky;
        let result = if fails && now < START + REPAIR { Err(self.error.clone()) } else { Ok(()) };
        (self.rng.u64(..limit), result)
    }

    fn decide(&mut self, failure: &Failure<'_>) -> Verdict {
        if failure.at >= self.next_swap {
            self.policy = Leanings::random(&mut self.rng);
            self.next_swap = failure.at + self.rng.u64(..STORM);
        }
        let action = pick(&mut self.rng, &self.policy.actions);
        let decision = Decision { class: "random".into(), reason: String::new(), action };
        Verdict { decision, policy: self.policy.label.as_str().into() }
    }

    fn accepts(&mut self, route: Option<&str>, now: Millis) -> bool {
        let missing = route == Some("fraud") && now < self.missing_until;
        !missing && self.rng.u8(..100) >= self.refused
    }
}
