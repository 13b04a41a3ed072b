//! Folds ledger records into one small row for each open entry. A query keeps what else it needs
//! of the entries that it picks, and no more.

use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Triage, now};
use crate::ledger::{Command, Glance, Key, Order, Owner, Record, StateRef, Status, Target};
use crate::model::{Millis, Partition, Then};

/// One partition's ledger as it stands.
pub(super) struct Ledger<T> {
    pub partition: Arc<Partition>,
    /// In sequence order.
    pub rows: Vec<Row<T>>,
    /// Those that no owner has carried out yet, oldest first.
    pub commands: Vec<(u64, Command)>,
    /// What imports have adopted, by the receipt's id.
    pub receipts: HashMap<u64, Vec<u128>>,
    pub status: Status,
    /// The length of `rows` at which replaced ones are next dropped.
    tidy_at: usize,
}

pub(super) struct Row<T> {
    pub seq: u64,
    pub stage: Stage,
    /// 0 unless it is dead.
    pub died_at: Millis,
    pub redrives: u32,
    /// A hash of the line that it waits in, if any.
    pub lane: Option<NonZeroU64>,
    /// The messages that this dead letter parks.
    pub behind: u32,
    pub queued: Option<Queued>,
    pub picked: Option<T>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Parked,
    /// `failed` is false between a redrive and its first failure.
    Waiting {
        failed: bool,
    },
    Dead(Then),
    /// Only while reading: a removal.
    Gone,
}

/// What a command will do to an entry once a host takes it up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Queued {
    Redrive,
    Discard,
    Purge,
}

impl Queued {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Redrive => "redrive",
            Self::Discard => "discard",
            Self::Purge => "purge",
        }
    }
}

/// Entries by state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub waiting: usize,
    pub parked: usize,
    pub dead: usize,
}

impl Counts {
    pub(super) fn of<'a, T: 'a>(rows: impl IntoIterator<Item = &'a Row<T>>) -> Self {
        let mut counts = Self::default();
        for row in rows {
            match row.stage {
                Stage::Waiting { .. } => counts.waiting += 1,
                Stage::Parked => counts.parked += 1,
                Stage::Dead(_) => counts.dead += 1,
                Stage::Gone => {}
            }
        }
        counts
    }

    pub fn total(self) -> usize {
        self.waiting + self.parked + self.dead
    }
}

impl<T> Row<T> {
    fn gone(seq: u64) -> Self {
        let (stage, lane, queued, picked) = (Stage::Gone, None, None, None);
        Self { seq, stage, died_at: 0, redrives: 0, lane, behind: 0, queued, picked }
    }

    fn of(entry: &Glance<'_>, lane: Option<NonZeroU64>, picked: Option<T>) -> Self {
        let (stage, died_at) = match &entry.state {
            StateRef::Parked => (Stage::Parked, 0),
            StateRef::Waiting { .. } => (Stage::Waiting { failed: entry.has_failed }, 0),
            StateRef::Dead(death) => (Stage::Dead(death.then), death.at),
        };
        let redrives = entry.redrives;
        Self { stage, died_at, redrives, lane, picked, ..Self::gone(entry.seq) }
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.stage, Stage::Dead(_))
    }

    /// Whether it is a dead letter that its key's later messages wait for.
    pub fn holds_key(&self) -> bool {
        matches!(self.stage, Stage::Dead(then) if then.holds_key()) && self.lane.is_some()
    }

    pub fn target(&self) -> Target {
        Target { seq: self.seq, redrives: self.redrives }
    }
}

impl<T> Ledger<T> {
    fn new(partition: &Arc<Partition>) -> Self {
        let (rows, commands, receipts, status) = Default::default();
        Self { partition: Arc::clone(partition), rows, commands, receipts, status, tidy_at: 0 }
    }

    pub fn row(&self, seq: u64) -> Option<&Row<T>> {
        self.rows.binary_search_by_key(&seq, |row| row.seq).ok().map(|at| &self.rows[at])
    }

    pub fn owner(&self) -> Option<&Owner> {
        self.status.live_owner(now())
    }

    /// The rows that the query picked, each with what it kept.
    pub fn picked(&self) -> impl Iterator<Item = (&Row<T>, &T)> {
        self.rows.iter().filter_map(|row| Some((row, row.picked.as_ref()?)))
    }

    /// Records come nearly sorted, so a list that is tidied as it doubles beats a map.
    fn push(&mut self, row: Row<T>) {
        self.rows.push(row);
        if self.rows.len() >= self.tidy_at {
            self.tidy();
            self.tidy_at = 2 * self.rows.len() + 4096;
        }
    }

    fn tidy(&mut self) {
        self.rows.sort_by_key(|row| row.seq);
        self.rows.dedup_by(|later, kept| {
            let replaces = later.seq == kept.seq;
            if replaces {
                std::mem::swap(later, kept);
            }
            replaces
        });
        self.rows.retain(|row| row.stage != Stage::Gone);
    }

