//! When a call may start, and what its outcome does: order, attempts, `then`, and the host's rules.

use std::collections::BTreeMap;

use retake::internals::ledger::Lease;
use retake::internals::model::{Action, Millis, Then};

use super::facts::{Death, Delivery, HostId, Poll, Ruling, Sight, Terms};
use super::tenure::{Item, Line};
use super::{Checker, Verdict, require, serving};

/// Room for rounding in a bucket's arithmetic.
const ROUNDING: f64 = 1e-6;

pub struct Host {
    pub running: BTreeMap<(Lease, Delivery), Run>,
    pub sources: Vec<Source>,
    pub stopping: bool,
    pub poll: Poll,
    rate: Option<Bucket>,
    budget: Bucket,
    /// The most that dead letters, and calls that may become ones, can have drawn on the budget.
    pub drawn: f64,
}

pub struct Run {
    pub partition: usize,
    pub line: Line,
    /// The moment and the time of its start.
    started: (u64, Millis),
}

#[derive(Default, Clone)]
pub struct Source {
    /// The moment at which the pause began, and the time of the next probe.
    pub pause: Option<(u64, Millis)>,
    pub has_paused: bool,
    /// The moment and the time of the latest success.
    success: (u64, Millis),
    /// The same for the latest start of a call that succeeded.
    proof: (u64, Millis),
}

struct Bucket {
    tokens: f64,
    burst: f64,
    per_second: f64,
    at: Millis,
}

impl Bucket {
    fn new(burst: f64, per_second: f64) -> Self {
        Self { tokens: burst, burst, per_second, at: 0 }
    }

    /// Adds tokens, and says how many there were before.
    fn add(&mut self, tokens: f64, now: Millis) -> f64 {
        let earned = (now - std::mem::replace(&mut self.at, now)) as f64 * self.per_second / 1000.0;
        let before = (self.tokens + earned).min(self.burst);
        self.tokens = (before + tokens).clamp(0.0, self.burst);
        before + ROUNDING
    }
}

impl Host {
    pub fn new(terms: &Terms) -> Self {
        Self {
            running: BTreeMap::new(),
            sources: vec![Source::default(); terms.sources.len()],
            stopping: false,
            poll: Poll::default(),
            rate: terms.rate.map(|rate| Bucket::new(1.0 + rate / 100.0, rate)),
            budget: Bucket::new(terms.budget.0, terms.budget.1),
            drawn: 0.0,
        }
    }

    /// Whether a call is running for this key, under any of the host's leases.
    pub fn is_busy(&self, partition: usize, line: Line) -> bool {
        let same = |run: &Run| run.partition == partition && run.line == line;
        matches!(line, Line::Key(_)) && self.running.values().any(same)
    }
}

impl Checker {
    pub(super) fn called(
        &mut self,
        lease: Lease,
        sight: Sight,
        attempt: u32,
        crashed: bool,
    ) -> Verdict {
        let tenure = &*serving(&mut self.tenures, lease)?;
        let trusted = tenure.restored && tenure.doubts == 0;
        require!(trusted, Ownership, "a call starts under {lease:?}, which is not certain");
        let item = tenure.items.get(&sight.delivery);
        require!(item.is_some(), NoDuplicates, "{sight:?} has finished under this lease");
        let Some(item @ Item { progress, line, position, .. }) = item else { return Ok(()) };
        let (id, partition, line) = (tenure.host, tenure.partition, *line);
        let (host, stream) = (&self.hosts[&id], &mut self.streams[partition]);
        stream.called(*position, lease)?;

        require!(!crashed || stream.may_repeat, BoundedRetries, "{item:?} is blamed for a stop");
        require!(progress.death.is_none(), Then, "{item:?} is dead");
        let alone = !item.running && !host.is_busy(partition, line);
        require!(alone, KeyOrder, "{line:?} has two calls");
        require!(item.is_due(self.now), BoundedRetries, "{item:?} runs early");
        require!(attempt == progress.attempts + 1, BoundedRetries, "attempt {attempt}: {item:?}");
        let meant = Sight { body: progress.edited.unwrap_or(item.sight.body), ..item.sight };
        require!(sight == meant, Faithful, "the handler gets {sight:?} for {item:?}");
        let safe = !item.redelivered || item.durable.is_some();
        require!(safe, Ledger, "{item:?} was redelivered, and runs before it is stored");
        require!(host.running.len() < self.terms.concurrency, Limits, "too many calls at once");

        // Only a redrive can have put something in front of a call that was already chosen.
        let announced = self.terms.announces && tenure.just_saved;
        let mut ahead = tenure.lines[&line].range(..sight.delivery).map(|at| &tenure.items[at]);
        let ahead = ahead.find(|other| !announced || other.progress.redrives == 0);
        require!(ahead.is_none(), KeyOrder, "{item:?} runs before {ahead:?}");
        if !announced {
            require!(tenure.releasing.is_none(), Ownership, "{item:?} runs in a handover");
            require!(!tenure.paused, Commands, "{item:?} runs in an operator's pause");
            require!(!tenure.is_halted_for(item), Then, "{item:?} runs in a halt");
        }
        let (is_retry, halted) = (progress.failed_at.is_some(), !tenure.halting.is_empty());
        if !self.terms.announces {
            self.paced(id, partition, is_retry, halted)?;
        }

        let item = serving(&mut self.tenures, lease)?.items.get_mut(&sight.delivery);
        item.expect("it was found above").running = true;
        let run = Run { partition, line, started: (self.moment, self.now) };
        let host = self.hosts.get_mut(&id).expect("it has a lease");
        host.running.insert((lease, sight.delivery), run);
        Ok(())
    }

