//! Deliveries as handlers see them, and their copies.

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::types::{AMQPValue, FieldTable};

use crate::broker::rabbitmq::convert::{Content, Unpacker, as_first_published, copy};
use crate::broker::rabbitmq::mend;
use crate::config::AmqpKey;
use crate::model::{Message, Partition};

const FRAME_MAX: usize = 131_072;

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let fields = fields.into_iter().map(|(name, value)| (name.into(), value));
    fields.collect::<std::collections::BTreeMap<_, _>>().into()
}

fn received(properties: BasicProperties, key: Option<AmqpKey>) -> Message {
    let mut delivery = Delivery::mock(1, "shop".into(), "eu.paid".into(), false, b"body".into());
    delivery.properties = properties;
    Unpacker::new(&Partition::new("orders", 0), key).message(Content::of(&delivery), 7)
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
        let mut letter = Delivery::mock(1, "".into(), "dead".into(), false, Vec::new());
        letter.properties = BasicProperties::default().with_headers(headers);
        as_first_published(&mut letter);
        let message =
            Unpacker::new(&Partition::new("dead", 0), Some(key)).message(Content::of(&letter), 0);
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
    let (_, properties) = copy(&padded(130_000), added, FRAME_MAX).unwrap();
    let names = properties.headers().iter().flatten().map(|(name, _)| name.as_str());
    assert!(names.eq(["first", "pad", "retake-exchange", "retake-routing-key"]));
    let error = copy(&padded(FRAME_MAX), added, FRAME_MAX).unwrap_err();
    assert!(error.to_string().contains("frame_max"), "{error}");
}

#[test]
fn a_nul_in_a_property_loses_nothing() {
    let message = received(BasicProperties::default().with_correlation_id("a\0b".into()), None);
    let (_, properties) = copy(&message, [], FRAME_MAX).unwrap();
    assert_eq!(properties.headers().as_ref().unwrap().inner()["amqp-correlation-id"], text("a\0b"));
}

/// A header frame on channel 1.
fn frame(properties: &BasicProperties) -> Vec<u8> {
    let encoded = gen_properties(properties)(Vec::new().into()).unwrap().write;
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
        let taken = mend::frames(&input[..end], &mut out);
        assert_eq!(taken + mend::frames(&input[taken..], &mut out), input.len());
        assert_eq!(out, expected);
    }
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..5_000 {
        let mut damaged = input.clone();
        damaged[random.usize(..input.len())] = random.u8(..);
        assert!(mend::frames(&damaged, &mut Vec::new()) <= damaged.len());
    }
}

#[test]
fn nesting_that_lapin_would_refuse_becomes_bytes() {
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
        mend::frames(&input, &mut out);
        let changed = input.iter().zip(&out).filter(|(old, new)| old != new).count();
        assert_eq!((out.len(), changed), (input.len(), usize::from(!is_kept)));
        let message = received(parse_properties(&out[19..]).unwrap().1, None);
        assert!(copy(&message, [], FRAME_MAX).is_ok() && message.parts().native.is_some());
    }
}

#[test]
fn a_copy_is_not_routed_by_a_header_that_an_import_brought() {
    let headers = table([("BCC", text("audit"))]);
    let message = received(BasicProperties::default().with_headers(headers), None);
    let (_, properties) = copy(&message, [], FRAME_MAX).unwrap();
    let headers = properties.headers().as_ref().unwrap().inner();
    assert_eq!((headers.get("BCC"), &headers["retake-bcc"]), (None, &text("audit")));
}
