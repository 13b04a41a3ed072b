//! Deliveries as handlers see them, and their copies.

use lapin::BasicProperties;
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::types::{AMQPValue, FieldTable};

use crate::broker::rabbitmq::convert::{Content, Unpacker};
use crate::broker::rabbitmq::properties::{self, Properties, Property, Value};
use crate::broker::rabbitmq::{copy, frame, mend};
use crate::config::AmqpKey;
use crate::ledger::FormatError;
use crate::model::{Message, Partition, Parts};

const FRAME_MAX: usize = 131_072;

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let fields = fields.into_iter().map(|(name, value)| (name.into(), value));
    fields.collect::<std::collections::BTreeMap<_, _>>().into()
}

pub fn encoded(properties: &BasicProperties) -> Vec<u8> {
    gen_properties(properties)(Vec::new().into()).unwrap().write
}

fn unpacker(key: Option<AmqpKey>) -> Unpacker {
    Unpacker::new(&Partition::new("orders", 0), key)
}

fn content(properties: Properties<'_>) -> Content<'_> {
    Content { exchange: b"shop", routing_key: b"eu.paid", properties, body: b"body" }
}

fn received(properties: BasicProperties, key: Option<AmqpKey>) -> Message {
    unpacker(key).message(content(Properties::parse(&encoded(&properties)).unwrap()), 7)
}

/// The headers of a copy, as lapin reads them.
fn copied<const N: usize>(
    message: &Message,
    added: [(&str, &[u8]); N],
) -> anyhow::Result<FieldTable> {
    let properties = copy::copy(message, Content::of(message)?, added, FRAME_MAX)?;
    Ok(parse_properties(&properties[..]).unwrap().1.headers().clone().unwrap())
}

/// Mends the whole frames at the start of `input`, and says how many bytes they took.
pub fn mend_all(input: &[u8], out: &mut Vec<u8>) -> usize {
    let mut rest = input;
    while let Some((kind, whole)) = frame::split_off(&mut rest) {
        mend::frame(kind, whole, out);
    }
    input.len() - rest.len()
}

#[test]
fn handlers_see_headers_and_properties_as_text() {
    let death = table([("count", AMQPValue::LongLongInt(3)), ("reason", text("expired"))]);
    let headers = table([
        ("x-death", AMQPValue::FieldArray(vec![AMQPValue::FieldTable(death)].into())),
        ("x-delivery-count", AMQPValue::LongLongInt(4)),
        ("customer", AMQPValue::LongInt(17)),
        ("none", AMQPValue::Void),
    ]);
    let properties = BasicProperties::default()
        .with_headers(headers)
        .with_content_type("application/json".into())
        .with_correlation_id("c-1".into())
        .with_message_id("m-1".into());
    let message = received(properties, Some(AmqpKey::CorrelationId));
    let text = |bytes| std::str::from_utf8(bytes).unwrap();
    let seen: Vec<_> =
        message.headers().map(|(name, value)| (text(name), value.map(text))).collect();
    let expected = [
        ("customer", Some("17")),
        ("none", None),
        ("x-death", Some(r#"[{"count":3,"reason":"expired"}]"#)),
        ("content-type", Some("application/json")),
        ("amqp-correlation-id", Some("c-1")),
        ("amqp-exchange", Some("shop")),
        ("amqp-routing-key", Some("eu.paid")),
    ];
    assert_eq!(seen, expected);
    assert_eq!((message.id().as_str(), message.key()), ("orders/m-1", Some(&b"c-1"[..])));
}

#[test]
fn a_dead_letter_has_the_key_that_it_had_in_its_source() {
    let key = |headers: FieldTable, key| {
        let properties = encoded(&BasicProperties::default().with_headers(headers));
        let letter = content(Properties::parse(&properties).unwrap());
        let letter = Content { exchange: b"", routing_key: b"dead", ..letter };
        let message = unpacker(Some(key)).of_dead_letters().message(letter, 0);
        String::from_utf8(message.key().unwrap().to_vec()).unwrap()
    };
    let death = |key| {
        let keys = AMQPValue::FieldArray(vec![text(key)].into());
        AMQPValue::FieldTable(table([("routing-keys", keys)]))
    };
    let deaths = || ("x-death", AMQPValue::FieldArray(vec![death("wait"), death("eu")].into()));
    assert_eq!(key(table([]), AmqpKey::RoutingKey), "dead");
    assert_eq!(key(table([deaths()]), AmqpKey::RoutingKey), "eu");
    let copied = table([deaths(), ("retake-routing-key", text("us"))]);
    assert_eq!(key(copied, AmqpKey::RoutingKey), "us");
    assert_eq!(key(table([("retake-user-id", text("shop"))]), AmqpKey::UserId), "shop");
}

#[test]
fn a_timestamp_may_be_in_seconds_or_milliseconds() {
    for (stamp, millis) in
        [(1_800_000_000, 1_800_000_000_000), (1_800_000_000_123, 1_800_000_000_123)]
    {
        let message = received(BasicProperties::default().with_timestamp(stamp), None);
        assert_eq!(message.timestamp(), Some(millis));
    }
}

#[test]
fn added_headers_give_way_from_the_end_when_the_frame_is_full() {
    let padded = |size| {
        let headers = table([("pad", text(&"p".repeat(size))), ("last", text("stale"))]);
        received(BasicProperties::default().with_headers(headers), None)
    };
    let added = [("first", &b"1"[..]), ("last", &[b'x'; 2_000])];
    let headers = copied(&padded(130_000), added).unwrap();
    let names = headers.into_iter().map(|(name, _)| name.as_str());
    assert!(names.eq(["first", "pad", "retake-exchange", "retake-routing-key"]));
    let error = copied(&padded(FRAME_MAX), added).unwrap_err();
    assert!(error.to_string().contains("frame_max"), "{error}");
}

#[test]
fn a_copy_keeps_binary_names_repeated_headers_and_their_order() {
    let own =
        [(&b"z\xff"[..], Value::text(b"1")), (b"a\0", Value::VOID), (b"z\xff", Value::text(b"2"))];
    let (table, mut original) = (properties::table(own), Properties::default());
    original[Property::Headers] = Some(&table);
    original[Property::DeliveryMode] = Some(&[2]);
    original[Property::MessageId] = Some(&[0xff; 255]);
    original[Property::CorrelationId] = Some(b"a\0b");
    let delivery = Content { exchange: b"", routing_key: b"k\xfe", ..content(original) };
    let message = unpacker(Some(AmqpKey::CorrelationId)).message(delivery, 7);
    assert_eq!(message.key(), Some(&b"a\0b"[..]));

    let native = Content::of(&message).unwrap();
    let made = copy::copy(&message, native, [], FRAME_MAX).unwrap();
    let moved = (&b"retake-routing-key"[..], Value::text(b"k\xfe"));
    let table = properties::table(own.into_iter().chain([moved]));
    original[Property::Headers] = Some(&table);
    assert_eq!(Properties::parse(&made), Some(original));
    assert_eq!(copy::routing_key(&message, native), b"k\xfe");
}

#[test]
fn no_two_message_ids_become_one() {
    let id = |bytes: &[u8]| {
        let mut properties = Properties::default();
        properties[Property::MessageId] = Some(bytes);
        unpacker(None).message(content(properties), 7).id()
    };
    let ids: [&[u8]; 6] = [b"a\xff", b"a%FF", b"a%25FF", b"100%", b"a%20b", "é".as_bytes()];
    let expected = ["a%FF", "a%25FF", "a%2525FF", "100%", "a%20b", "é"];
    assert_eq!(ids.map(id), expected.map(|id| format!("orders/{id}")));
    assert_eq!(id(&[0xff; 255]), format!("orders/{}", "%FF".repeat(255)));
}

#[test]
fn the_stored_form_of_a_delivery_is_fixed() {
    const STORED: &[u8] = b"\x01\x04shop\x07eu.paid\xb0\xc0\x0atext/plain\
        \0\0\0\x0f\x01kS\0\0\0\x01A\x01nI\0\0\0\x11\x02\x03m-1\0\0\0\0\x6b\x49\xd2\0";
    let properties = BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_headers(table([("k", text("A")), ("n", AMQPValue::LongInt(17))]))
        .with_delivery_mode(2)
        .with_message_id("m-1".into())
        .with_timestamp(1_800_000_000);
    assert_eq!(received(properties.clone(), None).parts().native, Some(STORED));

    let stored = |native| {
        let parts = Parts { native: Some(native), body: Some(b"body"), ..Parts::default() };
        Message::new(&Partition::new("orders", 0), parts, [])
    };
    let expected = encoded(&properties);
    let expected = content(Properties::parse(&expected).unwrap());
    assert_eq!(Content::of(&stored(STORED)).unwrap(), Some(expected));
    assert!(matches!(Content::of(&stored(b"\x02")), Err(FormatError::Newer(2))));
    assert!(matches!(Content::of(&stored(&STORED[..30])), Err(FormatError::Damaged)));
}

/// A header frame on channel 1.
fn frame(properties: &BasicProperties) -> Vec<u8> {
    let encoded = encoded(properties);
    let size = (encoded.len() as u32 + 12).to_be_bytes();
    [&[2, 0, 1][..], &size, &[0, 60], &[0; 10], &encoded, &[0xce]].concat()
}

#[test]
fn only_names_that_are_not_text_are_mended_wherever_the_reads_end() {
    let properties = |name: &str| {
        let inner = AMQPValue::FieldTable(table([(name, AMQPValue::Double(0.5))]));
        let list = AMQPValue::FieldArray(vec![AMQPValue::Void, inner].into());
        BasicProperties::default()
            .with_headers(table([("é 100%", list), (name, text("value"))]))
            .with_priority(3)
            .with_correlation_id(name.into())
            .with_timestamp(9)
            .with_app_id("shop".into())
    };
    let clean = frame(&properties("id~"));
    let binary: Vec<_> = clean.iter().map(|&byte| if byte == b'~' { 0xff } else { byte }).collect();
    assert!(parse_properties(&binary[19..]).is_err(), "lapin reads it: mending is not needed");

    let input = [&clean[..], &binary, &clean].concat();
    let expected = [&clean[..], &frame(&properties("id%FF")), &clean].concat();
    for end in 0..input.len() {
        let mut out = Vec::new();
        let taken = mend_all(&input[..end], &mut out);
        assert_eq!(taken + mend_all(&input[taken..], &mut out), input.len());
        assert_eq!(out, expected);
    }
}

#[test]
fn nesting_that_lapin_would_refuse_is_bytes_for_it_and_whole_in_a_copy() {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    for (depth, is_kept) in [(63, true), (64, false), (5_000, false)] {
        let value = (0..depth).fold(b"V".to_vec(), |inner, level| match level % 2 {
            0 => [b"A", &sized(&inner)[..]].concat(),
            _ => [b"F", &sized(&[b"\x01k", &inner[..]].concat())[..]].concat(),
        });
        let properties = [&[0x20, 0], &sized(&[b"\x01h", &value[..]].concat())[..]].concat();
        assert_eq!(parse_properties(&properties[..]).is_ok(), is_kept);

        let payload = sized(&[&[0, 60][..], &[0; 10], &properties].concat());
        let (input, mut out) = ([&[2, 0, 1][..], &payload, &[0xce]].concat(), Vec::new());
        mend_all(&input, &mut out);
        let changed = input.iter().zip(&out).filter(|(old, new)| old != new).count();
        assert_eq!((out.len(), changed), (input.len(), usize::from(!is_kept)));
        assert!(parse_properties(&out[19..]).is_ok());

        let original = Properties::parse(&properties).unwrap();
        let message = unpacker(None).message(content(original), 7);
        let made = copy::copy(&message, Content::of(&message).unwrap(), [], FRAME_MAX).unwrap();
        assert!(Properties::parse(&made).unwrap().headers().next() == original.headers().next());
    }
}

#[test]
fn a_copy_is_not_routed_by_a_header_that_an_import_brought() {
    let headers = table([("BCC", text("audit"))]);
    let message = received(BasicProperties::default().with_headers(headers), None);
    let headers = copied(&message, []).unwrap();
    let headers = headers.inner();
    assert_eq!((headers.get("BCC"), &headers["retake-bcc"]), (None, &text("audit")));
}

#[test]
fn a_copy_loses_the_undecodable_headers_only_when_it_was_mended() {
    use crate::model::undecodable::{BYTES, REASON};
    let with = |headers| received(BasicProperties::default().with_headers(headers), None);
    let ordinary = with(table([(BYTES, text("own"))]));
    for message in [ordinary.with_body(b"edited"), ordinary] {
        assert_eq!(copied(&message, []).unwrap().inner().get(BYTES), Some(&text("own")));
        assert_eq!(message.header(BYTES).unwrap(), b"own");
    }
    let marked = with(table([(REASON, text("why")), (BYTES, text("junk"))]));
    for (message, kept) in [(marked.with_body(b"mended"), false), (marked, true)] {
        let headers = copied(&message, []).unwrap();
        assert_eq!([REASON, BYTES].map(|name| headers.contains_key(name)), [kept; 2]);
    }
}
