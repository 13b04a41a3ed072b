//! What happens next. The engine has no I/O, clock or async: a driver feeds it events and the
//! time, then calls [`Engine::poll`] and carries out the [`Effects`].

mod circuit;
mod dispatch;
mod effects;
mod history;
mod poll;
mod settings;
mod shard;
mod throttle;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use effects::{
    Call, CallId, Copies, Counts, Effects, Notice, PartitionStats, SourceStats, Stats,
};
pub use settings::Settings;

use self::circuit::Circuit;
use self::shard::{Orphan, Shard, Spares};
use self::throttle::Throttle;
use crate::broker::{Event, Intake};
use crate::ledger::{Lease, Owner, Shelf};
use crate::model::{Action, Error, Failure, Millis, Partition, Verdict};

/// Retries, order and checkpoints for every partition that one host owns.
pub struct Engine {
    shared: Shared,
    /// Sorted by lease.
    shards: Vec<Shard>,
    /// One for each source.
    circuits: Vec<Circuit>,
    throttle: Throttle,
    /// Calls that outlived their lease. Each keeps its key locked, should the partition return.
    orphans: Vec<Orphan>,
    /// Leases whose last checkpoint is under way.
    closing: Vec<(Lease, Arc<Partition>)>,
    running: usize,
    /// The one running call is a suspect's.
    alone: bool,
    /// The shard that is served first.
    turn: usize,
    /// The time of the latest poll, if it left no command waiting and only calls have followed.
    tended: Option<Millis>,
    settled: bool,
    stopping: bool,
}

/// What every shard works with.
struct Shared {
    settings: Settings,
    shelf: Box<dyn Shelf>,
    spares: Spares,
    notices: Vec<Notice>,
    counts: Counts,
    /// What the ledgers are told of this host, and how often that has changed.
    owner: Option<Owner>,
    introductions: u32,
    /// Partitions that this host lost during their probation, which it has evidently survived.
    interrupted: Vec<Partition>,
}

impl Engine {
    pub fn new(settings: Settings, shelf: Box<dyn Shelf>, now: Millis) -> Self {
        Self {
            throttle: Throttle::new(&settings, now),
            shared: Shared {
                settings,
                shelf,
                spares: Spares::default(),
                notices: Vec::new(),
                counts: Counts::default(),
                owner: None,
                introductions: 0,
                interrupted: Vec::new(),
            },
            shards: Vec::new(),
            circuits: Vec::new(),
            orphans: Vec::new(),
            closing: Vec::new(),
            running: 0,
            alone: false,
            turn: 0,
            tended: None,
            settled: false,
            stopping: false,
        }
    }

    /// Names this host and its policy in the status record of each ledger that it owns. From then
    /// on, poll every few seconds at least, or operators will take the host for dead.
    pub fn introduce(&mut self, owner: Owner) {
        if self.shared.owner.as_ref() != Some(&owner) {
            self.shared.owner = Some(owner);
            self.shared.introductions += 1;
        }
    }

    /// Takes news from the broker. News of a lease that has ended is ignored.
    pub fn event(&mut self, event: Event, now: Millis) {
        self.tended = None;
        let Self { shards, shared, .. } = self;
        match event {
            Event::Settled(settled) => self.settled = settled,
            Event::Silent => self.doubt(),
            Event::Assigned { lease, partition, siblings } => {
                self.assign(lease, partition, siblings, now);
            }
            Event::Records { lease, records } => {
                with(shards, lease, |shard| shard.read(records, shared));
            }
            Event::Restored { lease, cut } => {
                with(shards, lease, |shard| shard.open(cut, &self.orphans, shared));
            }
            Event::Revoking { lease } => with(shards, lease, |shard| shard.release(now, shared)),
            Event::Broken { lease, reason } => {
                with(shards, lease, |shard| shard.break_down(reason, shared));
            }
            Event::Saved { lease } => {
                with(shards, lease, |shard| shard.saved(now));
                if let Some(partition) = self.closed(lease) {
                    self.shared.notices.push(Notice::Released { partition });
                }
            }
            Event::Lost { lease } => {
                let owned = find(shards, lease).map(|at| self.retire(at, now));
                if let Some(partition) = owned.or_else(|| self.closed(lease)) {
                    self.shared.notices.push(Notice::Lost { partition });
                }
            }
        }
    }

    pub fn intake(&mut self, intake: Intake, now: Millis) {
        self.tended = None;
        let Self { shards, shared, .. } = self;
        match intake {
            Intake::Messages { lease, messages, redelivered } => {
                with(shards, lease, |shard| shard.receive(messages, redelivered, now, shared));
            }
            Intake::CaughtUp { lease, next } => with(shards, lease, |shard| shard.caught_up(next)),
        }
    }

    /// Whether to read more from the broker. While there is enough to do, reading ahead only
    /// costs memory.
    pub fn wants_intake(&self) -> bool {
        let settings = &self.shared.settings;
        let mut busy = self.busy().peekable();
        // A stopped partition's messages must not stand in the way of one that could go on.
        let at_hand: usize = match busy.peek() {
            Some(_) => busy.map(Shard::unseen).sum(),
            None if self.shards.iter().all(Shard::is_restoring) => {
                self.shards.iter().map(Shard::unseen).sum()
            }
            None => 0,
        };
        settings.pace.hold_limit.is_some() || at_hand < settings.read_ahead
    }

