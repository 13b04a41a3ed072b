//! What a ledger's owner says about itself, and an operator's pause, which outlasts owners.
//!
//! The order of fields in this file is the stored format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::FormatError;
use crate::model::Millis;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// When it was written.
    pub at: Millis,
    /// Grows with each write.
    pub version: u32,
    /// `None` once the owner has given the partition up.
    pub owner: Option<Owner>,
    /// When an operator paused the partition.
    pub paused_at: Option<Millis>,
    /// The start and end of the last such pause.
    pub last_pause: (Millis, Millis),
    /// When the policy paused the source on this host.
    pub outage_at: Option<Millis>,
    /// Intake has stopped because the ledger is full.
    pub full: bool,
    /// Why the owner cannot serve the partition.
    pub broken: Option<String>,
    /// Owners in a row that have begun calling the handler and not outlived their first calls.
    pub probations: u32,
    /// Above every entry that has been removed. Reusing a number after an offset reset would let a
    /// late command hit another message.
    pub next_seq: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub host: String,
    /// Name and digest.
    pub policy: String,
}

impl Status {
    /// How often an owner writes it, so that a dead owner shows by its silence.
    pub const EVERY: Millis = 20_000;

    /// The owner, unless it has missed three writes.
    pub fn live_owner(&self, now: Millis) -> Option<&Owner> {
        self.owner.as_ref().filter(|_| now.saturating_sub(self.at) <= 3 * Self::EVERY)
    }

    pub fn encode(&self) -> Bytes {
        super::encode(self, &[])
    }

    pub fn decode(value: &[u8]) -> Result<Self, FormatError> {
        super::decode(value).map(|(status, _)| status)
    }
}
