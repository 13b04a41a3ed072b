//! Groups dead letters by their last error, with its ids and numbers masked.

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

/// Replaces each word that differs from one letter to the next, and each run of white space.
pub(crate) fn mask(text: &str, key: Option<&[u8]>, out: &mut String) {
    let in_word = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | '@');
    out.clear();
    let mut rest = text.trim();
    while let Some(first) = rest.chars().next().filter(|_| out.len() < TEXT) {
        let word = rest[..rest.find(|c| !in_word(c)).unwrap_or(rest.len())].trim_end_matches('.');
        if word.is_empty() {
            let end = rest.len() - rest.trim_start_matches('.').len();
            let (mark, after) = rest.split_at(end.max(first.len_utf8()));
            out.push_str(if first.is_whitespace() { " " } else { mark });
            rest = if first.is_whitespace() { after.trim_start() } else { after };
            continue;
        }
        rest = &rest[word.len()..];
        if key != Some(word.as_bytes()) && !is_variable(word) {
            out.push_str(word);
            continue;
        }
        // A list of ids, or a time of day, is one thing however long it is.
        let before = out.trim_end_matches([',', ':', '+', ' ']);
        match before.ends_with(MASK) && out.len() > before.len() {
            true => out.truncate(before.len()),
            false => out.push(MASK),
        }
    }
    out.truncate(clip(out, TEXT).len());
}

/// A word with a digit, an address, or letters that look drawn at random.
fn is_variable(word: &str) -> bool {
    let count = |test: fn(&u8) -> bool| word.bytes().filter(test).count();
    word.bytes().any(|byte| byte.is_ascii_digit() || byte == b'@')
        || (word.len() >= 6 && count(u8::is_ascii_hexdigit) == word.len())
        || (word.len() >= 12 && {
            let (upper, lower) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
            upper * 2 >= lower && lower * 4 >= upper
        })
}

/// Numbers the causes that a survey meets.
#[derive(Default)]
pub(super) struct Causes {
    numbers: HashMap<Cause, u32>,
    scratch: Cause,
}

impl Causes {
    pub fn number(&mut self, entry: &Entry) -> u32 {
        self.scratch.read(entry);
        if let Some(&number) = self.numbers.get(&self.scratch) {
            return number;
        }
        let next = self.numbers.len() as u32;
        if self.numbers.len() >= MAX_CAUSES {
            self.scratch.type_name.clear();
            "(too many different errors to list)".clone_into(&mut self.scratch.error);
        }
        *self.numbers.entry(self.scratch.clone()).or_insert(next)
    }

    /// Counts numbered letters into groups, the largest first.
    pub fn group<'a, T: 'a>(self, letters: impl Iterator<Item = (&'a Row<T>, u32)>) -> Vec<Group> {
        let mut numbered: Vec<_> = self.numbers.into_iter().collect();
        numbered.sort_by_key(|(_, number)| *number);
        let empty = |(cause, _): (Cause, _)| Group {
            id: cause.id(),
            count: 0,
            parked_keys: 0,
            parked_behind: 0,
            first_at: Moment(u64::MAX),
            last_at: Moment(0),
            cause,
        };
        let mut groups: Vec<_> = numbered.into_iter().map(empty).collect();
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
