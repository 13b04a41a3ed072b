//! Time as plain numbers, and its spelling in files and on the command line.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, civil};

/// Milliseconds: since the Unix epoch for a moment, or a length.
pub type Millis = u64;

/// Text that is no duration or moment. It does not repeat the text, which may be a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error("expected a duration with a unit from ms to weeks, such as 500ms, 30s or 1h30m")]
    Duration,
    #[error("a duration cannot be negative")]
    Negative,
    #[error("expected a moment such as 2027-01-02T10:00:00Z")]
    Moment,
    #[error("the time has no zone: add Z for UTC, or an offset such as +01:00")]
    NoZone,
    #[error("expected a moment such as 2027-01-02T10:00:00Z, or an age such as 2h")]
    MomentOrAge,
}

/// A duration in whole milliseconds, saturating.
pub fn millis(duration: Duration) -> Millis {
    Millis::try_from(duration.as_millis()).unwrap_or(Millis::MAX)
}

/// A moment as RFC 3339 in UTC.
pub fn format_moment(at: Millis) -> String {
    i64::try_from(at)
        .ok()
        .and_then(|at| Timestamp::from_millisecond(at).ok())
        .unwrap_or(Timestamp::MAX)
        .to_string()
}

/// A length in its two largest units, as `250ms`, `2s500ms` or `3d4h`. `parse_duration` reads it.
pub fn format_duration(length: Millis) -> String {
    const UNITS: [(Millis, &str); 5] =
        [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    let Some(first) = UNITS.iter().position(|&(size, _)| length >= size) else {
        return "0s".to_owned();
    };
    let (size, unit) = UNITS[first];
    match UNITS.get(first + 1).map(|&(small, unit)| (length % size / small, unit)) {
        Some((rest @ 1.., small)) => format!("{}{unit}{rest}{small}", length / size),
        _ => format!("{}{unit}", length / size),
    }
}

/// Reads `30s`, `1.5 hours`, `2d` or `PT30S`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    let span: Span = text.trim().to_ascii_lowercase().parse().or(Err(TimeError::Duration))?;
    let length = span.to_duration(SpanRelativeTo::days_are_24_hours());
    length.or(Err(TimeError::Duration))?.try_into().or(Err(TimeError::Negative))
}

/// Reads RFC 3339, RFC 2822, or a date alone, which stands for its first moment in UTC.
pub fn parse_moment(text: &str) -> Result<Millis, TimeError> {
    let text = text.trim().to_ascii_uppercase();
    let zoned = text.strip_suffix("UTC").map(|civil| format!("{}Z", civil.trim_end()));
    let midnight = format!("{text}T00:00Z");
    let moment = [zoned.as_ref().unwrap_or(&text), &midnight]
        .into_iter()
        .find_map(|text| text.parse::<Timestamp>().ok())
        .or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(&text).ok());
    match moment {
        Some(moment) => moment.as_millisecond().try_into().or(Err(TimeError::Moment)),
        None if text.parse::<civil::DateTime>().is_ok() => Err(TimeError::NoZone),
        None => Err(TimeError::Moment),
    }
}

/// Reads a moment, or an age such as `2h` or `2h ago`, counted back from `now`.
pub fn parse_moment_or_age(text: &str, now: Millis) -> Result<Millis, TimeError> {
    match parse_moment(text) {
        Err(TimeError::Moment) => parse_duration(text.trim().trim_end_matches("ago"))
            .map(|age| now.saturating_sub(millis(age)))
            .or(Err(TimeError::MomentOrAge)),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_the_usual_spellings() {
        for text in ["90s", "1m30s", "1m 30s", " 1.5 Minutes ", "90S", "PT1M30S", "90000ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(parse_duration("2d"), Ok(Duration::from_secs(172_800)));
        assert_eq!(parse_duration("-1s"), Err(TimeError::Negative));
        for text in ["", "30", "1 month", "soon", "99999999999999999999s"] {
            assert_eq!(parse_duration(text), Err(TimeError::Duration), "{text}");
        }
    }

    #[test]
    fn a_formatted_duration_reads_back() {
        for (length, text) in [(0, "0s"), (250, "250ms"), (2500, "2s500ms"), (90_000_000, "1d1h")] {
            assert_eq!(format_duration(length), text);
            assert_eq!(parse_duration(text).map(millis), Ok(length));
        }
    }

    #[test]
    fn moments_need_a_zone_unless_they_are_dates() {
        let midnight = 1_798_848_000_000;
        for text in [
            "2027-01-02T00:00:00Z",
            "2027-01-02t00:00:00.000z",
            "2027-01-02 01:00+01:00",
            "2027-01-02 00:00:00 UTC",
            "Sat, 02 Jan 2027 00:00:00 GMT",
            "2027-01-02",
        ] {
            assert_eq!(parse_moment(text), Ok(midnight), "{text}");
        }
        assert_eq!(parse_moment("2027-01-02 10:00"), Err(TimeError::NoZone));
        assert_eq!(parse_moment("01/02/2027"), Err(TimeError::Moment));
        assert_eq!(parse_moment_or_age("2h ago", midnight), Ok(midnight - 7_200_000));
        assert_eq!(parse_moment_or_age("2027-01-02", 0), Ok(midnight));
    }
}
