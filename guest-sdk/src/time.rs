//! Short ways to write a length of time, in code and in settings.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

/// The longest retry delay that a host accepts.
pub const MAX_DELAY: Duration = days(30);
/// The longest wait between the probes of a pause that a host accepts.
pub const MAX_PAUSE: Duration = days(1);

/// That many milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// That many seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// That many minutes.
pub const fn mins(count: u64) -> Duration {
    secs(count.saturating_mul(60))
}

/// That many hours.
pub const fn hours(count: u64) -> Duration {
    mins(count.saturating_mul(60))
}

/// That many days of 24 hours.
pub const fn days(count: u64) -> Duration {
    hours(count.saturating_mul(24))
}

/// Saturates without 128-bit arithmetic, which wasm does in software.
pub(crate) fn to_millis(duration: Duration) -> u64 {
    match duration.as_secs() {
        secs if secs < u64::MAX / 1000 => secs * 1000 + u64::from(duration.subsec_millis()),
        _ => u64::MAX,
    }
}

/// A setting that is a length of time, such as `"250ms"`, `"1.5s"`, `"1h 30m"` or `"2d"`.
///
/// ```
/// use retake_sdk::{Delay, mins, settings};
///
/// assert_eq!(*settings::from_json::<Delay>(r#""1h 30m""#).unwrap(), mins(90));
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delay(pub Duration);

impl Deref for Delay {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Delay {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(DelayVisitor)
    }
}

struct DelayVisitor;

const EXPECTED: &str = r#"a length of time (such as "500ms", "2s" or "1h 30m")"#;

impl de::Visitor<'_> for DelayVisitor {
    type Value = Delay;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Delay, E> {
        let delay = parse(&text.to_ascii_lowercase());
        delay.map(Delay).ok_or_else(|| E::custom(format_args!("expected {EXPECTED}")))
    }
}

fn parse(text: &str) -> Option<Duration> {
    let (mut rest, mut total) = (text.trim_ascii(), None);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c: char| c.is_ascii_alphabetic())?);
        let end = after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len());
        let unit: u64 = match &after[..end] {
            "ms" | "millisecond" | "milliseconds" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1_000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => 86_400_000,
            _ => return None,
        };
        let number = number.trim_ascii();
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u64 = [whole, fraction].concat().parse().ok()?;
        let scale = 10_u64.checked_pow(u32::try_from(fraction.len()).ok()?)?;
        total = Some((digits.checked_mul(unit)? / scale).checked_add(total.unwrap_or(0))?);
        rest = &after[end..];
    }
    total.map(millis)
}
