//! Time as plain numbers, and its spelling in files and on the command line.

use std::time::Duration;

/// Milliseconds: since the Unix epoch for a moment, or a length.
pub type Millis = u64;

/// A duration in whole milliseconds, saturating.
pub fn millis(duration: Duration) -> Millis {
    Millis::try_from(duration.as_millis()).unwrap_or(Millis::MAX)
}

/// A moment as RFC 3339 in UTC.
pub fn format_moment(at: Millis) -> String {
    i64::try_from(at)
        .ok()
        .and_then(|at| jiff::Timestamp::from_millisecond(at).ok())
        .unwrap_or(jiff::Timestamp::MAX)
        .to_string()
}
