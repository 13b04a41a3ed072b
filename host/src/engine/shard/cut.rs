//! Checkpoints: where the cut goes, and what the ledger must gain and lose for it.
//!
//! Every unfinished message below the cut is in the ledger, and none above it is. A checkpoint is
//! one moment's whole state, so after a crash each key resumes from a point that it had reached.

use std::collections::VecDeque;

use super::Shard;
use super::intake::weigh;
use super::outbox::Pending;
use super::slots::{Place, Slot, SlotId, SlotRef, Step};
use super::tally::Second;
use crate::engine::Shared;
use crate::ledger::{Checkpoint, Key, Record};
use crate::model::{Millis, Ordering};

/// What a place in the window and a record without its value count as, among unsaved bytes.
const PLACE: usize = 16;
const RECORD: usize = 64;
/// Arrivals within this time share a deadline.
const HOLD_GRAIN: Millis = 1_000;

#[derive(Default)]
pub(super) struct Cut {
    /// Admitted messages that the cut has not passed, finished ones included.
    window: VecDeque<SlotRef>,
    /// The cut passes sequence numbers below this, finished or not.
    forced: u64,
    /// Just past the newest finished message.
    frontier: u64,
    /// Past frontiers, and when each is forced.
    trail: VecDeque<(Millis, u64)>,
    /// Offsets that must be stored by a deadline.
    held: VecDeque<(Millis, u64)>,
    /// No call starts until the cut is durably past this offset.
    gate: Option<u64>,
    /// Checkpoints that must yet be saved before the lease is trusted again.
    doubts: u8,
    /// Stored messages that still count against the window, as they were not blocked.
    passed: Vec<SlotRef>,

    dirty: Vec<SlotRef>,
    /// The entries to remove, in the order that they finished.
    gone: Vec<u64>,
    /// Written last, in this order.
    trailing: Vec<Record>,
    /// Those records close an import whose letters were already stored. No command may change a
    /// letter in the same checkpoint: if only that landed, the import would add the letter again.
    pub closes_import: bool,
    unsaved: usize,
    admitted: usize,
    touched: bool,

    /// The cut of the latest checkpoint.
    pub offset: u64,
    not_before: Millis,
    /// The dead letters of the checkpoint that is under way.
    saving: Option<Vec<Pending>>,
    /// The bytes of its records.
    pub saving_bytes: usize,
}

impl Cut {
    pub fn touch(&mut self) {
        self.touched = true;
    }

    /// Has the next checkpoint come without waiting for the broker's pace.
    pub fn touch_now(&mut self) {
        (self.touched, self.not_before) = (true, 0);
    }

    pub fn enter(&mut self, slot: SlotRef) {
        self.window.push_back(slot);
        self.unsaved += PLACE;
        self.admitted += 1;
        self.touched = true;
    }

    pub fn hold(&mut self, offset: u64, redelivered: bool, now: Millis, limit: Option<Millis>) {
        if redelivered {
            self.gate = Some(offset);
            self.held = [(now, offset)].into();
        } else if let Some(due) = limit.map(|limit| now + limit) {
            match self.held.back_mut() {
                Some((shared, last)) if *shared > now && due < *shared + HOLD_GRAIN => {
                    *last = offset
                }
                _ => self.held.push_back((due, offset)),
            }
        }
    }

    /// Has the next checkpoint store this message, so that its attempts survive a crash.
    pub fn hurry_past(&mut self, seq: u64) {
        self.forced = self.forced.max(seq + 1);
    }

    pub fn finished(&mut self, slot: &Slot) {
        self.frontier = self.frontier.max(slot.seq + 1);
        self.touched = true;
        if slot.stored {
            self.unsaved += RECORD;
            self.gone.push(slot.seq);
        }
    }

    pub fn append(&mut self, record: Record) {
        self.unsaved += RECORD + record.value.as_ref().map_or(0, |value| value.len());
        self.trailing.push(record);
        self.touched = true;
    }

    pub fn has_room(&self, shared: &Shared) -> bool {
        self.unsaved < shared.settings.unsaved_limit
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubts > 0
    }

    pub fn allows_calls(&self, shared: &Shared) -> bool {
        self.gate.is_none() && !self.is_in_doubt() && self.has_room(shared)
    }

    pub fn is_saved(&self) -> bool {
        !self.touched && self.saving.is_none() && self.gate.is_none()
    }
}

