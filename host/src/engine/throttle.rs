//! The two limits on how fast calls start: the user's rate, and the dead-letter budget.

use super::{Notice, Settings};
use crate::model::Millis;

pub(super) struct Throttle {
    rate: Option<Bucket>,
    budget: Bucket,
    /// The budget ran out, and has not yet recovered enough to cover a full round of calls.
    spent: bool,
    round: f64,
}

impl Throttle {
    pub fn new(settings: &Settings, now: Millis) -> Self {
        // A hundredth of a second's worth absorbs timer lateness without allowing a real burst.
        let rate = settings.rate.map(|rate| Bucket::new(1.0 + rate / 100.0, rate, now));
        Self {
            rate,
            budget: Bucket::new(settings.budget_burst, settings.budget_refill, now),
            spent: false,
            round: (settings.concurrency as f64).min(settings.budget_burst),
        }
    }

    pub fn is_spent(&self) -> bool {
        self.spent
    }

    /// How many calls may start, and how many of those may be first attempts.
    pub fn room(&mut self, now: Millis, running: usize, out: &mut Vec<Notice>) -> (usize, usize) {
        let calls = self.rate.as_mut().map_or(usize::MAX, |rate| rate.refill(now) as usize);
        if self.spent && self.budget.refill(now) >= self.round {
            self.spent = false;
            out.push(Notice::Throttled(false));
        }
        // Any running call may end as a dead letter, so each holds a token.
        let covered = (self.budget.tokens as usize).saturating_sub(running);
        (calls, if self.spent { covered } else { usize::MAX })
    }

    pub fn started(&mut self, calls: usize) {
        if let Some(rate) = &mut self.rate {
            rate.tokens -= calls as f64;
        }
    }

    pub fn earn(&mut self) {
        self.budget.tokens = (self.budget.tokens + 1.0).min(self.budget.burst);
    }

    pub fn spend(&mut self, now: Millis, out: &mut Vec<Notice>) {
        // Retries that run out together could otherwise owe minutes of intake.
        self.budget.tokens = (self.budget.refill(now) - 1.0).max(-self.round);
        if self.budget.tokens < 1.0 && !std::mem::replace(&mut self.spent, true) {
            out.push(Notice::Throttled(true));
        }
    }

    /// When a limit that binds now will next give way.
    pub fn next_token(&self) -> Option<Millis> {
        let rate = self.rate.as_ref().filter(|rate| rate.tokens < 1.0);
        rate.into_iter().chain(self.spent.then_some(&self.budget)).map(Bucket::next_token).min()
    }
}

struct Bucket {
    tokens: f64,
    burst: f64,
    per_milli: f64,
    at: Millis,
}

impl Bucket {
    fn new(burst: f64, per_second: f64, now: Millis) -> Self {
        Self { tokens: burst, burst, per_milli: per_second / 1000.0, at: now }
    }

    fn refill(&mut self, now: Millis) -> f64 {
        let earned = now.saturating_sub(self.at) as f64 * self.per_milli;
        self.tokens = (self.tokens + earned).min(self.burst);
        self.at = self.at.max(now);
        self.tokens
    }

    fn next_token(&self) -> Millis {
        let missing = self.tokens.floor() + 1.0 - self.tokens;
        self.at.saturating_add(((missing / self.per_milli).ceil() as Millis).max(1))
    }
}
