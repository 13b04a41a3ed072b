//! One lease of one partition: its unfinished messages, in a lane for each key.
//!
//! A message arrives `unseen`. When a call is free it is admitted: it gets a slot, joins its
//! lane and enters the window. It leaves the window when the cut passes it, finished or stored.

mod adopt;
mod commands;
mod cut;
mod intake;
mod lanes;
mod outbox;
mod outcome;
mod pages;
mod ready;
mod restore;
mod slots;
mod spares;
mod standing;
mod suspects;
mod tally;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

pub(super) use self::intake::Share;
pub(super) use self::ready::Pick;
pub(super) use self::spares::Spares;

use self::adopt::Adopted;
use self::cut::Cut;
use self::intake::Inflow;
use self::lanes::{LaneId, Lanes};
use self::outbox::Outbox;
use self::ready::Ready;
use self::restore::Restoring;
use self::slots::{SlotId, SlotRef, Slots, Step};
use self::standing::Standing;
use self::suspects::Probation;
use self::tally::Dead;
use super::{CallId, Notice, PartitionStats, Shared};
use crate::ledger::{Command, Lease};
use crate::model::{Millis, Partition};

pub(super) struct Shard {
    pub lease: Lease,
    pub partition: Arc<Partition>,
    /// Its source's place in the engine's list.
    pub circuit: usize,
    siblings: u32,
    /// `Some` until the ledger has been read.
    restoring: Option<Restoring>,
    /// When the wait for running calls ends, once the lease is being given up.
    releasing: Option<Millis>,
    broken: Option<String>,

    inflow: Inflow,
    slots: Slots,
    lanes: Lanes,
    ready: Ready,
    timers: BTreeSet<(Millis, SlotId)>,
    running: usize,
    /// Lanes that wait for an orphan.
    locks: Vec<(CallId, LaneId)>,
    dead: Dead,
    adopted: Adopted,
    /// Dead letters with `then = halt`, redriven or not.
    halting: Vec<SlotId>,

    cut: Cut,
    commands: VecDeque<(u64, Command)>,
    /// Running messages that the first command waits for.
    awaited: Vec<SlotRef>,
    standing: Standing,
    probation: Probation,
    outboxes: Vec<Outbox>,
}

/// A call that outlived its lease.
pub(super) struct Orphan {
    pub call: CallId,
    pub circuit: usize,
    partition: Arc<Partition>,
    lane: Option<Vec<u8>>,
}

impl Shard {
    pub fn new(lease: Lease, partition: Arc<Partition>, siblings: u32, circuit: usize) -> Self {
        Self {
            lease,
            partition,
            circuit,
            siblings,
            restoring: Some(Restoring::default()),
            releasing: None,
            broken: None,
            inflow: Inflow::default(),
            slots: Slots::default(),
            lanes: Lanes::default(),
            ready: Ready::default(),
            timers: BTreeSet::new(),
            running: 0,
            locks: Vec::new(),
            dead: Dead::default(),
            adopted: Adopted::default(),
            halting: Vec::new(),
            cut: Cut::default(),
            commands: VecDeque::new(),
            awaited: Vec::new(),
            standing: Standing::default(),
            probation: Probation::default(),
            outboxes: Vec::new(),
        }
    }

    fn is_active(&self) -> bool {
        self.restoring.is_none() && self.releasing.is_none() && self.broken.is_none()
    }

    pub fn is_restoring(&self) -> bool {
        self.restoring.is_some()
    }

    pub fn release(&mut self, now: Millis, shared: &Shared) {
        self.releasing.get_or_insert(now.saturating_add(shared.settings.drain_timeout));
    }

    pub fn break_down(&mut self, reason: String, shared: &mut Shared) {
        if self.broken.is_none() {
            self.broken = Some(reason.clone());
            shared.notices.push(Notice::Broken { partition: Arc::clone(&self.partition), reason });
        }
    }

    pub fn unsent_calls(&self) -> Vec<CallId> {
        self.probation.unsent().map(|call| call.id).collect()
    }

    /// Gives back what it has on the shelf, and names the calls that are still running.
    pub fn dismantle(mut self, shared: &mut Shared) -> Vec<Orphan> {
        let running = self.slots.iter().filter(|(_, slot)| matches!(slot.step, Step::Running(_)));
        let orphans = running.map(|(id, slot)| Orphan {
            call: CallId { lease: self.lease, slot: id },
            circuit: self.circuit,
            partition: Arc::clone(&self.partition),
            lane: slot.lane.and_then(|lane| self.lanes[lane].key()).map(Vec::from),
        });
        let orphans = orphans.collect();
        if self.standing.status.probations > 0 && self.probation.has_begun() {
            shared.interrupted.push(Partition::clone(&self.partition));
        }
        self.slots.clear(shared);
        orphans
    }

    /// Keeps keys from running while an earlier lease's call for them may still be.
    fn lock(&mut self, orphans: &[Orphan]) {
        for orphan in orphans.iter().filter(|orphan| orphan.partition == self.partition) {
            if let Some(key) = &orphan.lane {
                let lane = self.lanes.join(Some(key));
                self.lanes[lane].calls += 1;
                self.locks.push((orphan.call, lane));
            }
        }
    }

    pub fn unlock(&mut self, orphan: CallId) {
        if let Some(at) = self.locks.iter().position(|(call, _)| *call == orphan) {
            let (_, lane) = self.locks.swap_remove(at);
            self.lanes[lane].calls -= 1;
            self.wake(lane);
        }
    }

    pub fn next_wake(&self, now: Millis, shared: &Shared) -> Option<Millis> {
        let deadline = self.releasing.filter(|&deadline| deadline > now);
        let retry = self.timers.first().map(|&(due, _)| due);
        let (copy, glut) = (self.next_copy(), self.inflow.glut_at);
        [deadline, retry, copy, glut, self.probation.ends(), self.next_checkpoint(shared)]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn is_drained(&self, shared: &Shared) -> bool {
        if self.broken.is_some() {
            return true;
        }
        let nothing_to_try = if self.standing.is_paused() {
            true
        } else if self.halting.is_empty() {
            let read = self.inflow.is_exhausted() || self.is_full(shared);
            read && self.ready.is_empty() && self.timers.is_empty()
        } else {
            self.halting.iter().all(|&id| self.is_behind_dead_letter(id))
        };
        self.is_active()
            && nothing_to_try
            && self.running == 0
            && self.locks.is_empty()
            && self.has_obeyed()
            && self.cut.is_saved()
            && self.outboxes.iter().all(Outbox::has_tried_all)
    }

    fn is_behind_dead_letter(&self, id: SlotId) -> bool {
        let head = self.slots[id].lane.and_then(|lane| self.lanes[lane].head());
        self.slots[head.unwrap_or(id)].step == Step::Dead
    }

    pub fn stats(&self) -> PartitionStats {
        PartitionStats {
            partition: Arc::clone(&self.partition),
            siblings: self.siblings,
            restored: self.restoring.is_none(),
            stored: self.slots.stored,
            waiting: self.timers.len(),
            dead: self.dead.len(),
            parked_keys: self.dead.parking,
            oldest_death: self.dead.died.earliest(),
            oldest_entry: self.slots.origins.earliest(),
            uncopied: self.outboxes.iter().map(Outbox::len).sum(),
            halted: !self.halting.is_empty(),
            held: self.standing.is_paused(),
            full: self.inflow.reported_full,
            broken: self.broken.clone(),
        }
    }
}
