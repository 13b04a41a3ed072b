//! A message that its broker module could not decode.
//!
//! It is made of the parts that could be read, and two more headers. Being headers, they follow it
//! into the ledger, a route and an import, so it cannot come back from any of them as a good one.

use super::{Error, Message};

/// Names the cause and the place.
pub const REASON: &str = "retake-undecodable";
/// What could not be decoded, as it came.
pub const BYTES: &str = "retake-undecodable-bytes";
pub const HEADERS: [&str; 2] = [REASON, BYTES];

pub fn is_mark(header: &[u8]) -> bool {
    HEADERS.iter().any(|mark| mark.as_bytes() == header)
}

/// The error that takes the place of a call to the handler, if `message` is such a one.
pub fn refusal(message: &Message) -> Option<Error> {
    message.is_undecodable().then(|| {
        let reason = String::from_utf8_lossy(message.header(REASON).unwrap_or_default());
        Error::permanent(reason.into_owned()).with_type("undecodable")
    })
}
