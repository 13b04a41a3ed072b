//! A ledger's live records, folded from its queue, and the deliveries that keep them there.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::wire::{Arrival, Id, Note};
use crate::ledger::{Key, Record, Shelf, Status, Ticket};

/// The size at which a page, or a batch of renewals, ends.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_RECORDS: usize = 1_000;
/// Entries sort before every other kind of key.
const NOT_ENTRIES: (Bound<Key>, Bound<Key>) =
    (Bound::Excluded(Key::Entry(u64::MAX)), Bound::Unbounded);

struct Held<T> {
    id: Id,
    tags: Vec<u64>,
    renew_at: Instant,
    value: T,
}

/// The key that the next page follows, if there is a next page.
pub type Cursor = Option<Option<Key>>;

pub struct Holdings {
    records: BTreeMap<Key, Held<Ticket>>,
    founded: Option<Held<u64>>,
    /// A renewal or a reader needs the value again, and the queue will not give it twice.
    shelf: Box<dyn Shelf>,
    entries: usize,
    deliveries: usize,
}

impl Holdings {
    pub fn new(shelf: Box<dyn Shelf>) -> Self {
        Self { records: BTreeMap::new(), founded: None, shelf, entries: 0, deliveries: 0 }
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    /// The deliveries that hold records.
    pub fn deliveries(&self) -> usize {
        self.deliveries
    }

    pub fn deliveries_of(&self, key: &Key) -> usize {
        self.records.get(key).map_or(0, |held| held.tags.len())
    }

    pub fn has_entry(&self, seq: u64) -> bool {
        self.records.contains_key(&Key::Entry(seq))
    }

    /// Above every entry that it holds or has held.
    pub fn next_seq(&self) -> Result<u64> {
        let status = self.records.get(&Key::Status).map(|held| self.value(held)).transpose()?;
        // The engine reports a status that cannot be read, and then takes no message.
        let removed = status.and_then(|it| Status::decode(&it).ok()).map_or(0, |it| it.next_seq);
        Ok(match self.records.range(Key::Entry(0)..=Key::Entry(u64::MAX)).next_back() {
            Some((&Key::Entry(seq), _)) => removed.max(seq.saturating_add(1)),
            _ => removed,
        })
    }

    /// Lower sequence numbers belong to an earlier ledger of the same name.
    pub fn founded(&self) -> Option<u64> {
        self.founded.as_ref().map(|held| held.value)
    }

    /// Takes in a note, and gives the deliveries that are no longer needed, in the order in which
    /// to acknowledge them: a removal must outlast what it removes.
    pub fn apply(
        &mut self,
        arrival: &Arrival,
        renew_at: Instant,
        restored: bool,
    ) -> Result<Vec<u64>> {
        let (id, tags) = (arrival.id, arrival.tags.clone());
        let (key, value) = match &arrival.note {
            Note::Put { key, value } | Note::Append { key, value: Some(value) } => {
                (parse(key)?, value)
            }
            Note::Renew { key, value, of } => {
                let key = parse(key)?;
                // In a restore the original is usually gone, because this copy replaced it.
                if self.records.get(&key).map_or(restored, |held| held.id != *of) {
                    return Ok(tags);
                }
                (key, value)
            }
            Note::Remove { keys } => return self.remove(keys, tags),
            Note::Append { key, value: None } => {
                return self.remove(std::slice::from_ref(key), tags);
            }
            &Note::Founded { seq } => {
                let old = self.founded.replace(Held { id, tags, renew_at, value: seq });
                return Ok(old.map(|old| old.tags).unwrap_or_default());
            }
            _ => return Ok(tags),
        };
        let again = self.records.get(&key).is_some_and(|held| held.id == id);
        ensure!(!again, "the broker took back the ledger, and delivered {key} again");
        let spent = self.release(key);
        self.entries += usize::from(matches!(key, Key::Entry(_)));
        self.deliveries += tags.len();
        self.records.insert(key, Held { id, tags, renew_at, value: self.shelf.put(value.clone()) });
        Ok(spent)
    }

    fn remove(&mut self, keys: &[String], own: Vec<u64>) -> Result<Vec<u64>> {
        let mut spent = Vec::new();
        for key in keys {
            spent.extend(self.release(parse(key)?));
        }
        spent.extend(own);
        Ok(spent)
    }

    fn release(&mut self, key: Key) -> Vec<u64> {
        let Some(held) = self.records.remove(&key) else { return Vec::new() };
        self.shelf.free(held.value);
        self.entries -= usize::from(matches!(key, Key::Entry(_)));
        self.deliveries -= held.tags.len();
        held.tags
    }

    /// The records that follow `after`, and whether they are the last. Entries come in key order,
    /// and then all else.
    pub fn page(&self, after: Option<Key>) -> Result<(Vec<(Key, Bytes)>, bool)> {
        let rest = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let entries =
            || self.records.range(rest).take_while(|(key, _)| matches!(key, Key::Entry(_)));
        let mut page = self.load(entries())?;
        if entries().nth(page.len()).is_some() {
            return Ok((page, false));
        }
        let others = self.others();
        // Commands leave from the front, so if that one has gone, start again.
        let from = others.iter().position(|(key, _)| Some(**key) == after).map_or(0, |at| at + 1);
        let more = self.load(others[from..].iter().copied())?;
        let last = from + more.len() == others.len();
        page.extend(more);
        Ok((page, last))
    }

    /// The page at `cursor`, which moves on to the next one, or to `None` after the last.
    pub fn turn(&self, cursor: &mut Cursor) -> Result<Option<Vec<Record>>> {
        let Some(after) = cursor.take() else { return Ok(None) };
        let (page, last) = self.page(after)?;
        *cursor = page.last().filter(|_| !last).map(|&(key, _)| Some(key));
        Ok(Some(page.into_iter().map(|(key, value)| Record { key, value: Some(value) }).collect()))
    }

    /// Every record that is not an entry, with the commands last and in the queue's order. The
    /// rest are rewritten often, which must not move them past a reader's cursor.
    fn others(&self) -> Vec<(&Key, &Held<Ticket>)> {
        let mut all: Vec<_> = self.records.range(NOT_ENTRIES).collect();
        all.sort_by_key(|&(key, held)| held.tags.last().filter(|_| matches!(key, Key::Command(_))));
        all
    }

    fn value(&self, held: &Held<Ticket>) -> Result<Bytes> {
        self.shelf.get(held.value).context("cannot read the ledger's cache")
    }

    /// Fresh copies of some of the records that are due for one.
    pub fn renewals(&self, now: Instant) -> Result<Vec<Note>> {
        let is_due = |(_, held): &(&Key, &Held<Ticket>)| held.renew_at <= now;
        // Commands run in the queue's order, so they are renewed together.
        let due = match self.records.range(NOT_ENTRIES).any(|record| is_due(&record)) {
            true => {
                let all = self.others().into_iter();
                all.map(|(&key, held)| Ok((key, self.value(held)?))).collect::<Result<_>>()?
            }
            false => self.load(self.records.iter().filter(is_due))?,
        };
        let renew = |(key, value): (Key, Bytes)| Note::Renew {
            key: key.to_string(),
            value,
            of: self.records[&key].id,
        };
        let founded = self.founded.iter().filter(|held| held.renew_at <= now);
        let founded = founded.map(|held| Note::Founded { seq: held.value });
        Ok(founded.chain(due.into_iter().map(renew)).collect())
    }

    fn load<'a>(
        &self,
        records: impl Iterator<Item = (&'a Key, &'a Held<Ticket>)>,
    ) -> Result<Vec<(Key, Bytes)>> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (&key, held) in records.take(PAGE_RECORDS) {
            let value = self.value(held)?;
            bytes += value.len();
            page.push((key, value));
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }
}

pub fn parse(key: &str) -> Result<Key> {
    Ok(Key::parse(key.as_bytes())?)
}
