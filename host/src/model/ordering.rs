//! Which messages must wait for one another.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Message;

/// What is kept in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ordering {
    /// Messages with the same key.
    #[default]
    Key,
    /// A whole partition or queue.
    Partition,
    /// Nothing.
    None,
}

impl Ordering {
    /// The name of the line that `message` joins within its partition, if it has to join one.
    pub fn lane(self, message: &Message) -> Option<&[u8]> {
        match self {
            Self::Key => message.key(),
            Self::Partition => Some(&[]),
            Self::None => None,
        }
    }
}

/// Where a message's key comes from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum KeySource {
    /// The key that the broker module put on the record.
    #[default]
    Record,
    Header(String),
    /// An RFC 6901 pointer into the body.
    Json(String),
}

impl KeySource {
    /// Gives `message` its key. One that lacks the header or the field has none.
    pub fn apply(&self, message: &mut Message) {
        let key = match self {
            Self::Record => return,
            Self::Header(name) => message.header(name).map(Arc::from),
            Self::Json(pointer) => json_key(message.body(), pointer),
        };
        message.set_key(key);
    }
}

/// `17` and `"17"` are the same key.
fn json_key(body: &[u8], pointer: &str) -> Option<Arc<[u8]>> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    match serde_json::from_slice::<Value>(body).ok()?.pointer(pointer)? {
        Value::Null => None,
        Value::String(text) => Some(text.as_bytes().into()),
        other => Some(other.to_string().as_bytes().into()),
    }
}
