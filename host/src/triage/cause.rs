//! Groups dead letters by their last error, with its ids and numbers masked.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::survey::{Row, oldest};
use super::view::Moment;
use super::{Filter, Triage};
use crate::ledger::Entry;
use crate::model::{ErrorKind, clip};

/// The most bytes of masked text that tell causes apart.
const TEXT: usize = 160;
/// Past this many causes, the text of new ones is left out, so that memory stays bounded.
const MAX_CAUSES: usize = 10_000;
const MASK: char = '#';

/// What the dead letters of one group have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Cause {
    pub source: String,
    pub class: String,
    pub kind: ErrorKind,
    pub status: Option<u16>,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The message, masked.
    pub error: String,
}

/// Dead letters with one cause.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Group {
    /// For `Filter::cause`; the same in every run.
    #[serde(rename = "cause")]
    pub id: String,
    pub count: usize,
    pub parked_keys: usize,
    pub parked_behind: usize,
    pub first_at: Moment,
    pub last_at: Moment,
    #[serde(flatten)]
    pub cause: Cause,
}

impl Cause {
    pub(super) fn of(entry: &Entry) -> Self {
        let mut cause = Self::default();
        cause.read(entry);
        cause
    }

    /// Reuses the buffers, as this runs for every letter.
    fn read(&mut self, entry: &Entry) {
        let error = entry.last_failure().map(|failure| &failure.error);
        entry.message.source().clone_into(&mut self.source);
        entry.death().map_or("", |death| &death.class).clone_into(&mut self.class);
        (self.kind, self.status) = error.map(|e| (e.kind, e.status)).unwrap_or_default();
        error.map_or("", |error| &error.type_name).clone_into(&mut self.type_name);
        mask(error.map_or("", |error| &error.message), entry.message.key(), &mut self.error);
    }

    pub(super) fn id(&self) -> String {
        let encoded = postcard::to_stdvec(self).expect("plain data always encodes");
        Sha256::digest(encoded)[..4].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// Replaces the key, each word that differs from one letter to the next, and each run of white
/// space. Words are ASCII, so that a number is found in a script that has no spaces.
pub(crate) fn mask(text: &str, key: Option<&[u8]>, out: &mut String) {
    let key = key.and_then(|key| str::from_utf8(key).ok()).filter(|key| !key.is_empty());
    out.clear();
    let mut rest = text.trim();
    while let Some(first) = rest.chars().next().filter(|_| out.len() < TEXT) {
        let (mut length, mut variable) = word(rest.as_bytes());
        if let Some(key) = key
            && key.len() >= length
            && rest.starts_with(key)
            && word(&rest.as_bytes()[key.len()..]).0 == 0
        {
            (length, variable) = (key.len(), true);
        }
        let (taken, after) = rest.split_at(length.max(first.len_utf8()));
        rest = after;
        if variable {
            // A list of ids, or a time of day, is one thing however long it is.
            let before = out.trim_end_matches([',', ':', '+', ' ']);
            if before.ends_with(MASK) && out.len() > before.len() {
                out.truncate(before.len());
            } else {
                out.push(MASK);
            }
        } else if !first.is_whitespace() {
            out.push_str(taken);
        } else if !out.ends_with(' ') {
            out.push(' ');
        }
    }
    out.truncate(clip(out, TEXT).len());
}

/// The length of the word that `text` starts with, and whether it has a digit, is an address, or
/// looks drawn at random.
fn word(text: &[u8]) -> (usize, bool) {
    let (mut length, mut marked, mut upper, mut lower, mut hex) = (0, false, 0, 0, 0);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'a'..=b'z' => lower += 1,
            b'A'..=b'Z' => upper += 1,
            b'0'..=b'9' | b'@' => marked = true,
            b'-' | b'_' => {}
            // A full stop is part of a word only if more follows.
            b'.' if at > 0 => continue,
            _ => break,
        }
        hex += usize::from(byte.is_ascii_hexdigit());
        length = at + 1;
    }
    let mixed_case = upper * 2 >= lower && lower * 4 >= upper && lower > 0;
    (length, marked || (length >= 6 && hex == length) || (length >= 12 && mixed_case))
}

/// Numbers the causes that a survey meets.
#[derive(Default)]
pub(super) struct Causes {
    all: Vec<Cause>,
    /// By a 64-bit hash, since comparing the texts took a sixth of the time.
    numbers: HashMap<u64, u32>,
    hasher: foldhash::quality::RandomState,
    scratch: Cause,
}

impl Causes {
    pub fn number(&mut self, entry: &Entry) -> u32 {
        let Self { all, numbers, hasher, scratch } = self;
        scratch.read(entry);
        if all.len() >= MAX_CAUSES && !numbers.contains_key(&hasher.hash_one(&*scratch)) {
            scratch.type_name.clear();
            "(too many different errors to list)".clone_into(&mut scratch.error);
        }
        *numbers.entry(hasher.hash_one(&*scratch)).or_insert_with(|| {
            all.push(scratch.clone());
            all.len() as u32 - 1
        })
    }

    /// Counts numbered letters into groups, the largest first.
    pub fn group<'a, T: 'a>(self, letters: impl Iterator<Item = (&'a Row<T>, u32)>) -> Vec<Group> {
        let empty = |cause: Cause| Group {
            id: cause.id(),
            count: 0,
            parked_keys: 0,
            parked_behind: 0,
            first_at: Moment(u64::MAX),
            last_at: Moment(0),
            cause,
        };
        let mut groups: Vec<_> = self.all.into_iter().map(empty).collect();
        for (row, number) in letters {
            let group = &mut groups[number as usize];
            group.count += 1;
            group.parked_keys += usize::from(row.holds_key());
            group.parked_behind += row.behind as usize;
            group.first_at.0 = group.first_at.0.min(row.died_at);
            group.last_at.0 = group.last_at.0.max(row.died_at);
        }
        groups.retain(|group| group.count > 0);
        groups.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.id.cmp(&b.id)));
        groups
    }
}

impl Triage {
    /// The matching dead letters by cause, the most common first.
    pub async fn stats(&self, filter: &Filter) -> Result<Vec<Group>> {
        let (scope, mut causes) = (self.scope(filter.source.as_deref()).await?, Causes::default());
        let pick = |entry: &Entry| Ok(filter.matches(entry).then(|| causes.number(entry)));
        let ledgers = self.survey(&scope, pick).await?;
        let letters = oldest(&ledgers, filter.limit).into_iter();
        Ok(causes.group(letters.map(|(_, row, &number)| (row, number))))
    }
}
