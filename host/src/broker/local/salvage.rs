//! What can still be read of a line that is not a message.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::line::{Line, Text, first};
use crate::model::undecodable;

/// The fields and headers that are sound and that no broken syntax precedes, marked as undecodable.
/// `kept` stands for the original.
pub fn line<'a>(text: &'a [u8], reason: &'a str, kept: &'a [u8]) -> Line<'a> {
    let mut line = Line::default();
    let headers = &mut line.headers.get_or_insert_default().0;
    // The first message of a list is on the line that opens it.
    for (name, rest) in fields(text.strip_prefix(b"[").unwrap_or(text)) {
        match &name.bytes().to_ascii_lowercase()[..] {
            b"key" => line.key = value(rest).flatten(),
            b"headers" => {
                headers.extend(fields(rest).filter_map(|(name, rest)| Some((name, value(rest)?))));
            }
            b"body" => line.body = value(rest).flatten(),
            b"body_base64" => line.body_base64 = value(rest).flatten(),
            _ => {}
        }
    }
    let marks = undecodable::marks(reason, kept);
    headers.extend(marks.map(|(name, value)| (name.into(), Some(value.into()))));
    if !matches!(line.content(), Ok(Some(_))) {
        // Empty, as no body at all would be a tombstone.
        (line.body, line.body_base64) = (None, Some(b""[..].into()));
    }
    line
}

/// Each name in the object at the start of `text`, with all that follows its colon.
fn fields(text: &[u8]) -> impl Iterator<Item = (Text<'_>, &[u8])> {
    fn field(text: &[u8], after: u8) -> Option<(Text<'_>, &[u8])> {
        let text = text.trim_ascii_start().strip_prefix(&[after])?;
        let (name, length) = first(text).ok()?;
        Some((name, text[length..].trim_ascii_start().strip_prefix(b":")?))
    }
    std::iter::successors(field(text, b'{'), |&(_, rest)| {
        let (IgnoredAny, length) = first(rest).ok()?;
        field(&rest[length..], b',')
    })
}

fn value<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Option<T> {
    let (value, length) = first(text).ok()?;
    // A number that ends the text may have lost digits.
    (length < text.len() || !text[length - 1].is_ascii_digit()).then_some(value)
}
