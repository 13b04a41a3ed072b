//! When `standard` pauses, and how often it probes.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use crate::classify::OUTAGE_MESSAGES;
use crate::{Delay, Failure, MAX_PAUSE, mins, secs};

/// A pause stops a whole source, so one answer's `Retry-After` is believed only this far.
const LONGEST_HINT: Duration = mins(5);

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Written")]
pub(super) struct Outage {
    /// How many messages must have failed since the last success.
    pub after: u32,
    /// The first delay, which grows quickly to `min`.
    first: Duration,
    min: Duration,
    max: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    after: Option<NonZeroU32>,
    min: Option<Delay>,
    max: Option<Delay>,
}

impl Default for Outage {
    fn default() -> Self {
        Self {
            after: OUTAGE_MESSAGES,
            first: Duration::from_millis(50),
            min: secs(1),
            max: secs(30),
        }
    }
}

impl TryFrom<Written> for Outage {
    type Error = &'static str;

    fn try_from(Written { after, min, max }: Written) -> Result<Self, Self::Error> {
        let default = Self::default();
        let max = max.map_or(default.max.max(*min.unwrap_or_default()), |max| *max);
        let first = min.map_or(default.first, |min| *min);
        let min = min.map_or(default.min.min(max), |min| *min);
        if min > max {
            return Err("`min` is above `max`");
        }
        Self::check(max)?;
        Ok(Self { after: after.map_or(default.after, NonZeroU32::get), first, min, max })
    }
}

impl Outage {
    pub fn check(delay: Duration) -> Result<(), &'static str> {
        if delay > MAX_PAUSE { Err("a pause's delay is at most 1 day") } else { Ok(()) }
    }

    pub fn probe_every(&mut self, delay: Duration) {
        (self.first, self.min, self.max) = (delay, delay, delay);
    }

    /// A tenth of the pause so far: a long outage gets few calls, and no recovery is noticed more
    /// than a tenth late. The first probes come sooner, as busy traffic fails in short runs by chance.
    pub fn delay(&self, failure: &Failure) -> Duration {
        let hint = failure.retry_after().unwrap_or_default().min(LONGEST_HINT);
        let paused_for = failure.health().paused_for;
        // For a message that was failing before, the host may count the pause as an attempt.
        let first = if failure.since_first_failure().is_zero() { self.first } else { self.min };
        let least = paused_for.saturating_mul(4).max(first).min(self.min);
        (paused_for / 10).max(least).min(self.max).max(hint)
    }
}
