//! The score of one run: how messages ended, and what it asked of the handler.

use serde::Serialize;

use crate::model::time::format_duration;
use crate::model::{Message, Millis, Ordering, Then};
use crate::offline::Gaps;
use crate::recording::Verb;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Outcome {
    pub name: String,
    /// The name and digest; empty for the recording's own outcome.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub policy: String,
    /// Messages that failed and then succeeded.
    pub recovered: u64,
    pub dead_lettered: u64,
    pub discarded: u64,
    /// Dead letters that hold up their key or partition.
    pub parked_keys: u64,
    /// Messages that are left waiting behind another.
    pub parked: u64,
    /// Messages that were still being tried at the end.
    pub unfinished: u64,
    /// Messages, of those above, whose end rests on an answer that the recording does not show.
    pub unknown: u64,
    pub calls: u64,
    pub failed_calls: u64,
    pub peak_calls_per_second: u64,
    pub paused_ms: Millis,
    /// From a message's first failure to its success.
    pub recovery: Option<Recovery>,
    pub lacking: Gaps,
    #[serde(skip)]
    pub(super) seconds: Vec<Second>,
    #[serde(skip)]
    pub(super) pauses: Vec<(Millis, Millis)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Recovery {
    pub median_ms: Millis,
    pub p95_ms: Millis,
    pub longest_ms: Millis,
}

/// A second in which the handler was called.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Second {
    pub at: Millis,
    pub calls: u64,
    pub failed: u64,
    /// At its end: messages that wait for another try, and those that were given up on.
    pub waiting: u64,
    pub given_up: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Ending {
    Recovered { after: Millis },
    Dead { parks: bool },
    Discarded,
    Parked,
    Unfinished,
}

impl Ending {
    pub fn dead(then: Then, ordering: Ordering, message: &Message) -> Self {
        let parks = then == Then::Halt || (then.holds_key() && ordering.lane(message).is_some());
        Self::Dead { parks }
    }
}

pub(super) struct Tally {
    outcome: Outcome,
    recoveries: Vec<Millis>,
}

impl Tally {
    /// `calls` have succeeded without being played.
    pub fn new(name: &str, policy: &str, calls: u64) -> Self {
        let outcome =
            Outcome { name: name.into(), policy: policy.into(), calls, ..Outcome::default() };
        Self { outcome, recoveries: Vec::new() }
    }

    pub fn failed_calls(&self) -> u64 {
        self.outcome.failed_calls
    }

    /// Calls from before the recording began, which only a later line's history shows.
    pub fn failed_earlier(&mut self, calls: u64) {
        self.outcome.calls = self.outcome.calls.saturating_add(calls);
        self.outcome.failed_calls += calls;
    }

    pub fn call(&mut self, at: Millis, failed: bool) {
        self.outcome.calls = self.outcome.calls.saturating_add(1);
        self.outcome.failed_calls += u64::from(failed);
        let second = self.second(at);
        second.calls += 1;
        second.failed += u64::from(failed);
    }

    /// A message's latest decision has changed. It has none before it fails or after it succeeds.
    pub fn moved(&mut self, at: Millis, from: Option<Verb>, to: Option<Verb>) {
        let waits = |verb| u64::from(matches!(verb, Some(Verb::Retry | Verb::Pause)));
        let ends = |verb| u64::from(matches!(verb, Some(Verb::DeadLetter | Verb::Discard)));
        let second = self.second(at);
        second.waiting = second.waiting + waits(to) - waits(from);
        second.given_up = second.given_up + ends(to) - ends(from);
    }

    pub fn paused(&mut self, from: Millis, to: Millis) {
        self.outcome.paused_ms += to - from;
        self.outcome.pauses.push((from, to));
    }

    pub fn end(&mut self, ending: Ending) {
        let outcome = &mut self.outcome;
        match ending {
            Ending::Recovered { after } => self.recoveries.push(after),
            Ending::Dead { parks } => {
                outcome.dead_lettered += 1;
                outcome.parked_keys += u64::from(parks);
            }
            Ending::Discarded => outcome.discarded += 1,
            Ending::Parked => outcome.parked += 1,
            Ending::Unfinished => outcome.unfinished += 1,
        }
    }

    pub fn guessed(&mut self) {
        self.outcome.unknown += 1;
    }

    pub fn lacked(&mut self, gaps: Gaps) {
        self.outcome.lacking.add(gaps);
    }

    pub fn finish(self) -> Outcome {
        let Self { outcome, mut recoveries } = self;
        recoveries.sort_unstable();
        let rank = |percent: usize| recoveries[(recoveries.len() * percent).div_ceil(100) - 1];
        let recovery = || Recovery { median_ms: rank(50), p95_ms: rank(95), longest_ms: rank(100) };
        Outcome {
            recovered: recoveries.len() as u64,
            recovery: (!recoveries.is_empty()).then(recovery),
            peak_calls_per_second: outcome.seconds.iter().map(|it| it.calls).max().unwrap_or(0),
            ..outcome
        }
    }

    fn second(&mut self, at: Millis) -> &mut Second {
        let (seconds, at) = (&mut self.outcome.seconds, at - at % 1000);
        if seconds.last().is_none_or(|last| last.at < at) {
            let last = seconds.last().copied().unwrap_or_default();
            seconds.push(Second { at, calls: 0, failed: 0, ..last });
        }
        seconds.last_mut().expect("one was just added")
    }
}

impl Outcome {
    /// The rows of a table with a column for each outcome.
    pub fn rows(&self) -> [(&'static str, String); 14] {
        let time = |of: fn(Recovery) -> Millis| self.recovery.map(of).map_or("-".into(), rounded);
        let simulated =
            |count: u64| if self.policy.is_empty() { "-".into() } else { count.to_string() };
        [
            ("recovered", self.recovered.to_string()),
            ("dead-lettered", self.dead_lettered.to_string()),
            ("discarded", self.discarded.to_string()),
            ("parked keys", self.parked_keys.to_string()),
            ("parked messages", simulated(self.parked)),
            ("unfinished", self.unfinished.to_string()),
            ("the recording cannot tell", simulated(self.unknown)),
            ("handler calls", self.calls.to_string()),
            ("failed calls", self.failed_calls.to_string()),
            ("peak calls a second", self.peak_calls_per_second.to_string()),
            ("paused", rounded(self.paused_ms)),
            ("time to recovery, median", time(|recovery| recovery.median_ms)),
            ("time to recovery, 95%", time(|recovery| recovery.p95_ms)),
            ("time to recovery, longest", time(|recovery| recovery.longest_ms)),
        ]
    }
}

fn rounded(length: Millis) -> String {
    match length {
        1_000..60_000 => format!("{:.1}s", length as f64 / 1000.0),
        _ => format_duration(length),
    }
}
