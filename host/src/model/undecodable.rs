//! A message that its broker module could not decode.
//!
//! It is made of the parts that could be read, and two more headers. Being headers, they follow it
//! into the ledger, a route and an import, so it cannot come back from any of them as a good one.

use super::{Error, Message, content_type};

/// Names the cause and the place.
pub const REASON: &str = "retake-undecodable";
/// What could not be decoded, as it came.
pub const BYTES: &str = "retake-undecodable-bytes";

/// The headers that make a message such a one.
pub fn marks<'a>(reason: &'a str, bytes: &'a [u8]) -> [(&'a [u8], &'a [u8]); 2] {
    [(REASON.as_bytes(), reason.as_bytes()), (BYTES.as_bytes(), bytes)]
}

pub fn is_mark(header: &[u8]) -> bool {
    [REASON, BYTES].iter().any(|mark| mark.as_bytes() == header)
}

/// Whether `body` mends `message` with JSON, and no content type could be read.
pub(super) fn lacks_json_type(message: &Message, body: &[u8]) -> bool {
    !message.headers().any(|(name, _)| content_type::is_named(name))
        && matches!(body.trim_ascii_start(), [b'{' | b'[', ..])
        && serde_json::from_slice::<serde::de::IgnoredAny>(body).is_ok()
}

/// The error that takes the place of a call to the handler, if `message` is such a one.
pub fn refusal(message: &Message) -> Option<Error> {
    message.is_undecodable().then(|| {
        let reason = String::from_utf8_lossy(message.header(REASON).unwrap_or_default());
        Error::undecodable(reason.into_owned())
    })
}
