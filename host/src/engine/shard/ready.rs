//! Which message of a partition runs next.

use std::collections::VecDeque;

use super::Shard;
use super::lanes::LaneId;
use super::slots::{Slot, SlotId, Step};
use crate::engine::circuit::Tick;
use crate::engine::{Call, CallId, Shared, history};
use crate::model::Millis;

/// How many due retries are brought into the cache together, and how much of each one's line.
const WARM: usize = 256;
const WARM_BEHIND: usize = 8;

/// The kinds of call that may start.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Pick {
    pub first_attempts: bool,
    pub retries: bool,
    /// Only a suspect, as the call will run alone.
    pub suspect: bool,
}

/// What a lane is queued for. Its head can change meanwhile, and it is then queued again.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    FirstAttempt,
    Retry,
    Suspect,
}

impl Kind {
    fn of(head: &Slot) -> Self {
        match (head.suspect, head.tried) {
            (true, _) => Self::Suspect,
            (false, true) => Self::Retry,
            (false, false) => Self::FirstAttempt,
        }
    }
}

/// Lanes whose head could run when they were queued.
#[derive(Default)]
pub(super) struct Ready {
    /// Heads that are in the window. They go before unseen messages, which keeps the cut close and
    /// a busy key busy. A slow handler may never get to their end, so they have only every other turn.
    next: VecDeque<LaneId>,
    retries: VecDeque<LaneId>,
    /// Heads that were parked. A large redrive must not hold up new messages, so retries, backlog
    /// and unseen messages take turns.
    backlog: VecDeque<LaneId>,
    suspects: VecDeque<LaneId>,
    turn: usize,
    yielded: bool,
}

impl Ready {
    pub fn is_empty(&self) -> bool {
        self.retries.is_empty() && self.suspects.is_empty() && !self.has_first_attempts()
    }

    pub fn has_first_attempts(&self) -> bool {
        !(self.next.is_empty() && self.backlog.is_empty())
    }
}

impl Shard {
    /// Queues a lane whose head can run, or recycles one that is empty.
    pub(super) fn wake(&mut self, id: LaneId) {
        let Some(head) = self.runnable(id) else { return self.lanes.close_if_idle(id) };
        let kind = Kind::of(&self.slots[head]);
        if std::mem::replace(&mut self.lanes[id].queued[kind as usize], true) {
            return;
        }
        match kind {
            Kind::Suspect => self.ready.suspects.push_back(id),
            Kind::Retry => self.ready.retries.push_back(id),
            Kind::FirstAttempt if self.slots[head].weight > 0 => self.ready.next.push_back(id),
            Kind::FirstAttempt => self.ready.backlog.push_back(id),
        }
    }

    pub fn wake_due(&mut self, now: Millis) {
        // What has waited has left the processor's cache, and so has the line behind it.
        for &(_, id) in self.timers.iter().take(WARM).take_while(|(due, _)| *due <= now) {
            let line = self.slots[id].lane.into_iter().flat_map(|lane| &self.lanes[lane].line);
            line.take(WARM_BEHIND).for_each(|&id| self.slots[id].warm());
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            self.slots[id].step = Step::Ready;
            self.wake(self.slots[id].lane.expect("a waiting message has a lane"));
        }
    }

    pub fn may_start(&self, shared: &Shared) -> bool {
        let any = !self.ready.is_empty() || !self.inflow.unseen.is_empty();
        any && self.is_active()
            && !self.standing.is_paused()
            && self.cut.allows_calls(shared)
            // A purge that waits for an import must not be overtaken by a call.
            && (!self.cut.closes_import || self.has_obeyed())
            && self.probation.allows_calls()
    }

