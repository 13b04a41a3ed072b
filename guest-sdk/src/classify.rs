//! Which failures another try can cure.

use crate::{Failure, Kind};

/// How many distinct messages must fail in a row before the handler is blamed.
pub(crate) const OUTAGE_MESSAGES: u32 = 5;

/// The names of the gRPC codes, by number.
pub(crate) const GRPC_CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// True for 401, 408, 409, 425, 429 and every 5xx but 501. A 401 counts because an expired
/// credential says nothing about the message.
pub fn http_is_transient(status: u16) -> bool {
    matches!(status, 401 | 408 | 409 | 425 | 429 | 500 | 502..=599)
}

/// True for `CANCELLED`, `UNKNOWN`, `DEADLINE_EXCEEDED`, `RESOURCE_EXHAUSTED`, `ABORTED`,
/// `INTERNAL`, `UNAVAILABLE` and `UNAUTHENTICATED`.
pub fn grpc_is_transient(code: u16) -> bool {
    matches!(code, 1 | 2 | 4 | 8 | 10 | 13 | 14 | 16)
}

impl Failure {
    /// Whether another try may succeed.
    ///
    /// ```
    /// # use retake_sdk::prelude::*;
    /// assert!(Failure::http(503).is_transient() && Failure::grpc(14).is_transient());
    /// assert!(Failure::http(422).is_permanent() && Failure::of(Kind::Panic).is_permanent());
    /// assert!(Failure::of(Kind::Error).marked_permanent().is_permanent());
    /// ```
    pub fn is_transient(&self) -> bool {
        !self.facts.permanent
            && match self.kind() {
                Kind::Http => self.status().is_none_or(http_is_transient),
                Kind::Grpc => self.status().is_none_or(grpc_is_transient),
                Kind::Panic => false,
                Kind::Timeout | Kind::Connect | Kind::Crash | Kind::Error => true,
            }
    }

    /// The opposite of [`Failure::is_transient`].
    pub fn is_permanent(&self) -> bool {
        !self.is_transient()
    }

    /// Whether the handler seems to be at fault rather than the message: it could not be reached,
    /// or the failure is transient and five or more messages have failed since the last success.
    pub fn looks_like_outage(&self) -> bool {
        self.is_outage_after(OUTAGE_MESSAGES)
    }

    pub(crate) fn is_outage_after(&self, messages: u32) -> bool {
        self.is_transient()
            && (self.kind() == Kind::Connect || self.facts.health.failing_messages >= messages)
    }
}
