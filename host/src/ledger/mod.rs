//! What a ledger holds, and its stored format. Brokers keep these records without reading them.

mod checkpoint;
mod command;
mod entry;
mod glance;
mod shelf;
mod status;
#[cfg(test)]
pub(crate) mod tests;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use checkpoint::{Checkpoint, Lease};
pub use command::{Command, Order, Target};
pub use entry::{Death, Entry, History, State, Suspicion};
pub use glance::{Glance, StateRef};
pub use shelf::{MemoryShelf, Shelf, Ticket};
pub use status::{Owner, Status};

/// The first byte of every stored value.
const FORMAT: u8 = 1;

/// Names a record within one partition's ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    /// An [`Entry`], by its sequence number.
    Entry(u64),
    /// A [`Command`], by a random number.
    Command(u64),
    /// The partition's one [`Status`].
    Status,
}

impl Key {
    /// The reverse of `to_string`.
    pub fn parse(text: &[u8]) -> Result<Self, FormatError> {
        let unknown = || FormatError::Key(String::from_utf8_lossy(text).into_owned());
        let parts = std::str::from_utf8(text).ok().and_then(|text| text.split_once('/'));
        match parts.map(|(kind, number)| (kind, number.parse())) {
            Some(("entry", Ok(seq))) => Ok(Self::Entry(seq)),
            Some(("command", Ok(id))) => Ok(Self::Command(id)),
            _ if text == b"status" => Ok(Self::Status),
            _ => Err(unknown()),
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Entry(seq) => write!(f, "entry/{seq}"),
            Self::Command(id) => write!(f, "command/{id}"),
            Self::Status => f.write_str("status"),
        }
    }
}

/// A write to a ledger. It replaces any earlier record with its key; no value removes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub key: Key,
    pub value: Option<Bytes>,
}

/// A stored value that this release cannot read. It is never skipped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it has format version {0} and this release reads up to {FORMAT}: upgrade retake")]
    Newer(u8),
    #[error("it is damaged, or retake did not write it")]
    Damaged,
    #[error("its key {0:?} is unknown: a newer retake or another program wrote it")]
    Key(String),
}

/// The format byte, then `head` in postcard's encoding, then `tail` as it is.
fn encode(head: &impl Serialize, tail: &[u8]) -> Bytes {
    let mut out = Vec::with_capacity(tail.len() + 48);
    out.push(FORMAT);
    let mut out = postcard::to_extend(head, out).expect("plain data always encodes");
    out.reserve_exact(tail.len());
    out.extend_from_slice(tail);
    out.into()
}

fn decode<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<(T, &'a [u8]), FormatError> {
    match value.split_first() {
        Some((&FORMAT, rest)) => postcard::take_from_bytes(rest).or(Err(FormatError::Damaged)),
        // Text starts at 32, and is not ours.
        Some((&newer, _)) if (FORMAT..32).contains(&newer) => Err(FormatError::Newer(newer)),
        _ => Err(FormatError::Damaged),
    }
}
