//! Ledger records as Kafka stores them. A topic limits a record's size, and a message that arrived
//! compressed can have any size, so a large entry is written in pieces.
//!
//! The pieces have the keys `entry/7/0`, `entry/7/1` and so on. `entry/7` follows them in the same
//! transaction, and holds `SEAL` and the SHA-256 of their bytes.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use sha2::{Digest, Sha256};

use crate::ledger::{FormatError, Key, Record};

/// The most bytes in one record of an entry.
pub(super) const PIECE: usize = 512 << 10;
/// A byte that starts no other value, and this format's version.
const SEAL: [u8; 2] = [0, 1];

/// A Kafka record's key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Name {
    Whole(Key),
    Piece { seq: u64, index: u32 },
    Voucher,
}

impl Name {
    pub fn parse(text: &[u8]) -> Result<Self, FormatError> {
        let piece = || {
            let (entry, index) = std::str::from_utf8(text).ok()?.rsplit_once('/')?;
            let Ok(Key::Entry(seq)) = Key::parse(entry.as_bytes()) else { return None };
            Some(Self::Piece { seq, index: index.parse().ok()? })
        };
        let voucher = (text == b"voucher").then_some(Self::Voucher);
        Key::parse(text).map(Self::Whole).or_else(|error| voucher.or_else(piece).ok_or(error))
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Whole(key) => key.fmt(f),
            Self::Piece { seq, index } => write!(f, "{}/{index}", Key::Entry(seq)),
            Self::Voucher => f.write_str("voucher"),
        }
    }
}

pub(super) type Stored = (Name, Option<Bytes>);

/// Remembers which pieces one partition holds, so that none outlives its entry.
#[derive(Default)]
pub(super) struct Splitter(Mutex<HashMap<u64, u32>>);

impl Splitter {
    /// Takes note of a record that a restore has read.
    pub fn note(&self, name: Name, has_value: bool) {
        match name {
            Name::Piece { seq, index } if has_value => {
                let mut counts = self.counts();
                let count = counts.entry(seq).or_default();
                *count = index.saturating_add(1).max(*count);
            }
            // Pieces are removed from some index upwards, all in one transaction.
            Name::Piece { seq, index: 0 } => drop(self.counts().remove(&seq)),
            _ => {}
        }
    }

