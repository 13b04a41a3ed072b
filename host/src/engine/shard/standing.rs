//! An operator's pause, and the status record that stores it and tells operators who the owner is.

use std::sync::Arc;

use super::Shard;
use crate::engine::{Notice, Shared};
use crate::ledger::{Key, Record, Status};
use crate::model::Millis;

#[derive(Default)]
pub(super) struct Standing {
    /// As restored, and then as the next checkpoint would store it.
    pub status: Status,
    /// The `Shared::introductions` that `status.owner` dates from.
    introductions: u32,
    changed: bool,
}

impl Standing {
    pub fn is_paused(&self) -> bool {
        self.status.paused_at.is_some()
    }

    pub fn retire(&mut self, seq: u64) {
        if seq >= self.status.next_seq {
            (self.status.next_seq, self.changed) = (seq.saturating_add(1), true);
        }
    }

    pub fn set_probations(&mut self, count: u32) {
        self.changed |= std::mem::replace(&mut self.status.probations, count) != count;
    }

    /// How much of the time from `from` to `now` was in the latest pause or the one under way.
    pub fn paused_since(&self, from: Millis, now: Millis) -> Millis {
        let spans = [Some(self.status.last_pause), self.status.paused_at.map(|at| (at, now))];
        let overlap = |(start, end): (Millis, Millis)| end.min(now).saturating_sub(start.max(from));
        spans.into_iter().flatten().map(overlap).sum()
    }

    /// The record for a checkpoint, if it needs one. The last says that there is no owner.
    pub fn record(&mut self, last: bool, now: Millis) -> Option<Record> {
        let leaves = last && self.status.owner.take().is_some();
        if !std::mem::take(&mut self.changed) && !leaves {
            return None;
        }
        (self.status.at, self.status.version) = (now, self.status.version.wrapping_add(1));
        Some(Record { key: Key::Status, value: Some(self.status.encode()) })
    }
}

impl Shard {
    pub(super) fn set_paused(&mut self, paused: bool, now: Millis, shared: &mut Shared) {
        let status = &mut self.standing.status;
        match status.paused_at {
            None if paused => status.paused_at = Some(now),
            Some(since) if !paused => (status.paused_at, status.last_pause) = (None, (since, now)),
            _ => return,
        }
        self.standing.changed = true;
        self.announce_pause(shared);
    }

    pub(super) fn announce_pause(&self, shared: &mut Shared) {
        let (partition, held) = (Arc::clone(&self.partition), self.standing.is_paused());
        shared.notices.push(Notice::Held { partition, held });
    }

    /// Has the next checkpoint store the status if it is out of date. The driver's polls are what
    /// keeps it fresh: it asks for no wake of its own.
    pub fn review_status(&mut self, outage_at: Option<Millis>, now: Millis, shared: &Shared) {
        let Standing { status, introductions, changed } = &mut self.standing;
        if self.restoring.is_some() || shared.owner.is_none() {
            return;
        }
        let full = self.inflow.reported_full;
        // All partitions fall due at the same moment, and so share a transaction.
        let current = status.at / Status::EVERY == now / Status::EVERY || *changed;
        let known = (*introductions, status.outage_at, status.full, status.broken.is_some());
        if current && known == (shared.introductions, outage_at, full, self.broken.is_some()) {
            return;
        }
        (*introductions, status.outage_at, status.full) = (shared.introductions, outage_at, full);
        status.owner.clone_from(&shared.owner);
        status.broken.clone_from(&self.broken);
        *changed = true;
        self.cut.touch();
    }
}
