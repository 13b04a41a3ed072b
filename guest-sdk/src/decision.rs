//! What a policy answers.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;

/// One action, with a class and a reason for the operator.
///
/// The class is a short label for metrics and triage: at most 64 bytes, with no quote, backslash
/// or control character. Keep the set small, and put details in the reason.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// let decision = dead_letter("declined").because("the card has expired").then(Continue);
/// assert_eq!(decision.class(), "declined");
/// assert_eq!(decision.action(), &Action::DeadLetter { route: None, then: Continue });
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Decision {
    /// Borrowed for the SDK's own words, so that its usual decisions allocate nothing.
    pub(crate) class: Cow<'static, str>,
    pub(crate) reason: Cow<'static, str>,
    pub(crate) action: Action,
}

/// What the host does with the message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// See [`retry`].
    Retry(Duration),
    /// See [`pause`].
    Pause(Duration),
    /// See [`dead_letter`]. No `route` means the default one.
    DeadLetter { route: Option<String>, then: Then },
    /// See [`discard`].
    Discard,
}

impl Action {
    pub(crate) const PARK: Self = Self::DeadLetter { route: None, then: Then::Park };
}

/// What the later messages of a dead letter's key do.
// In the contract's order: a variant's position is what the host gets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Then {
    /// They wait, in order, until the dead letter is redriven or discarded.
    #[default]
    Park,
    /// They go on.
    Continue,
    /// They go on, and the first to succeed closes the dead letter.
    Supersede,
    /// The whole partition or queue waits until the dead letter is resolved.
    Halt,
}

/// Tries again after `delay`, while the key's later messages wait. [`Backoff`](crate::Backoff)
/// also counts attempts.
///
/// ```
/// # use retake_sdk::prelude::*;
/// assert_eq!(retry("locked", secs(5)).delay(), Some(secs(5)));
/// ```
pub fn retry(class: impl Into<String>, delay: Duration) -> Decision {
    Decision::new(class.into(), Action::Retry(delay))
}

/// Stops calling the handler for this source, and probes with one message after `delay`. For when
/// the dependency is at fault rather than the message: an outage spends no attempts.
///
/// ```
/// # use retake_sdk::prelude::*;
/// fn decide(failure: &Failure) -> Decision {
///     if failure.looks_like_outage() { pause("outage", secs(30)) } else { standard(failure) }
/// }
/// assert_eq!(decide(&Failure::of(Kind::Connect)).action(), &Action::Pause(secs(30)));
/// ```
pub fn pause(class: impl Into<String>, delay: Duration) -> Decision {
    Decision::new(class.into(), Action::Pause(delay))
}

/// Sends the message to the default route and parks its key. [`Decision::to`] and
/// [`Decision::then`] change either.
///
/// ```
/// # use retake_sdk::prelude::*;
/// let decision = dead_letter("fraud").to("review").then(Halt);
/// assert_eq!(decision.action(), &Action::DeadLetter { route: Some("review".into()), then: Halt });
/// ```
pub fn dead_letter(class: impl Into<String>) -> Decision {
    Decision::new(class.into(), Action::PARK)
}

/// Drops the message for good. The host counts and logs it.
///
/// ```
/// # use retake_sdk::prelude::*;
/// assert_eq!(discard("duplicate").action(), &Action::Discard);
/// ```
pub fn discard(class: impl Into<String>) -> Decision {
    Decision::new(class.into(), Action::Discard)
}

impl Decision {
    fn new(class: String, action: Action) -> Self {
        Self { class: class.into(), ..Self::fixed("", "", action) }
    }

    pub(crate) fn fixed(class: &'static str, reason: &'static str, action: Action) -> Self {
        Self { class: class.into(), reason: reason.into(), action }
    }

    /// Gives the operator a reason. The host keeps its first 1,024 bytes.
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Cow::Owned(reason.into()), ..self }
    }

    /// Replaces the class.
    pub fn with_class(self, class: impl Into<String>) -> Self {
        Self { class: Cow::Owned(class.into()), ..self }
    }

    /// Sends a dead letter to the route `name`. Other actions stay as they are, so this can follow
    /// any decision.
    ///
    /// ```
    /// # use retake_sdk::prelude::*;
    /// let decide = |failure| standard(&failure).to("errors");
    /// assert!(matches!(decide(Failure::http(503)).action(), Action::Retry(_)));
    /// assert!(matches!(decide(Failure::http(400)).action(), Action::DeadLetter { route: Some(_), .. }));
    /// ```
    pub fn to(mut self, name: impl Into<String>) -> Self {
        if let Action::DeadLetter { route, .. } = &mut self.action {
            *route = Some(name.into());
        }
        self
    }

    /// Says what a dead letter's successors do. Other actions stay as they are.
    pub fn then(mut self, successors: Then) -> Self {
        if let Action::DeadLetter { then, .. } = &mut self.action {
            *then = successors;
        }
        self
    }

    /// The label for metrics and triage.
    pub fn class(&self) -> &str {
        &self.class
    }

    /// The text for the operator; may be empty.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// What the host is to do.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// The delay of a retry or a pause.
    pub fn delay(&self) -> Option<Duration> {
        match self.action {
            Action::Retry(delay) | Action::Pause(delay) => Some(delay),
            Action::DeadLetter { .. } | Action::Discard => None,
        }
    }
}
