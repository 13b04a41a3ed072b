//! One of `[[policy.settings.rules]]`.

use std::num::NonZeroU32;

use serde::Deserialize;

use super::condition::When;
use super::{Defaults, Outage, limited};
use crate::backoff::table::{Table, Wait};
use crate::{Decision, Failure, Route, Then, dead_letter, discard, pause};

#[derive(Debug)]
pub(super) struct Rule {
    pub when: When,
    pub defaults: Defaults,
    class: String,
    reason: Option<String>,
    action: Verb,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Verb {
    Retry,
    Pause,
    DeadLetter,
    Discard,
}

/// A rule whose fields make sense together.
#[derive(Deserialize)]
#[serde(try_from = "Fields")]
pub(super) struct Written(Fields);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    class: Option<Class>,
    reason: Option<String>,
    #[serde(default)]
    when: When,
    action: Verb,
    max_attempts: Option<NonZeroU32>,
    backoff: Option<Table>,
    delay: Option<Wait>,
    then: Option<Then>,
    route: Option<Route>,
}

/// Checked here, or the host would find out only when the rule first matches.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Class(String);

impl TryFrom<String> for Class {
    type Error = &'static str;

    fn try_from(class: String) -> Result<Self, Self::Error> {
        let odd = class.contains(|c: char| c.is_control() || c == '"' || c == '\\');
        if odd || class.is_empty() || class.len() > 64 {
            return Err("a class is 1 to 64 bytes, with no quote, backslash or control character");
        }
        Ok(Self(class))
    }
}

impl TryFrom<Fields> for Written {
    type Error = &'static str;

    fn try_from(rule: Fields) -> Result<Self, Self::Error> {
        let waits = matches!(rule.action, Verb::Retry | Verb::Pause);
        let may_die = matches!(rule.action, Verb::Retry | Verb::DeadLetter);
        if rule.action != Verb::Retry && (rule.max_attempts.is_some() || rule.backoff.is_some()) {
            return Err("`max_attempts` and `backoff` go only with the action `retry`");
        } else if !waits && rule.delay.is_some() {
            return Err("`delay` goes only with the actions `retry` and `pause`");
        } else if !may_die && (rule.then.is_some() || rule.route.is_some()) {
            return Err("`then` and `route` go only with the actions `retry` and `dead-letter`");
        } else if rule.delay.is_some() && rule.backoff.is_some() {
            return Err("give `delay` or `backoff`, not both");
        } else if let (Verb::Pause, Some(Wait(delay))) = (rule.action, rule.delay) {
            Outage::check(delay)?;
        }
        Ok(Self(rule))
    }
}

impl Written {
    pub fn over(self, base: &Defaults) -> Rule {
        let Fields { class, reason, when, action, max_attempts, backoff, delay, then, route } =
            self.0;
        let mut outage = base.outage.clone();
        let mut backoff = backoff.unwrap_or_default().over(&base.backoff);
        if let Some(delay) = delay {
            outage.probe_every(delay.0);
            backoff = backoff.every(delay);
        }
        let defaults = Defaults {
            backoff: limited(backoff, max_attempts),
            then: then.or(base.then),
            route: route.or_else(|| base.route.clone()),
            outage,
        };
        let class = class.map_or_else(|| "rule".into(), |class| class.0);
        Rule { when, defaults, class, reason, action }
    }
}

impl Rule {
    pub fn decide(&self, failure: &Failure) -> Decision {
        let class = self.class.as_str();
        let decision = match self.action {
            Verb::Retry => self.defaults.backoff.decide(failure).with_class(class),
            Verb::Pause => pause(class, self.defaults.outage.delay(failure)),
            Verb::DeadLetter => dead_letter(class),
            Verb::Discard => discard(class),
        };
        match &self.reason {
            Some(reason) => decision.because(reason),
            None => decision,
        }
    }
}
