//! Finds a message that kills the process, and spares its neighbours.
//!
//! A lease starts on probation: its status says so from before the first call until the first
//! calls have ended. A killer is met again soon after each restart, so probations fail in a row.
//! The next owner is then wary, and stores each message as a suspect before calling it. Suspects
//! run alone, and one whose call the host did not survive has failed with a `crash`.

use std::sync::Arc;

use super::Shard;
use super::slots::{SlotId, Step};
use crate::engine::circuit::{Circuit, Tick};
use crate::engine::{Call, Notice, Shared};
use crate::ledger::{History, Suspicion};
use crate::model::{Error, ErrorKind, Millis};

/// Failed probations after which calls are announced.
const WARY_AFTER: u32 = 2;
/// Longer than it takes to redo the work that a crash repeats.
const PROBATION: Millis = 2_000;
/// The same work takes longer when each round of calls waits for a checkpoint.
const WARY_PROBATION: Millis = 30_000;
/// A probation that was stored ahead of the first call is withdrawn if none comes within this time.
const FORESIGHT: Millis = 10_000;

#[derive(Default)]
pub(super) struct Probation {
    phase: Phase,
    wary: bool,
    /// Started calls that wait for the next checkpoint, that wait for the one under way, and that
    /// can go to the handler.
    withheld: Vec<Call>,
    announced: Vec<Call>,
    cleared: Vec<Call>,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Phase {
    #[default]
    NoCallYet,
    /// Stored ahead of the first call: by the next checkpoint, by the one under way, and for now.
    Foreseen,
    ForeseenAndSent,
    ForeseenUntil(Millis),
    /// The first call waits for the status to be stored, or has found it stored.
    Announcing,
    Begun,
    Until(Millis),
    /// This many calls that started before the tick are still running.
    Lingering(Tick, usize),
    Passed,
}

impl Probation {
    pub fn has_begun(&self) -> bool {
        self.phase != Phase::NoCallYet
    }

    pub fn needs_checkpoint(&self) -> bool {
        !self.withheld.is_empty()
    }

    pub fn allows_calls(&self) -> bool {
        self.announced.is_empty()
    }

    pub fn ends(&self) -> Option<Millis> {
        match self.phase {
            Phase::Until(end) | Phase::ForeseenUntil(end) => Some(end),
            _ => None,
        }
    }

    pub fn checkpointed(&mut self) {
        if self.phase == Phase::Foreseen {
            self.phase = Phase::ForeseenAndSent;
        }
        self.announced.append(&mut self.withheld);
    }

    pub fn saved(&mut self, now: Millis) {
        if self.phase == Phase::Announcing && !self.announced.is_empty() {
            self.phase = Phase::Until(now + if self.wary { WARY_PROBATION } else { PROBATION });
        } else if self.phase == Phase::ForeseenAndSent {
            self.phase = Phase::ForeseenUntil(now + FORESIGHT);
        }
        self.cleared.append(&mut self.announced);
    }

    pub fn call_ended(&mut self, started: Tick) {
        if let Phase::Lingering(before, calls) = &mut self.phase {
            *calls -= usize::from(started < *before);
        }
    }

    /// Calls that count as running, and that the driver has not been given.
    pub fn unsent(&self) -> impl Iterator<Item = &Call> {
        self.withheld.iter().chain(&self.announced).chain(&self.cleared)
    }
}

impl Shard {
    /// Gives a started call back if it can go to the handler at once.
    pub(super) fn announce(
        &mut self,
        call: Call,
        alone: bool,
        shared: &mut Shared,
    ) -> Option<Call> {
        match self.probation.phase {
            Phase::NoCallYet => self.begin_probation(shared),
            Phase::Foreseen | Phase::ForeseenAndSent => self.probation.phase = Phase::Announcing,
            Phase::ForeseenUntil(_) => self.probation.phase = Phase::Begun,
            _ => {}
        }
        let id = call.id.slot;
        let suspicion = match (alone, self.probation.wary) {
            (true, _) if self.history(id).suspicion == Suspicion::CalledAlone => {
                return Some(Call { crashed: true, ..call });
            }
            (true, _) => Some(Suspicion::CalledAlone),
            (false, true) => Some(Suspicion::Suspect),
            (false, false) if self.probation.phase == Phase::Announcing => None,
            (false, false) => return Some(call),
        };
        if let Some(suspicion) = suspicion {
            self.suspect(id, suspicion);
        }
        self.probation.withheld.push(call);
        None
    }

