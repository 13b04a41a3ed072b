//! Each system's names and encodings.

use std::str::FromStr;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{self, StrDeserializer};

use super::Report;
use crate::model::time::parse_moment;
use crate::model::{Error, ErrorKind, Message, Millis};

/// The last moment that can be written as a date.
const LATEST: Millis = 253_402_207_200_000;

/// RabbitMQ comes last, since its header is also on letters that a framework describes better.
pub(super) fn report(letter: &Message) -> Option<Report> {
    let readers =
        [retake, spring, connect, streams, share_group, mass_transit, n_service_bus, x_death];
    readers.into_iter().find_map(|read| read(letter))
}

/// The headers whose names start with a prefix.
#[derive(Clone, Copy)]
struct Family<'a> {
    letter: &'a Message,
    prefix: &'a str,
}

impl<'a> Family<'a> {
    /// `None` if the letter has none of them.
    fn of(letter: &'a Message, prefix: &'a str) -> Option<Self> {
        let found = letter.headers().any(|(name, _)| name.starts_with(prefix.as_bytes()));
        found.then_some(Self { letter, prefix })
    }

    fn all(self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let is_named =
            move |it: &[u8]| it.strip_prefix(self.prefix.as_bytes()) == Some(name.as_bytes());
        let values =
            self.letter.headers().filter_map(move |(it, value)| value.filter(|_| is_named(it)));
        values.filter(|value| !value.is_empty())
    }

    fn text(self, name: &'a str) -> Option<String> {
        self.all(name).last().map(lossy)
    }

    fn number<T: FromStr>(self, name: &'a str) -> Option<T> {
        self.text(name)?.trim().parse().ok()
    }

    fn moment(self, name: &'a str) -> Option<Millis> {
        parse_moment(&self.text(name)?).ok()
    }

