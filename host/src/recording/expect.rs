//! A decision as a line states it: in full when recorded, in part when expected.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Length, is_default};
use crate::model::{Action, Decision, Then};

/// Checks only the fields that it names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"action\": \"retry\"}")]
pub struct Expect {
    #[serde(skip_serializing_if = "is_default")]
    pub action: Option<Verb>,
    #[serde(skip_serializing_if = "is_default")]
    pub delay: Option<Delays>,
    /// `default` for the default route.
    #[serde(skip_serializing_if = "is_default")]
    pub route: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub then: Option<Then>,
    #[serde(skip_serializing_if = "is_default")]
    pub class: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Retry,
    Pause,
    DeadLetter,
    Discard,
}

/// One delay, or a range with both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Delays {
    pub low: Length,
    pub high: Length,
}

impl TryFrom<Value> for Delays {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let length = |value: Value| Length::try_from(value).map_err(|error| error.to_string());
        let Value::Array(ends) = value else {
            return length(value).map(|delay| Self { low: delay, high: delay });
        };
        match <[Value; 2]>::try_from(ends).map(|ends| ends.map(length)) {
            Ok([Err(error), _] | [_, Err(error)]) => Err(error),
            Ok([Ok(low), Ok(high)]) if low <= high => Ok(Self { low, high }),
            _ => Err(r#"a range is two delays, the shorter first: ["2s", "4s"]"#.into()),
        }
    }
}

impl From<Delays> for Value {
    fn from(Delays { low, high }: Delays) -> Self {
        if low == high { String::from(low).into() } else { [low, high].map(String::from).into() }
    }
}

impl From<&Action> for Verb {
    fn from(action: &Action) -> Self {
        flatten(action).0
    }
}

/// A decision's action, as the fields that a line gives it.
fn flatten(action: &Action) -> (Verb, Option<Length>, Option<&str>, Option<Then>) {
    match action {
        Action::Retry { delay } => (Verb::Retry, Some(Length(*delay)), None, None),
        Action::Pause { delay } => (Verb::Pause, Some(Length(*delay)), None, None),
        Action::DeadLetter { route, then } => {
            (Verb::DeadLetter, None, Some(route.as_deref().unwrap_or("default")), Some(*then))
        }
        Action::Discard => (Verb::Discard, None, None, None),
    }
}

impl Expect {
    pub fn matches(&self, decision: &Decision) -> bool {
        let (action, delay, route, then) = flatten(&decision.action);
        let within = |Delays { low, high }| delay.is_some_and(|it| (low..=high).contains(&it));
        self.action.is_none_or(|expected| expected == action)
            && self.delay.is_none_or(within)
            && self.route.as_deref().is_none_or(|expected| Some(expected) == route)
            && self.then.is_none_or(|expected| Some(expected) == then)
            && self.class.as_ref().is_none_or(|expected| *expected == decision.class)
            && self.reason.as_ref().is_none_or(|expected| *expected == decision.reason)
    }
}

impl From<&Decision> for Expect {
    fn from(decision: &Decision) -> Self {
        let (action, delay, route, then) = flatten(&decision.action);
        Self {
            action: Some(action),
            delay: delay.map(|delay| Delays { low: delay, high: delay }),
            route: route.map(str::to_owned),
            then,
            class: Some(decision.class.clone()),
            reason: (!decision.reason.is_empty()).then(|| decision.reason.clone()),
        }
    }
}

/// As JSON, ready to paste into a case.
impl fmt::Display for Expect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).or(Err(fmt::Error))?)
    }
}
