//! The index of admitted messages. The entry of a blocked or surplus one is on the shelf.

use std::ops::{Index, IndexMut};

use bytes::Bytes;

use super::Shard;
use super::lanes::LaneId;
use super::pages::Pages;
use super::spares::Boxed;
use super::tally::{Moments, Second};
use crate::engine::Shared;
use crate::engine::circuit::Tick;
use crate::ledger::{Entry, Ticket};
use crate::model::{Millis, Then};

pub(super) type SlotId = u32;

/// Slots are reused, so a list that can outlive one holds its sequence number too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SlotRef {
    pub seq: u64,
    pub id: SlotId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// It runs when it is at the head of its lane.
    Ready,
    Waiting(Millis),
    Running(Tick),
    Dead,
}

pub(super) struct Slot {
    pub seq: u64,
    pub step: Step,
    /// `None` for a dead letter that holds up nothing and that nothing can supersede.
    pub lane: Option<LaneId>,
    /// The `then` of the dead letter that it is, or was before a redrive.
    pub then: Option<Then>,
    /// It has failed since it was published or redriven.
    pub tried: bool,
    /// It has spent an attempt, so its lane may be slow for any length of time.
    pub stuck: bool,
    /// It may be what kills the process, so it runs alone.
    pub suspect: bool,
    /// When it last failed on this host.
    pub failed: Tick,
    /// The cut has passed it.
    pub stored: bool,
    /// Known once it is stored.
    pub origin: Second,
    /// It has changed since it was stored.
    pub dirty: bool,
    /// What it counts against the window; 0 once it is stored and blocked.
    pub weight: u32,
    pub place: Place,
}

pub(super) enum Place {
    Memory(Boxed),
    Shelf(Ticket),
}

impl Slot {
    pub fn new(seq: u64, place: Place) -> Self {
        Self {
            seq,
            step: Step::Ready,
            lane: None,
            then: None,
            tried: false,
            stuck: false,
            suspect: false,
            failed: 0,
            stored: false,
            origin: Second::default(),
            dirty: false,
            weight: 0,
            place,
        }
    }

    /// The entry of a slot that is running, dirty, in the window or just loaded.
    pub fn entry(&mut self) -> &mut Entry {
        match &mut self.place {
            Place::Memory(entry) => entry,
            Place::Shelf(_) => unreachable!("only clean, idle, stored entries are shelved"),
        }
    }

    pub fn warm(&self) {
        if let Place::Memory(entry) = &self.place {
            entry.message.warm_all();
            std::hint::black_box((entry.seq, entry.last_failure().map(|last| last.error.kind)));
        }
    }

    pub fn shelve(&mut self, encoded: Bytes, shared: &mut Shared) {
        self.place = Place::Shelf(shared.shelf.put(encoded));
    }

    fn free(&self, shared: &mut Shared) {
        if let Place::Shelf(ticket) = self.place {
            shared.shelf.free(ticket);
        }
    }
}

#[derive(Default)]
pub(super) struct Slots {
    slab: Pages<Slot>,
    /// The sum of the weights.
    pub weight: usize,
    /// How many are stored.
    pub stored: usize,
    /// Of those that are stored.
    pub origins: Moments,
}

impl Slots {
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    pub fn insert(&mut self, slot: Slot) -> SlotId {
        self.weight += slot.weight as usize;
        self.slab.insert(slot)
    }

    /// Counts a slot as part of the ledger.
    pub fn store(&mut self, id: SlotId, origin: Second) {
        (self[id].stored, self[id].origin) = (true, origin);
        self.stored += 1;
        self.origins.add(origin);
    }

    pub fn remove(&mut self, id: SlotId, shared: &mut Shared) -> Slot {
        let slot = self.slab.remove(id);
        self.weight -= slot.weight as usize;
        if slot.stored {
            self.stored -= 1;
            self.origins.remove(slot.origin);
        }
        slot.free(shared);
        slot
    }

    pub fn clear(&mut self, shared: &mut Shared) {
        std::mem::take(&mut self.slab).iter().for_each(|(_, slot)| slot.free(shared));
    }

    pub fn holds(&self, slot: SlotRef) -> bool {
        self.slab.get(slot.id).is_some_and(|found| found.seq == slot.seq)
    }

    pub fn reference(&self, id: SlotId) -> SlotRef {
        SlotRef { seq: self[id].seq, id }
    }

    pub fn iter(&self) -> impl Iterator<Item = (SlotId, &Slot)> {
        self.slab.iter()
    }
}

impl Index<SlotId> for Slots {
    type Output = Slot;

    fn index(&self, id: SlotId) -> &Slot {
        self.slab.get(id).expect("the slot is in use")
    }
}

impl IndexMut<SlotId> for Slots {
    fn index_mut(&mut self, id: SlotId) -> &mut Slot {
        self.slab.get_mut(id).expect("the slot is in use")
    }
}

impl Shard {
    pub fn running_entry(&mut self, id: SlotId) -> &Entry {
        self.slots[id].entry()
    }

    /// A copy of a slot's entry. If the shelf has lost it, the shard breaks down.
    pub(super) fn peek(&mut self, id: SlotId, shared: &mut Shared) -> Option<Entry> {
        let ticket = match &self.slots[id].place {
            Place::Memory(entry) => return Some(Entry::clone(entry)),
            Place::Shelf(ticket) => *ticket,
        };
        let value = shared.shelf.get(ticket).map_err(|error| error.to_string());
        let decode = |value| self.decode(&value, shared).map_err(|error| error.to_string());
        let entry = value.and_then(decode).map_err(|error| {
            let reason = format!("the cache cannot be read ({error}): a restart rebuilds it");
            self.break_down(reason, shared);
        });
        entry.ok()
    }

    /// Brings a slot's entry back from the shelf, to run or change it.
    pub(super) fn load(&mut self, id: SlotId, shared: &mut Shared) -> Option<&mut Entry> {
        if matches!(self.slots[id].place, Place::Shelf(_)) {
            let entry = self.peek(id, shared)?;
            self.slots[id].free(shared);
            self.slots[id].place = Place::Memory(shared.spares.fill(entry));
        }
        Some(self.slots[id].entry())
    }
}
