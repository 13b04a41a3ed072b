//! Why a call to the handler failed.

use std::fmt::{self, Write};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Millis, clip, time};

const CUT_OFF: &str = "connection-lost";
const UNSENT: &str = "connection-failed";
const UNDECODABLE: &str = "undecodable";
const OVERSIZED: &str = "oversized";

/// How a call failed. Ledger entries store the position of a variant: only append.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The handler answered with an HTTP status.
    Http,
    /// The handler answered with a gRPC code.
    Grpc,
    Timeout,
    /// The call never reached the handler.
    Connect,
    Panic,
    /// The host died during the call.
    Crash,
    /// Anything else, a broken connection included.
    #[default]
    Error,
}

impl ErrorKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Grpc => "grpc",
            Self::Timeout => "timeout",
            Self::Connect => "connect",
            Self::Panic => "panic",
            Self::Crash => "crash",
            Self::Error => "error",
        }
    }
}

/// A handler's failure. Any error or text converts into it with `?`.
///
/// ```
/// use retake::Error;
///
/// fn amount(text: &str) -> Result<u32, Error> {
///     let amount: u32 = text.parse().map_err(Error::permanent)?;
///     if amount > 500 {
///         return Err(Error::from("over the limit").with_status(402));
///     }
///     Ok(amount)
/// }
///
/// assert!(amount("ten").unwrap_err().permanent);
/// assert_eq!(amount("900").unwrap_err().status, Some(402));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Details>);

/// The fields of an [`Error`]. Ledger entries store them in this order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Details {
    pub kind: ErrorKind,
    /// The HTTP status or gRPC code.
    pub status: Option<u16>,
    /// A Rust type, an RFC 9457 `type`, or a name that the handler chose; may be empty.
    pub type_name: String,
    pub message: String,
    /// A stack trace; may be empty.
    pub trace: String,
    /// The least that the handler asks to wait, in milliseconds.
    pub retry_after: Option<Millis>,
    /// The handler knows that another try cannot succeed.
    pub permanent: bool,
}

impl Error {
    /// The most bytes kept of the type name.
    pub const MAX_TYPE: usize = 256;
    /// The most bytes kept of the message.
    pub const MAX_MESSAGE: usize = 4 << 10;
    /// The most bytes kept of the trace.
    pub const MAX_TRACE: usize = 8 << 10;

    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), ..Details::default() }))
    }

    /// An error that another try cannot cure.
    pub fn permanent(error: impl Into<Self>) -> Self {
        let mut error = error.into();
        error.permanent = true;
        error
    }

    /// The handler could not reach what it depends on, so the message was not judged.
    pub fn unreachable(error: impl Into<Self>) -> Self {
        let mut error = error.into();
        error.kind = ErrorKind::Connect;
        error
    }

    /// Has the policy treat this as an answer with an HTTP status.
    #[must_use]
    pub fn with_status(mut self, status: u16) -> Self {
        (self.kind, self.status) = (ErrorKind::Http, Some(status));
        self
    }

    /// Has the policy treat this as an answer with a gRPC code.
    #[must_use]
    pub fn with_grpc_code(mut self, code: u16) -> Self {
        (self.kind, self.status) = (ErrorKind::Grpc, Some(code));
        self
    }

    /// Names the error for the policy, in place of its Rust type.
    #[must_use]
    pub fn with_type(mut self, name: impl Into<String>) -> Self {
        self.type_name = name.into();
        self
    }

    /// Asks for no retry sooner than `delay`.
    #[must_use]
    pub fn with_retry_after(mut self, delay: Duration) -> Self {
        self.retry_after = Some(time::millis(delay));
        self
    }

    /// The connection broke during a call, as it does when the handler's service dies.
    pub(crate) fn cut_off(message: String) -> Self {
        Self::new(ErrorKind::Error, message).with_type(CUT_OFF)
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.kind == ErrorKind::Error && self.type_name == CUT_OFF
    }

    /// The handler's service could not be reached, whichever message the call was for.
    pub(crate) fn unsent(message: String) -> Self {
        Self::new(ErrorKind::Connect, message).with_type(UNSENT)
    }

    pub(crate) fn is_unsent(&self) -> bool {
        self.kind == ErrorKind::Connect && self.type_name == UNSENT
    }

    pub(crate) fn undecodable(message: String) -> Self {
        Self::permanent(message).with_type(UNDECODABLE)
    }

    /// The message is past what a call can carry.
    pub(crate) fn oversized(message: String) -> Self {
        Self::permanent(message).with_type(OVERSIZED)
    }

    /// The host refused the message without a call, which says nothing of the handler. The type
    /// tells, because a recording keeps it: a replay then counts as the host did.
    pub(crate) fn is_refusal(&self) -> bool {
        self.kind == ErrorKind::Error
            && self.permanent
            && [UNDECODABLE, OVERSIZED].contains(&self.type_name.as_str())
    }

    /// Cuts the type name, message and trace to at most these many bytes.
    pub(crate) fn clip_to(&mut self, limits: [usize; 3]) {
        let Details { type_name, message, trace, .. } = &mut *self.0;
        for (text, max) in [type_name, message, trace].into_iter().zip(limits) {
            if text.len() > max {
                *text = clip(text, max).to_owned();
            }
        }
    }

    /// Cuts the texts to the stated limits.
    pub(crate) fn clipped(mut self) -> Self {
        self.clip_to([Self::MAX_TYPE, Self::MAX_MESSAGE, Self::MAX_TRACE]);
        self
    }
}

impl Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

// This conversion is why `Error` cannot implement `std::error::Error` itself.
impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()).take(16) {
            let _ = write!(message, ": {cause}");
        }
        let converted = Self::new(ErrorKind::Error, message);
        match std::any::type_name::<E>() {
            "&str" | "alloc::string::String" => converted,
            name => converted.with_type(name),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.as_str())?;
        if let Some(status) = self.status {
            write!(f, " {status}")?;
        }
        if !self.message.is_empty() {
            write!(f, ": {}", self.message)?;
        }
        Ok(())
    }
}
