//! Which dead letters a query is about.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::cause::Cause;
use super::view::key_text;
use crate::ledger::Glance;
use crate::model::{Error, Message, Millis};

/// Every condition that is given must hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    pub key: Option<String>,
    pub class: Option<String>,
    /// Any of these; empty for no condition.
    pub status: Vec<StatusRange>,
    /// Part of the last error's text or type, in any letter case, or of its masked text.
    pub error: Option<String>,
    /// The id of a [`Group`](super::Group).
    pub cause: Option<String>,
    pub source: Option<String>,
    /// A policy's name, the start of its digest, or both as `name@digest`.
    pub policy: Option<String>,
    /// Dead at this moment or later.
    pub since: Option<Millis>,
    /// Dead before this moment.
    pub until: Option<Millis>,
    /// Only so many, those that died first.
    pub limit: Option<usize>,
}

/// One status, or a hundred such as `5xx`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StatusRange(RangeInclusive<u16>);

impl FromStr for StatusRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        match text.strip_suffix("xx").map(str::parse::<u16>) {
            Some(Ok(hundred @ 1..=9)) => Ok(Self(hundred * 100..=hundred * 100 + 99)),
            _ => {
                text.parse().map(|one| Self(one..=one)).or(Err("expected a status, as 503 or 5xx"))
            }
        }
    }
}

impl Filter {
    /// Whether `until` is no later than `since`, so that nothing could match.
    pub fn is_backwards(&self) -> bool {
        self.since.zip(self.until).is_some_and(|(since, until)| since >= until)
    }

    /// Whether `entry` is a dead letter that meets every condition but `source` and `limit`, which
    /// apply to whole ledgers.
    pub(super) fn matches(&self, entry: &Glance<'_>) -> bool {
        let Some(death) = entry.death() else { return false };
        let status = entry.error.as_ref().and_then(|error| error.status);
        let in_range = |range: &StatusRange| status.is_some_and(|status| range.0.contains(&status));
        self.since.is_none_or(|since| death.at >= since)
            && self.until.is_none_or(|until| death.at < until)
            && self.class.as_ref().is_none_or(|class| class.eq_ignore_ascii_case(death.class))
            && (self.status.is_empty() || self.status.iter().any(in_range))
            && self.key.as_ref().is_none_or(|key| has_key(&entry.message, key))
            && self.policy.as_ref().is_none_or(|policy| names_policy(policy, death.policy))
            && self.cause.as_ref().is_none_or(|id| Cause::of(entry).id().eq_ignore_ascii_case(id))
            && self.error.as_ref().is_none_or(|text| mentions(entry, &text.to_lowercase()))
    }
}

/// A key that is not UTF-8 goes by the spelling that listings give it.
pub(super) fn has_key(message: &Message, key: &str) -> bool {
    key_text(message).is_some_and(|text| text == key)
}

fn names_policy(asked: &str, policy: &str) -> bool {
    let (name, digest) = policy.rsplit_once('@').unwrap_or((policy, ""));
    match asked.rsplit_once('@') {
        Some((asked, start)) => asked == name && digest.starts_with(start),
        None => asked == name || (asked.len() >= 4 && digest.starts_with(asked)),
    }
}

fn mentions(entry: &Glance<'_>, lower_case: &str) -> bool {
    let Some(error) = &entry.error else { return false };
    let found_in = |text: &str| text.to_lowercase().contains(lower_case);
    let mut shown = Error::new(error.kind, error.message);
    shown.status = error.status;
    found_in(&shown.to_string()) || found_in(error.type_name) || found_in(&Cause::of(entry).error)
}
