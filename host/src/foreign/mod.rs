//! The failure headers of dead letters: retake's own, and those of other systems.

mod read;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

pub use self::write::headers;
use crate::ledger::{Death, Entry, History, State};
use crate::model::{Attempt, Error, Message, Millis, Partition, Parts, Then, undecodable};
use crate::recording::{HEADER, Length, Line, Moment, RecordedError, RecordedMessage, VERSION};

/// A header whose name starts with one of these describes a death, and is not the publisher's.
const PREFIXES: [&str; 23] = [
    "retake-",
    "kafka_dlt-",
    "kafka_original-",
    "kafka_exception-",
    "kafka_key-exception-",
    "retry_topic-",
    "__connect.errors.",
    "__streams.errors.",
    "__dlq.errors.",
    "MT-Reason",
    "MT-Fault-",
    "MT-Host-",
    "MT-Redelivery-",
    "NServiceBus.ExceptionInfo.",
    "NServiceBus.FailedQ",
    "NServiceBus.TimeOfFailure",
    "NServiceBus.Retries",
    "NServiceBus.FLRetries",
    "x-death",
    "x-first-death-",
    "x-last-death-",
    "x-delivery-count",
    "x-acquired-count",
];

/// What a dead letter's headers say. Whatever is missing or does not parse is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// Who wrote it; `None` if it has no headers that retake knows.
    pub system: Option<&'static str>,
    pub id: Option<String>,
    pub source: Option<String>,
    /// The consumer group in which it failed.
    pub group: Option<String>,
    pub partition: Option<u32>,
    pub offset: Option<u64>,
    pub published_at: Option<Millis>,
    pub first_failed_at: Option<Millis>,
    pub failed_at: Option<Millis>,
    pub attempts: Option<u32>,
    pub error: Error,
}

impl Report {
    /// Never fails, whatever the headers hold.
    pub fn of(letter: &Message) -> Self {
        let mut report = read::report(letter).unwrap_or_default();
        report.failed_at = report.failed_at.or(letter.timestamp());
        report
    }

    /// The original's id where the headers give its place, and otherwise the letter's own.
    pub fn id(&self, letter: &Message) -> String {
        match (&self.id, &self.source, self.partition.zip(self.offset), letter.parts().id) {
            (Some(id), ..) => id.clone(),
            (_, Some(source), Some((partition, offset)), _) => {
                format!("{source}/{partition}/{offset}")
            }
            (_, Some(source), _, Some(id)) => format!("{source}/{}", String::from_utf8_lossy(id)),
            _ => letter.id(),
        }
    }

    /// The letter as it was first published to `partition`, as a dead letter that holds no key.
    /// `id` names it if its offset there is not known. Its owner gives it a sequence number.
    pub fn entry(&self, letter: &Message, partition: &Arc<Partition>, id: Option<&[u8]>) -> Entry {
        let (offset, timestamp) = (self.offset.unwrap_or(0), self.published_at.unwrap_or(0));
        let own = letter.headers().filter(|(name, _)| !describes_death(name));
        let parts = Parts { offset, timestamp, id, ..letter.parts() };
        let (at, attempts) =
            (self.failed_at.unwrap_or(0).max(1), self.attempts.unwrap_or(1).max(1));
        let death = Death {
            at,
            class: "imported".into(),
            reason: format!("imported from {}", letter.source()),
            policy: Death::IMPORT.into(),
            route: None,
            then: Then::Continue,
            // It stays where it was found, which is copy enough.
            copied: true,
        };
        let history = History {
            attempts,
            first_failed_at: self.first_failed_at.unwrap_or(at),
            failures: vec![Attempt { at, number: attempts, error: self.error.clone().clipped() }],
            ..History::default()
        };
        Entry {
            seq: 0,
            version: 0,
            siblings: 1,
            state: State::Dead(death.into()),
            message: Message::new(partition, parts, own),
            history: Some(history.into()),
        }
    }

    /// The letter's last failure, with nothing masked. It has no `decision`, as no policy's is known.
    pub fn line(&self, letter: &Message, with_body: bool) -> Line {
        let mut message = RecordedMessage::of(letter, with_body);
        message.id = Some(self.id(letter));
        message.source = self.source.clone().or(message.source);
        if let Some(headers) = &mut message.headers {
            headers.0.retain(|(name, _)| !describes_death(name.as_bytes()));
        }
        let since = |start: Option<Millis>| {
            Length(self.failed_at.zip(start).map_or(0, |(at, start)| at.saturating_sub(start)))
        };
        Line {
            v: Some(VERSION),
            at: self.failed_at.map(Moment),
            message,
            attempt: self.attempts.map(|attempts| attempts.max(1)),
            error: Some(RecordedError::of(&self.error)),
            since_first_failure: since(self.first_failed_at),
            age: since(self.published_at),
            ..Line::default()
        }
    }
}

fn describes_death(header: &[u8]) -> bool {
    PREFIXES.iter().any(|prefix| header.starts_with(prefix.as_bytes()))
        && !undecodable::is_mark(header)
}

/// The line that a host recorded to a topic or queue, if that is what `message` is.
pub fn recorded_line(message: &Message) -> Option<&[u8]> {
    message.header(HEADER).map(|_| message.body())
}
