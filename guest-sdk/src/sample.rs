//! Failures made up for tests.

use std::time::Duration;

use crate::export::types;
use crate::failure::{Details, KINDS};
use crate::time::to_millis;
use crate::{Failure, Health, Kind, PastError};

/// Builds a failure for a test.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// let throttled = Failure::http(429).with_attempt(3).with_retry_after(mins(2));
/// assert_eq!(standard(&throttled).action(), &Action::Retry(mins(2)));
///
/// let everything_fails = Health { failing_messages: 20, ..Health::default() };
/// assert_eq!(standard(&Failure::grpc(14).with_health(everything_fails)).class(), "outage");
/// ```
impl Failure {
    /// The first failure of an empty message without a key.
    pub fn of(kind: Kind) -> Self {
        let health = types::Health {
            calls: 1,
            failures: 1,
            failing_messages: 1,
            failing_keys: 1,
            paused_for: 0,
        };
        let facts = types::Facts {
            kind: KINDS[kind as usize].1,
            status: None,
            permanent: false,
            retry_after: 0,
            attempt: 1,
            previous_delay: 0,
            since_first_failure: 0,
            age: 0,
            redrives: 0,
            health,
            seed: 0,
        };
        Self { hosted: false, ..Self::from_host(facts) }
    }

    /// An answer with an HTTP status.
    pub fn http(status: u16) -> Self {
        Self::of(Kind::Http).edit(|facts| facts.status = Some(status))
    }

    /// An answer with a gRPC code.
    pub fn grpc(code: u16) -> Self {
        Self::of(Kind::Grpc).edit(|facts| facts.status = Some(code))
    }

    fn edit(mut self, change: impl FnOnce(&mut types::Facts)) -> Self {
        change(&mut self.facts);
        self
    }

    fn detail(mut self, change: impl FnOnce(&mut Details)) -> Self {
        let mut details = self.details.take().unwrap_or_default();
        change(&mut details);
        Self { details: details.into(), ..self }
    }

    /// Makes this the attempt after `earlier`, which joins the history.
    pub fn after(self, earlier: &Self) -> Self {
        let mut history = earlier.history().to_vec();
        history.iter_mut().for_each(|past| past.ago += self.previous_delay());
        history.push(PastError {
            attempt: earlier.attempt(),
            ago: self.previous_delay(),
            kind: earlier.kind(),
            status: earlier.status(),
            type_name: earlier.type_name().into(),
            message: earlier.message().into(),
        });
        self.detail(|details| details.history = history.into())
            .with_attempt(earlier.attempt().saturating_add(1))
    }

    /// As if the handler had marked the error permanent.
    pub fn marked_permanent(self) -> Self {
        self.edit(|facts| facts.permanent = true)
    }

    /// Sets [`Failure::type_name`].
    pub fn with_type(self, name: &str) -> Self {
        self.detail(|details| details.type_name = name.to_owned().into())
    }

    /// Sets [`Failure::message`].
    pub fn with_message(self, text: &str) -> Self {
        self.detail(|details| details.message = text.to_owned().into())
    }

    /// Sets [`Failure::retry_after`].
    pub fn with_retry_after(self, delay: Duration) -> Self {
        self.edit(|facts| facts.retry_after = to_millis(delay))
    }

    /// Sets [`Failure::attempt`].
    pub fn with_attempt(self, attempt: u32) -> Self {
        self.edit(|facts| facts.attempt = attempt)
    }

    /// Sets [`Failure::previous_delay`].
    pub fn with_previous_delay(self, delay: Duration) -> Self {
        self.edit(|facts| facts.previous_delay = to_millis(delay))
    }

    /// Sets [`Failure::since_first_failure`].
    pub fn with_since_first_failure(self, time: Duration) -> Self {
        self.edit(|facts| facts.since_first_failure = to_millis(time))
    }

    /// Sets [`Failure::age`].
    pub fn with_age(self, age: Duration) -> Self {
        self.edit(|facts| facts.age = to_millis(age))
    }

    /// Sets [`Failure::redrives`].
    pub fn with_redrives(self, redrives: u32) -> Self {
        self.edit(|facts| facts.redrives = redrives)
    }

    /// Sets [`Failure::health`].
    pub fn with_health(self, health: Health) -> Self {
        let Health { calls, failures, failing_messages, failing_keys, .. } = health;
        let paused_for = to_millis(health.paused_for);
        let health = types::Health { calls, failures, failing_messages, failing_keys, paused_for };
        self.edit(|facts| facts.health = health)
    }

    /// Sets [`Failure::seed`].
    pub fn with_seed(self, seed: u64) -> Self {
        self.edit(|facts| facts.seed = seed)
    }

    /// Sets [`Failure::source`].
    pub fn with_source(self, source: &str) -> Self {
        self.detail(|details| details.source = source.to_owned().into())
    }

    /// Sets [`Failure::key`].
    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        self.detail(|details| details.key = Some(key.into()).into())
    }

    /// Adds a header.
    pub fn with_header(self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        let mut headers = self.headers().to_vec();
        headers.push((name.into(), value.into()));
        self.detail(|details| details.headers = headers.into())
    }

    /// Sets [`Failure::body`].
    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        self.detail(|details| details.body = body.into().into())
    }
}

#[cfg(test)]
mod tests {
    use crate::prelude::*;

    #[test]
    fn every_earlier_failure_recedes_by_each_delay() {
        let later = |delay, earlier| Failure::http(500).with_previous_delay(delay).after(&earlier);
        let third = later(secs(4), later(secs(2), Failure::http(500)));
        assert_eq!(Vec::from_iter(third.history().iter().map(|past| past.ago)), [secs(6), secs(4)]);
    }
}
