//! Everything that a policy is told about one failed call.

use serde::{Deserialize, Serialize};

use super::{Error, Message, Millis};

/// A policy's whole input: the same `Failure` always gets the same decision.
#[derive(Debug, Clone, Copy)]
pub struct Failure<'a> {
    /// When the call failed. For recordings; a policy has no clock.
    pub at: Millis,
    pub message: &'a Message,
    pub error: &'a Error,
    /// From 1; starts again after a redrive.
    pub attempt: u32,
    /// The delay of this message's last retry, or 0.
    pub previous_delay: Millis,
    /// Paused time is left out.
    pub since_first_failure: Millis,
    /// Since the message was published, paused time left out; 0 without a timestamp.
    pub age: Millis,
    pub redrives: u32,
    /// The latest failures before this one, oldest first.
    pub history: &'a [Attempt],
    pub health: Health,
    /// For jitter.
    pub seed: u64,
}

/// One past failure of a message. Ledger entries store the fields in this order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Millis,
    pub number: u32,
    pub error: Error,
}

/// How calls for one source have gone on this host. The failure at hand is counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Health {
    /// Calls that ended in the last 30 to 60 seconds.
    pub calls: u32,
    /// Those of `calls` that failed.
    pub failures: u32,
    /// Distinct messages that have failed since the last success.
    pub failing_messages: u32,
    /// Distinct keys that have failed since the last success, up to 1,000.
    pub failing_keys: u32,
    /// The length of the current pause, or 0.
    pub paused_for: Millis,
}
