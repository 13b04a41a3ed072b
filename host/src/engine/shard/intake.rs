//! New messages, and the back-pressure on them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Shard;
use super::lanes::LaneId;
use super::slots::{Place, Slot, SlotRef};
use crate::engine::{Notice, Shared};
use crate::ledger::{Entry, Lease};
use crate::model::{Message, Millis};

/// What a message costs in memory besides its bytes.
const OVERHEAD: usize = 256;

/// Unseen messages that have waited this long are a glut.
const GLUT: Millis = 2_000;

/// The weights at which a partition's intake stops and resumes.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Share {
    pub close_above: usize,
    pub open_below: usize,
    /// Of unseen messages alone: no more than this is a glut.
    pub glut_above: usize,
    /// Another partition has shown that the handler is slow, so this one need not show it again.
    pub glut_at_once: bool,
}

#[derive(Default)]
pub(super) struct Inflow {
    pub unseen: VecDeque<Message>,
    unseen_weight: usize,
    received: usize,
    /// A count of `received` that has yet to be admitted, and when it was reached.
    awaited: (usize, Millis),
    /// It has far more than the handler takes. All partitions come down one pipe from the broker,
    /// so this one's flow closes and the pipe stays open.
    glutted: bool,
    /// When its wait will show a glut, unless enough is admitted first.
    pub glut_at: Option<Millis>,
    /// The offset after the last that was received.
    pub next_offset: Option<u64>,
    /// The least sequence number for the next message. Offsets can go back; these cannot.
    pub next_seq: u64,
    /// The restored cut, until the reading has reached it or the end. Earlier ones are passed over.
    resume_at: u64,
    caught_up: bool,
    pub over_share: bool,
    /// What the broker was last told.
    closed: Option<bool>,
    pub reported_full: bool,
}

impl Inflow {
    /// Passes over the messages below `cut`, whether they have come or are still to.
    pub fn resume_at(&mut self, cut: u64) {
        while let Some(saved) = self.unseen.pop_front_if(|message| message.offset() < cut) {
            self.unseen_weight -= weigh(&saved);
        }
        if !self.caught_up && self.next_offset < Some(cut) {
            (self.resume_at, self.next_offset) = (cut, None);
        }
    }

    fn review_glut(&mut self, share: Share, now: Millis) {
        if !self.awaits() {
            self.awaited = (self.received, now);
        }
        let due = self.glut_due(share.glut_above);
        self.glutted = due.is_some_and(|due| self.glutted || share.glut_at_once || due <= now);
        self.glut_at = due.filter(|&due| due > now);
    }

    /// When the waiting messages become a glut, if they weigh enough for one.
    fn glut_due(&self, above: usize) -> Option<Millis> {
        (self.unseen_weight > above).then_some(self.awaited.1 + GLUT)
    }

    fn awaits(&self) -> bool {
        self.received - self.unseen.len() < self.awaited.0
    }

    pub fn is_exhausted(&self) -> bool {
        self.caught_up && self.unseen.is_empty()
    }
}

pub(super) fn weigh(message: &Message) -> usize {
    message.size() + OVERHEAD
}

impl Shard {
    pub fn receive(
        &mut self,
        mut batch: Vec<Message>,
        redelivered: bool,
        now: Millis,
        shared: &Shared,
    ) {
        batch.drain(..batch.partition_point(|message| message.offset() < self.inflow.resume_at));
        let Some(last) = batch.last().map(Message::offset) else { return };
        self.inflow.resume_at = 0;
        self.cut.hold(last, redelivered, now, shared.settings.pace.hold_limit);
        let inflow = &mut self.inflow;
        inflow.next_offset = Some(last + 1);
        inflow.caught_up = false;
        inflow.unseen_weight += batch.iter().map(weigh).sum::<usize>();
        batch.iter().for_each(Message::warm);
        inflow.received += batch.len();
        inflow.unseen.extend(batch);
    }

    pub fn caught_up(&mut self, next: Option<u64>) {
        (self.inflow.caught_up, self.inflow.resume_at) = (true, 0);
        if next > self.inflow.next_offset {
            self.inflow.next_offset = next;
            self.cut.touch();
        }
    }

    /// The weight of the messages that have yet to join a lane, unless their flow has closed for it.
    pub fn unseen(&self) -> usize {
        if self.inflow.glutted { 0 } else { self.inflow.unseen_weight }
    }

    /// Whether its own messages have waited long enough to be a glut.
    pub fn shows_glut(&self, above: usize, now: Millis) -> bool {
        self.inflow.awaits() && self.inflow.glut_due(above).is_some_and(|due| due <= now)
    }

    /// What it counts against the window.
    pub fn weight(&self) -> usize {
        self.slots.weight + self.inflow.unseen_weight + self.cut.saving_bytes
    }

    /// Whether messages are being admitted.
    pub fn takes_new(&self, shared: &Shared) -> bool {
        let stopped = !self.halting.is_empty() || self.standing.is_paused();
        self.is_active() && !stopped && !self.is_full(shared)
    }

    pub(super) fn is_full(&self, shared: &Shared) -> bool {
        self.slots.len() >= shared.settings.pace.ledger_capacity || shared.shelf.is_full()
    }

    /// Puts the next unseen message at the end of its lane.
    pub(super) fn admit(&mut self, shared: &mut Shared) -> Option<LaneId> {
        let mut message = self.inflow.unseen.pop_front()?;
        let weight = weigh(&message);
        self.inflow.unseen_weight -= weight;
        shared.settings.key.apply(&mut message);
        let lane = self.lanes.join(shared.settings.ordering.lane(&message));
        let entry = Entry::arriving(message, self.siblings, &mut self.inflow.next_seq);
        let seq = entry.seq;
        let slot = Slot::new(seq, Place::Memory(shared.spares.fill(entry)));
        let id = self.slots.insert(Slot { lane: Some(lane), weight: weight as u32, ..slot });
        self.lanes[lane].line.push_back(id);
        self.cut.enter(SlotRef { seq, id });
        Some(lane)
    }

    /// Says so when the broker should stop or resume reading.
    pub fn regulate(
        &mut self,
        share: Share,
        paused: bool,
        now: Millis,
        shared: &mut Shared,
    ) -> Option<(Lease, bool)> {
        self.report_fullness(shared);
        let settings = &shared.settings;
        let limit = if self.inflow.over_share { share.open_below } else { share.close_above };
        self.inflow.over_share = self.weight() > limit;
        self.inflow.review_glut(share, now);

        // Under a hold limit whatever is read ends up in the ledger, so read only what can run.
        let useless = settings.pace.hold_limit.is_some() && {
            let held = self.slots.len() + self.inflow.unseen.len();
            let has_probe = !self.inflow.unseen.is_empty() || self.ready.has_first_attempts();
            !self.takes_new(shared)
                || held >= settings.pace.ledger_capacity
                || (paused && has_probe)
        };
        let closed = self.inflow.over_share || self.inflow.glutted || useless;
        let changed = self.inflow.closed.replace(closed) != Some(closed);
        changed.then_some((self.lease, !closed))
    }

    fn report_fullness(&mut self, shared: &mut Shared) {
        let (entries, capacity) = (self.slots.stored, shared.settings.pace.ledger_capacity);
        let nearly_full = entries >= capacity - capacity / 10 || shared.shelf.is_full();
        let full = nearly_full && (self.inflow.reported_full || self.is_full(shared));
        if std::mem::replace(&mut self.inflow.reported_full, full) != full {
            let partition = Arc::clone(&self.partition);
            shared.notices.push(Notice::LedgerFull { partition, full, entries });
        }
    }
}
