//! Carries out operators' commands.

use std::sync::Arc;

use bytes::Bytes;

use super::Shard;
use super::outcome::put_in;
use super::slots::{SlotId, SlotRef, Step};
use crate::engine::circuit::Circuit;
use crate::engine::{Notice, Shared};
use crate::ledger::{Key, Order, Record, State, Target};
use crate::model::{Millis, Ordering};

impl Shard {
    /// Takes commands in order, for as long as the next checkpoint has room for their effects.
    pub fn obey(&mut self, now: Millis, circuit: &mut Circuit, shared: &mut Shared) {
        while self.is_active()
            && self.cut.has_room(shared)
            && (self.awaited.is_empty() || self.awaited.iter().any(|&slot| !self.is_running(slot)))
            && let Some((id, command)) = self
                .commands
                .pop_front_if(|(_, next)| !(self.cut.closes_import && changes_letters(&next.order)))
        {
            if !self.carry_out(id, &command.order, now, circuit, shared) {
                self.commands.push_front((id, command));
            } else if self.broken.is_none() {
                // A shard that broke down midway leaves the command to its next owner.
                self.cut.append(Record { key: Key::Command(id), value: None });
            }
        }
    }

    pub fn has_obeyed(&self) -> bool {
        self.commands.is_empty()
    }

    /// Says whether the order is complete.
    fn carry_out(
        &mut self,
        id: u64,
        order: &Order,
        now: Millis,
        circuit: &mut Circuit,
        shared: &mut Shared,
    ) -> bool {
        let partition = Arc::clone(&self.partition);
        match order {
            Order::Redrive { targets, body } => {
                let count = self.for_each(targets, shared, |shard, id, shared| {
                    shard.redrive(id, body.clone(), now, shared)
                });
                shared.notices.push(Notice::Redriven { partition, count });
            }
            Order::Discard { targets } => {
                let count = self.for_each(targets, shared, |shard, id, shared| {
                    shard.finish(id, shared);
                    Some(())
                });
                shared.notices.push(Notice::Discarded { partition, count });
            }
            Order::Import { entries, again } => {
                let count = self.adopt(id, entries, *again, now, shared);
                shared.notices.push(Notice::Imported { partition, count });
            }
            Order::Receipt { .. } => {}
            Order::Pause => self.set_paused(true, now, shared),
            Order::Resume => self.set_paused(false, now, shared),
            Order::RetryNow { seqs: None } => {
                self.wake_due(Millis::MAX);
                circuit.probe_now();
            }
            Order::RetryNow { seqs: Some(seqs) } => self.hasten(seqs, now),
            Order::Purge { seqs } => {
                let mut doomed = self.stored(|seq| seqs.binary_search(&seq).is_ok());
                // More of the key may have been parked since the operator looked.
                if shared.settings.ordering == Ordering::Key
                    && let Some(lane) = doomed.iter().find_map(|slot| self.slots[slot.id].lane)
                {
                    doomed.extend(self.lanes[lane].line.iter().map(|&id| self.slots.reference(id)));
                }
                return self.erase(doomed, shared);
            }
            Order::Eject { through } => {
                return self.erase(self.stored(|seq| seq <= *through), shared);
            }
        }
        true
    }

    fn hasten(&mut self, seqs: &[u64], now: Millis) {
        let named = |&(_, id): &(Millis, SlotId)| seqs.binary_search(&self.slots[id].seq).is_ok();
        let timers: Vec<_> = self.timers.extract_if(.., named).collect();
        timers.into_iter().for_each(|(_, id)| self.wait(id, now));
        self.wake_due(now);
    }

    fn stored(&self, named: impl Fn(u64) -> bool) -> Vec<SlotRef> {
        let slots = self.slots.iter().filter(|(_, slot)| slot.stored && named(slot.seq));
        slots.map(|(id, _)| self.slots.reference(id)).collect()
    }

    /// Finishes messages unhandled, and says whether all are gone. It stops short when the
    /// checkpoint is full, and leaves a running one until its call has ended.
    fn erase(&mut self, mut doomed: Vec<SlotRef>, shared: &mut Shared) -> bool {
        // Newest first: whatever blocks a key goes last, so a crash midway releases nothing.
        doomed.sort_unstable_by_key(|&slot| std::cmp::Reverse(slot));
        doomed.dedup();
        self.awaited.clear();
        let mut count = 0;
        for &slot in &doomed {
            if self.is_running(slot) {
                self.awaited.push(slot);
            } else if self.cut.has_room(shared) {
                self.finish(slot.id, shared);
                count += 1;
            }
        }
        if count > 0 {
            shared.notices.push(Notice::Erased { partition: Arc::clone(&self.partition), count });
        }
        count == doomed.len()
    }

    fn is_running(&self, slot: SlotRef) -> bool {
        self.slots.holds(slot) && matches!(self.slots[slot.id].step, Step::Running(_))
    }

    /// Applies `action` to the targets that are still the dead letters that the operator saw.
    fn for_each(
        &mut self,
        targets: &[Target],
        shared: &mut Shared,
        action: impl Fn(&mut Self, SlotId, &mut Shared) -> Option<()>,
    ) -> usize {
        let apply = |target: Target| {
            let id = *self.dead.get(&target.seq)?;
            (Target::from(&self.peek(id, shared)?) == target).then(|| action(self, id, shared))?
        };
        targets.iter().copied().filter_map(apply).count()
    }

    /// Puts a dead letter back in its lane, ahead of its successors, with fresh attempts.
    fn redrive(
        &mut self,
        id: SlotId,
        body: Option<Bytes>,
        now: Millis,
        shared: &mut Shared,
    ) -> Option<()> {
        self.load(id, shared)?;
        let slot = &mut self.slots[id];
        (slot.step, slot.tried) = (Step::Ready, false);
        self.dead.remove(&slot.seq);
        let (then, lane) = (slot.then, slot.lane);

        let entry = slot.entry();
        entry.state = State::Waiting { due: now };
        let history = entry.history.get_or_insert_default();
        history.redrives += 1;
        history.redriven_from = then;
        (history.attempts, history.first_failed_at, history.previous_delay) = (0, 0, 0);
        if body.is_some() {
            history.edited_body = body;
        }

        let key = shared.settings.ordering.lane(&entry.message);
        let lane = lane.unwrap_or_else(|| self.lanes.join(key));
        slot.lane = Some(lane);
        put_in(&mut self.lanes[lane].line, id, &self.slots);
        self.changed(id);
        self.wake(lane);
        Some(())
    }
}

fn changes_letters(order: &Order) -> bool {
    matches!(
        order,
        Order::Redrive { .. } | Order::Discard { .. } | Order::Purge { .. } | Order::Eject { .. }
    )
}
