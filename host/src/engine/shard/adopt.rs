//! Takes in the dead letters of another system.

use bytes::Bytes;

use super::Shard;
use super::slots::{Place, Slot};
use super::tally::Second;
use crate::engine::Shared;
use crate::model::Then;

impl Shard {
    /// Adds those of `entries` that it does not have, as dead letters that hold no key, and says
    /// how many. Where a checkpoint is not atomic, a crash can leave both them and their command.
    pub(super) fn adopt(&mut self, entries: &[Bytes], shared: &mut Shared) -> usize {
        let mut count = 0;
        for value in entries {
            let mut entry = match self.decode(value, shared) {
                Ok(entry) => entry,
                Err(error) => {
                    self.break_down(format!("an imported letter cannot be read: {error}"), shared);
                    break;
                }
            };
            let identity = entry.identity();
            if self.adopted.get(&identity).is_some_and(|&slot| self.slots.holds(slot)) {
                continue;
            }
            // After a restart `next_seq` knows nothing of the finished messages below the cut.
            let seq = self.inflow.next_seq.max(self.cut.offset);
            (entry.seq, self.inflow.next_seq) = (seq, seq + 1);
            let (died, origin) =
                (entry.death().map_or(0, |death| death.at), Second::origin(&entry));
            // A lane of its own keeps it out of its key's line until it is redriven.
            let lane = self.lanes.join(None);
            let slot = Slot::new(seq, Place::Memory(Box::new(entry)));
            let id = self.slots.insert(Slot { lane: Some(lane), tried: true, stuck: true, ..slot });
            self.slots.store(id, origin);
            self.bury(id, Then::Continue, died, shared);
            self.changed(id);
            self.adopted.insert(identity, self.slots.reference(id));
            count += 1;
        }
        count
    }
}
