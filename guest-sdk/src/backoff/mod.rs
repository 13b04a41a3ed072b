//! Retry schedules.

pub(crate) mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::Deserialize;

use crate::time::to_millis;
use crate::{Action, Decision, Failure, MAX_DELAY, millis};

/// How long to wait after each failed attempt, and when to give up.
///
/// No delay exceeds the cap, and jitter keeps its spread there. Only the handler's `Retry-After`
/// can ask for longer.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// let backoff = exponential(secs(2)).cap(secs(10)).attempts(5).jitter(Jitter::None);
/// let delay = |attempt| backoff.decide(&Failure::http(503).with_attempt(attempt)).delay();
/// assert_eq!([1, 2, 3, 4].map(delay), [2, 4, 8, 10].map(|s| Some(secs(s))));
/// assert_eq!(delay(5), None); // a dead letter
/// ```
///
/// As a setting it is a table like `standard`'s `backoff`:
///
/// ```
/// # use retake_sdk::prelude::*;
/// let json = r#"{"initial": "1s", "step": "2s", "jitter": "none"}"#;
/// let backoff: Backoff = retake_sdk::settings::from_json(json).unwrap();
/// assert_eq!(backoff.delay(&Failure::http(503).with_attempt(3)), secs(5));
/// ```
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "table::Table")]
#[must_use]
pub struct Backoff {
    /// This and the other times are in milliseconds.
    initial: u64,
    growth: Growth,
    cap: u64,
    jitter: Jitter,
    attempts: u32,
}

#[derive(Debug, Clone, PartialEq)]
enum Growth {
    Step(u64),
    Factor(f64),
    List(Vec<u64>),
}

/// How a delay is spread, so that messages which failed together do not return together.
///
/// ```
/// # use retake_sdk::prelude::*;
/// let delay = fixed(secs(10)).jitter(Jitter::Equal).delay(&Failure::http(503).with_seed(7));
/// assert!((secs(5)..=secs(10)).contains(&delay));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Jitter {
    /// Exactly the scheduled delay.
    None,
    /// From zero to the scheduled delay.
    Full,
    /// From half of the scheduled delay to all of it.
    Equal,
    /// From the first delay to three times the previous one, whatever the schedule.
    Decorrelated,
}

/// The same delay every time; five attempts, no jitter.
pub fn fixed(delay: Duration) -> Backoff {
    linear(delay).step(Duration::ZERO)
}

/// `initial`, twice that, three times that and so on; five attempts, no jitter.
///
/// ```
/// # use retake_sdk::prelude::*;
/// assert_eq!(linear(secs(10)).delay(&Failure::http(503).with_attempt(3)), secs(30));
/// ```
pub fn linear(initial: Duration) -> Backoff {
    let initial = to_millis(initial);
    let (growth, cap) = (Growth::Step(initial), to_millis(MAX_DELAY));
    Backoff { initial, growth, cap, jitter: Jitter::None, attempts: 5 }
}

/// `initial`, doubling each time; five attempts, equal jitter.
pub fn exponential(initial: Duration) -> Backoff {
    linear(initial).factor(2.0).jitter(Jitter::Equal)
}

/// These delays in turn, and one attempt more than there are delays; no jitter. With more
/// attempts the last delay repeats.
///
/// ```
/// # use retake_sdk::prelude::*;
/// let backoff = listed([secs(5), mins(1), hours(1)]);
/// assert_eq!(backoff.decide(&Failure::http(503).with_attempt(3)).delay(), Some(hours(1)));
/// assert_eq!(backoff.decide(&Failure::http(503).with_attempt(4)).class(), "exhausted");
/// ```
pub fn listed(delays: impl IntoIterator<Item = Duration>) -> Backoff {
    let delays: Vec<u64> = delays.into_iter().map(to_millis).collect();
    let attempts = u32::try_from(delays.len() + 1).unwrap_or(u32::MAX);
    let first = millis(delays.first().copied().unwrap_or(0));
    Backoff { growth: Growth::List(delays), attempts, ..linear(first) }
}

impl Backoff {
    /// Multiplies each delay by `factor` to get the next. Anything below 1 counts as 1.
    pub fn factor(self, factor: f64) -> Self {
        Self { growth: Growth::Factor(factor.max(1.0)), ..self }
    }

    /// Adds `step` to each delay to get the next.
    pub fn step(self, step: Duration) -> Self {
        Self { growth: Growth::Step(to_millis(step)), ..self }
    }

    /// The longest delay; at most, and by default, [`MAX_DELAY`].
    pub fn cap(self, cap: Duration) -> Self {
        Self { cap: to_millis(cap.min(MAX_DELAY)), ..self }
    }

    /// How delays are spread.
    pub fn jitter(self, jitter: Jitter) -> Self {
        Self { jitter, ..self }
    }

    /// How many calls a message gets, the first included.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Retries with the class `transient`, and dead-letters with the class `exhausted` once the
    /// attempts are spent. It does not ask whether the failure [is
    /// transient](Failure::is_transient).
    pub fn decide(&self, failure: &Failure) -> Decision {
        if failure.attempt() < self.attempts {
            Decision::fixed("transient", "", Action::Retry(self.delay(failure)))
        } else {
            Decision::fixed("exhausted", "no attempts are left", Action::PARK)
        }
    }

    /// The wait after this failure: the schedule with jitter, and no less than `Retry-After`.
    pub fn delay(&self, failure: &Failure) -> Duration {
        let scheduled = self.scheduled(failure.attempt().saturating_sub(1)).min(self.cap);
        let (low, high) = match self.jitter {
            Jitter::None => (scheduled, scheduled),
            Jitter::Full => (0, scheduled),
            Jitter::Equal => (scheduled / 2, scheduled),
            // Capping the range, not the draw, keeps delays from piling up on the cap.
            Jitter::Decorrelated => {
                let previous = failure.facts.previous_delay.max(self.initial);
                (self.initial.min(self.cap), previous.saturating_mul(3).min(self.cap))
            }
        };
        let drawn = low + mix(failure.seed(), failure.attempt()) % (high - low + 1);
        millis(drawn.max(failure.facts.retry_after.min(to_millis(MAX_DELAY))))
    }

    fn scheduled(&self, retries: u32) -> u64 {
        match &self.growth {
            Growth::Step(step) => self.initial.saturating_add(step.saturating_mul(retries.into())),
            Growth::Factor(2.0) if retries < self.initial.leading_zeros() => {
                self.initial << retries
            }
            // The cast saturates. The nudge keeps 1000 x 1.15 from truncating to 1149.
            Growth::Factor(factor) => {
                let growth = factor.powi(i32::try_from(retries).unwrap_or(i32::MAX));
                (self.initial as f64 * growth + 1e-6) as u64
            }
            Growth::List(delays) => {
                delays.get(retries as usize).or(delays.last()).copied().unwrap_or(0)
            }
        }
    }
}

/// SplitMix64, so that neighbouring seeds and attempts give unrelated draws.
fn mix(seed: u64, attempt: u32) -> u64 {
    let bits = seed.wrapping_add(u64::from(attempt).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
