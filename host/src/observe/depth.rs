//! What this host's ledgers hold for each source, as metrics, warnings and the webhook report it.

use std::collections::BTreeMap;

use crate::engine::{PartitionStats, Stats};
use crate::model::Millis;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Depth {
    pub waiting: usize,
    pub parked: usize,
    pub dead: usize,
    pub parked_keys: usize,
    pub uncopied: usize,
    /// 0 when there is none.
    pub oldest_entry: Millis,
    /// 0 when there is none.
    pub oldest_dead: Millis,
    /// Of the fullest partition, from 0 to 1.
    pub fullness: f64,
}

impl Depth {
    /// The sources of which this host owns a partition.
    pub fn by_source(stats: &Stats) -> BTreeMap<&str, Self> {
        let mut depths = BTreeMap::<_, Self>::new();
        for each in &stats.partitions {
            depths.entry(&*each.partition.source).or_default().add(each, stats);
        }
        depths
    }

    pub fn entries(&self) -> usize {
        self.waiting + self.parked + self.dead
    }

    fn add(&mut self, each: &PartitionStats, stats: &Stats) {
        // Until then its entries are counted, but have no state.
        if !each.restored {
            return;
        }
        let age = |since: Option<Millis>| since.map_or(0, |since| stats.at.saturating_sub(since));
        let filled = if each.full { 1.0 } else { each.stored as f64 / stats.capacity as f64 };
        self.waiting += each.waiting;
        self.parked += each.stored.saturating_sub(each.waiting + each.dead);
        self.dead += each.dead;
        self.parked_keys += each.parked_keys;
        self.uncopied += each.uncopied;
        self.oldest_entry = self.oldest_entry.max(age(each.oldest_entry));
        self.oldest_dead = self.oldest_dead.max(age(each.oldest_death));
        self.fullness = self.fullness.max(filled.min(1.0));
    }
}
