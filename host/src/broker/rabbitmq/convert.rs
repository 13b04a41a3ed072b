//! A delivery as a message, and a message as a copy for a route.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Value, json};

use super::frame::short_text;
use crate::config::AmqpKey;
use crate::ledger::FormatError;
use crate::model::{Message, Packer, Partition, Parts};

pub const PERSISTENT: u8 = 2;
/// The first byte of a message's native part. Then come its exchange and routing key, each after
/// a length byte, and its properties as AMQP encodes them.
const FORMAT: u8 = 1;
/// What the broker adds to a redelivery. The publisher did not send them.
const COUNTERS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];
/// A header frame's bytes besides its properties.
const FRAME_OVERHEAD: usize = 20;
/// Later than this in seconds is the year 5138, so the publisher meant milliseconds.
const MAX_SECONDS: u64 = 100_000_000_000;

/// What a delivery carries.
#[derive(Clone, Copy)]
pub struct Content<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub properties: &'a BasicProperties,
    pub body: &'a [u8],
}

impl<'a> Content<'a> {
    pub fn of(delivery: &'a Delivery) -> Self {
        let Delivery { exchange, routing_key, properties, data, .. } = delivery;
        Self {
            exchange: exchange.as_str(),
            routing_key: routing_key.as_str(),
            properties,
            body: data,
        }
    }
}

