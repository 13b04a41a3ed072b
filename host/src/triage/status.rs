//! Each source's backlog, ledger and pause, and the hosts that own its partitions.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::survey::{Ledger, Stage};
use super::view::Moment;
use super::{Counts, Triage};
use crate::model::Then;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Overview {
    pub sources: Vec<SourceStatus>,
    /// A host that owns no partition has no ledger to write to, and is not here.
    pub hosts: Vec<HostStatus>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct SourceStatus {
    pub source: String,
    pub partitions: usize,
    /// Messages that are neither finished nor in the ledger, if the broker can say.
    pub backlog: Option<u64>,
    #[serde(flatten)]
    pub ledger: Counts,
    pub parked_keys: usize,
    pub oldest_dead_at: Option<Moment>,
    /// Operators' commands that no host has carried out yet.
    pub queued_commands: usize,
    /// When an operator paused it.
    pub paused_at: Option<Moment>,
    /// When the policy paused it, on the host where that was first.
    pub outage_at: Option<Moment>,
    /// The partitions that an operator has paused.
    pub paused: Vec<u32>,
    /// The partitions that no live host owns.
    pub unowned: Vec<u32>,
    /// The partitions that a dead letter has halted.
    pub halted: Vec<u32>,
    /// The partitions whose ledger is full.
    pub full: Vec<u32>,
    /// The partitions that their owner cannot serve, and why.
    pub broken: Vec<(u32, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HostStatus {
    pub host: String,
    /// Name and digest.
    pub policy: String,
    pub partitions: Vec<String>,
    pub seen_at: Moment,
}

impl Triage {
    pub async fn status(&self) -> Result<Overview> {
        let scope = self.scope(None).await?;
        let (ledgers, backlogs) =
            tokio::try_join!(self.outline(&scope), self.broker.backlog(&scope))?;
        Ok(Overview::of(&ledgers, backlogs))
    }
}

impl Overview {
    /// `backlogs` has one for each ledger.
    pub(super) fn of<T>(ledgers: &[Ledger<T>], backlogs: Vec<Option<u64>>) -> Self {
        let mut backlogs = backlogs.into_iter();
        let by_source = ledgers.chunk_by(|a, b| a.partition.source == b.partition.source);
        let sources = by_source.map(|ledgers| {
            let known: Vec<_> = backlogs.by_ref().take(ledgers.len()).collect();
            source_status(ledgers, known.into_iter().sum())
        });
        Self { sources: sources.collect(), hosts: hosts(ledgers) }
    }
}

fn source_status<T>(ledgers: &[Ledger<T>], backlog: Option<u64>) -> SourceStatus {
    let rows = || ledgers.iter().flat_map(|ledger| &ledger.rows);
    let owned = || ledgers.iter().filter(|ledger| ledger.owner().is_some());
    let those = |test: fn(&Ledger<T>) -> bool| {
        ledgers.iter().filter(|ledger| test(ledger)).map(|ledger| ledger.partition.index).collect()
    };
    let broken = |ledger: &Ledger<T>| Some((ledger.partition.index, ledger.status.broken.clone()?));
    SourceStatus {
        source: ledgers[0].partition.source.clone(),
        partitions: ledgers.len(),
        backlog,
        ledger: Counts::of(rows()),
        parked_keys: rows().filter(|row| row.holds_key()).count(),
        oldest_dead_at: rows().filter(|row| row.is_dead()).map(|row| Moment(row.died_at)).min(),
        queued_commands: ledgers.iter().map(|ledger| ledger.commands.len()).sum(),
        paused_at: ledgers.iter().filter_map(|ledger| ledger.status.paused_at).min().map(Moment),
        outage_at: owned().filter_map(|ledger| ledger.status.outage_at).min().map(Moment),
        paused: those(|ledger| ledger.status.paused_at.is_some()),
        unowned: those(|ledger| ledger.owner().is_none()),
        halted: those(|ledger| ledger.rows.iter().any(|row| row.stage == Stage::Dead(Then::Halt))),
        full: those(|ledger| ledger.owner().is_some() && ledger.status.full),
        broken: owned().filter_map(broken).collect(),
    }
}

fn hosts<T>(ledgers: &[Ledger<T>]) -> Vec<HostStatus> {
    let mut hosts = BTreeMap::new();
    for (ledger, owner) in ledgers.iter().filter_map(|ledger| Some((ledger, ledger.owner()?))) {
        let host = hosts.entry(owner).or_insert_with(|| HostStatus {
            host: owner.host.clone(),
            policy: owner.policy.clone(),
            partitions: Vec::new(),
            seen_at: Moment(0),
        });
        host.partitions.push(ledger.partition.to_string());
        host.seen_at = host.seen_at.max(Moment(ledger.status.at));
    }
    hosts.into_values().collect()
}
