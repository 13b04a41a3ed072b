//! Prometheus metrics, and the health of the consumer.
//!
//! A message that succeeds sends no event: the engine and the pool count it, and their totals come
//! here once a second. No label holds text from a message or an error.

mod expose;
mod latency;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use latency::Latency;

use super::Event;
use crate::config::Config;
use crate::engine::{Notice, Stats};
use crate::model::{Action, Decision, Failure, Partition};
use crate::policy::{PolicyEvent, limits};

/// An engine that has not reported for this long is stuck. It reports once a second.
const STUCK: Duration = Duration::from_secs(30);

pub struct Metrics {
    consumer: String,
    state: Mutex<State>,
}

#[derive(Debug, Clone, Default)]
struct State {
    phase: Phase,
    ticked: Option<Instant>,
    stats: Stats,
    latency: Latency,
    sources: BTreeMap<String, Source>,
    policy: Option<String>,
    shadow: Option<String>,
    traps: Tally,
    reloads: Tally,
    disagreements: u64,
    cache_failures: u64,
    unrecorded: u64,
    webhook_posts: Tally,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Starting,
    Ready,
    Stopping,
}

#[derive(Debug, Clone, Default)]
struct Source {
    /// By the error's kind.
    failures: Tally,
    /// By class, then action.
    decisions: BTreeMap<String, Tally>,
    dead_letters: u64,
    discards: u64,
    recoveries: u64,
    resolved: Tally,
    pauses: u64,
    copy_failures: u64,
    partitions_lost: u64,
    lag: Option<u64>,
}

/// Counts by one of a fixed set of names.
#[derive(Debug, Clone, Default)]
struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    /// `increase()` misses the first event of a series that did not start at zero.
    fn zeroed(names: &[&'static str]) -> Self {
        Self(names.iter().map(|&name| (name, 0)).collect())
    }

    fn add(&mut self, name: &'static str, count: usize) {
        *self.0.entry(name).or_default() += count as u64;
    }
}

impl Metrics {
    pub fn new(config: &Config) -> Self {
        let source = Source {
            failures: Tally::zeroed(&[
                "http", "grpc", "timeout", "connect", "panic", "crash", "error",
            ]),
            resolved: Tally::zeroed(&["redriven", "discarded", "superseded"]),
            ..Source::default()
        };
        let state = State {
            sources: config
                .source
                .names
                .iter()
                .map(|name| (name.clone(), source.clone()))
                .collect(),
            traps: Tally::zeroed(&[
                "fuel",
                "stack",
                "memory",
                "panic",
                "flood",
                "bad-decision",
                "trap",
            ]),
            reloads: Tally::zeroed(&["applied", "refused", "rolled-back"]),
            webhook_posts: Tally::zeroed(&["sent", "failed"]),
            ..State::default()
        };
        Self { consumer: config.name.clone(), state: Mutex::new(state) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn record(&self, event: Event<'_>) {
        self.lock().record(event);
    }

    /// The partitions that this host owned at the last tick, once it has been ready.
    pub fn owned(&self) -> Option<Vec<Arc<Partition>>> {
        let state = self.lock();
        let owned = state.stats.partitions.iter().map(|each| Arc::clone(&each.partition));
        (state.phase != Phase::Starting).then(|| owned.collect())
    }

    /// Fails only when a restart could help, which it cannot in a pause or a broker's outage.
    pub fn liveness(&self, now: Instant) -> Result<(), &'static str> {
        let stuck = self.lock().ticked.is_some_and(|at| now.duration_since(at) > STUCK);
        if stuck { Err("the engine is stuck") } else { Ok(()) }
    }

    /// Holds from the first restore of this host's share until it begins to stop.
    pub fn readiness(&self, now: Instant) -> Result<(), &'static str> {
        self.liveness(now)?;
        match self.lock().phase {
            Phase::Starting => Err("starting"),
            Phase::Ready => Ok(()),
            Phase::Stopping => Err("stopping"),
        }
    }
}

