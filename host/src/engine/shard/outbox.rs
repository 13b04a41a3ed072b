//! Copies durable dead letters to their routes, until each is confirmed. A route that fails holds
//! up nothing else, and a letter that fails holds up only its key's later letters.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use super::Shard;
use super::lanes::Lanes;
use super::slots::{SlotRef, Step};
use crate::engine::{Copies, Shared};
use crate::ledger::{Entry, State};
use crate::model::{Millis, Then};

const BATCH: usize = 1_000;
const BATCH_BYTES: usize = 4 << 20;
/// How far to look past letters that must wait.
const LOOK_AHEAD: usize = 4 * BATCH;
const FIRST_DELAY: Millis = 500;
const MAX_DELAY: Millis = 15_000;

/// One death of a message, not yet confirmed by its route.
pub(super) struct Pending {
    slot: SlotRef,
    redrives: u32,
    route: Option<String>,
    key: Option<u64>,
    failures: u32,
    due: Millis,
}

impl Pending {
    pub fn of(slot: SlotRef, entry: &Entry, lanes: &Lanes, shared: &Shared) -> Option<Self> {
        let route = entry.death().filter(|death| !death.copied)?.route.clone();
        let key = shared.settings.ordering.lane(&entry.message).map(|key| lanes.fingerprint(key));
        Some(Self { slot, redrives: entry.redrives(), route, key, failures: 0, due: 0 })
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    route: Option<String>,
    queue: VecDeque<Pending>,
    sent: Vec<Pending>,
    /// When it is next worth looking at the queue.
    due: Millis,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.queue.len() + self.sent.len()
    }

    /// Whether all that is left is waiting after a failure.
    pub fn has_tried_all(&self) -> bool {
        self.len() == 0 || (self.sent.is_empty() && self.due > 0)
    }

    fn next_send(&self) -> Option<Millis> {
        (self.sent.is_empty() && !self.queue.is_empty()).then_some(self.due)
    }
}

impl Shard {
    pub(super) fn post(&mut self, pending: Pending) {
        let known = self.outboxes.iter().position(|outbox| outbox.route == pending.route);
        let at = known.unwrap_or_else(|| {
            self.outboxes.push(Outbox { route: pending.route.clone(), ..Outbox::default() });
            self.outboxes.len() - 1
        });
        self.outboxes[at].queue.push_back(pending);
        self.outboxes[at].due = 0;
    }

    pub(super) fn is_copying(&self) -> bool {
        self.outboxes.iter().any(|outbox| !outbox.sent.is_empty())
    }

    pub(super) fn next_copy(&self) -> Option<Millis> {
        self.outboxes.iter().filter_map(Outbox::next_send).min().filter(|_| self.is_active())
    }

    pub fn send_copies(&mut self, now: Millis, shared: &mut Shared, out: &mut Vec<Copies>) {
        for at in 0..self.outboxes.len() {
            if self.is_active() && self.outboxes[at].next_send().is_some_and(|due| due <= now) {
                let mut outbox = std::mem::take(&mut self.outboxes[at]);
                let entries = self.fill_batch(&mut outbox, now, shared);
                if !entries.is_empty() {
                    let (partition, route) = (Arc::clone(&self.partition), outbox.route.clone());
                    out.push(Copies { lease: self.lease, partition, route, entries });
                }
                self.outboxes[at] = outbox;
            }
        }
    }

    /// Takes at most one letter of each key, so that a partial failure cannot reorder a key.
    fn fill_batch(&mut self, outbox: &mut Outbox, now: Millis, shared: &mut Shared) -> Vec<Entry> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let (mut passed, mut keys) = (Vec::new(), HashSet::default());
        outbox.due = Millis::MAX;
        while entries.len() < BATCH
            && bytes < BATCH_BYTES
            && passed.len() < LOOK_AHEAD
            && let Some(pending) = outbox.queue.pop_front()
        {
            if pending.key.is_some_and(|key| keys.contains(&key)) {
                passed.push(pending);
            } else if pending.due > now {
                keys.extend(pending.key);
                outbox.due = outbox.due.min(pending.due);
                passed.push(pending);
            } else if let Some(entry) = self.still_dead(&pending, shared) {
                keys.extend(pending.key);
                bytes += entry.message.size();
                entries.push(entry);
                outbox.sent.push(pending);
            }
        }
        passed.into_iter().rev().for_each(|pending| outbox.queue.push_front(pending));
        entries
    }

    /// The entry, unless the letter has been resolved or redriven meanwhile.
    fn still_dead(&mut self, pending: &Pending, shared: &mut Shared) -> Option<Entry> {
        let id = pending.slot.id;
        let dead = self.slots.holds(pending.slot) && self.slots[id].step == Step::Dead;
        dead.then(|| self.peek(id, shared))?.filter(|entry| entry.redrives() == pending.redrives)
    }

    pub fn copied(
        &mut self,
        route: Option<&str>,
        confirmed: &[bool],
        now: Millis,
        shared: &mut Shared,
    ) {
        let at = self.outboxes.iter().position(|outbox| outbox.route.as_deref() == route);
        let Some(at) = at else { return };
        self.outboxes[at].due = 0;
        let sent = std::mem::take(&mut self.outboxes[at].sent);
        for (index, mut pending) in sent.into_iter().enumerate().rev() {
            if confirmed.get(index) == Some(&true) {
                self.confirm(&pending, shared);
            } else {
                pending.due = now + (FIRST_DELAY << pending.failures.min(8)).min(MAX_DELAY);
                pending.failures += 1;
                self.outboxes[at].queue.push_front(pending);
            }
        }
    }

    fn confirm(&mut self, pending: &Pending, shared: &mut Shared) {
        let id = pending.slot.id;
        if self.still_dead(pending, shared).is_none() {
            return;
        }
        let holds_others = match self.slots[id].then {
            Some(Then::Halt) => true,
            Some(Then::Park) => pending.key.is_some(),
            _ => false,
        };
        if !holds_others && shared.settings.handoff.contains(&pending.route) {
            self.finish(id, shared);
        } else if let Some(Entry { state: State::Dead(death), .. }) = self.load(id, shared) {
            death.copied = true;
            self.changed(id);
        }
    }
}