    /// The error under these names for its type, message and trace.
    fn error(self, names: [&'a str; 3]) -> Error {
        let [type_name, message, trace] = names.map(|name| self.text(name).unwrap_or_default());
        let mut error = Error::new(ErrorKind::Error, message).with_type(type_name);
        error.trace = trace;
        error
    }

    /// The place of the original, as Kafka's own components write it.
    fn origin(self, system: &'static str, error: Error) -> Report {
        Report {
            system: Some(system),
            source: self.text("topic"),
            partition: self.number("partition"),
            offset: self.number("offset"),
            error,
            ..Report::default()
        }
    }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A big-endian integer in two's complement, of any length up to 8, unless it is negative.
fn binary<T: TryFrom<u64>>(bytes: &[u8]) -> Option<T> {
    let number = bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    (bytes.len() <= 8 && *bytes.first()? < 0x80).then(|| number.try_into().ok())?
}

fn retake(letter: &Message) -> Option<Report> {
    let it = Family::of(letter, "retake-")?;
    let id = it.text("id")?;
    let mut error = it.error(["error-type", "error-message", "error-trace"]);
    let kind = it.text("error-kind").unwrap_or_default();
    let kind: StrDeserializer<'_, value::Error> = kind.as_str().into_deserializer();
    (error.kind, error.status) =
        (ErrorKind::deserialize(kind).unwrap_or_default(), it.number("error-status"));
    Some(Report {
        id: Some(id),
        source: it.text("source"),
        group: it.text("consumer"),
        published_at: it.moment("timestamp"),
        first_failed_at: it.moment("first-failed-at"),
        failed_at: it.moment("failed-at"),
        attempts: it.number("attempts"),
        ..it.origin("retake", error)
    })
}

/// Each pass appends the place where it read the record, so the first is the original's.
fn spring(letter: &Message) -> Option<Report> {
    let named = |part: &str| {
        let families = letter.headers().filter_map(|(name, _)| {
            let is = |prefix: &&str| {
                name.strip_prefix(prefix.as_bytes())
                    .is_some_and(|it| it.starts_with(part.as_bytes()))
            };
            ["kafka_dlt-", "kafka_"].into_iter().find(is)
        });
        families.map(|prefix| Family { letter, prefix }).collect::<Vec<_>>()
    };
    let origin = named("original-topic").first().copied();
    let error = match (named("exception-").pop(), named("key-exception-").pop()) {
        (Some(it), _) => {
            let error = it.error(["exception-fqcn", "exception-message", "exception-stacktrace"]);
            // The outer class is usually Spring's own wrapper.
            let class = it.text("exception-cause-fqcn").unwrap_or_else(|| error.type_name.clone());
            error.with_type(class)
        }
        (None, Some(it)) => {
            it.error(["key-exception-fqcn", "key-exception-message", "key-exception-stacktrace"])
        }
        (None, None) => origin.map(|_| Error::default())?,
    };
    let first = |name| origin?.all(name).next();
    // Retry topics rename the other headers, but not the group's.
    let dlt = Family { letter, prefix: "kafka_dlt-" };
    let retries = Family { letter, prefix: "retry_topic-" };
    let published_at = first("original-timestamp").or(retries.all("original-timestamp").next());
    Some(Report {
        system: Some("Spring Kafka"),
        source: first("original-topic").map(lossy),
        group: dlt.all("original-consumer-group").next().map(lossy),
        partition: first("original-partition").and_then(binary),
        offset: first("original-offset").and_then(binary),
        published_at: published_at.and_then(binary).filter(|&at| at <= LATEST),
        // The header numbers the attempt that the next topic would make.
        attempts: retries
            .all("attempts")
            .last()
            .and_then(binary)
            .map(|it: u32| it.saturating_sub(1)),
        error,
        ..Report::default()
    })
}

fn connect(letter: &Message) -> Option<Report> {
    let it = Family::of(letter, "__connect.errors.")?;
    let error = it.error(["exception.class.name", "exception.message", "exception.stacktrace"]);
    Some(it.origin("Kafka Connect", error))
}

fn streams(letter: &Message) -> Option<Report> {
    let it = Family::of(letter, "__streams.errors.")?;
    let mut error = it.error(["exception", "message", "stacktrace"]);
    // Early releases wrote the exception's whole text, not just its class.
    let end = error.type_name.find(':').unwrap_or(error.type_name.len());
    error.type_name.truncate(end);
    Some(it.origin("Kafka Streams", error))
}

fn share_group(letter: &Message) -> Option<Report> {
    let it = Family::of(letter, "__dlq.errors.")?;
    let error = Error::new(ErrorKind::Error, it.text("message").unwrap_or_default());
    Some(Report {
        group: it.text("group"),
        attempts: it.number("delivery.count"),
        ..it.origin("a Kafka share group", error)
    })
}

fn mass_transit(letter: &Message) -> Option<Report> {
    let it = Family::of(letter, "MT-Fault-")?;
    let address = it.text("InputAddress");
    let queue = address.as_deref().and_then(|it| it.split('?').next()?.rsplit(['/', ':']).next());
    let [retries, rounds] = ["RetryCount", "RedeliveryCount"]
        .map(|name| it.number::<u32>(name).unwrap_or(0).saturating_add(1));
    Some(Report {
        system: Some("MassTransit"),
        source: queue.filter(|queue| !queue.is_empty()).map(str::to_owned),
        failed_at: it.moment("Timestamp"),
        // Each redelivery runs the immediate retries again.
        attempts: Some(retries.saturating_mul(rounds)),
        error: it.error(["ExceptionType", "Message", "StackTrace"]),
        ..Report::default()
    })
}

fn n_service_bus(letter: &Message) -> Option<Report> {
    let error = Family::of(letter, "NServiceBus.ExceptionInfo.")?;
    let it = Family { letter, prefix: "NServiceBus." };
    // As in `2027-01-02 10:00:00:123456 Z`.
    let failed_at = it.text("TimeOfFailure").and_then(|text| {
        let (seconds, fraction) = text.rsplit_once(':')?;
        parse_moment(&format!("{seconds}.{}", fraction.replace(' ', ""))).ok()
    });
    Some(Report {
        system: Some("NServiceBus"),
        source: it.text("FailedQ"),
        failed_at,
        error: error.error(["ExceptionType", "Message", "StackTrace"]),
        ..Report::default()
    })
}

/// A message has the header's tables as JSON, the newest first.
fn x_death(letter: &Message) -> Option<Report> {
    #[derive(Deserialize)]
    struct Death {
        queue: String,
        reason: String,
        count: Option<u32>,
        /// Seconds, of the first death in this queue for this reason.
        time: Option<u64>,
    }
    let deaths: Vec<Death> = serde_json::from_slice(letter.header("x-death")?).ok()?;
    // In a retry loop a message also expires from the queue where it waits, which is no failure.
    let is_failure = |death: &&Death| matches!(&*death.reason, "rejected" | "delivery_limit");
    let Death { queue, reason, count, time } = deaths.iter().find(is_failure).or(deaths.first())?;
    let message = match reason.as_str() {
        "rejected" => "a consumer rejected it",
        "delivery_limit" => "it reached the queue's delivery limit",
        "expired" => "it expired in the queue",
        "maxlen" => "the queue was full",
        _ => "RabbitMQ dead-lettered it",
    };
    Some(Report {
        system: Some("RabbitMQ"),
        source: Some(queue.clone()),
        published_at: letter.timestamp(),
        failed_at: time.and_then(|time| time.checked_mul(1000)).filter(|&at| at <= LATEST),
        attempts: *count,
        error: Error::new(ErrorKind::Error, message).with_type(reason),
        ..Report::default()
    })
}
