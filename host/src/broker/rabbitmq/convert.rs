//! A delivery as a message.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use lapin::types::AMQPValue;
use percent_encoding::percent_decode;
use serde_json::json;

use super::frame::short_text;
use super::mend::{self, escape, is_text};
use super::properties::{self, Layout, Properties, Property, Value, number};
use crate::config::AmqpKey;
use crate::ledger::FormatError;
use crate::model::{Message, Packer, Partition, Parts, undecodable};

pub const PERSISTENT: u8 = 2;
/// The first byte of a message's native part. Then come its exchange and routing key, each after
/// a length byte, and its properties, all as RabbitMQ sent them.
const FORMAT: u8 = 1;
/// What a quorum queue adds to a redelivery. The publisher did not send them.
pub const COUNTERS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];
/// Later than this in seconds is the year 5138, so the publisher meant milliseconds.
const MAX_SECONDS: u64 = 100_000_000_000;

/// What a delivery carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Content<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub properties: Properties<'a>,
    pub body: &'a [u8],
}

impl<'a> Content<'a> {
    /// What `message` was made from, if that was a delivery.
    pub fn of(message: &'a Message) -> Result<Option<Self>, FormatError> {
        let decode = |mut rest: &'a [u8]| {
            let (exchange, routing_key) = (short_text(&mut rest)?, short_text(&mut rest)?);
            let properties = Properties::parse(rest).filter(|it| it.headers().are_whole())?;
            Some(Self { exchange, routing_key, properties, body: message.body() })
        };
        match message.parts().native {
            Some([FORMAT, rest @ ..]) => decode(rest).map(Some).ok_or(FormatError::Damaged),
            Some(&[newer, ..]) if newer > FORMAT => Err(FormatError::Newer(newer)),
            Some(_) => Err(FormatError::Damaged),
            None => Ok(None),
        }
    }

    /// Gives a dead letter back the route and the user that it had in its source, which keys are
    /// taken from. The way to a dead-letter queue replaces them.
    fn into_first_published(mut self) -> Self {
        let headers = self.properties.headers();
        let header = |name| headers.clone().get(name);
        let short = |value: Value<'a>| value.as_text().filter(|text| text.len() <= u8::MAX.into());
        let ours = || Some((header("retake-exchange"), header("retake-routing-key")?));
        let oldest_death = || {
            let death = header("x-death")?.items().last()?;
            Some((death.get("exchange"), death.get("routing-keys")?.items().next()?))
        };
        if let Some((exchange, key)) = ours().or_else(oldest_death)
            && let Some(key) = short(key)
        {
            (self.exchange, self.routing_key) = (exchange.and_then(short).unwrap_or_default(), key);
        }
        if let Some(user) = header("retake-user-id").and_then(short) {
            self.properties[Property::UserId] = Some(user);
        }
        self
    }
}

