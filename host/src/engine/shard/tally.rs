//! Figures for operators, kept up as entries come and go, so that reporting never scans a ledger.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::slots::SlotId;
use crate::ledger::Entry;
use crate::model::Millis;

/// A moment, to the second. 0 is unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Second(u32);

impl Second {
    pub fn at(moment: Millis) -> Self {
        Self(u32::try_from(moment / 1000).unwrap_or(u32::MAX))
    }

    /// When a message was published or, if it does not say, when it first failed.
    pub fn origin(entry: &Entry) -> Self {
        let failed = || Some(entry.history.as_ref()?.failures.first()?.at);
        entry.message.timestamp().or_else(failed).map(Self::at).unwrap_or_default()
    }
}

/// A bag of moments that knows its earliest.
#[derive(Default)]
pub(super) struct Moments(BTreeMap<Second, u32>);

impl Moments {
    pub fn add(&mut self, moment: Second) {
        if moment.0 > 0 {
            *self.0.entry(moment).or_default() += 1;
        }
    }

    pub fn remove(&mut self, moment: Second) {
        match self.0.get_mut(&moment) {
            Some(1) => drop(self.0.remove(&moment)),
            Some(count) => *count -= 1,
            None => {}
        }
    }

    pub fn earliest(&self) -> Option<Millis> {
        self.0.keys().next().map(|second| Millis::from(second.0) * 1000)
    }
}

/// Dead letters by sequence number.
#[derive(Default)]
pub(super) struct Dead {
    letters: HashMap<u64, DeadLetter>,
    pub died: Moments,
    /// How many of them hold a key.
    pub parking: usize,
}

struct DeadLetter {
    id: SlotId,
    died: Second,
    parks: bool,
}

impl Dead {
    pub fn len(&self) -> usize {
        self.letters.len()
    }

    pub fn get(&self, seq: &u64) -> Option<&SlotId> {
        self.letters.get(seq).map(|letter| &letter.id)
    }

    pub fn insert(&mut self, seq: u64, id: SlotId, died: Millis, parks: bool) {
        let died = Second::at(died);
        self.died.add(died);
        self.parking += usize::from(parks);
        self.letters.insert(seq, DeadLetter { id, died, parks });
    }

    pub fn remove(&mut self, seq: &u64) -> Option<SlotId> {
        let DeadLetter { id, died, parks } = self.letters.remove(seq)?;
        self.died.remove(died);
        self.parking -= usize::from(parks);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_death_and_the_parked_keys_follow_removals() {
        let mut dead = Dead::default();
        dead.insert(1, 0, 5_200, true);
        dead.insert(2, 1, 5_900, false);
        dead.insert(3, 2, 9_000, true);
        let mut after_removing = |seq| {
            dead.remove(&seq);
            (dead.died.earliest(), dead.parking)
        };
        assert_eq!(after_removing(1), (Some(5_000), 1));
        assert_eq!(after_removing(1), (Some(5_000), 1));
        assert_eq!(after_removing(2), (Some(9_000), 1));
        assert_eq!(after_removing(3), (None, 0));
    }
}
