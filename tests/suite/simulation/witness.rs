//! Makes messages that can be told apart, and describes what comes back in the checker's terms.

use std::sync::Arc;

use retake::internals::ledger::{Command, Entry, Key, Order, Record, State, Status};
use retake::internals::model::{KeySource, Message, Millis, Partition, Parts};

use super::checker::facts::{Change, Death, Delivery, Progress, Row, Sight};

/// A message in its source.
#[derive(Debug, Clone, Copy)]
pub struct Original {
    pub position: usize,
    pub key: Option<u32>,
    pub at: Millis,
}

impl Original {
    /// The key is only where `source` looks for it. The native part marks the delivery.
    pub fn deliver(
        self,
        partition: &Arc<Partition>,
        (delivery, offset): (Delivery, u64),
        source: &KeySource,
    ) -> Message {
        let key = self.key.map(|key| key.to_string());
        let (key, decoy) = (key.as_deref(), format!("decoy-{}", self.position % 3));
        let (record, header, field) = match source {
            KeySource::Record => (key, None, None),
            KeySource::Header(_) => (Some(&*decoy), key, None),
            KeySource::Json(_) => (Some(&*decoy), None, key),
        };
        let body = format!(r#"{{"key":{},"n":{}}}"#, field.unwrap_or("null"), self.position);
        let mark = [delivery, self.position as u64].map(u64::to_le_bytes);
        let parts = Parts {
            offset,
            timestamp: self.at,
            key: record.map(str::as_bytes),
            body: Some(body.as_bytes()),
            id: None,
            native: Some(mark.as_flattened()),
        };
        Message::new(partition, parts, [(&b"key"[..], header.map(str::as_bytes))])
    }
}

fn mark(message: &Message, at: usize) -> u64 {
    let native = message.parts().native.expect("every delivery is marked");
    u64::from_le_bytes(native.as_chunks().0[at])
}

pub fn position(message: &Message) -> usize {
    mark(message, 1) as usize
}

pub fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().fold(bytes.len() as u64, |sum, &byte| sum.wrapping_mul(257) ^ u64::from(byte))
}

pub fn sight(message: &Message) -> Sight {
    let parts = message.parts();
    let headers = message.headers().flat_map(|(name, value)| [Some(name), value]);
    let fields = [parts.key, parts.id, parts.native].into_iter().chain(headers);
    let start = parts.timestamp ^ parts.offset.rotate_left(32);
    let envelope = fields.fold(start, |sum, field| sum.rotate_left(7) ^ field.map_or(1, digest));
    Sight { delivery: mark(message, 0), envelope, body: digest(message.body()) }
}

pub fn row(entry: &Entry) -> Row {
    let history = entry.history.as_deref().cloned().unwrap_or_default();
    let failed_at = entry.last_failure().filter(|_| history.first_failed_at != 0);
    let progress = Progress {
        attempts: history.attempts,
        redrives: history.redrives,
        due: if let State::Waiting { due } = entry.state { Some(due) } else { None },
        failed_at: failed_at.map(|failure| failure.at),
        death: entry.death().map(|death| Death {
            then: death.then,
            route: death.route.clone(),
            copied: death.copied,
        }),
        redriven_from: history.redriven_from,
        edited: history.edited_body.as_deref().map(digest),
    };
    Row { version: entry.version, sight: sight(&entry.message), progress }
}

/// What a record does to a ledger, operators' commands aside.
pub fn change(partition: &Arc<Partition>, record: &Record) -> Option<Change> {
    let value = record.value.as_ref();
    match record.key {
        Key::Entry(seq) => {
            let entry = value.map(|value| Entry::decode(partition, value).expect("it is intact"));
            Some(Change::Entry(seq, entry.as_ref().map(row)))
        }
        Key::Status => {
            let status = Status::decode(value?).expect("it is intact");
            Some(Change::Paused(status.paused_at.is_some()))
        }
        Key::Command(_) => receipt(value?).map(Change::Receipt),
    }
}

/// The identities in a command that is an owner's receipt rather than an operator's request.
pub fn receipt(command: &[u8]) -> Option<Vec<u128>> {
    match Command::decode(command).expect("it is intact").order {
        Order::Receipt { identities } => Some(identities),
        _ => None,
    }
}