/// Turns deliveries into messages, reusing its buffers.
pub struct Unpacker {
    partition: Arc<Partition>,
    key: Option<AmqpKey>,
    dead_letters: bool,
    packer: Packer,
    native: Vec<u8>,
    /// The headers' values as text.
    text: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Unpacker {
    pub fn new(partition: &Arc<Partition>, key: Option<AmqpKey>) -> Self {
        Self {
            partition: Arc::clone(partition),
            key,
            dead_letters: false,
            packer: Packer::default(),
            native: Vec::new(),
            text: Vec::new(),
            spans: Vec::new(),
        }
    }

    /// Makes each message as it was first published.
    pub fn of_dead_letters(self) -> Self {
        Self { dead_letters: true, ..self }
    }

    /// For a delivery whose properties, `encoded`, are not valid AMQP. `content` has those that
    /// could be read. The message's are valid, so that it can be stored and copied like any other.
    pub fn undecodable(&mut self, content: Content<'_>, encoded: &[u8], offset: u64) -> Message {
        let mut properties = content.properties;
        let cause = match Properties::parse(encoded) {
            Some(_) => format!("header {} is malformed", properties.headers().count() + 1),
            None => "they are cut short".into(),
        };
        let id = properties[Property::MessageId]
            .map_or_else(|| "no id".into(), |id| format!("id \"{}\"", id.escape_ascii()));
        let reason = format!(
            "queue {}, {id}: the properties are not valid AMQP: {cause}",
            self.partition.source
        );
        let marks =
            undecodable::marks(&reason, encoded).map(|(name, value)| (name, Value::text(value)));
        let table = properties::table(properties.headers().chain(marks));
        properties[Property::Headers] = Some(&table);
        self.message(Content { properties, ..content }, offset)
    }

    pub fn message(&mut self, content: Content<'_>, offset: u64) -> Message {
        let Content { exchange, routing_key, properties, body } =
            if self.dead_letters { content.into_first_published() } else { content };
        self.native.clear();
        self.native.push(FORMAT);
        Layout::Short.put(exchange, &mut self.native);
        Layout::Short.put(routing_key, &mut self.native);
        properties.put(&mut self.native);

        let is_counter = |name: &[u8]| COUNTERS.iter().any(|counter| counter.as_bytes() == name);
        let table = properties.headers().filter(|(name, _)| !is_counter(name));
        self.text.clear();
        self.spans.clear();
        for (_, value) in table.clone() {
            let from = self.text.len();
            write_text(value, &mut self.text);
            self.spans.push(from..self.text.len());
        }
        let headers = table.zip(&self.spans).map(|((name, value), span)| {
            (name, (value != Value::VOID).then(|| &self.text[span.clone()]))
        });
        let routed = !exchange.is_empty();
        let described = [
            ("content-type", properties[Property::ContentType]),
            ("content-encoding", properties[Property::ContentEncoding]),
            ("amqp-correlation-id", properties[Property::CorrelationId]),
            ("amqp-reply-to", properties[Property::ReplyTo]),
            ("amqp-type", properties[Property::Type]),
            ("amqp-app-id", properties[Property::AppId]),
            ("amqp-user-id", properties[Property::UserId]),
            ("amqp-exchange", routed.then_some(exchange)),
            ("amqp-routing-key", routed.then_some(routing_key)),
        ];
        let described = described.into_iter().filter(|(_, value)| value.is_some());

        let key = self.key.and_then(|key| match key {
            AmqpKey::RoutingKey => Some(routing_key),
            AmqpKey::MessageId => properties[Property::MessageId],
            AmqpKey::CorrelationId => properties[Property::CorrelationId],
            AmqpKey::ReplyTo => properties[Property::ReplyTo],
            AmqpKey::Type => properties[Property::Type],
            AmqpKey::AppId => properties[Property::AppId],
            AmqpKey::UserId => properties[Property::UserId],
        });
        let id = properties[Property::MessageId].filter(|id| !id.is_empty());
        let escaped = id.filter(|id| needs_escape(id)).map(escape);
        let stamp = properties[Property::Timestamp].map_or(0, number);
        let parts = Parts {
            offset,
            timestamp: if stamp < MAX_SECONDS { stamp * 1_000 } else { stamp },
            key,
            body: Some(body),
            id: escaped.as_ref().map(String::as_bytes).or(id),
            native: Some(&self.native),
        };
        let described = described.map(|(name, value)| (name.as_bytes(), value));
        self.packer.pack(&self.partition, parts, headers.chain(described))
    }
}

/// An id is text, and handlers recognise repeats by it. So one that merely looks like another's
/// escape is escaped too, and no two become the same.
fn needs_escape(id: &[u8]) -> bool {
    let is_an_escape = || {
        let plain: Vec<u8> = percent_decode(id).collect();
        escape(&plain).as_bytes() == id && needs_escape(&plain)
    };
    !is_text(id) || (id.contains(&b'%') && is_an_escape())
}

/// Strings and bytes as they are; anything else as JSON, unless it is malformed.
fn write_text(value: Value<'_>, out: &mut Vec<u8>) {
    match value.as_text().is_none().then(|| mend::value(value)).flatten() {
        Some(typed) => write!(out, "{}", to_json(&typed)).expect("a Vec takes every write"),
        None => out.extend_from_slice(value.data),
    }
}

pub fn to_json(value: &AMQPValue) -> serde_json::Value {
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
        AMQPValue::Void => serde_json::Value::Null,
    }
}
