//! A line of messages for each key that has any. Healthy keys come and go with every message, so
//! lanes are recycled with their buffers.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use smallvec::SmallVec;

use super::slots::SlotId;

pub(super) type LaneId = u32;

/// A recycled lane keeps buffers up to this many items.
const KEEP: usize = 64;

#[derive(Default)]
pub(super) struct Lane {
    /// Inline, as comparing it would otherwise wait for memory.
    key: SmallVec<[u8; 40]>,
    /// `None` for a message without a key, which has a lane to itself.
    hash: Option<u64>,
    /// In sequence order.
    pub line: VecDeque<SlotId>,
    /// Dead letters, redriven or not, that a newer success closes. In sequence order.
    pub supersedable: VecDeque<SlotId>,
    /// Calls running for this key: this lease's one, or orphans of earlier leases.
    pub calls: u32,
    /// For each kind of head, whether it is in a ready queue of that kind.
    pub queued: [bool; 3],
}

impl Lane {
    pub fn key(&self) -> Option<&[u8]> {
        self.hash.map(|_| &*self.key)
    }

    pub fn head(&self) -> Option<SlotId> {
        self.line.front().copied()
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    lanes: Vec<Lane>,
    spare: Vec<LaneId>,
    by_key: HashTable<LaneId>,
    hasher: RandomState,
}

impl Lanes {
    /// The key's lane, which is opened if need be.
    pub fn join(&mut self, key: Option<&[u8]>) -> LaneId {
        let Self { lanes, spare, by_key, hasher } = self;
        let Some(key) = key else { return open(lanes, spare) };
        let hash = hasher.hash_one(key);
        let same = |&id: &LaneId| *lanes[id as usize].key == *key;
        match by_key.entry(hash, same, |&id| lanes[id as usize].hash.unwrap_or_default()) {
            Entry::Occupied(found) => *found.get(),
            Entry::Vacant(vacant) => {
                let id = *vacant.insert(open(lanes, spare)).get();
                lanes[id as usize].key.extend_from_slice(key);
                lanes[id as usize].hash = Some(hash);
                id
            }
        }
    }

    /// Recycles a lane if nothing refers to it.
    pub fn close_if_idle(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id as usize];
        let queued = lane.queued.contains(&true);
        if lane.calls > 0 || queued || !lane.line.is_empty() || !lane.supersedable.is_empty() {
            return;
        }
        if let Some(hash) = lane.hash.take()
            && let Ok(entry) = self.by_key.find_entry(hash, |&other| other == id)
        {
            entry.remove();
        }
        lane.key.clear();
        if lane.line.capacity().max(lane.supersedable.capacity()).max(lane.key.capacity()) > KEEP {
            *lane = Lane::default();
        }
        self.spare.push(id);
    }

    /// Stands for a key where a rare collision does no harm.
    pub fn fingerprint(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }
}

fn open(lanes: &mut Vec<Lane>, spare: &mut Vec<LaneId>) -> LaneId {
    spare.pop().unwrap_or_else(|| {
        lanes.push(Lane::default());
        (lanes.len() - 1) as LaneId
    })
}

impl Index<LaneId> for Lanes {
    type Output = Lane;

    fn index(&self, id: LaneId) -> &Lane {
        &self.lanes[id as usize]
    }
}

impl IndexMut<LaneId> for Lanes {
    fn index_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id as usize]
    }
}
