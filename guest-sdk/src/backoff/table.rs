//! A schedule as it is written in settings.

use serde::Deserialize;

use super::{Backoff, Growth, Jitter, exponential, listed};
use crate::time::to_millis;
use crate::{Delay, MAX_DELAY, secs};

/// A checked `backoff` table. What it leaves out comes from another schedule.
#[derive(Default, Deserialize)]
#[serde(try_from = "Fields")]
pub(crate) struct Table(Fields);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    initial: Option<Wait>,
    factor: Option<f64>,
    step: Option<Wait>,
    delays: Option<Vec<Wait>>,
    max: Option<Wait>,
    jitter: Option<Jitter>,
}

/// A delay that a host accepts for a retry.
#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(try_from = "Delay")]
pub(crate) struct Wait(pub std::time::Duration);

impl TryFrom<Delay> for Wait {
    type Error = &'static str;

    fn try_from(Delay(delay): Delay) -> Result<Self, Self::Error> {
        if delay > MAX_DELAY { Err("a delay is at most 30 days") } else { Ok(Self(delay)) }
    }
}

impl TryFrom<Fields> for Table {
    type Error = &'static str;

    fn try_from(fields: Fields) -> Result<Self, Self::Error> {
        let Fields { initial, factor, step, delays, max, .. } = &fields;
        if factor.is_some() && step.is_some() {
            Err("give `factor` or `step`, not both")
        } else if delays.is_some() && (initial.is_some() || factor.is_some() || step.is_some()) {
            Err("`delays` takes the place of `initial`, `factor` and `step`")
        } else if delays.as_ref().is_some_and(Vec::is_empty) {
            Err("`delays` is empty")
        } else if factor.is_some_and(|factor| factor < 1.0) {
            Err("`factor` is at least 1")
        } else if max.is_some() && initial > max {
            Err("`initial` is above `max`")
        } else {
            Ok(Self(fields))
        }
    }
}

impl Table {
    pub(crate) fn over(self, base: &Backoff) -> Backoff {
        let Fields { initial, factor, step, delays, max, jitter } = self.0;
        let reshaped = initial.is_some() || factor.is_some() || step.is_some();
        let mut backoff = match (delays, &base.growth) {
            (Some(delays), _) => listed(delays.into_iter().map(|delay| delay.0)),
            (None, Growth::List(_)) if reshaped => Backoff::default().attempts(base.attempts),
            (None, _) => base.clone(),
        };
        if let Some(Wait(initial)) = initial {
            // An inherited cap must not cut short the one delay that was asked for.
            backoff.initial = to_millis(initial);
            backoff.cap = backoff.cap.max(backoff.initial);
        }
        if let Some(factor) = factor {
            backoff = backoff.factor(factor);
        }
        if let Some(Wait(step)) = step {
            backoff = backoff.step(step);
        }
        if let Some(Wait(max)) = max {
            backoff = backoff.cap(max);
        }
        backoff.jitter = jitter.unwrap_or(backoff.jitter);
        backoff
    }
}

/// `standard`'s schedule: 2 s, doubling up to 60 s, with equal jitter and five attempts.
impl Default for Backoff {
    fn default() -> Self {
        exponential(secs(2)).cap(secs(60))
    }
}

impl From<Table> for Backoff {
    fn from(table: Table) -> Self {
        table.over(&Self::default())
    }
}

impl Backoff {
    /// The same number of attempts, all `delay` apart.
    pub(crate) fn every(&self, Wait(delay): Wait) -> Self {
        super::fixed(delay).attempts(self.attempts)
    }
}
