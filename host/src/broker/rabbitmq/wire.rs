//! The messages in a ledger queue.
//!
//! The order of fields and variants in this file is the stored format.

use std::time::Instant;

use bytes::Bytes;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::ledger::FormatError;

/// The first byte of every body.
const FORMAT: u8 = 1;
/// A record holds a message, perhaps an edited body, and some history, so it can exceed the
/// broker's size limit. A third of it seldom does, so that limit need not be known.
const PARTS: usize = 3;
const SPLIT_OVER: usize = 256 << 10;
/// More than the format's byte and a `Head` take.
const HEAD_ROOM: usize = 32;
/// More than a note adds to a record's value.
const NOTE_ROOM: usize = 96;

/// Names one note.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id {
    /// Random, and new for each connection.
    pub writer: u64,
    pub serial: u64,
}

/// Keys are a ledger key's text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// The owner's write.
    Put {
        key: String,
        value: Bytes,
    },
    /// The owner's removals. They share a note because the broker's cost for an acknowledgement
    /// grows with the number of older deliveries that are held.
    Remove {
        keys: Vec<String>,
    },
    /// A write or removal by anyone else.
    Append {
        key: String,
        value: Option<Bytes>,
    },
    /// A fresh copy of the note `of`. It counts for nothing if that has been replaced.
    Renew {
        key: String,
        value: Bytes,
        of: Id,
    },
    /// The ledger's first sequence number.
    Founded {
        seq: u64,
    },
    /// Its writer has received all that came before, once this comes back.
    Marker,
    /// A host that owns `load` queues could take this one. The reply is `Taken`.
    Standby {
        load: u32,
    },
    Taken,
    /// Asks the owner for a `Page` of the records that follow a key.
    Ask {
        after: Option<String>,
    },
    Page {
        after: Option<String>,
        records: Vec<(String, Bytes)>,
        last: bool,
    },
    /// The reply to `Ask` from an owner that has stopped serving the queue.
    Broken {
        reason: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Head {
    id: Id,
    part: usize,
    parts: usize,
}

/// Numbers and encodes one writer's notes.
pub struct Writer {
    last: Id,
    /// The broker's, for one message.
    size_limit: usize,
}

impl Writer {
    pub fn new(size_limit: usize) -> Self {
        Self::numbered(fastrand::u64(..), size_limit)
    }

    pub fn numbered(writer: u64, size_limit: usize) -> Self {
        Self { last: Id { writer, serial: 0 }, size_limit }
    }

    /// At most how many messages carry a record with a value of this size.
    pub fn parts(&self, value: usize) -> usize {
        let whole = value + NOTE_ROOM;
        whole.div_ceil(self.part_size(whole))
    }

    fn part_size(&self, whole: usize) -> usize {
        let usual = if whole > SPLIT_OVER { whole.div_ceil(PARTS) } else { whole };
        usual.min(self.size_limit.saturating_sub(HEAD_ROOM)).max(1)
    }

    /// The latest note that was encoded.
    pub fn last(&self) -> Id {
        self.last
    }

    /// The bodies of the messages that carry `note`.
    pub fn encode(&mut self, note: &Note) -> Vec<Vec<u8>> {
        self.last.serial += 1;
        let whole = postcard::to_stdvec(note).expect("plain data always encodes");
        let chunks = whole.chunks(self.part_size(whole.len()));
        let parts = chunks.len();
        let body = |(part, chunk): (usize, &[u8])| {
            let head = Head { id: self.last, part, parts };
            let mut body = postcard::to_extend(&head, vec![FORMAT]).expect("as above");
            body.extend_from_slice(chunk);
            body
        };
        chunks.enumerate().map(body).collect()
    }
}

/// A whole note, and the deliveries that carried it.
#[derive(Debug)]
pub struct Arrival {
    pub id: Id,
    pub note: Note,
    pub tags: Vec<u64>,
}

struct Partial {
    since: Instant,
    tags: Vec<u64>,
    data: Vec<u8>,
}

/// Joins the parts of notes, which arrive in order but perhaps among other writers' messages.
#[derive(Default)]
pub struct Assembler {
    partial: HashMap<Id, Partial>,
}

impl Assembler {
    pub fn add(&mut self, tag: u64, body: &[u8]) -> Result<Option<Arrival>, FormatError> {
        let (Head { id, part, parts }, chunk) = match body.split_first() {
            Some((&FORMAT, rest)) => {
                postcard::take_from_bytes(rest).or(Err(FormatError::Damaged))?
            }
            Some((&newer, _)) if (FORMAT..32).contains(&newer) => {
                return Err(FormatError::Newer(newer));
            }
            _ => return Err(FormatError::Damaged),
        };
        let arrival = |data: &[u8], tags| match postcard::take_from_bytes(data) {
            Ok((note, [])) => Ok(Some(Arrival { id, note, tags })),
            _ => Err(FormatError::Damaged),
        };
        if parts == 1 {
            return arrival(chunk, vec![tag]);
        }
        let begun = || Partial { since: Instant::now(), tags: Vec::new(), data: Vec::new() };
        let partial = self.partial.entry(id).or_insert_with(begun);
        partial.tags.push(tag);
        partial.data.extend_from_slice(chunk);
        if partial.tags.len() != parts || part != parts - 1 {
            return Ok(None);
        }
        let Partial { data, tags, .. } = self.partial.remove(&id).expect("it was just entered");
        arrival(&data, tags)
    }

    /// Gives up on notes that were begun before `moment`: a crash cut short their writing, or
    /// their removal.
    pub fn abandon(&mut self, moment: Instant) -> Vec<u64> {
        let stale = self.partial.extract_if(|_, partial| partial.since < moment);
        stale.flat_map(|(_, partial)| partial.tags).collect()
    }
}
