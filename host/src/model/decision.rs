//! What a policy answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Millis;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// A short label for metrics and triage.
    pub class: String,
    /// Free text for the operator; may be empty.
    pub reason: String,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Try again after the delay; the key's later messages wait.
    Retry {
        delay: Millis,
    },
    /// The dependency is down: stop calling for this source, and probe after the delay.
    Pause {
        delay: Millis,
    },
    /// `route` is `None` for the default route.
    DeadLetter {
        route: Option<String>,
        then: Then,
    },
    Discard,
}

impl Action {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Retry { .. } => "retry",
            Self::Pause { .. } => "pause",
            Self::DeadLetter { .. } => "dead-letter",
            Self::Discard => "discard",
        }
    }
}

/// What a dead letter's successors do. Ledger entries store the position of a variant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Then {
    /// They wait, in order, until the dead letter is resolved.
    #[default]
    Park,
    /// They go on.
    Continue,
    /// They go on, and the first to succeed closes the dead letter.
    Supersede,
    /// The whole partition or queue waits until the dead letter is resolved.
    Halt,
}

impl Then {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Park => "park",
            Self::Continue => "continue",
            Self::Supersede => "supersede",
            Self::Halt => "halt",
        }
    }

    /// Whether the key's later messages wait.
    pub fn holds_key(self) -> bool {
        matches!(self, Self::Park | Self::Halt)
    }
}

/// A checked decision, and who made it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub decision: Decision,
    /// The policy's name and the digest of its module and settings, as `standard@3fa9c1d2e4b7`.
    pub policy: Arc<str>,
}
