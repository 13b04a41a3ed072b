//! Finds the first matching rule without trying them all.
//!
//! Each rule is filed under the phrases or exact values of one condition. A failure is then tested
//! only against the rules filed under its own values, and those that could not be filed.

use super::condition::{AnyOf, Pattern, When};
use super::phrases::Phrases;
use super::rule::Rule;
use crate::Failure;

#[derive(Debug, Default)]
pub(super) struct Index {
    shelves: Vec<Shelf>,
    /// The contents of the shelf for `Field::Message`, tagged with their rules' positions.
    phrases: Phrases,
}

#[derive(Debug)]
struct Shelf {
    field: Field,
    /// The first rule here. Once an earlier one has matched, the field need not be fetched.
    first: usize,
    /// A value's hash and a rule's position, sorted. A collision only costs a test.
    entries: Vec<(u32, usize)>,
}

#[derive(Debug, PartialEq)]
enum Field {
    Message,
    Type,
    Header(String),
    Status,
    Source,
    Unfiled,
}

impl Index {
    pub fn new(rules: &[Rule]) -> Self {
        let mut shelves: Vec<Shelf> = Vec::new();
        for (position, rule) in rules.iter().enumerate() {
            let (field, hashes) = filing(&rule.when);
            let at = shelves.iter().position(|shelf| shelf.field == field).unwrap_or_else(|| {
                shelves.push(Shelf { field, first: position, entries: Vec::new() });
                shelves.len() - 1
            });
            shelves[at].entries.extend(hashes.into_iter().map(|hash| (hash, position)));
        }
        shelves.iter_mut().for_each(|shelf| shelf.entries.sort_unstable());
        let phrases = rules.iter().enumerate().flat_map(|(position, rule)| {
            rule.when.message.0.iter().map(move |phrase| (phrase.0.as_str(), position))
        });
        Self { shelves, phrases: Phrases::new(phrases) }
    }

    pub fn first_match<'a>(&self, rules: &'a [Rule], failure: &Failure) -> Option<&'a Rule> {
        let mut best = rules.len();
        let holds = |position: usize| rules[position].when.holds_but_for_message(failure);
        for Shelf { field, first, entries } in &self.shelves {
            if *first > best {
                break;
            }
            let value = match field {
                Field::Message => {
                    self.phrases.find(&failure.message().to_lowercase(), |position| {
                        if position < best && holds(position) {
                            best = position;
                        }
                    });
                    None
                }
                Field::Type => Some(hash(failure.type_name())),
                Field::Header(name) => failure.header(name).map(hash),
                Field::Status => failure.status().map(u32::from),
                Field::Source => Some(hash(failure.source())),
                Field::Unfiled => Some(0),
            };
            let Some(value) = value else { continue };
            best = entries[entries.partition_point(|entry| entry.0 < value)..]
                .iter()
                .take_while(|&&(filed, position)| filed == value && position < best)
                .find(|entry| holds(entry.1))
                .map_or(best, |entry| entry.1);
        }
        rules.get(best)
    }
}

/// The condition most likely to tell this rule from the others, and the values that it accepts.
fn filing(when: &When) -> (Field, Vec<u32>) {
    if !when.message.0.is_empty() {
        return (Field::Message, Vec::new());
    }
    let header = || {
        let mut headers = when.header.0.iter();
        headers.find_map(|(name, values)| Some((Field::Header(name.clone()), exact(values)?)))
    };
    let statuses: Vec<u32> =
        when.status.0.iter().flat_map(|range| range.0.clone()).map(u32::from).collect();
    (exact(&when.type_name).map(|hashes| (Field::Type, hashes)))
        .or_else(header)
        .or_else(|| (!statuses.is_empty()).then_some((Field::Status, statuses)))
        .or_else(|| exact(&when.source).map(|hashes| (Field::Source, hashes)))
        .unwrap_or((Field::Unfiled, vec![0]))
}

fn exact(patterns: &AnyOf<Pattern>) -> Option<Vec<u32>> {
    let hashes: Option<Vec<u32>> = patterns.0.iter().map(|one| one.exact().map(hash)).collect();
    hashes.filter(|hashes| !hashes.is_empty())
}

/// FNV-1a.
fn hash(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