    /// Starts a call, and says whether it is a retry.
    pub fn start(
        &mut self,
        pick: Pick,
        tick: Tick,
        shared: &mut Shared,
        calls: &mut Vec<Call>,
    ) -> Option<bool> {
        let id = match (pick.suspect, self.halting.is_empty()) {
            (true, true) => self.pop(Kind::Suspect, |ready| &mut ready.suspects),
            (false, true) => self.pick(pick, shared),
            (suspect, false) => self.pick_halting(suspect),
        }?;
        let entry = self.load(id, shared)?;
        let history = entry.history.as_deref();
        let mut message = history::as_handled(&entry.message, history).into_owned();
        message.set_attempt(history.map_or(1, |history| history.attempts.saturating_add(1)));

        let slot = &mut self.slots[id];
        slot.step = Step::Running(tick);
        self.lanes[slot.lane.expect("a ready message has a lane")].calls += 1;
        self.running += 1;
        let is_retry = slot.tried;
        let call = Call { id: CallId { lease: self.lease, slot: id }, message, crashed: false };
        calls.extend(self.announce(call, pick.suspect, shared));
        Some(is_retry)
    }

    /// The suspect that would run next.
    pub fn next_suspect(&mut self) -> Option<SlotId> {
        if !self.halting.is_empty() {
            return self.pick_halting(true);
        }
        let id = self.pop(Kind::Suspect, |ready| &mut ready.suspects)?;
        let lane = self.slots[id].lane?;
        self.lanes[lane].queued[Kind::Suspect as usize] = true;
        self.ready.suspects.push_front(lane);
        Some(id)
    }

    fn runnable(&self, id: LaneId) -> Option<SlotId> {
        let lane = &self.lanes[id];
        lane.head().filter(|&head| lane.calls == 0 && self.slots[head].step == Step::Ready)
    }

    fn pick(&mut self, pick: Pick, shared: &mut Shared) -> Option<SlotId> {
        if pick.first_attempts && !self.ready.next.is_empty() {
            let Ready { retries, backlog, yielded, .. } = &mut self.ready;
            let others_wait = !(retries.is_empty() && backlog.is_empty());
            *yielded = others_wait && !*yielded;
            let waited = if *yielded { self.take_turns(pick, None) } else { None };
            if let Some(id) = waited.or_else(|| self.pop(Kind::FirstAttempt, |it| &mut it.next)) {
                return Some(id);
            }
        }
        self.take_turns(pick, Some(shared))
    }

    /// Unseen messages have a turn only with what it takes to admit them.
    fn take_turns(&mut self, pick: Pick, mut shared: Option<&mut Shared>) -> Option<SlotId> {
        (0..3).find_map(|_| {
            self.ready.turn = (self.ready.turn + 1) % 3;
            match self.ready.turn {
                0 if pick.retries => self.pop(Kind::Retry, |ready| &mut ready.retries),
                1 if pick.first_attempts => {
                    self.pop(Kind::FirstAttempt, |ready| &mut ready.backlog)
                }
                2 if pick.first_attempts => self.admit_runnable(shared.as_mut()?),
                _ => None,
            }
        })
    }

    /// In a halt, only the keys of redriven halting letters run.
    fn pick_halting(&self, suspect: bool) -> Option<SlotId> {
        let mut heads = self.halting.iter().filter_map(|&id| self.runnable(self.slots[id].lane?));
        heads.find(|&head| self.slots[head].suspect == suspect)
    }

    fn pop(
        &mut self,
        kind: Kind,
        queue: impl Fn(&mut Ready) -> &mut VecDeque<LaneId>,
    ) -> Option<SlotId> {
        loop {
            let lane = queue(&mut self.ready).pop_front()?;
            self.lanes[lane].queued[kind as usize] = false;
            match self.runnable(lane).filter(|&head| Kind::of(&self.slots[head]) == kind) {
                Some(head) => return Some(head),
                None => self.lanes.close_if_idle(lane),
            }
        }
    }

    /// Admits messages until one has its lane to itself.
    fn admit_runnable(&mut self, shared: &mut Shared) -> Option<SlotId> {
        while !self.is_full(shared) {
            let lane = self.admit(shared)?;
            if self.lanes[lane].line.len() == 1
                && let Some(head) = self.runnable(lane)
            {
                return Some(head);
            }
        }
        None
    }
}
