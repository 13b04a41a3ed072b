//! Works out what a redrive or a discard would touch, and what it must leave alone.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use serde::Serialize;

use super::cause::Causes;
use super::survey::{Row, Stage, oldest};
use super::{Filter, Group, Queued, Scope, Triage, siblings};
use crate::ledger::{Glance, Order, Target};
use crate::model::{Ordering, Then};

/// Which dead letters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    /// Each must be an open dead letter.
    Ids(Vec<String>),
    Filter(Filter),
}

/// What to do with them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verb {
    /// `body` replaces that of one letter, for the handler.
    Redrive {
        body: Option<Bytes>,
    },
    Discard,
}

impl Verb {
    /// The most bytes of an edited body and its original together, which share one ledger record.
    pub const MAX_BODY: usize = 960 << 10;

    pub fn name(&self) -> &'static str {
        match self {
            Self::Redrive { .. } => "redrive",
            Self::Discard => "discard",
        }
    }

    pub(super) fn order(&self, targets: Vec<Target>) -> Order {
        match self {
            Self::Redrive { body } => Order::Redrive { targets, body: body.clone() },
            Self::Discard => Order::Discard { targets },
        }
    }

    /// Whether this merely repeats a command that is waiting for its host.
    fn repeats(&self, queued: Queued) -> bool {
        matches!(
            (self, queued),
            (Self::Redrive { body: None }, Queued::Redrive) | (Self::Discard, Queued::Discard)
        )
    }
}

/// A redrive or a discard that has not been sent. It names the letters as they were seen, so it
/// never touches one that has died since, and applying it twice does nothing more.
#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    pub letters: usize,
    /// Messages that will run once those letters are out of their way.
    pub parked_behind: usize,
    pub causes: Vec<Group>,
    /// Left out for want of `force`: later messages of their key have gone ahead.
    pub overtaken: usize,
    /// Left out for want of `force`: their key may since have moved to another partition.
    pub moved: usize,
    /// Left out: a different command for them waits for a host.
    pub contested: usize,
    /// Whether every partition concerned has a live owner and is not paused.
    pub running: bool,
    #[serde(skip)]
    pub(super) verb: Verb,
    #[serde(skip)]
    pub(super) scope: Scope,
    /// In the order of sending, each with its partition's place in `scope`.
    #[serde(skip)]
    pub(super) targets: Vec<(usize, Target)>,
    /// How many of `targets` are on running partitions. They come first.
    #[serde(skip)]
    pub(super) at_work: usize,
}

impl Plan {
    /// Why matching letters were left out: a sentence for each reason.
    pub fn refusals(&self) -> Vec<String> {
        let reasons = [
            (
                self.overtaken,
                "later messages of the key have gone ahead (then = continue), so a redrive may \
                 apply stale data; --force does it anyway",
            ),
            (
                self.moved,
                "the source has gained partitions since, so newer messages of the key may have \
                 been handled on another; --force does it anyway",
            ),
            (self.contested, "a different command is queued, and waits for a host"),
        ];
        let reasons = reasons.into_iter().filter(|(count, _)| *count > 0);
        reasons.map(|(count, reason)| format!("{count} left out: {reason}")).collect()
    }
}

/// What a plan needs of a letter besides its row.
struct Candidate {
    cause: u32,
    siblings: u32,
    size: usize,
    /// Only when letters are chosen by id.
    id: Option<Box<str>>,
}

impl Triage {
    /// With `force`, it includes letters whose handling could put their key out of order.
    pub async fn plan(&self, verb: Verb, selection: &Selection, force: bool) -> Result<Plan> {
        let everything = Filter::default();
        let (scope, filter, ids) = match selection {
            Selection::Ids(ids) => (self.scope_of(ids).await?, &everything, Some(ids)),
            Selection::Filter(filter) => {
                (self.scope(filter.source.as_deref()).await?, filter, None)
            }
        };
        let wanted: Option<HashSet<_>> = ids.map(|ids| ids.iter().map(String::as_str).collect());
        let mut causes = Causes::default();
        let pick = |entry: &Glance<'_>| {
            let id = wanted.as_ref().map(|_| entry.message.id().into_boxed_str());
            let named = wanted.as_ref().zip(id.as_deref()).is_none_or(|(all, id)| all.contains(id));
            let matches = named && filter.matches(entry);
            Ok(matches.then(|| Candidate {
                cause: causes.number(entry),
                siblings: entry.siblings,
                size: entry.message.size(),
                id,
            }))
        };
        let ledgers = self.survey(&scope, pick).await?;
        let mut letters = oldest(&ledgers, filter.limit);

        let found: HashSet<_> =
            letters.iter().filter_map(|(.., kept)| kept.id.as_deref()).collect();
        if let Some(id) = ids.into_iter().flatten().find(|id| !found.contains(id.as_str())) {
            bail!("{id} is not an open dead letter");
        }
        if let Verb::Redrive { body: Some(body) } = &verb {
            ensure!(letters.len() == 1, "a new body is for one letter, not {}", letters.len());
            let fits = body.len() + letters[0].2.size <= Verb::MAX_BODY;
            let limit = Verb::MAX_BODY >> 10;
            ensure!(fits, "a new body and the original may together hold at most {limit} KiB");
        }

        let all = self.scope(None).await?;
        let today: Vec<_> = scope.iter().map(|partition| siblings(&all, partition)).collect();
        let redrive = verb != Verb::Discard;
        let keyed =
            |row: &Row<_>| row.lane.is_some() && self.config.source.ordering != Ordering::None;
        let (mut overtaken, mut moved, mut contested) = (0, 0, 0);
        letters.retain(|&(at, row, kept)| {
            let reason = if row.queued.is_some_and(|queued| !verb.repeats(queued)) {
                &mut contested
            } else if force || !keyed(row) {
                return true;
            } else if redrive && row.stage == Stage::Dead(Then::Continue) {
                &mut overtaken
            } else if kept.siblings != today[at] && (redrive || row.behind > 0) {
                // A discard runs no letter, but it does release the stale messages behind it.
                &mut moved
            } else {
                return true;
            };
            *reason += 1;
            false
        });

        let runs =
            |at: usize| ledgers[at].owner().is_some() && ledgers[at].status.paused_at.is_none();
        let mut targets =
            interleave(letters.iter().map(|(at, row, _)| (*at, row.target())).collect());
        targets.sort_by_key(|&(at, _)| !runs(at));
        let at_work = targets.partition_point(|&(at, _)| runs(at));
        Ok(Plan {
            letters: letters.len(),
            parked_behind: letters.iter().map(|(_, row, _)| row.behind as usize).sum(),
            causes: causes.group(letters.iter().map(|&(_, row, kept)| (row, kept.cause))),
            running: at_work == targets.len(),
            targets,
            at_work,
            overtaken,
            moved,
            contested,
            verb,
            scope,
        })
    }
}

/// Keeps each partition's letters in sequence order, so that a key's go oldest first, and has the
/// partitions take turns, so that every host shares in a paced redrive.
fn interleave(mut targets: Vec<(usize, Target)>) -> Vec<(usize, Target)> {
    targets.sort_by_key(|(at, target)| (*at, target.seq));
    let partitions = targets.chunk_by(|a, b| a.0 == b.0);
    let mut ranked: Vec<_> = partitions.flat_map(|letters| letters.iter().enumerate()).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, &target)| target).collect()
}
