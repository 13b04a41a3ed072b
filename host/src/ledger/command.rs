//! An operator's request. It travels through the ledger to whichever host owns it, and the
//! checkpoint that stores its effect also removes it.
//!
//! The order of fields and variants in this file is the stored format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Entry, FormatError};
use crate::model::Millis;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub at: Millis,
    pub order: Order,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Gives dead letters a fresh set of attempts, with another body if one is given.
    Redrive {
        targets: Vec<Target>,
        body: Option<Bytes>,
    },
    /// Finishes dead letters without handling them.
    Discard {
        targets: Vec<Target>,
    },
    /// Starts no call until a `Resume`, whoever owns the partition.
    Pause,
    Resume,
    /// Ends the wait of these entries, in sequence order; or of all, and of an outage's next probe.
    RetryNow {
        seqs: Option<Vec<u64>>,
    },
    /// Finishes one key's entries, given in sequence order, and what waits with them, unhandled.
    Purge {
        seqs: Vec<u64>,
    },
    /// Finishes every entry up to this one, which another system now has.
    Eject {
        through: u64,
    },
    /// Adopts another system's dead letters, each an encoded [`Entry`] that has no place yet.
    Import {
        entries: Vec<Bytes>,
        /// Even those that a receipt names.
        again: bool,
    },
    /// The owner's own note of the [identities](Entry::identity) that imports have adopted. It
    /// asks for nothing and is never removed, since a resolved letter leaves no other trace.
    Receipt {
        identities: Vec<u128>,
    },
}

/// One death of one message: once it has been redriven, the same target matches nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub seq: u64,
    pub redrives: u32,
}

impl From<&Entry> for Target {
    fn from(entry: &Entry) -> Self {
        Self { seq: entry.seq, redrives: entry.redrives() }
    }
}

impl Command {
    /// The most targets in one command, so that its checkpoint stays small.
    pub const MAX_TARGETS: usize = 500;

    pub fn encode(&self) -> Bytes {
        super::encode(self, &[])
    }

    pub fn decode(value: &[u8]) -> Result<Self, FormatError> {
        super::decode(value).map(|(command, _)| command)
    }
}