impl Shard {
    /// Notes that a slot's entry, which is in memory, has changed.
    pub(super) fn changed(&mut self, id: SlotId) {
        self.cut.touched = true;
        let slot = &mut self.slots[id];
        if slot.stored && !std::mem::replace(&mut slot.dirty, true) {
            self.cut.unsaved += weigh(&slot.entry().message);
            self.cut.dirty.push(SlotRef { seq: slot.seq, id });
        }
    }

    pub(super) fn next_checkpoint(&self, shared: &Shared) -> Option<Millis> {
        let cut = &self.cut;
        if cut.saving.is_some() || self.restoring.is_some() {
            return None;
        }
        let many = cut.admitted >= shared.settings.pace.checkpoint_after;
        if many || cut.doubts > 0 || self.probation.needs_checkpoint() || !cut.has_room(shared) {
            return Some(0);
        }
        // Only storing them lets the intake go on, and small checkpoints overlap with it.
        let pressed = self.inflow.over_share || self.slots.weight > shared.settings.window / 16;
        let blocked =
            |&first: &SlotRef| self.slots.holds(first) && self.is_blocked(first.id, shared);
        if pressed && cut.window.front().is_some_and(blocked) {
            return Some(0);
        }
        let timed = [cut.trail.front(), cut.held.front()].into_iter().flatten();
        let timed = timed.map(|&(due, _)| due).min();
        let due = if cut.touched { Some(0) } else { timed };
        due.map(|due| if cut.gate.is_some() { due } else { due.max(cut.not_before) })
    }

    /// Makes a checkpoint if one is due and would change anything.
    pub fn checkpoint(&mut self, now: Millis, shared: &mut Shared) -> Option<Checkpoint> {
        let last = self.releasing.is_some_and(|deadline| {
            let quiet = self.running == 0 && !self.is_copying();
            self.cut.saving.is_none() && (quiet || now >= deadline)
        });
        if last && self.restoring.is_some() {
            return Some(Checkpoint { lease: self.lease, records: Vec::new(), cut: None, last });
        }
        if !last && self.next_checkpoint(shared).is_none_or(|due| due > now) {
            return None;
        }

        if last {
            self.acquit();
        }
        self.force(last, now, shared);
        let offset = self.advance(shared);
        let status = self.standing.record(last, now);
        let (records, deaths) = self.write(status, shared);
        self.release_blocked(shared);

        let cut = &mut self.cut;
        while cut.held.pop_front_if(|(_, held)| *held < offset).is_some() {}
        if cut.window.front().is_none_or(|front| front.seq >= cut.frontier) {
            cut.trail.clear();
        } else if cut.trail.back().is_none_or(|&(_, seq)| seq < cut.frontier) {
            cut.trail.push_back((now + shared.settings.trail, cut.frontier));
        }
        // Calls that wait for a checkpoint need its answer, even if the changes have cancelled out.
        let awaited = cut.doubts > 0 || self.probation.needs_checkpoint() || !cut.has_room(shared);
        (cut.touched, cut.admitted, cut.unsaved) = (false, 0, 0);
        cut.not_before = now + shared.settings.pace.checkpoint_every;
        if !last && !awaited && records.is_empty() && offset == cut.offset {
            return None;
        }
        cut.offset = offset;
        cut.saving = Some(deaths);
        cut.saving_bytes = records.iter().flat_map(|it| &it.value).map(|value| value.len()).sum();
        self.probation.checkpointed();
        Some(Checkpoint { lease: self.lease, records, cut: Some(offset), last })
    }

    pub fn doubt(&mut self) {
        // One that is under way may have been accepted before the freeze.
        self.cut.doubts = 1 + u8::from(self.cut.saving.is_some());
    }

    pub fn is_in_doubt(&self) -> bool {
        self.cut.is_in_doubt() && self.restoring.is_none()
    }

    pub fn saved(&mut self, now: Millis) {
        let Some(deaths) = self.cut.saving.take() else { return };
        self.cut.saving_bytes = 0;
        self.probation.saved(now);
        self.cut.doubts = self.cut.doubts.saturating_sub(1);
        self.cut.gate.take_if(|gate| *gate < self.cut.offset);
        deaths.into_iter().for_each(|death| self.post(death));
    }

    /// Raises `forced` to whatever has been waited for long enough.
    fn force(&mut self, last: bool, now: Millis, shared: &mut Shared) {
        while let Some((_, offset)) = self.cut.held.pop_front_if(|(due, _)| *due <= now) {
            while self.inflow.unseen.front().is_some_and(|next| next.offset() <= offset) {
                let lane = self.admit(shared).expect("one is unseen");
                self.wake(lane);
            }
            self.cut.forced = self.inflow.next_seq;
        }
        let cut = &mut self.cut;
        while let Some((_, seq)) = cut.trail.pop_front_if(|(due, _)| *due <= now) {
            cut.forced = cut.forced.max(seq);
        }
        if last {
            // The next owner then repeats nothing.
            cut.forced = cut.forced.max(cut.frontier);
        }
    }

