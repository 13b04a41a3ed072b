//! A message that has left its source but is not finished.
//!
//! The order of fields and variants in this file is the stored format.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::FormatError;
use crate::model::{Attempt, Message, Millis, Partition, Then};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the ledger's order. Usually the offset, but it never goes back.
    pub seq: u64,
    /// Grows with each write.
    pub version: u32,
    /// How many partitions the source had when the message was read.
    pub siblings: u32,
    pub state: State,
    /// As it was published.
    pub message: Message,
    /// `None` until its first failure.
    pub history: Option<Box<History>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// It runs when its key's earlier messages have finished.
    Parked,
    /// It has failed or been redriven, and runs again from `due`.
    Waiting {
        due: Millis,
    },
    Dead(Box<Death>),
}

/// Why a message is a dead letter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Death {
    pub at: Millis,
    pub class: String,
    pub reason: String,
    /// Name and digest.
    pub policy: Arc<str>,
    /// `None` is the default route.
    pub route: Option<String>,
    pub then: Then,
    /// The route has confirmed its copy.
    pub copied: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Attempts spent since the last redrive.
    pub attempts: u32,
    pub redrives: u32,
    /// The first failure since the last redrive, or 0.
    pub first_failed_at: Millis,
    pub previous_delay: Millis,
    /// Time that the source was paused between publication and the latest failure.
    pub paused: Millis,
    /// The part of `paused` before `first_failed_at`.
    pub paused_before_failing: Millis,
    /// The latest failures, oldest first.
    pub failures: Vec<Attempt>,
    /// The `then` of the dead letter that this was before a redrive. A halt lasts, and a newer
    /// success supersedes, until the message is finished.
    pub redriven_from: Option<Then>,
    /// An operator's fix, which the handler gets in place of the body.
    pub edited_body: Option<Bytes>,
    pub suspicion: Suspicion,
}

/// Whether a message may be what kills the host or the handler's service.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Suspicion {
    #[default]
    None,
    /// It was running when one of them died, so its next call runs alone.
    Suspect,
    /// That call has started. If a new owner finds this, the call killed the last one.
    CalledAlone,
}

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    seq: u64,
    version: u32,
    siblings: u32,
    offset: u64,
    timestamp: Millis,
    lengths: [u32; 4],
    state: Cow<'a, State>,
    history: Cow<'a, Option<Box<History>>>,
}

impl Death {
    /// In place of a policy, for a letter that died in another system.
    pub const IMPORT: &str = "import";

    pub fn is_imported(&self) -> bool {
        *self.policy == *Self::IMPORT
    }
}

impl Entry {
    /// For a message that has just left its source. `next_seq`, the least number that no entry has
    /// had, moves past it.
    #[inline]
    pub fn arriving(message: Message, siblings: u32, next_seq: &mut u64) -> Self {
        let seq = message.offset().max(*next_seq);
        *next_seq = seq + 1;
        Self { seq, version: 0, siblings, state: State::Parked, message, history: None }
    }

    /// The same for two entries only if they hold the same message. A publisher may reuse an id.
    pub fn identity(&self) -> u128 {
        let id = self.message.id();
        let digest = Sha256::new_with_prefix(id.len().to_le_bytes()).chain_update(id);
        let digest = digest.chain_update(self.message.body()).finalize();
        u128::from_le_bytes(*digest.first_chunk().expect("it has 32 bytes"))
    }

    pub fn encode(&self) -> Bytes {
        let (lengths, data) = self.message.packed();
        let head = Head {
            seq: self.seq,
            version: self.version,
            siblings: self.siblings,
            offset: self.message.offset(),
            timestamp: self.message.timestamp().unwrap_or(0),
            lengths,
            state: Cow::Borrowed(&self.state),
            history: Cow::Borrowed(&self.history),
        };
        super::encode(&head, data)
    }

    /// The message shares `value`'s buffer. Its key is the record's until a `KeySource` is applied.
    pub fn decode(partition: &Arc<Partition>, value: &Bytes) -> Result<Self, FormatError> {
        let (head, data): (Head<'_>, _) = super::decode(value)?;
        let position = (head.offset, head.timestamp);
        let message = Message::unpack(partition, position, head.lengths, value.slice_ref(data));
        Ok(Self {
            seq: head.seq,
            version: head.version,
            siblings: head.siblings,
            state: head.state.into_owned(),
            message: message.ok_or(FormatError::Damaged)?,
            history: head.history.into_owned(),
        })
    }

    pub fn death(&self) -> Option<&Death> {
        match &self.state {
            State::Dead(death) => Some(death),
            _ => None,
        }
    }

    pub fn redrives(&self) -> u32 {
        self.history.as_ref().map_or(0, |history| history.redrives)
    }

    pub fn last_failure(&self) -> Option<&Attempt> {
        self.history.as_ref()?.failures.last()
    }
}
