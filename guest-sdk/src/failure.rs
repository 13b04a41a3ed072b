//! What a policy is told.

use std::cell::OnceCell;
use std::time::Duration;

use serde::Deserialize;

use crate::export::{host, types};
use crate::millis;

/// One failed call to the handler.
///
/// The numbers come with the call. Texts, headers, body and history are fetched from the host when
/// first read, so they cost nothing otherwise.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Order {
///     cents: u64,
/// }
///
/// fn decide(failure: &Failure) -> Decision {
///     let large = failure.json::<Order>().is_ok_and(|order| order.cents > 100_000);
///     let timed_out = failure.history().iter().any(|past| past.kind == Kind::Timeout);
///     match failure.header("tenant") {
///         Some("sandbox") => discard("sandbox"),
///         _ if large && timed_out => dead_letter("unknown-outcome"),
///         _ => standard(failure),
///     }
/// }
///
/// let failure = Failure::http(503).with_body(r#"{"cents": 250000}"#);
/// assert_eq!(decide(&failure).class(), "transient");
/// let failure = failure.after(&Failure::of(Kind::Timeout));
/// assert_eq!(decide(&failure).class(), "unknown-outcome");
/// assert_eq!(decide(&failure.with_header("tenant", "sandbox")), discard("sandbox"));
/// ```
#[derive(Debug, Clone)]
pub struct Failure {
    pub(crate) facts: types::Facts,
    /// Whether a host supplies the details. In a test they start out empty.
    pub(crate) hosted: bool,
    /// Boxed, so that a decision which reads none has none to set up and free.
    pub(crate) details: OnceCell<Box<Details>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Details {
    pub type_name: OnceCell<String>,
    pub message: OnceCell<String>,
    pub history: OnceCell<Vec<PastError>>,
    pub source: OnceCell<String>,
    pub key: OnceCell<Option<Vec<u8>>>,
    pub headers: OnceCell<Vec<(String, Vec<u8>)>>,
    pub body: OnceCell<Vec<u8>>,
}

/// How a call failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The handler answered with an HTTP status.
    Http,
    /// The handler answered with a gRPC code.
    Grpc,
    /// The handler did not answer in time, and may have done the work.
    Timeout,
    /// The call never reached the handler.
    Connect,
    /// The handler panicked.
    Panic,
    /// The host died during the call.
    Crash,
    /// Anything else, a broken connection included.
    Error,
}

/// The contract's kinds beside ours, in the order of both.
pub(crate) const KINDS: [(Kind, types::Kind); 7] = [
    (Kind::Http, types::Kind::Http),
    (Kind::Grpc, types::Kind::Grpc),
    (Kind::Timeout, types::Kind::Timeout),
    (Kind::Connect, types::Kind::Connect),
    (Kind::Panic, types::Kind::Panic),
    (Kind::Crash, types::Kind::Crash),
    (Kind::Error, types::Kind::Error),
];

/// An earlier failure of the same message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PastError {
    /// Which try it was.
    pub attempt: u32,
    /// How long before the failure at hand.
    pub ago: Duration,
    pub kind: Kind,
    /// The HTTP status or gRPC code.
    pub status: Option<u16>,
    pub type_name: String,
    pub message: String,
}

/// How calls for this source have gone on this host, the failure at hand included.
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
    /// The length of the current pause, or zero.
    pub paused_for: Duration,
}

impl Failure {
    pub(crate) fn from_host(facts: types::Facts) -> Self {
        Self { facts, hosted: true, details: OnceCell::new() }
    }

    fn details(&self) -> &Details {
        self.details.get_or_init(Box::default)
    }

    fn fetch<'a, T: Default>(&self, cell: &'a OnceCell<T>, from_host: fn() -> T) -> &'a T {
        cell.get_or_init(|| if self.hosted { from_host() } else { T::default() })
    }

    /// How the call failed.
    pub fn kind(&self) -> Kind {
        KINDS[self.facts.kind as usize].0
    }

    /// The HTTP status (100 and up) or the gRPC code (up to 16).
    pub fn status(&self) -> Option<u16> {
        self.facts.status
    }

    /// The error's Rust type, its RFC 9457 `type`, or a name that the handler chose; may be empty.
    pub fn type_name(&self) -> &str {
        self.fetch::<String>(&self.details().type_name, host::error_type)
    }

    /// The error's text.
    pub fn message(&self) -> &str {
        self.fetch::<String>(&self.details().message, host::error_message)
    }

    /// The least that the handler asks to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.facts.retry_after > 0).then(|| millis(self.facts.retry_after))
    }

    /// Which try failed, from 1. It starts again after a redrive.
    pub fn attempt(&self) -> u32 {
        self.facts.attempt
    }

    /// The delay of this message's last retry, or zero.
    pub fn previous_delay(&self) -> Duration {
        millis(self.facts.previous_delay)
    }

    /// The time since this message first failed, pauses left out.
    pub fn since_first_failure(&self) -> Duration {
        millis(self.facts.since_first_failure)
    }

    /// The time since the message was published, pauses left out; zero if the broker does not say.
    pub fn age(&self) -> Duration {
        millis(self.facts.age)
    }

    /// How often an operator has redriven this message.
    pub fn redrives(&self) -> u32 {
        self.facts.redrives
    }

    /// The latest failures of this message before this one, oldest first.
    pub fn history(&self) -> &[PastError] {
        self.fetch::<Vec<_>>(&self.details().history, || {
            let convert = |past: types::PastError| PastError {
                attempt: past.attempt,
                ago: millis(past.ago),
                kind: KINDS[past.kind as usize].0,
                status: past.status,
                type_name: past.type_name,
                message: past.message,
            };
            host::history().into_iter().map(convert).collect()
        })
    }

    /// How other calls have gone lately.
    pub fn health(&self) -> Health {
        let types::Health { calls, failures, failing_messages, failing_keys, paused_for } =
            self.facts.health;
        Health { calls, failures, failing_messages, failing_keys, paused_for: millis(paused_for) }
    }

    /// A random number that is recorded with the failure, so that a replay decides the same.
    pub fn seed(&self) -> u64 {
        self.facts.seed
    }

    /// The topic or queue.
    pub fn source(&self) -> &str {
        self.fetch::<String>(&self.details().source, host::source)
    }

    /// The key that orders the message.
    pub fn key(&self) -> Option<&[u8]> {
        self.fetch(&self.details().key, host::key).as_deref()
    }

    /// Every header, in order, repeats included.
    pub fn headers(&self) -> &[(String, Vec<u8>)] {
        self.fetch::<Vec<_>>(&self.details().headers, host::headers)
    }

    /// The value of the last header with exactly this name, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers().iter().rfind(|(found, _)| found == name)?;
        str::from_utf8(value).ok()
    }

    /// The message's body.
    pub fn body(&self) -> &[u8] {
        self.fetch::<Vec<_>>(&self.details().body, host::body)
    }

    /// The body, parsed as JSON. The body may be the very reason for the failure: do not unwrap.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        let body = self.body();
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
    }
}