    /// Without an owner's name there is no status record to keep the count in.
    fn begin_probation(&mut self, shared: &mut Shared) {
        if shared.owner.is_none() {
            self.probation.phase = Phase::Passed;
            return;
        }
        let survived = shared.interrupted.extract_if(.., |lost| *lost == *self.partition).count();
        let crashes = self.standing.status.probations.saturating_sub(survived as u32);
        (self.probation.phase, self.probation.wary) = (Phase::Announcing, crashes >= WARY_AFTER);
        self.standing.set_probations(crashes.saturating_add(1));
        if self.probation.wary {
            shared.notices.push(Notice::Wary { partition: Arc::clone(&self.partition), crashes });
        }
    }

    /// Whether its first call waits for the next checkpoint.
    pub fn is_announcing(&self) -> bool {
        self.probation.phase == Phase::Announcing && self.probation.needs_checkpoint()
    }

    /// Stores the probation of a partition that has a backlog along with another's. Otherwise each
    /// would wait for a checkpoint in turn, with its messages holding up the intake of the rest.
    pub fn foresee_probation(&mut self, shared: &mut Shared) {
        if self.probation.phase == Phase::NoCallYet
            && self.standing.status.probations < WARY_AFTER
            && self.takes_new(shared)
            && !self.inflow.is_exhausted()
        {
            self.begin_probation(shared);
            self.probation.phase = Phase::Foreseen;
            self.cut.touch_now();
        }
    }

    /// Hands over the calls whose checkpoint is saved, and ends a probation that is served.
    pub fn review_probation(&mut self, circuit: &Circuit, now: Millis, calls: &mut Vec<Call>) {
        let probation = &mut self.probation;
        if !probation.cleared.is_empty() && !self.cut.is_in_doubt() {
            calls.append(&mut probation.cleared);
        }
        match probation.phase {
            Phase::Begun => probation.phase = Phase::Until(now + PROBATION),
            Phase::Until(end) if end <= now => {
                probation.phase = Phase::Lingering(circuit.next_tick(), self.running);
                probation.wary = false;
            }
            Phase::ForeseenUntil(end) if end <= now => {
                probation.phase = Phase::NoCallYet;
                self.standing.set_probations(self.standing.status.probations - 1);
                self.cut.touch();
            }
            _ => {}
        }
        if matches!(probation.phase, Phase::Lingering(_, 0)) {
            probation.phase = Phase::Passed;
            self.standing.set_probations(0);
            self.cut.touch();
        }
    }

    /// A stop is no crash, not even for the calls that it did not wait for.
    pub(super) fn acquit(&mut self) {
        self.standing.set_probations(0);
        if self.running > 0 {
            let running =
                self.slots.iter().filter(|(_, slot)| matches!(slot.step, Step::Running(_)));
            let alone = running.filter(|(_, slot)| slot.suspect).map(|(id, _)| id);
            alone
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|id| self.suspect(id, Suspicion::Suspect));
        }
    }

    /// Decides from a failure whether the message's next call runs alone. A dying service cuts off
    /// all its calls, so one that is cut off twice, and not by itself, is the cause or its neighbour.
    pub(super) fn weigh_failure(&mut self, id: SlotId, error: &Error, others_failing: bool) {
        let was_suspect = self.slots[id].suspect;
        let history = self.history(id);
        let mut earlier = history.failures.iter().rev().map(|failure| &failure.error);
        let again =
            earlier.find(|error| error.kind != ErrorKind::Connect).is_some_and(Error::is_cut_off);
        let suspect = match error.kind {
            ErrorKind::Crash | ErrorKind::Connect => was_suspect,
            _ => error.is_cut_off() && (was_suspect || (again && others_failing)),
        };
        history.suspicion = if suspect { Suspicion::Suspect } else { Suspicion::None };
        self.slots[id].suspect = suspect;
    }

    fn suspect(&mut self, id: SlotId, suspicion: Suspicion) {
        self.history(id).suspicion = suspicion;
        self.cut.hurry_past(self.slots[id].seq);
        self.changed(id);
    }

    fn history(&mut self, id: SlotId) -> &mut History {
        self.slots[id].entry().history.get_or_insert_default()
    }
}
