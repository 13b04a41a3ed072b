//! How single values are spelt in a line.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Millis, time};

/// RFC 3339.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Moment(pub Millis);

impl TryFrom<String> for Moment {
    type Error = time::TimeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // A host's own spelling needs none of the others to be tried.
        let exact = text.parse::<jiff::Timestamp>().ok();
        let exact = exact.and_then(|moment| moment.as_millisecond().try_into().ok());
        exact.map_or_else(|| time::parse_moment(&text), Ok).map(Self)
    }
}

impl From<Moment> for String {
    fn from(Moment(at): Moment) -> Self {
        time::format_moment(at)
    }
}

/// A length of time, written without rounding so that a replay sees what the host saw.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Length(pub Millis);

impl TryFrom<Value> for Length {
    type Error = time::TimeError;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().ok_or(time::TimeError::Duration)?;
        let seconds = || text.strip_suffix('s')?.parse::<u32>().ok().map(|it| u64::from(it) * 1000);
        match text.strip_suffix("ms").and_then(|count| count.parse().ok()).or_else(seconds) {
            Some(millis) => Ok(Self(millis)),
            None => time::parse_duration(text).map(time::millis).map(Self),
        }
    }
}

impl From<Length> for String {
    fn from(Length(millis): Length) -> Self {
        // Past some thousands of years only milliseconds can be read back.
        if millis % 1000 == 0 && millis < 1 << 48 {
            format!("{}s", millis / 1000)
        } else {
            format!("{millis}ms")
        }
    }
}

/// Written as text, because tools such as jq round a large number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Seed(pub u64);

impl TryFrom<Value> for Seed {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let seed = value.as_u64().or_else(|| value.as_str()?.parse().ok());
        seed.map(Self).ok_or("a seed is a whole number from 0")
    }
}

impl From<Seed> for String {
    fn from(Seed(seed): Seed) -> Self {
        seed.to_string()
    }
}

/// A key or a header's value: text, a number as it is spelt, or `{"base64": ".."}`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Bytes(pub Vec<u8>);

impl TryFrom<Value> for Bytes {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => Ok(Self(text.into_bytes())),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string().into_bytes())),
            _ => match value["base64"].as_str() {
                Some(encoded) => decode(encoded).map(Self),
                None => Err(r#"a key or a header is text, a number or {"base64": ".."}"#.into()),
            },
        }
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", encode(&self.0))]),
        }
    }
}

pub(super) fn encode(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub(super) fn decode(text: &str) -> Result<Vec<u8>, String> {
    STANDARD_PAD_INDIFFERENT.decode(text).map_err(|error| format!("not base64: {error}"))
}

/// Text is the body itself; any other JSON value stands for its own spelling.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Body(Box<RawValue>);

impl Body {
    pub fn text(text: &str) -> Self {
        Self(serde_json::value::to_raw_value(text).expect("text is always JSON"))
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        let spelling = self.0.get();
        serde_json::from_str::<String>(spelling).unwrap_or_else(|_| spelling.into()).into_bytes()
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}