    /// The partitions whose messages wait for nothing but the handler.
    fn busy(&self) -> impl Iterator<Item = &Shard> {
        (self.shards.iter())
            .filter(|shard| shard.takes_new(&self.shared))
            .filter(|shard| !self.circuits[shard.circuit].is_paused())
    }

    pub fn succeeded(&mut self, call: CallId, now: Millis) {
        let Some(at) = self.end_call(call) else { return };
        let shard = &mut self.shards[at];
        let started = shard.succeed(call.slot, now, &mut self.shared);
        self.circuits[shard.circuit].succeeded(started, now, &mut self.shared.notices);
        self.throttle.earn();
    }

    /// Asks `decide` what to do, unless the call's lease has ended.
    pub fn failed(
        &mut self,
        call: CallId,
        error: Error,
        now: Millis,
        decide: impl FnOnce(&Failure<'_>) -> Verdict,
    ) {
        let Some(at) = self.end_call(call) else { return };
        let shard = &mut self.shards[at];
        let circuit = &mut self.circuits[shard.circuit];
        let action = shard.fail(call.slot, error.clipped(), now, circuit, &mut self.shared, decide);
        if matches!(action, Action::Retry { delay: 0 } | Action::Pause { delay: 0 }) {
            self.tended = None;
        }
        if matches!(action, Action::DeadLetter { .. } | Action::Discard) {
            self.throttle.spend(now, &mut self.shared.notices);
        }
    }

    /// Takes the outcome of [`Copies`]: for each entry, whether the route confirmed it.
    pub fn copied(&mut self, lease: Lease, route: Option<&str>, confirmed: &[bool], now: Millis) {
        self.tended = None;
        let Self { shards, shared, .. } = self;
        with(shards, lease, |shard| shard.copied(route, confirmed, now, shared));
    }

    /// The host was frozen or cut off, and others may have taken over. Each partition starts no more calls
    /// until the broker has accepted a checkpoint for it.
    pub fn doubt(&mut self) {
        self.shards.iter_mut().for_each(Shard::doubt);
    }

    /// Starts no more calls, and gives every partition up once its calls have ended.
    pub fn stop(&mut self, now: Millis) {
        self.stopping = true;
        self.shards.iter_mut().for_each(|shard| shard.release(now, &self.shared));
    }

    /// Whether nothing is left to try: the sources are read, and only operators can free the rest.
    pub fn is_drained(&self) -> bool {
        self.settled && self.shards.iter().all(|shard| shard.is_drained(&self.shared))
    }

    /// Whether a [`stop`](Self::stop) is complete.
    pub fn is_stopped(&self) -> bool {
        self.stopping && self.shards.is_empty() && self.closing.is_empty()
    }

    pub fn stats(&self, now: Millis) -> Stats {
        Stats {
            at: now,
            settled: self.settled,
            capacity: self.shared.settings.pace.ledger_capacity,
            counts: self.shared.counts,
            running: self.running,
            throttled: self.throttle.is_spent(),
            sources: self.circuits.iter().map(|circuit| circuit.stats(now)).collect(),
            partitions: self.shards.iter().map(Shard::stats).collect(),
        }
    }

    fn assign(&mut self, lease: Lease, partition: Arc<Partition>, siblings: u32, now: Millis) {
        let known = self.circuits.iter().position(|circuit| circuit.source == partition.source);
        let circuit = known.unwrap_or_else(|| {
            self.circuits.push(Circuit::new(partition.source.clone()));
            self.circuits.len() - 1
        });
        let mut shard = Shard::new(lease, partition, siblings, circuit);
        if self.stopping {
            shard.release(now, &self.shared);
        }
        self.shards.insert(self.shards.partition_point(|other| other.lease < lease), shard);
    }

    /// Forgets a shard. Its running calls will settle nothing.
    fn retire(&mut self, at: usize, now: Millis) -> Arc<Partition> {
        let shard = self.shards.remove(at);
        let (partition, circuit) = (Arc::clone(&shard.partition), shard.circuit);
        let unsent = shard.unsent_calls();
        self.orphans.extend(shard.dismantle(&mut self.shared));
        for call in unsent {
            self.end_call(call);
        }
        if self.shards.iter().all(|other| other.circuit != circuit) {
            self.circuits[circuit].end_pause(now);
        }
        partition
    }

    fn closed(&mut self, lease: Lease) -> Option<Arc<Partition>> {
        let at = self.closing.iter().position(|(closing, _)| *closing == lease)?;
        Some(self.closing.swap_remove(at).1)
    }

    /// Frees the call's place, and finds its shard if the lease still holds.
    fn end_call(&mut self, call: CallId) -> Option<usize> {
        self.running -= 1;
        let was_alone = std::mem::take(&mut self.alone);
        if let Some(at) = find(&self.shards, call.lease) {
            if was_alone {
                self.shards[at].doubt();
            }
            self.circuits[self.shards[at].circuit].end_call();
            return Some(at);
        }
        let at = self.orphans.iter().position(|orphan| orphan.call == call)?;
        let orphan = self.orphans.swap_remove(at);
        self.circuits[orphan.circuit].end_call();
        self.shards.iter_mut().for_each(|shard| shard.unlock(call));
        None
    }
}

fn find(shards: &[Shard], lease: Lease) -> Option<usize> {
    shards.binary_search_by_key(&lease, |shard| shard.lease).ok()
}

fn with(shards: &mut [Shard], lease: Lease, action: impl FnOnce(&mut Shard)) {
    if let Some(at) = find(shards, lease) {
        action(&mut shards[at]);
    }
}
