//! Carries out operators' commands.

use std::sync::Arc;

use bytes::Bytes;

use super::Shard;
use super::outcome::put_in;
use super::slots::{SlotId, Step};
use crate::engine::{Notice, Shared};
use crate::ledger::{Key, Order, State, Target};
use crate::model::Millis;

impl Shard {
    /// Takes commands in order, for as long as the next checkpoint has room for their effects.
    pub fn obey(&mut self, now: Millis, shared: &mut Shared) {
        while self.is_active()
            && self.cut.has_room(shared)
            && let Some((id, command)) = self.commands.pop_front()
        {
            let partition = Arc::clone(&self.partition);
            let notice = match command.order {
                Order::Redrive { targets, body } => {
                    let count = self.for_each(targets, shared, |shard, id, shared| {
                        shard.redrive(id, body.clone(), now, shared)
                    });
                    Notice::Redriven { partition, count }
                }
                Order::Discard { targets } => {
                    let count = self.for_each(targets, shared, |shard, id, shared| {
                        shard.finish(id, shared);
                        Some(())
                    });
                    Notice::Discarded { partition, count }
                }
            };
            shared.notices.push(notice);
            // A shard that broke down midway leaves the command to its next owner.
            if self.broken.is_none() {
                self.cut.remove(Key::Command(id));
            }
        }
    }

    /// Applies `action` to the targets that are still the dead letters that the operator saw.
    fn for_each(
        &mut self,
        targets: Vec<Target>,
        shared: &mut Shared,
        action: impl Fn(&mut Self, SlotId, &mut Shared) -> Option<()>,
    ) -> usize {
        let apply = |target: Target| {
            let id = *self.dead.get(&target.seq)?;
            (Target::from(&self.peek(id, shared)?) == target).then(|| action(self, id, shared))?
        };
        targets.into_iter().filter_map(apply).count()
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
