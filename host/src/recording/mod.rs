//! One line of a recording or of a cases file: a failure as the policy saw it, or a later success.

mod convert;
mod expect;
mod reader;
mod scrub;
mod size;
#[cfg(test)]
mod tests;
mod values;

use serde::{Deserialize, Serialize};

pub use self::expect::{Expect, Verb};
pub use self::reader::{BadLine, MAX_LINE, Reader};
pub use self::scrub::{HASHED, Scrub};
pub use self::values::{Body, Bytes, Length, Moment, Seed};
use crate::model::{ErrorKind, Pairs};

/// The format that this retake writes, and the newest that it reads.
pub const VERSION: u32 = 1;
/// Marks a message whose body is a line of a recording.
pub const HEADER: &str = "retake-recording";

/// Only `error` is required. An unknown field is refused, or a misspelt one would pass any test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with an `error`")]
pub struct Line {
    /// The format's version; 1 if left out.
    #[serde(skip_serializing_if = "is_default")]
    pub v: Option<u32>,
    /// What a case is about.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Moment>,
    #[serde(skip_serializing_if = "is_default")]
    pub message: RecordedMessage,
    /// From 1, which is the default.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<RecordedError>,
    /// In place of `error`: a message that had failed was handled.
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub previous_delay: Length,
    #[serde(skip_serializing_if = "is_default")]
    pub since_first_failure: Length,
    #[serde(skip_serializing_if = "is_default")]
    pub age: Length,
    #[serde(skip_serializing_if = "is_default")]
    pub redrives: u32,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Vec<PastFailure>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: RecordedHealth,
    #[serde(skip_serializing_if = "is_default")]
    pub seed: Seed,
    /// Traffic that gave no line. A line may hold just this, in place of `error`.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy: Option<Healthy>,
    /// The name and digest of the policy that made `decision`.
    #[serde(skip_serializing_if = "is_default")]
    pub policy: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub decision: Option<Expect>,
    /// What the shadow policy would have done instead.
    #[serde(skip_serializing_if = "is_default")]
    pub shadow: Option<Shadow>,
    #[serde(skip_serializing_if = "is_default")]
    pub expect: Option<Expect>,
}

/// `None` for `headers`, or for both bodies, means that the line does not say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordedMessage {
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<Bytes>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Option<Pairs<String, Bytes>>,
    #[serde(skip_serializing_if = "is_default")]
    pub body: Option<Body>,
    #[serde(skip_serializing_if = "is_default")]
    pub body_base64: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object such as {\"status\": 503}")]
pub struct RecordedError {
    /// If left out: `http` with a status, and `error` without.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Option<ErrorKind>,
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<u16>,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub type_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// No policy sees it, so a host does not record it; an export of dead letters may.
    #[serde(skip_serializing_if = "is_default")]
    pub trace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after: Option<Length>,
    #[serde(skip_serializing_if = "is_default")]
    pub permanent: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PastFailure {
    /// How long before the line's own failure.
    #[serde(default)]
    pub ago: Length,
    /// Its position in the history if left out.
    pub attempt: Option<u32>,
    pub error: RecordedError,
}

/// By default, the failure at hand is the only call that there has been.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordedHealth {
    pub calls: u32,
    pub failures: u32,
    pub failing_messages: u32,
    pub failing_keys: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub paused_for: Length,
}

impl Default for RecordedHealth {
    fn default() -> Self {
        Self { calls: 1, failures: 1, failing_messages: 1, failing_keys: 1, paused_for: Length(0) }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shadow {
    pub policy: String,
    pub decision: Expect,
}

/// The source's messages that succeeded at their first call, since the host's previous line for it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Healthy {
    pub count: u64,
    /// How long before this line the first of them did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub over: Length,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Line {
    /// The error says what is wrong and in which column, but not in which file or line.
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            v: Option<u32>,
        }
        let supported = |v: Option<u32>| match v {
            Some(v) if v > VERSION => Err(format!("format {v} needs a newer retake")),
            _ => Ok(()),
        };
        if !text.trim_start().starts_with('{') {
            return Err("expected one JSON object on each line".into());
        }
        size::check(text)?;
        let line: Self = serde_json::from_str(text).or_else(|error| {
            supported(serde_json::from_str(text).ok().and_then(|line: Versioned| line.v))?;
            if text.contains("}\r{") {
                return Err("lines end in a lone carriage return; save with LF or CRLF".into());
            }
            Err(error.to_string().replace(" at line 1 column ", " at column "))
        })?;
        supported(line.v)?;
        line.check().map(|()| line)
    }

    fn check(&self) -> Result<(), String> {
        let problem = match (&self.error, self.succeeded) {
            (None, false) if self.healthy.is_none() => "missing field `error`",
            (Some(_), true) => "give `error` or `succeeded`, not both",
            (None, _) if self.expect.is_some() => "a success has no decision to `expect`",
            _ if self.attempt == Some(0) => "`attempt` starts at 1",
            _ if self.expect.as_ref().is_some_and(is_default) => "`expect` names nothing to check",
            _ => return self.message.body().map(drop),
        };
        Err(problem.into())
    }

    /// Adds the line and its line break to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a line has only text for keys");
        out.push(b'\n');
    }

    /// What a test checks: `expect`, or else the recorded `decision`.
    pub fn expectation(&self) -> Option<&Expect> {
        self.expect.as_ref().or(self.decision.as_ref())
    }
}
