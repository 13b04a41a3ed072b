//! The decisions that change from one policy to another.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;

use super::input::Chunk;
use super::{Gaps, Inputs, Subject};
use crate::model::{Action, Decision, Error, Failure, Then, mask_variables};
use crate::policy::Policy;
use crate::recording::{BadLine, Expect, Line};

/// Past this many groups, new ones leave out the error's text, so that memory stays bounded.
const MAX_GROUPS: usize = 2_000;

/// In the order that they are shown: what can lose a message or reorder a key comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    NewDiscard,
    NewlyUnparked,
    NewFault,
    NewHalt,
    NewDeadLetter,
    NewlyParked,
    Action,
    Route,
    Then,
    LongerDelay,
    ShorterDelay,
    Class,
    Reason,
}

impl Change {
    fn between(old: &Decision, new: &Decision, new_fault: bool) -> Option<Self> {
        use Action::{DeadLetter, Discard, Pause, Retry};
        Some(match (&old.action, &new.action) {
            _ if old == new => return None,
            _ if new_fault => Self::NewFault,
            (Retry { .. } | Pause { .. } | DeadLetter { .. }, Discard) => Self::NewDiscard,
            (before, after) if holds_key(before) && !holds_key(after) => Self::NewlyUnparked,
            (before, DeadLetter { then: Then::Halt, .. }) if then(before) != Some(Then::Halt) => {
                Self::NewHalt
            }
            (Retry { .. } | Pause { .. } | Discard, DeadLetter { .. }) => Self::NewDeadLetter,
            (before, after @ DeadLetter { .. }) if !holds_key(before) && holds_key(after) => {
                Self::NewlyParked
            }
            (DeadLetter { route: a, .. }, DeadLetter { route: b, .. }) if a != b => Self::Route,
            (DeadLetter { then: a, .. }, DeadLetter { then: b, .. }) if a != b => Self::Then,
            (Retry { delay: a }, Retry { delay: b }) | (Pause { delay: a }, Pause { delay: b })
                if a != b =>
            {
                if a < b {
                    Self::LongerDelay
                } else {
                    Self::ShorterDelay
                }
            }
            (before, after) if before != after => Self::Action,
            _ if old.class != new.class => Self::Class,
            _ => Self::Reason,
        })
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::NewDiscard => "Newly discarded: the message is dropped",
            Self::NewlyUnparked => "Newly unparked: the key's later messages overtake it",
            Self::NewFault => "The new policy fails",
            Self::NewHalt => "Newly halts the partition",
            Self::NewDeadLetter => "Newly dead-lettered",
            Self::NewlyParked => "Newly parks the key",
            Self::Action => "Another action",
            Self::Route => "Another route",
            Self::Then => "Another `then`",
            Self::LongerDelay => "A longer delay",
            Self::ShorterDelay => "A shorter delay",
            Self::Class => "Another class",
            Self::Reason => "Another reason",
        }
    }
}

fn then(action: &Action) -> Option<Then> {
    if let Action::DeadLetter { then, .. } = action { Some(*then) } else { None }
}

fn holds_key(action: &Action) -> bool {
    then(action).map_or(*action != Action::Discard, Then::holds_key)
}

/// An action without its delay, which jitter makes different each time.
fn shape(action: &Action) -> String {
    match action {
        Action::DeadLetter { route: Some(route), then } => {
            format!("dead-letter to {route}, {}", then.as_str())
        }
        Action::DeadLetter { route: None, then } => format!("dead-letter, {}", then.as_str()),
        other => other.as_str().to_owned(),
    }
}

/// What the failures of a group have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Kind {
    pub change: Change,
    pub old: String,
    pub new: String,
    /// With its ids and numbers masked.
    pub error: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub kind: Kind,
    pub count: u64,
    /// The first of them.
    pub example: Example,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Example {
    pub file: Arc<str>,
    pub line: usize,
    pub id: Option<String>,
    pub attempt: u32,
    pub old: Expect,
    pub new: Expect,
}

#[derive(Debug, Default)]
pub struct Diff {
    pub failures: u64,
    /// By kind of change, then the largest first.
    pub groups: Vec<Group>,
    /// For the old policy and the new.
    pub lacking: [Gaps; 2],
}

#[derive(Default)]
struct Batch {
    failures: u64,
    groups: HashMap<Kind, (u64, Example)>,
    lacking: [Gaps; 2],
    bad: Vec<BadLine>,
}

impl Batch {
    fn count(&mut self, kind: Kind, count: u64, example: impl FnOnce() -> Example) {
        match self.groups.entry(kind) {
            Entry::Occupied(group) => group.into_mut().0 += count,
            Entry::Vacant(place) => drop(place.insert((count, example()))),
        }
    }
}

pub fn run(subjects: [&Subject; 2], inputs: &Inputs<'_>) -> Result<Diff> {
    let mut all = Batch::default();
    let hire = || {
        let mut policies = subjects.map(|subject| subject.policy.twin());
        let source = subjects.iter().map(|it| it.source.clone()).max().unwrap_or_default();
        Ok(move |chunk| compare(&mut policies, &source, &chunk))
    };
    inputs.scan(hire, |batch| {
        all.failures += batch.failures;
        all.lacking.iter_mut().zip(batch.lacking).for_each(|(all, more)| all.add(more));
        for (mut kind, (count, example)) in batch.groups {
            if all.groups.len() >= MAX_GROUPS && !all.groups.contains_key(&kind) {
                "(too many different errors to list)".clone_into(&mut kind.error);
            }
            all.count(kind, count, || example);
        }
        inputs.tolerate(batch.bad)
    })?;
    let groups = all.groups.into_iter();
    let mut groups: Vec<_> =
        groups.map(|(kind, (count, example))| Group { kind, count, example }).collect();
    groups.sort_by_cached_key(|it| (it.kind.change, Reverse(it.count), it.kind.clone()));
    Ok(Diff { failures: all.failures, groups, lacking: all.lacking })
}

fn compare(policies: &mut [Policy; 2], source: &str, chunk: &Chunk) -> Batch {
    let mut batch = Batch::default();
    policies.iter_mut().for_each(Policy::reset);
    for line in chunk.lines() {
        let (number, line): (_, Line) = match line {
            Ok(numbered) => numbered,
            Err(bad) => {
                batch.bad.push(bad);
                break;
            }
        };
        let Some(input) = line.input(source) else { continue };
        let (failure, gaps) = (input.failure(), Gaps::in_line(&line));
        let [old, new] = policies.each_mut().map(|policy| policy.decide(&failure).decision);
        batch.failures += 1;
        for (lacking, policy) in batch.lacking.iter_mut().zip(&*policies) {
            lacking.add(gaps.met_by(policy.report().reads));
        }
        let new_fault = policies[1].report().fault.is_some();
        let Some(change) = Change::between(&old, &new, new_fault) else { continue };
        let error = cause(&failure);
        let kind = Kind { change, old: shape(&old.action), new: shape(&new.action), error };
        batch.count(kind, 1, || Example {
            file: Arc::clone(&chunk.file),
            line: number,
            id: line.message.id.clone(),
            attempt: failure.attempt,
            old: (&old).into(),
            new: (&new).into(),
        });
    }
    batch
}

fn cause(Failure { error, message, .. }: &Failure<'_>) -> String {
    let mut masked = Error::new(error.kind, "");
    masked.status = error.status;
    mask_variables(&error.message, message.key(), &mut masked.message);
    match error.type_name.as_str() {
        "" => masked.to_string(),
        name => format!("{masked} [{name}]"),
    }
}
