//! Carries out the end of a call: a success, or the policy's decision.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Shard;
use super::lanes::LaneId;
use super::slots::{Place, Slot, SlotId, Slots, Step};
use crate::engine::circuit::{Circuit, Tick};
use crate::engine::{Notice, Shared, history};
use crate::ledger::{Death, State};
use crate::model::{Action, Decision, Error, Failure, Millis, Then, Verdict};

impl Shard {
    /// Finishes a message, and says when its call had started.
    pub fn succeed(&mut self, id: SlotId, now: Millis, shared: &mut Shared) -> Tick {
        let (lane, started) = self.end_call(id);
        // These go first: if only some removals land, the newer message must be the one to repeat.
        while let Some(&older) = self.lanes[lane].supersedable.front()
            && self.slots[older].seq < self.slots[id].seq
        {
            let seq = self.finish(older, shared).seq;
            shared.notices.push(Notice::Superseded { partition: Arc::clone(&self.partition), seq });
        }
        let mut slot = self.finish(id, shared);
        let entry = slot.entry();
        if let Some(history) = entry.history.as_ref().filter(|history| !history.failures.is_empty())
        {
            let mut message = entry.message.clone();
            message.set_attempt(history.attempts.saturating_add(1));
            shared.notices.push(Notice::Recovered { message, at: now });
        }
        if let Place::Memory(entry) = slot.place {
            shared.spares.keep(entry);
        }
        shared.counts.succeeded += 1;
        started
    }

