//! Takes in the dead letters of another system, each once.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::Shard;
use super::slots::{Place, Slot, SlotRef};
use super::tally::Second;
use crate::engine::Shared;
use crate::ledger::{Command, Key, Order, Record};
use crate::model::{Millis, Then};

/// A receipt grows to about this many letters, so that small imports cannot fill a ledger.
const RECEIPT: usize = 2_000;

/// Imported letters, by their identity.
#[derive(Default)]
pub(super) struct Adopted {
    /// The slot of one that has finished is stale.
    pub open: HashMap<u128, SlotRef>,
    /// Those that any receipt names.
    ever: HashSet<u128>,
    /// The receipt that was written last, and its id.
    latest: Option<(u64, Vec<u128>)>,
}

impl Adopted {
    pub fn restore(&mut self, id: u64, identities: Vec<u128>) {
        self.ever.extend(&identities);
        self.latest = Some((id, identities));
    }

    /// The record that adds `new` to the latest receipt, or to a fresh one with the id `spare`.
    fn receipt(&mut self, new: Vec<u128>, spare: u64, at: Millis) -> Record {
        self.latest.take_if(|(_, identities)| identities.len() >= RECEIPT);
        let (id, identities) = self.latest.get_or_insert((spare, Vec::new()));
        identities.extend(new);
        let command = Command { at, order: Order::Receipt { identities: identities.clone() } };
        Record { key: Key::Command(*id), value: Some(command.encode()) }
    }
}

impl Shard {
    /// Adds the new ones of `entries` as dead letters that hold no key, and says how many.
    ///
    /// The entries are stored first, then their receipt, and then `command` is removed. Where a
    /// checkpoint is not atomic, the next owner thus finds the command and does what is missing.
    pub(super) fn adopt(
        &mut self,
        command: u64,
        entries: &[Bytes],
        again: bool,
        now: Millis,
        shared: &mut Shared,
    ) -> usize {
        let (mut count, mut new) = (0, Vec::new());
        for value in entries {
            let mut entry = match self.decode(value, shared) {
                Ok(entry) => entry,
                Err(error) => {
                    self.break_down(format!("an imported letter cannot be read: {error}"), shared);
                    break;
                }
            };
            let identity = entry.identity();
            let is_new = self.adopted.ever.insert(identity);
            new.extend(is_new.then_some(identity));
            let is_open = self.adopted.open.get(&identity).is_some_and(|&at| self.slots.holds(at));
            if is_open {
                self.cut.closes_import = true;
                self.cut.touch_now();
            }
            if is_open || !(is_new || again) {
                continue;
            }
            // After a restart `next_seq` knows nothing of the finished messages below the cut.
            let seq = self.inflow.next_seq.max(self.cut.offset);
            (entry.seq, self.inflow.next_seq) = (seq, seq + 1);
            // An ejection takes all entries up to one that it saw, so none may appear below it later.
            self.cut.hurry_past(seq);
            let (died, origin) =
                (entry.death().map_or(0, |death| death.at), Second::origin(&entry));
            // A lane of its own keeps it out of its key's line until it is redriven.
            let lane = self.lanes.join(None);
            let slot = Slot::new(seq, Place::Memory(shared.spares.fill(entry)));
            let id = self.slots.insert(Slot { lane: Some(lane), tried: true, stuck: true, ..slot });
            self.slots.store(id, origin);
            self.bury(id, Then::Continue, died, shared);
            self.changed(id);
            self.adopted.open.insert(identity, self.slots.reference(id));
            count += 1;
        }
        if !new.is_empty() {
            // An id that follows from the command's, so a repeat replaces its receipt.
            self.cut.append(self.adopted.receipt(new, !command, now));
        }
        count
    }
}
