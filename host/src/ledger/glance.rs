//! The parts of a stored entry that queries count and filter by, read without copying a text.
//!
//! The types here mirror the stored format of `entry.rs`, field for field.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};

use super::{Entry, FormatError, Suspicion};
use crate::model::{ErrorKind, Message, Millis, Partition, Then};

/// A dead letter's [`Entry`] takes a dozen allocations, which a query of millions would feel.
pub struct Glance<'a> {
    pub seq: u64,
    pub siblings: u32,
    pub state: StateRef<'a>,
    /// Its key is the record's until a `KeySource` is applied.
    pub message: Message,
    pub redrives: u32,
    /// Whether it has failed since the last redrive.
    pub has_failed: bool,
    /// That of the latest failure.
    pub error: Option<ErrorRef<'a>>,
    pub value: &'a Bytes,
}

#[derive(Deserialize)]
pub enum StateRef<'a> {
    Parked,
    Waiting { _due: Millis },
    Dead(#[serde(borrow)] DeathRef<'a>),
}

#[derive(Deserialize)]
pub struct DeathRef<'a> {
    pub at: Millis,
    pub class: &'a str,
    _reason: &'a [u8],
    pub policy: &'a str,
    pub route: Option<&'a str>,
    pub then: Then,
    _copied: bool,
}

#[derive(Deserialize)]
pub struct ErrorRef<'a> {
    pub kind: ErrorKind,
    pub status: Option<u16>,
    pub type_name: &'a str,
    pub message: &'a str,
    _trace: &'a [u8],
    _retry_after: Option<Millis>,
    _permanent: bool,
}

#[derive(Deserialize)]
struct Head<'a> {
    seq: u64,
    _version: u32,
    siblings: u32,
    position: (u64, Millis),
    lengths: [u32; 4],
    #[serde(borrow)]
    state: StateRef<'a>,
    history: Option<History<'a>>,
}

#[derive(Default, Deserialize)]
struct History<'a> {
    _attempts: u32,
    redrives: u32,
    first_failed_at: Millis,
    _delay_and_pauses: [Millis; 3],
    #[serde(deserialize_with = "last_error")]
    error: Option<ErrorRef<'a>>,
    _redriven_from: Option<Then>,
    _edited_body: Option<&'a [u8]>,
    _suspicion: Suspicion,
}

fn last_error<'a, D: Deserializer<'a>>(failures: D) -> Result<Option<ErrorRef<'a>>, D::Error> {
    struct Last;

    impl<'a> Visitor<'a> for Last {
        type Value = Option<ErrorRef<'a>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("failures")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut failures: A) -> Result<Self::Value, A::Error> {
            let mut last = None;
            while let Some((_at, _number, error)) = failures.next_element::<(Millis, u32, _)>()? {
                last = Some(error);
            }
            Ok(last)
        }
    }

    failures.deserialize_seq(Last)
}

impl<'a> Glance<'a> {
    pub fn decode(partition: &Arc<Partition>, value: &'a Bytes) -> Result<Self, FormatError> {
        let (Head { seq, siblings, position, lengths, state, history, .. }, data) =
            super::decode(value)?;
        let message = Message::unpack(partition, position, lengths, value.slice_ref(data));
        let message = message.ok_or(FormatError::Damaged)?;
        let History { redrives, first_failed_at, error, .. } = history.unwrap_or_default();
        let has_failed = first_failed_at != 0;
        Ok(Self { seq, siblings, state, message, redrives, has_failed, error, value })
    }

    pub fn death(&self) -> Option<&DeathRef<'a>> {
        match &self.state {
            StateRef::Dead(death) => Some(death),
            _ => None,
        }
    }

    /// All of it, with the key that this has been given.
    pub fn entry(&self) -> Result<Entry, FormatError> {
        let entry = Entry::decode(self.message.origin(), self.value)?;
        Ok(Entry { message: self.message.clone(), ..entry })
    }
}