    /// What to write for a checkpoint's records.
    pub fn split(&self, records: Vec<Record>) -> Vec<Stored> {
        let (mut counts, mut stored) = (self.counts(), Vec::with_capacity(records.len()));
        for Record { key, mut value } in records {
            let Key::Entry(seq) = key else {
                stored.push((Name::Whole(key), value));
                continue;
            };
            let before = counts.remove(&seq).unwrap_or(0);
            let mut count = 0;
            if let Some(large) = value.as_mut().filter(|value| value.len() > PIECE) {
                for piece in large.chunks(PIECE) {
                    stored.push((Name::Piece { seq, index: count }, Some(large.slice_ref(piece))));
                    count += 1;
                }
                counts.insert(seq, count);
                *large = seal(large).into();
            }
            stored.push((Name::Whole(key), value));
            stored.extend((count..before).map(|index| (Name::Piece { seq, index }, None)));
        }
        stored
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<u64, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn seal(value: &[u8]) -> Vec<u8> {
    [&SEAL[..], &Sha256::digest(value)].concat()
}

/// Puts one partition's entries together again as its records are read.
#[derive(Default)]
pub(super) struct Joiner {
    pieces: Vec<u8>,
    /// Entries whose latest seal so far has lost its pieces. Compaction does that to an old seal
    /// just before it removes the seal as well, so a later record must replace each of them.
    torn: HashSet<Key>,
}

impl Joiner {
    /// Gives a record once it is whole.
    pub fn join(&mut self, name: Name, value: Option<&[u8]>) -> Option<Record> {
        let key = match name {
            Name::Whole(key) => key,
            Name::Voucher => return None,
            Name::Piece { index, .. } => {
                if index == 0 {
                    self.pieces.clear();
                }
                self.pieces.extend_from_slice(value?);
                return None;
            }
        };
        self.torn.remove(&key);
        let Some(found) = value.filter(|value| value.starts_with(&SEAL)) else {
            return Some(Record { key, value: value.map(Bytes::copy_from_slice) });
        };
        let whole = std::mem::take(&mut self.pieces);
        if found != seal(&whole) {
            self.torn.insert(key);
            return None;
        }
        Some(Record { key, value: Some(whole.into_boxed_slice().into()) })
    }

    /// Call it at the ledger's end.
    pub fn finish(&self) -> anyhow::Result<()> {
        match self.torn.iter().min() {
            Some(key) => anyhow::bail!("the pieces of {key} are missing or damaged"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mutate::fuzz;

    fn write(seq: u64, size: usize, random: &mut fastrand::Rng) -> Record {
        let mut value = vec![0; size];
        value.chunks_mut(4096).for_each(|page| page[0] = random.u8(1..));
        Record { key: Key::Entry(seq), value: (size > 0).then(|| value.into()) }
    }

    /// As the cleaner leaves a log when it has looked at the first `end` records.
    fn compact(log: &[Stored], end: usize) -> impl Iterator<Item = &Stored> {
        let replaced = move |at: usize| log[..end].iter().skip(at + 1).any(|it| it.0 == log[at].0);
        log.iter().enumerate().filter(move |(at, _)| !replaced(*at)).map(|(_, stored)| stored)
    }

    #[test]
    fn entries_survive_any_compaction_and_leave_no_piece_behind() {
        for seed in 0..12 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (splitter, mut log, mut wanted) = (Splitter::default(), vec![], HashMap::default());
            for _ in 0..8 {
                let size = random.choice([0, 9, PIECE, PIECE + 1, 2 * PIECE + 7]).unwrap();
                let record = write(random.u64(..2), size, &mut random);
                wanted.insert(record.key, record.value.clone());
                log.extend(splitter.split(vec![record]));
            }

            let (mut joiner, mut found) = (Joiner::default(), HashMap::default());
            let successor = Splitter::default();
            for (name, value) in compact(&log, random.usize(..=log.len())) {
                assert!(value.as_ref().is_none_or(|value| value.len() <= PIECE));
                let name = Name::parse(name.to_string().as_bytes()).unwrap();
                successor.note(name, value.is_some());
                found.extend(joiner.join(name, value.as_deref()).map(|it| (it.key, it.value)));
            }
            joiner.finish().unwrap();
            assert!(found == wanted, "seed {seed}");

            log.extend(successor.split((0..2).map(|seq| write(seq, 0, &mut random)).collect()));
            assert!(compact(&log, log.len()).all(|(_, value)| value.is_none()), "seed {seed}");
        }
    }

    #[test]
    fn an_entry_that_has_lost_a_piece_is_never_skipped() {
        let record = write(7, 2 * PIECE, &mut fastrand::Rng::with_seed(1));
        let mut joiner = Joiner::default();
        for (name, value) in &Splitter::default().split(vec![record])[1..] {
            assert_eq!(joiner.join(*name, value.as_deref()), None);
        }
        assert!(joiner.finish().unwrap_err().to_string().contains("entry/7"));
    }

    #[test]
    fn fuzz_damaged_pieces_give_the_whole_entry_or_an_error() {
        let (first, second) = (seal(b"abc"), seal(b"xyz"));
        let log: [(&str, &[u8]); 9] = [
            ("voucher", b"retake/1 7 9 id"),
            ("entry/7/0", b"ab"),
            ("entry/7/1", b"c"),
            ("entry/7", &first),
            ("command/3", b"\x01plain"),
            ("entry/8/0", b"xyz"),
            ("entry/8", &second),
            ("entry/8/1", b""),
            ("status", b"\x01plain"),
        ];
        fuzz(|mutator| {
            // For each key, whether its latest record was given out.
            let (mut joiner, mut given) = (Joiner::default(), HashMap::default());
            for (name, value) in log.repeat(2) {
                let (name, value) = (mutator.rarely(name.as_bytes()), mutator.rarely(value));
                let Ok(name) = Name::parse(&name) else { continue };
                assert_eq!(Name::parse(name.to_string().as_bytes()), Ok(name));
                let value = (!value.is_empty()).then_some(&value[..]);
                let record = joiner.join(name, value);
                let Name::Whole(key) = name else {
                    assert_eq!(record, None);
                    continue;
                };
                let wanted = match value {
                    Some(value) if value == first => Some(&b"abc"[..]),
                    Some(value) if value == second => Some(&b"xyz"[..]),
                    other => other,
                };
                let sealed = value.is_some_and(|value| value.starts_with(&SEAL));
                given.insert(key, record.is_some());
                match record {
                    Some(record) => {
                        assert_eq!((record.key, record.value.as_deref()), (key, wanted));
                        assert!(!sealed || wanted != value, "a damaged seal passed for an entry");
                    }
                    None => assert!(sealed),
                }
            }
            assert_eq!(joiner.finish().is_ok(), given.values().all(|&given| given));
        });
    }

    #[test]
    fn the_first_format_stays_readable() {
        let seal = b"\0\x01\xba\x78\x16\xbf\x8f\x01\xcf\xea\x41\x41\x40\xde\x5d\xae\x22\x23\
            \xb0\x03\x61\xa3\x96\x17\x7a\x9c\xb4\x10\xff\x61\xf2\x00\x15\xad";
        let mut joiner = Joiner::default();
        let stored = [("entry/7/0", &b"ab"[..]), ("entry/7/1", b"c"), ("entry/7", seal)];
        let read = stored.iter().filter_map(|(name, value)| {
            joiner.join(Name::parse(name.as_bytes()).unwrap(), Some(value))
        });
        assert!(read.eq([Record { key: Key::Entry(7), value: Some("abc".into()) }]));
    }
}