    /// The rate, the budget and a pause all let this call start now.
    fn paced(&mut self, id: HostId, partition: usize, is_retry: bool, halted: bool) -> Verdict {
        let host = self.hosts.get_mut(&id).expect("it has a lease");
        let in_rate = host.rate.as_mut().is_none_or(|rate| rate.add(-1.0, self.now) >= 1.0);
        require!(in_rate, Limits, "calls start faster than the rate");
        let covered = is_retry || halted || host.budget.add(0.0, self.now) >= 1.0;
        require!(covered, Budget, "a message is taken up while the budget is spent");

        let sources = &self.terms.sources;
        let source = sources[partition];
        let Some((_, next_probe)) = host.sources[source].pause else { return Ok(()) };
        let alone = host.running.values().all(|run| sources[run.partition] != source);
        require!(alone && self.now >= next_probe, Pause, "a probe is early, or not alone");
        if is_retry && !halted && self.terms.roomy {
            let peers = self.tenures_of(id).filter(|peer| sources[peer.partition] == source);
            // One redelivered message that is not stored yet holds up all of its partition's calls.
            let is_gate = |item: &Item| item.redelivered && item.durable.is_none();
            let peers = peers.filter(|peer| !peer.items.values().any(is_gate));
            // Whether the shelf was full, and so kept new messages out, is known only after a poll.
            let heads = peers.flat_map(|peer| self.startable(peer));
            let mut heads = heads.filter(|head| head.below_cut || !self.terms.shelf_can_fill);
            let fresh = heads.find(|head| head.progress.failed_at.is_none());
            require!(fresh.is_none(), Pause, "a retry probes ahead of {fresh:?}");
        }
        Ok(())
    }

    pub(super) fn succeeded(&mut self, lease: Lease, delivery: Delivery) {
        let (host, run) = end_call(self.hosts.values_mut(), lease, delivery);
        let source = &mut host.sources[self.terms.sources[run.partition]];
        source.success = (self.moment, self.now);
        let Some(tenure) = self.tenures.get_mut(&lease) else { return };
        if !self.terms.announces {
            source.proof = source.proof.max(run.started);
        }
        // One that was under way when the pause began does not end it, but may hasten the probe.
        source.pause.iter_mut().for_each(|(_, next_probe)| *next_probe = 0);
        source.pause.take_if(|(began, _)| run.started.0 > *began);
        host.budget.add(1.0, self.now);
        tenure.succeed(delivery, (lease, &mut self.streams[run.partition]));
    }

    pub(super) fn failed(&mut self, lease: Lease, at: Delivery, ruling: Option<Ruling>) -> Verdict {
        let (host, run) = end_call(self.hosts.values_mut(), lease, at);
        let tenure = self.tenures.get_mut(&lease);
        let asked = ruling.is_some();
        require!(
            asked == tenure.is_some(),
            Ownership,
            "a policy is asked just while a lease lasts"
        );
        let (Some(tenure), Some(ruling)) = (tenure, ruling) else { return Ok(()) };
        let (now, stream) = (self.now, &mut self.streams[run.partition]);
        let source = &mut host.sources[self.terms.sources[run.partition]];

        let mut item = Item { running: false, hastened: false, ..tenure.take(at) };
        let counts = (item.progress.attempts + 1, item.progress.redrives);
        let right = (ruling.attempt, ruling.redrives) == counts;
        require!(right, BoundedRetries, "the policy is shown {ruling:?} for {item:?}");
        if matches!(ruling.action, Action::DeadLetter { .. } | Action::Discard) {
            host.budget.add(-1.0, now);
            host.drawn += 1.0;
        }
        if let Action::Pause { .. } = ruling.action {
            source.judge_pause(&item, ruling.overruled)?;
        }
        let progress = &mut item.progress;
        match ruling.action {
            Action::Pause { delay } if !ruling.overruled => {
                let (_, next_probe) = source.pause.get_or_insert((self.moment, now));
                *next_probe = (*next_probe).max(now + delay);
                (source.has_paused, progress.due) = (true, Some(now));
            }
            Action::Pause { delay } | Action::Retry { delay } => {
                (progress.attempts, progress.due) = (ruling.attempt, Some(now + delay));
            }
            Action::DeadLetter { route, then } => {
                (progress.attempts, progress.due) = (ruling.attempt, None);
                progress.death = Some(Death { then, route, copied: false });
                if item.steps_aside() {
                    stream.step_aside(item.position, then == Then::Continue);
                }
            }
            Action::Discard => {
                stream.discard(item.position, lease, item.durable.is_some());
                return Ok(());
            }
        }
        (item.progress.failed_at, item.failed) = (Some(now), Some(self.moment));
        tenure.put(item);
        Ok(())
    }
}

impl Source {
    /// A pause is free just if no call has succeeded since the message last failed. A success
    /// that was already under way at that failure may count either way.
    fn judge_pause(&self, item: &Item, overruled: bool) -> Verdict {
        let (may_spend, must_spend) = match (item.failed, item.progress.failed_at) {
            (Some(moment), _) => (self.success.0 > moment, self.proof.0 > moment),
            (None, Some(time)) => (self.success.1 >= time, self.proof.1 > time),
            (None, None) => (false, false),
        };
        require!(may_spend || !overruled, BoundedRetries, "an outage costs {item:?} an attempt");
        require!(overruled || !must_spend, Pause, "{item:?} poses as an outage");
        Ok(())
    }
}

fn end_call<'a>(
    mut hosts: impl Iterator<Item = &'a mut Host>,
    lease: Lease,
    delivery: Delivery,
) -> (&'a mut Host, Run) {
    let ended =
        hosts.find_map(|host| host.running.remove(&(lease, delivery)).map(|run| (host, run)));
    ended.expect("only a running call is answered")
}
