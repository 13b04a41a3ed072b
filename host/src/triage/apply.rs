//! Sends a plan at its pace, and watches the ledger to see how its letters fare.
//!
//! A bulk redrive earns its way: it sends a few letters, and more for each one that finishes. So a
//! fix that did not work costs a hundred letters, not all of them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::survey::{Ledger, Stage};
use super::{Plan, Triage, Verb};
use crate::ledger::{Command, Target};

/// Sent before any outcome is known.
const TRIAL: usize = 100;
/// Sent for each letter that finishes.
const GROWTH: usize = 4;
/// The most letters whose outcome is not yet known.
const MAX_OPEN: usize = 25_000;
/// The failure rate is taken over at least so many of the latest outcomes, and at most so many.
const SAMPLE: (usize, usize) = (50, 1_000);
const MAX_BATCH: usize = 5_000;
/// Seconds' worth of a rate that may wait for an owner, who would take it all up at once.
const MAX_QUEUED_SECONDS: f64 = 30.0;
pub(super) const POLL: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pacing {
    /// Letters a second.
    pub rate: Option<f64>,
    /// Return only when each letter has finished or died again.
    pub wait: bool,
    /// Send everything, however many die again.
    pub keep_going: bool,
    /// Give up when there is something to wait for and nothing moves for this long.
    pub timeout: Duration,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { rate: None, wait: false, keep_going: false, timeout: Duration::from_secs(120) }
    }
}

/// How far a plan has come. Outcomes are as last seen: without `wait`, most are never seen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Progress {
    pub total: usize,
    pub sent: usize,
    /// Taken up by their owner.
    pub applied: usize,
    /// Gone from the ledger.
    pub finished: usize,
    /// Have failed since, and wait for another attempt.
    pub retrying: usize,
    pub dead_again: usize,
    /// Why it ended early. What was sent still takes effect, and the rest is untouched.
    pub stopped: Option<Stop>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    MostlyFailing,
    Stalled,
}

impl Progress {
    pub fn settled(&self) -> usize {
        self.finished + self.dead_again
    }
}

/// One plan under way.
struct Run<'a> {
    triage: &'a Triage,
    plan: &'a Plan,
    pacing: Pacing,
    /// Whether sending depends on outcomes.
    guarded: bool,
    /// How many of the plan's first letters can be expected to have an outcome.
    observable: usize,
    progress: &'a watch::Sender<Progress>,
}

impl Triage {
    /// Sends `plan`, and keeps `progress` up to date. Dropping the future loses nothing: each
    /// command is durable or was never sent.
    pub async fn apply(
        &self,
        plan: &Plan,
        pacing: Pacing,
        progress: &watch::Sender<Progress>,
    ) -> Result<Progress> {
        progress.send_replace(Progress { total: plan.targets.len(), ..Progress::default() });
        // Where no host is at work there are no outcomes to go by, and a plain redrive is only queued.
        let patient = pacing.wait || pacing.rate.is_some();
        let observable = if patient { plan.targets.len() } else { plan.at_work };
        let guarded = plan.verb != Verb::Discard && !pacing.keep_going && observable > 0;
        let run = Run { triage: self, plan, pacing, guarded, observable, progress };

        let mut watching = std::pin::pin!(run.watch());
        let mut sending = std::pin::pin!(run.send());
        tokio::select! {
            biased;
            sent = &mut sending => {
                sent?;
                if pacing.wait {
                    watching.await?;
                }
            }
            watched = &mut watching => {
                watched?;
                sending.await?;
            }
        }
        Ok(*progress.borrow())
    }
}