    /// Moves the cut over finished, blocked and forced messages, and gives its offset.
    fn advance(&mut self, shared: &Shared) -> u64 {
        while let Some(&next) = self.cut.window.front() {
            if self.slots.holds(next) {
                if next.seq >= self.cut.forced && !self.is_blocked(next.id, shared) {
                    return self.slots[next.id].entry().message.offset();
                }
                let origin = Second::origin(self.slots[next.id].entry());
                self.slots.store(next.id, origin);
                self.changed(next.id);
                self.cut.passed.push(next);
            }
            self.cut.window.pop_front();
        }
        let unseen = self.inflow.unseen.front().map(|message| message.offset());
        unseen.or(self.inflow.next_offset).unwrap_or(self.cut.offset)
    }

    /// Whether a message belongs in the ledger, because it could wait for any length of time.
    fn is_blocked(&self, id: SlotId, shared: &Shared) -> bool {
        let slot = &self.slots[id];
        let Some(head) = slot.lane.and_then(|lane| self.lanes[lane].head()) else { return true };
        let head = &self.slots[head];
        slot.stuck
            || match shared.settings.ordering {
                // There is no other key to make way for, so a retry's successors stay put.
                Ordering::Partition => head.step == Step::Dead,
                // A head without weight starts the backlog of an earlier failure.
                Ordering::Key | Ordering::None => head.stuck || head.weight == 0,
            }
    }

    /// The records for every change since the last checkpoint, and the new dead letters in them.
    /// `Checkpoint::records` gives the reasons for their order.
    fn write(
        &mut self,
        status: Option<Record>,
        shared: &mut Shared,
    ) -> (Vec<Record>, Vec<Pending>) {
        let mut dirty = std::mem::take(&mut self.cut.dirty);
        dirty.retain(|&slot| self.slots.holds(slot));
        dirty.sort_unstable();
        let (mut records, mut added, mut deaths) = (Vec::new(), Vec::new(), Vec::new());
        for slot_ref @ SlotRef { seq, id } in dirty {
            self.slots[id].dirty = false;
            let entry = self.slots[id].entry();
            let group = if entry.version == 0 { &mut added } else { &mut records };
            entry.version += 1;
            let value = entry.encode();
            deaths.extend(Pending::of(slot_ref, entry, &self.lanes, shared));
            if self.unweigh(id, shared) || self.is_surplus(id, shared) {
                self.slots[id].shelve(value.clone(), shared);
            }
            group.push(Record { key: Key::Entry(seq), value: Some(value) });
        }
        records.extend(status);
        records.extend(
            self.cut.gone.drain(..).map(|seq| Record { key: Key::Entry(seq), value: None }),
        );
        records.append(&mut added);
        records.append(&mut self.cut.trailing);
        self.cut.closes_import = false;
        (records, deaths)
    }

    /// Shelves stored messages that have become blocked since the cut passed them.
    fn release_blocked(&mut self, shared: &mut Shared) {
        let mut passed = std::mem::take(&mut self.cut.passed);
        passed.retain(|&slot| {
            if !self.slots.holds(slot) || self.slots[slot.id].weight == 0 {
                return false;
            }
            if self.unweigh(slot.id, shared)
                && matches!(self.slots[slot.id].place, Place::Memory(_))
            {
                let value = self.slots[slot.id].entry().encode();
                self.slots[slot.id].shelve(value, shared);
            }
            true
        });
        self.cut.passed = passed;
    }

    /// Whether a stored entry leaves memory though it still counts against the window. A broker
    /// with a hold limit sends redelivered messages whatever the window says.
    fn is_surplus(&self, id: SlotId, shared: &Shared) -> bool {
        let overfull = self.inflow.over_share && shared.settings.pace.hold_limit.is_some();
        overfull && self.slots[id].step == Step::Ready
    }

    /// Stops counting a stored message against the window once it is blocked, so that it cannot
    /// hold up other keys. Says whether its entry can leave memory.
    fn unweigh(&mut self, id: SlotId, shared: &Shared) -> bool {
        if self.is_blocked(id, shared) {
            self.slots.weight -= std::mem::take(&mut self.slots[id].weight) as usize;
        }
        self.slots[id].weight == 0 && !matches!(self.slots[id].step, Step::Running(_))
    }
}
