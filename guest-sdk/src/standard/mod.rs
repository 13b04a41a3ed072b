//! The default policy.

mod condition;
mod index;
mod outage;
mod phrases;
mod rule;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;

use serde::Deserialize;

use self::index::Index;
use self::outage::Outage;
use self::rule::Rule;
use crate::backoff::table::Table;
use crate::{Action, Backoff, Decision, Failure, Kind, Policy, Route, Then};

/// What `standard` decides with its default settings: pause in an outage, retry a transient failure
/// with [`Backoff::default`], and dead-letter the rest.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// fn decide(failure: &Failure) -> Decision {
///     match failure.status() {
///         Some(410) => discard("gone"),
///         _ => standard(failure),
///     }
/// }
///
/// assert_eq!(decide(&Failure::http(422)).class(), "permanent");
/// ```
pub fn standard(failure: &Failure) -> Decision {
    Defaults::default().decide(failure)
}

/// The `standard` policy with its settings and rules. Take it as your own settings, or as one
/// field of them, and operators can still tune it.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// #[policy]
/// fn decide(failure: &Failure, standard: &Standard) -> Decision {
///     if failure.age() > days(1) { discard("stale") } else { standard.decide(failure) }
/// }
///
/// let settings = retake_sdk::settings::from_json(r#"{"max_attempts": 1}"#).unwrap();
/// assert_eq!(decide(&Failure::http(503), &settings).class(), "exhausted");
/// ```
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Settings")]
pub struct Standard {
    defaults: Defaults,
    rules: Vec<Rule>,
    index: Index,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    max_attempts: Option<NonZeroU32>,
    backoff: Table,
    then: Option<Then>,
    route: Option<Route>,
    pause: Outage,
    rules: Vec<rule::Written>,
}

/// What applies when no rule does, and what a rule leaves unsaid.
#[derive(Debug, Clone, Default)]
struct Defaults {
    backoff: Backoff,
    then: Option<Then>,
    route: Option<Route>,
    outage: Outage,
}

impl From<Settings> for Standard {
    fn from(settings: Settings) -> Self {
        let Settings { max_attempts, backoff, then, route, pause, rules } = settings;
        let backoff = limited(backoff.into(), max_attempts);
        let defaults = Defaults { backoff, then, route, outage: pause };
        let rules: Vec<_> = rules.into_iter().map(|rule| rule.over(&defaults)).collect();
        Self { index: Index::new(&rules), defaults, rules }
    }
}

impl Standard {
    /// Uses `then` for dead letters wherever the settings do not say.
    ///
    /// ```
    /// # use retake_sdk::prelude::*;
    /// let decision = Standard::default().decide_then(&Failure::http(400), Halt);
    /// assert_eq!(decision.action(), &Action::DeadLetter { route: None, then: Halt });
    /// ```
    pub fn decide_then(&self, failure: &Failure, then: Then) -> Decision {
        let (mut decision, defaults) = match self.index.first_match(&self.rules, failure) {
            Some(rule) => (rule.decide(failure), &rule.defaults),
            None => (self.defaults.decide(failure), &self.defaults),
        };
        if let Action::DeadLetter { route, then: successors } = &mut decision.action {
            *route = defaults.route.as_ref().map(String::from);
            *successors = defaults.then.unwrap_or(then);
        }
        decision
    }
}

impl Policy for Standard {
    fn decide(&self, failure: &Failure) -> Decision {
        self.decide_then(failure, Then::Park)
    }
}

impl Defaults {
    fn decide(&self, failure: &Failure) -> Decision {
        if failure.is_outage_after(self.outage.after) {
            let class = if failure.kind() == Kind::Connect { "unreachable" } else { "outage" };
            Decision::fixed(class, "", Action::Pause(self.outage.delay(failure)))
        } else if failure.is_transient() {
            self.backoff.decide(failure)
        } else {
            Decision::fixed("permanent", "another try cannot succeed", Action::PARK)
        }
    }
}

fn limited(backoff: Backoff, attempts: Option<NonZeroU32>) -> Backoff {
    match attempts {
        Some(attempts) => backoff.attempts(attempts.get()),
        None => backoff,
    }
}