    fn finish(&mut self) {
        self.tidy();
        self.foresee_commands();
        // From the newest back, so that only lanes in which something waits need a place.
        let mut waiting = HashMap::<_, u32>::default();
        for row in self.rows.iter_mut().rev() {
            if row.holds_key() {
                row.behind = waiting.remove(&row.lane).unwrap_or(0);
            } else if row.lane.is_some() && !row.is_dead() {
                *waiting.entry(row.lane).or_default() += 1;
            }
        }
    }

    fn foresee_commands(&mut self) {
        let Self { rows, commands, .. } = self;
        let find = |rows: &[Row<T>], seq| rows.binary_search_by_key(&seq, |row| row.seq).ok();
        for (_, Command { order, .. }) in commands {
            let (targets, queued) = match order {
                Order::Redrive { targets, .. } => (targets, Queued::Redrive),
                Order::Discard { targets } => (targets, Queued::Discard),
                Order::Purge { seqs } => {
                    for &seq in &*seqs {
                        if let Some(at) = find(rows, seq) {
                            rows[at].queued = Some(Queued::Purge);
                        }
                    }
                    continue;
                }
                // Another system has these now, and no host may ever come to remove them.
                Order::Eject { through } => {
                    rows.retain(|row| row.seq > *through);
                    continue;
                }
                Order::Pause
                | Order::Resume
                | Order::RetryNow { .. }
                | Order::Import { .. }
                | Order::Receipt { .. } => {
                    continue;
                }
            };
            for &target in &*targets {
                if let Some(row) = find(rows, target.seq).map(|at| &mut rows[at])
                    && row.is_dead()
                    && row.target() == target
                {
                    row.queued.get_or_insert(queued);
                }
            }
        }
    }
}

impl Triage {
    /// Reads the ledgers of the sorted `scope`. `pick` also sees versions that are later replaced.
    pub(super) async fn survey<T: Send>(
        &self,
        scope: &[Arc<Partition>],
        mut pick: impl FnMut(&Glance<'_>) -> Result<Option<T>> + Send,
    ) -> Result<Vec<Ledger<T>>> {
        let mut ledgers: Vec<_> = scope.iter().map(Ledger::new).collect();
        let (source, hasher) = (&self.config.source, foldhash::quality::RandomState::default());
        let mut at = 0;
        let mut visit = |partition: &Arc<Partition>, Record { key, value }| {
            if !Arc::ptr_eq(&scope[at], partition) {
                at = scope.binary_search(partition).ok().context("a ledger was not asked for")?;
            }
            let ledger = &mut ledgers[at];
            let place = || format!("ledger record {key} of {partition} cannot be read");
            match (key, value) {
                (Key::Entry(seq), None) => ledger.push(Row::gone(seq)),
                (Key::Entry(_), Some(value)) => {
                    let mut entry = Glance::decode(partition, &value).with_context(place)?;
                    source.key.apply(&mut entry.message);
                    let lane = source.ordering.lane(&entry.message);
                    let lane = lane.map(|lane| NonZeroU64::MIN | hasher.hash_one(lane));
                    ledger.push(Row::of(&entry, lane, pick(&entry)?));
                }
                (Key::Command(id), value) => {
                    ledger.commands.retain(|(other, _)| *other != id);
                    let command = value.map(|value| Command::decode(&value)).transpose();
                    match command.with_context(place)? {
                        Some(Command { order: Order::Receipt { identities }, .. }) => {
                            ledger.receipts.insert(id, identities);
                        }
                        command => ledger.commands.extend(command.map(|found| (id, found))),
                    }
                }
                (Key::Status, value) => {
                    let status = value.map(|value| Status::decode(&value)).transpose();
                    ledger.status = status.with_context(place)?.unwrap_or_default();
                }
            }
            Ok(())
        };
        if !scope.is_empty() {
            self.broker.read_ledgers(scope, &mut visit).await?;
        }
        ledgers.iter_mut().for_each(Ledger::finish);
        Ok(ledgers)
    }

    /// A survey that keeps only the rows.
    pub(super) async fn outline(&self, scope: &[Arc<Partition>]) -> Result<Vec<Ledger<()>>> {
        self.survey(scope, |_| Ok(None)).await
    }
}

/// The first `limit` of the picked dead letters, by time of death, each with its ledger's place.
pub(super) fn oldest<T>(ledgers: &[Ledger<T>], limit: Option<usize>) -> Vec<(usize, &Row<T>, &T)> {
    let ledgers = ledgers.iter().enumerate();
    let mut all: Vec<_> = ledgers
        .flat_map(|(at, ledger)| ledger.picked().map(move |(row, kept)| (at, row, kept)))
        .collect();
    all.sort_by_cached_key(|(_, row, _)| row.died_at);
    all.truncate(limit.unwrap_or(usize::MAX));
    all
}
