//! Groups dead letters by their last error, with its ids and numbers masked.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::survey::{Ledger, Row, oldest};
use super::view::Moment;
use super::{Filter, Triage};
use crate::ledger::Glance;
use crate::model::{ErrorKind, mask_variables};

/// Past this many causes, the text of new ones is left out, so that memory stays bounded.
const MAX_CAUSES: usize = 10_000;

/// What the dead letters of one group have in common.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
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
    pub(super) fn of(entry: &Glance<'_>) -> Self {
        Parts::of(entry, &mut String::new()).to_cause()
    }

    pub(super) fn id(&self) -> String {
        let encoded = postcard::to_stdvec(self).expect("plain data always encodes");
        Sha256::digest(encoded)[..4].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// A [`Cause`], borrowed.
#[derive(Hash)]
struct Parts<'a> {
    source: &'a str,
    class: &'a str,
    kind: ErrorKind,
    status: Option<u16>,
    type_name: &'a str,
    error: &'a str,
}

impl<'a> Parts<'a> {
    fn of(entry: &'a Glance<'_>, masked: &'a mut String) -> Self {
        let error = entry.error.as_ref().map(|it| (it.kind, it.status, it.type_name, it.message));
        let (kind, status, type_name, text) = error.unwrap_or_default();
        mask_variables(text, entry.message.key(), masked);
        let class = entry.death().map_or("", |death| death.class);
        Self { source: entry.message.source(), class, kind, status, type_name, error: masked }
    }

    fn to_cause(&self) -> Cause {
        let [source, class, type_name, error] =
            [self.source, self.class, self.type_name, self.error].map(str::to_owned);
        Cause { source, class, kind: self.kind, status: self.status, type_name, error }
    }
}

/// Numbers the causes that a survey meets.
#[derive(Default)]
pub(super) struct Causes {
    all: Vec<Cause>,
    /// By a 64-bit hash, since comparing the texts took a sixth of the time.
    numbers: HashMap<u64, u32>,
    hasher: foldhash::quality::RandomState,
    masked: String,
}

impl Causes {
    pub fn number(&mut self, entry: &Glance<'_>) -> u32 {
        let Self { all, numbers, hasher, masked } = self;
        let mut parts = Parts::of(entry, masked);
        if all.len() >= MAX_CAUSES && !numbers.contains_key(&hasher.hash_one(&parts)) {
            (parts.type_name, parts.error) = ("", "(too many different errors to list)");
        }
        *numbers.entry(hasher.hash_one(&parts)).or_insert_with(|| {
            all.push(parts.to_cause());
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
        let pick = |entry: &Glance<'_>| Ok(filter.matches(entry).then(|| causes.number(entry)));
        let ledgers = self.survey(&scope, pick).await?;
        if filter.limit.is_none() {
            let letters = ledgers.iter().flat_map(Ledger::picked);
            return Ok(causes.group(letters.map(|(row, &number)| (row, number))));
        }
        let letters = oldest(&ledgers, filter.limit).into_iter();
        Ok(causes.group(letters.map(|(_, row, &number)| (row, number))))
    }
}