/// Turns deliveries into messages, reusing its buffers.
pub struct Unpacker {
    partition: Arc<Partition>,
    key: Option<AmqpKey>,
    packer: Packer,
    native: Vec<u8>,
    /// The text of header values that are not strings.
    text: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Unpacker {
    pub fn new(partition: &Arc<Partition>, key: Option<AmqpKey>) -> Self {
        let (partition, packer) = (Arc::clone(partition), Packer::default());
        Self { partition, key, packer, native: Vec::new(), text: Vec::new(), spans: Vec::new() }
    }

    pub fn message(&mut self, content: Content<'_>, offset: u64) -> Message {
        let Content { exchange, routing_key, properties, body } = content;
        self.encode_native(content);

        let table = properties.headers().iter().flatten();
        let table = table.filter(|(name, _)| !COUNTERS.contains(&name.as_str()));
        self.text.clear();
        self.spans.clear();
        for (_, value) in table.clone() {
            let from = self.text.len();
            write_text(value, &mut self.text);
            self.spans.push(from..self.text.len());
        }
        let headers = table.zip(&self.spans).map(|((name, value), span)| {
            let text = (*value != AMQPValue::Void).then(|| &self.text[span.clone()]);
            (name.as_str().as_bytes(), text)
        });
        let routed = !exchange.is_empty();
        let described = [
            ("content-type", bytes(properties.content_type())),
            ("content-encoding", bytes(properties.content_encoding())),
            ("amqp-correlation-id", bytes(properties.correlation_id())),
            ("amqp-reply-to", bytes(properties.reply_to())),
            ("amqp-type", bytes(properties.kind())),
            ("amqp-app-id", bytes(properties.app_id())),
            ("amqp-user-id", bytes(properties.user_id())),
            ("amqp-exchange", routed.then_some(exchange.as_bytes())),
            ("amqp-routing-key", routed.then_some(routing_key.as_bytes())),
        ];
        let described = described.into_iter().filter(|(_, value)| value.is_some());

        let key = self.key.and_then(|key| match key {
            AmqpKey::RoutingKey => Some(routing_key.as_bytes()),
            AmqpKey::MessageId => bytes(properties.message_id()),
            AmqpKey::CorrelationId => bytes(properties.correlation_id()),
            AmqpKey::ReplyTo => bytes(properties.reply_to()),
            AmqpKey::Type => bytes(properties.kind()),
            AmqpKey::AppId => bytes(properties.app_id()),
            AmqpKey::UserId => bytes(properties.user_id()),
        });
        let stamp = properties.timestamp().unwrap_or(0);
        let parts = Parts {
            offset,
            timestamp: if stamp < MAX_SECONDS { stamp * 1_000 } else { stamp },
            key,
            body: Some(body),
            id: bytes(properties.message_id()).filter(|id| !id.is_empty()),
            native: (!self.native.is_empty()).then_some(&self.native[..]),
        };
        let described = described.map(|(name, value)| (name.as_bytes(), value));
        self.packer.pack(&self.partition, parts, headers.chain(described))
    }

    /// If lapin cannot write the properties again, a copy is made from the text headers.
    fn encode_native(&mut self, content: Content<'_>) {
        let mut native = std::mem::take(&mut self.native);
        native.clear();
        native.push(FORMAT);
        for name in [content.exchange, content.routing_key] {
            native.push(name.len() as u8);
            native.extend_from_slice(name.as_bytes());
        }
        let written = gen_properties(content.properties)(native.into());
        self.native = written.map(|context| context.write).unwrap_or_default();
    }
}

/// Gives a dead letter back the route and the user that it had in its source, which keys are
/// taken from. The way to a dead-letter queue replaces them.
pub fn as_first_published(letter: &mut Delivery) {
    let header = |name: &str| letter.properties.headers().as_ref()?.inner().get(name).map(to_json);
    let short = |value: &Value| ShortString::try_new(value.as_str()?).ok();
    let ours =
        || Some((header("retake-exchange").unwrap_or_default(), header("retake-routing-key")?));
    let oldest_death = || {
        let death = header("x-death")?.as_array_mut()?.pop()?;
        Some((death["exchange"].clone(), death["routing-keys"][0].clone()))
    };
    let (route, user) = (ours().or_else(oldest_death), header("retake-user-id"));
    if let Some((exchange, key)) = route
        && let Some(key) = short(&key)
    {
        (letter.exchange, letter.routing_key) = (short(&exchange).unwrap_or_default(), key);
    }
    if let Some(user) = user.as_ref().and_then(short) {
        letter.properties = std::mem::take(&mut letter.properties).with_user_id(user);
    }
}

fn bytes(property: &Option<ShortString>) -> Option<&[u8]> {
    property.as_ref().map(|text| text.as_str().as_bytes())
}

/// Strings and bytes as they are; anything else as JSON.
fn write_text(value: &AMQPValue, out: &mut Vec<u8>) {
    match value {
        AMQPValue::LongString(text) => out.extend_from_slice(text.as_bytes()),
        AMQPValue::ShortString(text) => out.extend_from_slice(text.as_str().as_bytes()),
        AMQPValue::ByteArray(data) => out.extend_from_slice(data.as_slice()),
        other => write!(out, "{}", to_json(other)).expect("a Vec takes every write"),
    }
}

pub fn to_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::ShortShortInt(number) => json!(number),
        AMQPValue::ShortShortUInt(number) => json!(number),
        AMQPValue::ShortInt(number) => json!(number),
        AMQPValue::ShortUInt(number) => json!(number),
        AMQPValue::LongInt(number) => json!(number),
        AMQPValue::LongUInt(number) => json!(number),
        AMQPValue::LongLongInt(number) => json!(number),
        AMQPValue::Timestamp(seconds) => json!(seconds),
        AMQPValue::Float(number) => json!(number),
        AMQPValue::Double(number) => json!(number),
        AMQPValue::DecimalValue(decimal) => {
            json!(f64::from(decimal.value) / 10f64.powi(decimal.scale.into()))
        }
        AMQPValue::ShortString(text) => json!(text.as_str()),
        AMQPValue::LongString(text) => json!(String::from_utf8_lossy(text.as_bytes())),
        AMQPValue::ByteArray(data) => json!(String::from_utf8_lossy(data.as_slice())),
        AMQPValue::FieldArray(items) => items.into_iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => {
            table.into_iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
        }
        AMQPValue::Void => Value::Null,
    }
}

/// How a message was published.
struct Original {
    exchange: ShortString,
    routing_key: ShortString,
    properties: BasicProperties,
}

impl Original {
    fn of(message: &Message) -> Result<Self, FormatError> {
        match message.parts().native {
            Some([FORMAT, rest @ ..]) => Self::decode(rest).ok_or(FormatError::Damaged),
            Some(&[newer, ..]) if newer > FORMAT => Err(FormatError::Newer(newer)),
            Some(_) => Err(FormatError::Damaged),
            None => Ok(Self::from_text(message)),
        }
    }

