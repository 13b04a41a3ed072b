//! Which messages must wait for one another.

use std::sync::Arc;

use serde::Deserialize;

use super::{Message, pointer};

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
            Self::Json(path) => pointer::key(message.body(), path),
        };
        message.set_key(key);
    }
}
