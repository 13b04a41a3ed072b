//! A message as a copy for a route.

use anyhow::{Result, ensure};

use super::convert::{COUNTERS, Content, PERSISTENT};
use super::outflow::ENVELOPE;
use super::properties::{self, Field, Properties, Property, Value};
use crate::model::{Message, undecodable};

/// A header frame's bytes besides its properties.
const FRAME_OVERHEAD: usize = 20;

/// The encoded properties of a copy of `message`, whose content is `native`. They fit in a frame, as
/// larger ones would close the connection: headers of `added` are left out from the end until they do.
pub fn copy<'a>(
    message: &'a Message,
    native: Option<Content<'a>>,
    added: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    frame_max: usize,
) -> Result<Vec<u8>> {
    let (Content { exchange, routing_key, mut properties, .. }, mut own) = match native {
        Some(content) => (content, content.properties.headers().collect()),
        None => from_text(message),
    };
    let mut remove = |name: &str| {
        own.extract_if(.., |(found, _)| *found == name.as_bytes()).last().map(|(_, value)| value)
    };
    COUNTERS.into_iter().for_each(|name| _ = remove(name));
    if !message.is_undecodable() && remove(undecodable::REASON).is_some() {
        // An operator has mended it, and its properties are still the ones that were stored.
        remove(undecodable::BYTES);
    }

    // Left in place, these would route the copy again, expire it, or have it refused.
    let named = |name: &'a [u8]| (!name.is_empty()).then(|| Value::text(name));
    let moved = [
        ("retake-cc", remove("CC")),
        ("retake-bcc", remove("BCC")),
        ("retake-expiration", properties[Property::Expiration].take().map(Value::text)),
        ("retake-user-id", properties[Property::UserId].take().map(Value::text)),
        ("retake-exchange", named(exchange)),
        ("retake-routing-key", named(routing_key)),
    ];
    let moved = moved.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let added = added.into_iter().map(|(name, value)| (name, Value::text(value)));
    let mut extra: Vec<_> = moved.chain(added).collect();
    extra.iter().for_each(|(name, _)| _ = remove(name));

    properties[Property::DeliveryMode] = Some(&[PERSISTENT]);
    loop {
        let more = extra.iter().map(|&(name, value)| (name.as_bytes(), value));
        let table = properties::table(own.iter().copied().chain(more));
        let (mut whole, mut encoded) = (properties, Vec::new());
        whole[Property::Headers] = Some(&table);
        whole.put(&mut encoded);
        let size = encoded.len() + ENVELOPE + FRAME_OVERHEAD;
        if size <= frame_max {
            return Ok(encoded);
        }
        ensure!(
            extra.pop().is_some(),
            "its own headers take {size} bytes, and RabbitMQ's frame_max is {frame_max}"
        );
    }
}

/// The one that `message`, whose content is `native`, was published with.
pub fn routing_key<'a>(message: &'a Message, native: Option<Content<'a>>) -> &'a [u8] {
    native.map_or_else(|| message.record_key().unwrap_or_default(), |content| content.routing_key)
}

/// For a message that did not come from RabbitMQ.
fn from_text(message: &Message) -> (Content<'_>, Vec<Field<'_>>) {
    let (mut properties, mut headers) = (Properties::default(), Vec::new());
    for (name, value) in message.headers() {
        match (name, value) {
            (b"content-type", Some(_)) => properties[Property::ContentType] = value,
            _ => headers.push((name, value.map_or(Value::VOID, Value::text))),
        }
    }
    properties[Property::MessageId] = message.parts().id;
    let routing_key = routing_key(message, None);
    (Content { exchange: b"", routing_key, properties, body: message.body() }, headers)
}