    /// Asks the policy and does what it says, within the host's rule on pauses.
    pub fn fail(
        &mut self,
        id: SlotId,
        error: Error,
        now: Millis,
        circuit: &mut Circuit,
        shared: &mut Shared,
        decide: impl FnOnce(&Failure<'_>) -> Verdict,
    ) -> Action {
        let (lane, _) = self.end_call(id);
        let slot = &mut self.slots[id];
        let key = self.lanes[lane].key().map_or(slot.seq, |key| self.lanes.fingerprint(key));
        let pause_is_free = match (slot.tried, slot.failed) {
            (false, _) => true,
            // A message that no handler has seen cannot be the cause.
            _ if error.is_unsent() => true,
            // It last failed under an earlier lease or without a call, so only the time is known.
            (true, 0) => {
                slot.entry().last_failure().is_none_or(|last| circuit.last_success <= last.at)
            }
            (true, tick) => !circuit.succeeded_since(tick),
        };
        if !error.is_refusal() {
            slot.failed = circuit.failed(slot.failed, key, now);
        }
        slot.tried = true;
        self.weigh_failure(id, &error, circuit.health(now).failing_messages > 1);
        let slot = &mut self.slots[id];
        let held_since = |from| self.standing.paused_since(from, now);
        let Verdict { decision, policy } =
            history::judge(slot.entry(), error, now, circuit, held_since, decide);
        let Decision { class, reason, action } = decision;

        shared.counts.failed += 1;
        match action {
            Action::Pause { delay } if pause_is_free => {
                circuit.pause(delay, now, &mut shared.notices);
                slot.step = Step::Ready;
                slot.entry().state = State::Waiting { due: now };
                self.changed(id);
                self.wake(lane);
            }
            Action::Retry { delay } | Action::Pause { delay } => {
                let due = now.saturating_add(delay);
                slot.entry().history.get_or_insert_default().previous_delay = delay;
                self.spend_attempt(id, State::Waiting { due });
                self.wait(id, due);
                // A redriven letter may have gone in front while the call ran.
                self.wake(lane);
            }
            Action::DeadLetter { ref route, then } => {
                let (route, copied) = (route.clone(), false);
                let death = Death { at: now, class, reason, policy, route, then, copied };
                self.spend_attempt(id, State::Dead(Box::new(death)));
                self.bury(id, then, now, shared);
                shared.counts.dead_lettered += 1;
            }
            Action::Discard => {
                self.finish(id, shared);
                shared.counts.discarded += 1;
            }
        }
        action
    }

    fn end_call(&mut self, id: SlotId) -> (LaneId, Tick) {
        let Slot { lane: Some(lane), step: Step::Running(started), .. } = self.slots[id] else {
            unreachable!("a call ends once, and its slot stays until then")
        };
        self.running -= 1;
        self.probation.call_ended(started);
        self.lanes[lane].calls -= 1;
        (lane, started)
    }

    fn spend_attempt(&mut self, id: SlotId, state: State) {
        let slot = &mut self.slots[id];
        slot.stuck = true;
        let entry = slot.entry();
        let history = entry.history.get_or_insert_default();
        history.attempts = history.attempts.saturating_add(1);
        entry.state = state;
        self.cut.hurry_past(slot.seq);
        self.changed(id);
    }

    pub(super) fn wait(&mut self, id: SlotId, due: Millis) {
        self.slots[id].step = Step::Waiting(due);
        self.timers.insert((due, id));
    }

    /// Makes a dead letter of a message that is in its lane.
    pub(super) fn bury(&mut self, id: SlotId, then: Then, died: Millis, shared: &mut Shared) {
        let lane = self.slots[id].lane.expect("a live message has a lane");
        self.slots[id].step = Step::Dead;
        self.set_then(id, Some(then), shared);
        let keyed = self.lanes[lane].key().is_some();
        let parks = keyed && then.holds_key();
        self.dead.insert(self.slots[id].seq, id, died, parks);
        if !parks {
            take_out(&mut self.lanes[lane].line, id, &self.slots);
        }
        if !keyed || then == Then::Continue {
            self.slots[id].lane = None;
        }
        self.wake(lane);
    }

    /// Keeps the lists of halting and supersedable letters in step with a slot's `then`.
    pub(super) fn set_then(&mut self, id: SlotId, then: Option<Then>, shared: &mut Shared) {
        let before = std::mem::replace(&mut self.slots[id].then, then);
        if before == then {
            return;
        }
        if let Some(lane) = self.slots[id].lane.filter(|&lane| self.lanes[lane].key().is_some()) {
            let supersedable = &mut self.lanes[lane].supersedable;
            take_out(supersedable, id, &self.slots);
            if then == Some(Then::Supersede) {
                put_in(supersedable, id, &self.slots);
            }
        }
        let was_halted = !self.halting.is_empty();
        self.halting.retain(|&other| other != id);
        self.halting.extend((then == Some(Then::Halt)).then_some(id));
        let halted = !self.halting.is_empty();
        if halted != was_halted {
            shared.notices.push(Notice::Halted { partition: Arc::clone(&self.partition), halted });
        }
    }

    /// Forgets a message that is not running, and lets its key go on.
    pub(super) fn finish(&mut self, id: SlotId, shared: &mut Shared) -> Slot {
        match self.slots[id].step {
            Step::Waiting(due) => drop(self.timers.remove(&(due, id))),
            Step::Dead => drop(self.dead.remove(&self.slots[id].seq)),
            Step::Ready | Step::Running(_) => {}
        }
        self.set_then(id, None, shared);
        if let Some(lane) = self.slots[id].lane {
            take_out(&mut self.lanes[lane].line, id, &self.slots);
            self.wake(lane);
        }
        let slot = self.slots.remove(id, shared);
        self.cut.finished(&slot);
        if slot.stored {
            self.standing.retire(slot.seq);
        }
        slot
    }
}

/// Adds a slot to a list that is in sequence order.
pub(super) fn put_in(list: &mut VecDeque<SlotId>, id: SlotId, slots: &Slots) {
    if let Err(at) = list.binary_search_by_key(&slots[id].seq, |&other| slots[other].seq) {
        list.insert(at, id);
    }
}

fn take_out(list: &mut VecDeque<SlotId>, id: SlotId, slots: &Slots) {
    if list.front() == Some(&id) {
        list.pop_front();
    } else if let Ok(at) = list.binary_search_by_key(&slots[id].seq, |&other| slots[other].seq) {
        list.remove(at);
    }
}
