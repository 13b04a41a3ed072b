//! Bytes that are usually text.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

/// A JSON string if they are UTF-8, and otherwise `{"base64": ".."}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Text {
    Plain(String),
    Binary { base64: String },
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        match std::str::from_utf8(bytes) {
            Ok(text) => Self::Plain(text.to_owned()),
            Err(_) => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(text) => f.write_str(text),
            Self::Binary { base64 } => write!(f, "(base64) {base64}"),
        }
    }
}