impl State {
    fn record(&mut self, event: Event<'_>) {
        match event {
            Event::Started { policy, .. } => self.policy = Some(policy.to_owned()),
            Event::Decided { failure, verdict } => {
                self.of(failure.message.source(), |it| it.decided(failure, &verdict.decision));
            }
            Event::Engine(notice) => self.notice(notice),
            Event::Policy(event) => self.policy_event(event),
            Event::CopyFailed { message, .. } => {
                self.of(message.source(), |source| source.copy_failures += 1);
            }
            Event::CacheFailed { .. } => self.cache_failures += 1,
            Event::Tick(stats) => self.tick(stats),
            Event::Unrecorded(lines) => self.unrecorded = lines,
            Event::Timed(latency) => self.latency = *latency,
            Event::Lag { source, messages } => self.of(source, |source| source.lag = messages),
            Event::Posted(result) => {
                self.webhook_posts.add(if result.is_ok() { "sent" } else { "failed" }, 1);
            }
            Event::Stopping => self.phase = Phase::Stopping,
            _ => {}
        }
    }

    fn of(&mut self, source: &str, change: impl FnOnce(&mut Source)) {
        if let Some(source) = self.sources.get_mut(source) {
            change(source);
        }
    }

    fn tick(&mut self, stats: &Stats) {
        let restored = stats.partitions.iter().all(|each| each.restored || each.broken.is_some());
        if self.phase == Phase::Starting && stats.settled && restored {
            self.phase = Phase::Ready;
        }
        self.ticked = Some(Instant::now());
        self.stats.clone_from(stats);
    }

    fn notice(&mut self, notice: &Notice) {
        let (partition, how, count) = match notice {
            Notice::Recovered { message, .. } => {
                return self.of(message.source(), |source| source.recoveries += 1);
            }
            Notice::Paused { source } => return self.of(source, |source| source.pauses += 1),
            Notice::Lost { partition } => {
                return self.of(&partition.source, |source| source.partitions_lost += 1);
            }
            Notice::Redriven { partition, count } => (partition, "redriven", *count),
            Notice::Discarded { partition, count } => (partition, "discarded", *count),
            Notice::Superseded { partition, .. } => (partition, "superseded", 1),
            _ => return,
        };
        self.of(&partition.source, |source| source.resolved.add(how, count));
    }

    fn policy_event(&mut self, event: PolicyEvent<'_>) {
        match event {
            PolicyEvent::Reloaded { policy, .. } => self.replace_policy(policy, "applied"),
            PolicyEvent::RolledBack { policy, .. } => self.replace_policy(policy, "rolled-back"),
            PolicyEvent::Refused { .. } => self.reloads.add("refused", 1),
            PolicyEvent::Faulted { fault, .. } => self.traps.add(fault.cause(), 1),
            PolicyEvent::ShadowChanged { shadow } => self.shadow = shadow.map(str::to_owned),
            PolicyEvent::ShadowStopped { .. } => self.shadow = None,
            PolicyEvent::ShadowDisagreed { .. } => self.disagreements += 1,
            _ => {}
        }
    }

    fn replace_policy(&mut self, policy: &str, outcome: &'static str) {
        self.policy = Some(policy.to_owned());
        self.reloads.add(outcome, 1);
    }
}

impl Source {
    fn decided(&mut self, failure: &Failure<'_>, Decision { class, action, .. }: &Decision) {
        self.failures.add(failure.error.kind.as_str(), 1);
        self.dead_letters += u64::from(matches!(action, Action::DeadLetter { .. }));
        self.discards += u64::from(*action == Action::Discard);
        if let Some(known) = self.decisions.get_mut(class) {
            return known.add(action.as_str(), 1);
        }
        // One policy's classes are bounded, but each reload could bring new ones.
        let class =
            if self.decisions.len() < limits::CLASSES { class } else { limits::OTHER_CLASS };
        self.decisions.entry(class.to_owned()).or_default().add(action.as_str(), 1);
    }
}