impl Run<'_> {
    /// How many letters may have been sent by now.
    fn allowance(&self, progress: &Progress) -> usize {
        let earned = (TRIAL + GROWTH * progress.finished).min(progress.settled() + MAX_OPEN);
        let queued = |rate: f64| TRIAL.max((rate * MAX_QUEUED_SECONDS) as usize);
        let paced = self.pacing.rate.map(|rate| progress.applied.saturating_add(queued(rate)));
        let limits = [(self.guarded && earned < self.observable).then_some(earned), paced];
        limits.into_iter().flatten().fold(progress.total, usize::min)
    }

    async fn send(&self) -> Result<()> {
        let batch = self.pacing.rate.map_or(MAX_BATCH, |rate| (rate / 10.0) as usize);
        let (mut changes, mut next) = (self.progress.subscribe(), Instant::now());
        while self.progress.borrow().sent < self.plan.targets.len() {
            sleep_until(next).await;
            let has_room = |now: &Progress| now.stopped.is_some() || self.allowance(now) > now.sent;
            let now = *changes.wait_for(has_room).await?;
            if now.stopped.is_some() {
                break;
            }
            let end = self.allowance(&now).min(now.sent + batch.clamp(1, MAX_BATCH));
            if let Some(rate) = self.pacing.rate {
                // Time lost in waiting is not made up, or it would come out as a burst.
                let share = Duration::from_secs_f64((end - now.sent) as f64 / rate);
                next = (next + share).max(Instant::now() + share.mul_f64(0.9));
            }
            self.append(&self.plan.targets[now.sent..end]).await?;
            self.progress.send_modify(|progress| progress.sent = end);
        }
        Ok(())
    }

    async fn append(&self, batch: &[(usize, Target)]) -> Result<()> {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        batch.iter().for_each(|&(at, target)| by_partition.entry(at).or_default().push(target));
        let mut appends = Vec::new();
        for (at, targets) in by_partition {
            let chunks = targets.chunks(Command::MAX_TARGETS);
            let orders = chunks.map(|chunk| self.plan.verb.order(chunk.to_vec())).collect();
            appends.push(self.triage.send(&self.plan.scope[at], orders));
        }
        try_join_all(appends).await.map(drop)
    }

    /// Ends when every letter has settled, or when the run is stopped.
    async fn watch(&self) -> Result<()> {
        let (mut rest, mut moved_at, mut before) = (POLL, Instant::now(), *self.progress.borrow());
        while before.stopped.is_none() && before.settled() < before.total {
            sleep(rest).await;
            let (start, sent) = (Instant::now(), self.progress.borrow().sent);
            let ledgers = self.triage.outline(&self.plan.scope).await?;
            // Reading a large ledger is work for the broker too.
            rest = start.elapsed().max(POLL);

            let (mut seen, mostly_failing) = tally(&self.plan.targets[..sent], &ledgers);
            seen.total = before.total;
            let is_paced = sent < self.allowance(&seen);
            if seen != before || is_paced {
                moved_at = Instant::now();
            }
            if self.guarded && mostly_failing && self.progress.borrow().sent < seen.total {
                seen.stopped = Some(Stop::MostlyFailing);
            } else if moved_at.elapsed() >= self.pacing.timeout && seen.settled() < seen.total {
                seen.stopped = Some(Stop::Stalled);
            }
            self.progress
                .send_modify(|progress| *progress = Progress { sent: progress.sent, ..seen });
            before = seen;
        }
        Ok(())
    }
}

/// The outcomes of the letters that were sent, and whether most of the latest ones died again.
fn tally(sent: &[(usize, Target)], ledgers: &[Ledger<()>]) -> (Progress, bool) {
    let mut seen = Progress { sent: sent.len(), ..Progress::default() };
    let mut recent_deaths = 0;
    for &(at, target) in sent.iter().rev() {
        match ledgers[at].row(target.seq) {
            None => seen.finished += 1,
            Some(row) if row.target() == target => continue,
            Some(row) if row.is_dead() => {
                recent_deaths += usize::from(seen.settled() < SAMPLE.1);
                seen.dead_again += 1;
            }
            Some(row) => seen.retrying += usize::from(row.stage == Stage::Waiting { failed: true }),
        }
        seen.applied += 1;
    }
    let sample = seen.settled().min(SAMPLE.1);
    (seen, sample >= SAMPLE.0 && recent_deaths * 2 > sample)
}