    fn decode(mut rest: &[u8]) -> Option<Self> {
        let mut name =
            || ShortString::try_new(std::str::from_utf8(short_text(&mut rest)?).ok()?).ok();
        let (exchange, routing_key) = (name()?, name()?);
        Some(Self { exchange, routing_key, properties: parse_properties(rest).ok()?.1 })
    }

    fn from_text(message: &Message) -> Self {
        let mut properties = BasicProperties::default();
        let mut table = FieldTable::default();
        for (name, value) in message.headers() {
            match (name, value) {
                (b"content-type", Some(value)) => {
                    properties = properties.with_content_type(sendable(value))
                }
                _ => _ = table.insert(sendable(name), value.map_or(AMQPValue::Void, long)),
            }
        }
        if let Some(id) = message.parts().id {
            properties = properties.with_message_id(sendable(id));
        }
        let routing_key = sendable(message.record_key().unwrap_or_default());
        Self { exchange: "".into(), routing_key, properties: properties.with_headers(table) }
    }
}

fn sendable(text: &[u8]) -> ShortString {
    ShortString::truncated(String::from_utf8_lossy(text).replace('\0', "\u{fffd}"))
}

fn long(text: &[u8]) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// The original routing key, and the properties of a copy that fits in a frame: a larger one
/// would close the connection. Headers of `added` are left out from the end until it does.
pub fn copy<'a>(
    message: &Message,
    added: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    frame_max: usize,
) -> Result<(ShortString, BasicProperties)> {
    let Original { exchange, routing_key, properties } =
        Original::of(message).context("cannot read the message's properties")?;
    let mut table: BTreeMap<_, _> =
        properties.headers().iter().flat_map(|t| t.inner().clone()).collect();
    table.retain(|name, _| !COUNTERS.contains(&name.as_str()));

    // Left in place, these would route the copy again, expire it, or have it refused.
    let text = |value: &ShortString| long(value.as_str().as_bytes());
    let moved = [
        ("retake-cc", table.remove("CC")),
        ("retake-bcc", table.remove("BCC")),
        ("retake-expiration", properties.expiration().as_ref().map(text)),
        ("retake-user-id", properties.user_id().as_ref().map(text)),
        ("retake-exchange", Some(&exchange).filter(|name| !name.is_empty()).map(text)),
        ("retake-routing-key", Some(&routing_key).filter(|key| !key.is_empty()).map(text)),
    ];
    let moved = moved.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
    let added = added.into_iter().map(|(name, value)| (sendable(name.as_bytes()), long(value)));
    let mut extra: Vec<(ShortString, AMQPValue)> = moved.chain(added).collect();
    extra.iter().for_each(|(name, _)| _ = table.remove(name));

    let bare = carried_over(&properties).with_delivery_mode(PERSISTENT);
    loop {
        let headers: BTreeMap<_, _> = table.clone().into_iter().chain(extra.clone()).collect();
        let copy = bare.clone().with_headers(headers.into());
        let size = gen_properties(&copy)(Vec::new().into())?.write.len() + FRAME_OVERHEAD;
        if size <= frame_max {
            return Ok((routing_key, copy));
        }
        ensure!(
            extra.pop().is_some(),
            "its own headers take {size} bytes, and RabbitMQ's frame_max is {frame_max}"
        );
    }
}

/// Every property but the headers, `expiration` and `user_id`. lapin cannot unset one.
fn carried_over(from: &BasicProperties) -> BasicProperties {
    let mut to = BasicProperties::default();
    macro_rules! carry {
        ($($get:ident $set:ident),*) => {$(
            if let Some(value) = from.$get() {
                to = to.$set(value.to_owned());
            }
        )*};
    }
    carry!(
        content_type with_content_type, content_encoding with_content_encoding,
        priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to,
        message_id with_message_id, timestamp with_timestamp, kind with_type, app_id with_app_id,
        cluster_id with_cluster_id
    );
    to
}
