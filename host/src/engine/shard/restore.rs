//! Rebuilds a partition's state from its ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::outbox::Pending;
use super::slots::{Place, Slot, SlotId, Step};
use super::tally::Second;
use super::{Orphan, Shard};
use crate::engine::{Notice, Shared};
use crate::ledger::{
    Command, Death, Entry, FormatError, Key, Order, Record, State, Status, Suspicion,
};
use crate::model::Millis;

/// The live records so far. Entries are already on the shelf, and in no lane's line yet.
#[derive(Default)]
pub(super) struct Restoring {
    entries: HashMap<u64, SlotId>,
    /// When each dead letter died.
    deaths: HashMap<u64, Millis>,
    /// Dead letters that have yet to reach their route.
    uncopied: BTreeMap<u64, Pending>,
}

impl Shard {
    pub fn read(&mut self, records: Vec<Record>, shared: &mut Shared) {
        for Record { key, value } in records {
            let outcome = match key {
                Key::Entry(seq) => self.read_entry(seq, value, shared),
                Key::Command(id) => self.read_command(id, value),
                Key::Status => self.read_status(value),
            };
            if let Err(error) = outcome {
                self.break_down(format!("ledger record {key} cannot be read: {error}"), shared);
            }
        }
    }

    fn read_command(&mut self, id: u64, value: Option<Bytes>) -> Result<(), FormatError> {
        // The command that was waiting for calls may be this one, and lose its place.
        self.awaited.clear();
        self.commands.retain(|(other, _)| *other != id);
        match value.map(|value| Command::decode(&value)).transpose()? {
            Some(Command { order: Order::Receipt { identities }, .. }) => {
                // Later on, it is only this lease's own write.
                if self.restoring.is_some() {
                    self.adopted.restore(id, identities);
                }
            }
            command => self.commands.extend(command.map(|command| (id, command))),
        }
        Ok(())
    }

    fn read_status(&mut self, value: Option<Bytes>) -> Result<(), FormatError> {
        // Later on, it is only this lease's own write.
        if self.restoring.is_some() {
            let status = value.map(|value| Status::decode(&value)).transpose()?;
            self.standing.status = status.unwrap_or_default();
        }
        Ok(())
    }

    fn read_entry(
        &mut self,
        seq: u64,
        value: Option<Bytes>,
        shared: &mut Shared,
    ) -> Result<(), FormatError> {
        let entry = value.as_ref().map(|value| self.decode(value, shared)).transpose()?;
        // Later on, entries are only this lease's own writes.
        let Some(restoring) = &mut self.restoring else { return Ok(()) };
        restoring.uncopied.remove(&seq);
        restoring.deaths.remove(&seq);
        if let Some(id) = restoring.entries.remove(&seq)
            && let Some(lane) = self.slots.remove(id, shared).lane
        {
            self.lanes[lane].calls -= 1;
            self.lanes.close_if_idle(lane);
        }
        let (Some(entry), Some(value)) = (entry, value) else { return Ok(()) };
        if entry.seq != seq {
            return Err(FormatError::Damaged);
        }

        // Until the lines are built, `calls` counts the entries that keep a lane open.
        let lane = self.lanes.join(shared.settings.ordering.lane(&entry.message));
        self.lanes[lane].calls += 1;
        let history = entry.history.as_deref();
        let redriven_from = history.and_then(|history| history.redriven_from);
        let id = self.slots.insert(Slot {
            step: match entry.state {
                State::Parked => Step::Ready,
                State::Waiting { due } => Step::Waiting(due),
                State::Dead(_) => Step::Dead,
            },
            lane: Some(lane),
            then: entry.death().map(|death| death.then).or(redriven_from),
            tried: history.is_some_and(|history| history.first_failed_at != 0),
            stuck: history.is_some_and(|history| history.attempts > 0 || history.redrives > 0),
            suspect: history.is_some_and(|history| history.suspicion != Suspicion::None),
            ..Slot::new(seq, Place::Shelf(shared.shelf.put(value)))
        });
        self.slots.store(id, Second::origin(&entry));
        if entry.death().is_some_and(Death::is_imported) {
            self.adopted.open.insert(entry.identity(), self.slots.reference(id));
        }
        restoring.entries.insert(seq, id);
        restoring.deaths.extend(entry.death().map(|death| (seq, death.at)));
        let pending = Pending::of(self.slots.reference(id), &entry, &self.lanes, shared);
        restoring.uncopied.extend(pending.map(|pending| (seq, pending)));
        Ok(())
    }

    /// Keys are worked out afresh, so that old and new messages agree after a change of config.
    pub(super) fn decode(&self, value: &Bytes, shared: &Shared) -> Result<Entry, FormatError> {
        let mut entry = Entry::decode(&self.partition, value)?;
        shared.settings.key.apply(&mut entry.message);
        Ok(entry)
    }

    /// Ends the restore.
    pub fn open(&mut self, cut: u64, orphans: &[Orphan], shared: &mut Shared) {
        let Some(restoring) = self.restoring.take_if(|_| self.broken.is_none()) else { return };
        self.cut.offset = cut;
        self.inflow.resume_at(cut);
        self.inflow.next_seq = self.standing.status.next_seq;
        self.lock(orphans);
        let mut entries: Vec<_> = restoring.entries.into_iter().collect();
        entries.sort_unstable();
        for (seq, id) in entries {
            self.inflow.next_seq = self.inflow.next_seq.max(seq.saturating_add(1));
            let slot = &mut self.slots[id];
            let (lane, then) = (slot.lane.expect("it was given one"), slot.then.take());
            self.lanes[lane].calls -= 1;
            self.lanes[lane].line.push_back(id);
            match (slot.step, then) {
                (Step::Dead, Some(then)) => {
                    self.bury(id, then, restoring.deaths[&seq], shared);
                    continue;
                }
                (Step::Waiting(due), _) => self.wait(id, due),
                _ => {}
            }
            self.set_then(id, then, shared);
            self.wake(lane);
        }
        restoring.uncopied.into_values().for_each(|pending| self.post(pending));
        let (partition, entries) = (Arc::clone(&self.partition), self.slots.len());
        shared.notices.push(Notice::Restored { partition, entries });
        if self.standing.is_paused() {
            self.announce_pause(shared);
        }
    }
}
