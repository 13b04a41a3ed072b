//! One partition through all its owners: nothing is lost, and no key skips or ends stale.

use std::collections::{BTreeMap, BTreeSet};

use retake::internals::ledger::Lease;

use super::facts::{Change, Delivery, IMPORTED, Row};
use super::{Verdict, require};

/// Messages go by their position in the partition.
#[derive(Default)]
pub struct Stream {
    pub owner: Option<Lease>,
    /// A crash, a lost lease, an abandoned call or a rewind has happened.
    pub may_repeat: bool,
    pub unread: usize,
    /// By an operator.
    pub paused: bool,
    pub ledger: BTreeMap<u64, Row>,
    pub receipts: BTreeSet<u128>,
    pub positions: BTreeMap<Delivery, usize>,
    published: usize,
    messages: BTreeMap<usize, Fate>,
    keys: BTreeMap<u32, Key>,
}

#[derive(Default)]
struct Fate {
    line: Option<u32>,
    /// Ledger entries that hold it.
    entries: usize,
    finished: bool,
    /// It has been a dead letter that lets its successors go on.
    aside: bool,
    /// A policy has let its successors go on for good, so a redrive is stale by choice.
    continued: bool,
    /// An older message has succeeded after it did, so it has to be settled again.
    overwritten: bool,
    /// An operator or a policy has dropped a copy of it, which may be the repeat that would have
    /// settled it.
    erased: bool,
}

#[derive(Default)]
struct Key {
    unfinished: BTreeSet<usize>,
    /// Unfinished, and never a dead letter that steps aside.
    blocking: BTreeSet<usize>,
    succeeded: BTreeSet<usize>,
    /// Overwritten by this owner's repeat, which must not pass over them.
    owed: BTreeSet<usize>,
}

impl Stream {
    pub fn publish(&mut self, line: Option<u32>) {
        self.add(self.published, line);
        self.published += 1;
    }

    /// A new owner may resume a key from any point that it had reached.
    pub fn grant(&mut self, lease: Lease) {
        self.owner = Some(lease);
        self.keys.values_mut().for_each(|key| key.owed.clear());
    }

    pub fn offer(&mut self, number: usize, line: Option<u32>) {
        self.add(IMPORTED + number, line);
        self.positions.insert((IMPORTED + number) as Delivery, IMPORTED + number);
    }

    fn add(&mut self, position: usize, line: Option<u32>) {
        if let Some(line) = line {
            let key = self.keys.entry(line).or_default();
            key.unfinished.insert(position);
            key.blocking.insert(position);
        }
        self.messages.insert(position, Fate { line, ..Fate::default() });
    }

    fn fate(&mut self, position: usize) -> &mut Fate {
        self.messages.get_mut(&position).expect("it was published or offered")
    }

    pub fn published(&self) -> usize {
        self.published
    }

    pub fn line(&self, position: usize) -> Option<u32> {
        self.messages[&position].line
    }

    fn key(&mut self, position: usize) -> Option<&mut Key> {
        self.keys.get_mut(&self.messages[&position].line?)
    }

    pub fn called(&mut self, position: usize, by: Lease) -> Verdict {
        let repeats = self.messages[&position].finished && !self.may_repeat;
        require!(!repeats, NoDuplicates, "message {position} runs again after only clean stops");
        let first = self.key(position).and_then(|key| key.blocking.first().copied());
        let skipped = first.filter(|&first| first < position);
        require!(skipped.is_none(), KeyOrder, "message {position} runs before {skipped:?}");
        // A letter that has stepped aside runs whenever it is redriven.
        let in_line = self.owner == Some(by) && !self.messages[&position].aside;
        let owed = self.key(position).and_then(|key| key.owed.range(..position).next().copied());
        require!(!in_line || owed.is_none(), KeyOrder, "a repeat skips {owed:?} for {position}");
        Ok(())
    }

    /// A success that the owner has heard of. Those of a dead owner may land at any time.
    pub fn applied(&mut self, position: usize) {
        let continued = self.messages[&position].continued;
        let Some(key) = self.key(position).filter(|_| !continued) else { return };
        key.succeeded.insert(position);
        for newer in key.succeeded.split_off(&(position + 1)) {
            let fate = self.fate(newer);
            fate.overwritten = true;
            if !fate.erased && !fate.aside {
                self.key(newer).expect("it has one").owed.insert(newer);
            }
        }
    }

    pub fn finish(&mut self, position: usize, by: Lease) {
        self.fate(position).finished = true;
        let by_owner = self.owner == Some(by);
        self.fate(position).overwritten &= !by_owner;
        if let Some(key) = self.key(position) {
            // A repeat that is dropped on purpose takes the place of its earlier success.
            key.succeeded.remove(&position);
            key.unfinished.remove(&position);
            key.owed.remove(&position);
            key.blocking.remove(&position);
        }
    }

    pub fn erase(&mut self, position: usize, by: Lease) {
        self.fate(position).erased = true;
        self.finish(position, by);
    }

    /// After a rewind, an earlier copy may still be in the ledger, and run when this one is gone.
    pub fn discard(&mut self, position: usize, by: Lease, was_stored: bool) {
        let fate = self.fate(position);
        fate.erased |= fate.entries > usize::from(was_stored);
        self.finish(position, by);
    }

    pub fn step_aside(&mut self, position: usize, for_good: bool) {
        let fate = self.fate(position);
        (fate.aside, fate.continued) = (true, fate.continued || for_good);
        if let Some(key) = self.key(position) {
            key.owed.remove(&position);
            key.blocking.remove(&position);
        }
    }

    pub fn rewind(&mut self, unread: usize) {
        (self.unread, self.may_repeat) = (unread, true);
    }

    pub fn land(&mut self, changes: Vec<Change>, unread: usize) -> Verdict {
        let mut left: Vec<_> = (self.unread..unread).collect();
        let mut written = Vec::new();
        self.unread = unread;
        for change in changes {
            let (seq, row) = match change {
                Change::Entry(seq, row) => (seq, row),
                Change::Receipt(identities) => {
                    self.receipts.extend(identities);
                    continue;
                }
                Change::Paused(paused) => {
                    self.paused = paused;
                    continue;
                }
            };
            if let Some(old) = self.ledger.remove(&seq) {
                let position = self.positions[&old.sight.delivery];
                self.fate(position).entries -= 1;
                left.push(position);
            }
            if let Some(row) = row {
                let position = self.positions[&row.sight.delivery];
                self.fate(position).entries += 1;
                written.push(position);
                self.ledger.insert(seq, row);
            }
        }
        for position in left {
            let Fate { entries, finished, .. } = self.messages[&position];
            let kept = finished || entries > 0 || (unread..IMPORTED).contains(&position);
            require!(kept, NothingLost, "message {position} is unfinished, and is nowhere");
        }
        for position in written {
            let key = self.key(position);
            let before = key.and_then(|key| key.unfinished.range(..position).next_back().copied());
            let gap = before.filter(|&before| self.messages[&before].entries == 0);
            require!(gap.is_none(), Ledger, "message {position} is stored, and {gap:?} is not");
        }
        Ok(())
    }

    pub fn end(&self) -> Verdict {
        for (position, fate) in &self.messages {
            require!(fate.finished, Liveness, "message {position} never finished");
            let stale = fate.overwritten && !fate.erased;
            require!(!stale, KeyOrder, "a key ends on a message older than {position}");
        }
        require!(self.ledger.is_empty(), Liveness, "the ledger keeps {:?}", self.ledger);
        let unread = self.published - self.unread;
        require!(unread == 0, Liveness, "{unread} finished messages are still in the source");
        Ok(())
    }
}
