//! Deliveries on their way from the socket to the tap.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use super::copies::encoded;
use crate::broker::rabbitmq::budget::Budget;
use crate::broker::rabbitmq::convert::{Content, Unpacker};
use crate::broker::rabbitmq::frame::{self, DELIVER, HEARTBEAT};
use crate::broker::rabbitmq::properties::Properties;
use crate::broker::rabbitmq::siphon::Siphon;
use crate::broker::rabbitmq::socket::Inflow;
use crate::config::AmqpKey;
use crate::model::{Message, Partition, undecodable};

pub const FIRST: u64 = 700;

fn unpacker() -> Unpacker {
    Unpacker::new(&Partition::new("orders", 0), Some(AmqpKey::RoutingKey))
}

pub fn frame(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [&[kind, 0, 1][..], &(payload.len() as u32).to_be_bytes(), &payload, &[0xce]].concat()
}

pub fn deliver(tag: u64, redelivered: bool, key: &[u8]) -> Vec<u8> {
    let (tag, flags) = (tag.to_be_bytes(), [redelivered.into()]);
    frame(1, &[&DELIVER, b"\x04ctag", &tag, &flags, b"\x04shop", &[key.len() as u8], key])
}

pub fn header(size: usize, properties: &BasicProperties) -> Vec<u8> {
    frame(2, &[&[0, 60, 0, 0], &(size as u64).to_be_bytes(), &encoded(properties)])
}

fn cancel() -> Vec<u8> {
    frame(1, &[&[0, 60, 0, 30], b"\x04ctag\x01"])
}

/// Reads `stream` in pieces of any size. Gives what lapin gets, and what the tap gets.
pub fn feed(mut stream: &[u8], random: &mut Rng) -> (Vec<u8>, Vec<Result<(Message, bool)>>) {
    let (siphon, mut arrivals) = Siphon::new(unpacker(), FIRST, Duration::ZERO);
    let (mut inflow, mut for_lapin) = (Inflow::new(Some(siphon), Budget::default()), Vec::new());
    let longest = 1 << random.u32(0..14);
    loop {
        let mut buffer = vec![0; random.usize(1..40)];
        let read = |_: &mut Context<'_>, raw: &mut [u8]| match random.usize(..=longest) {
            0 => Poll::Pending,
            length => Poll::Ready(std::io::Read::read(&mut stream, &mut raw[..length])),
        };
        match inflow
            .poll_read(&mut Context::from_waker(Waker::noop()), read, &mut buffer)
            .map(Result::unwrap)
        {
            Poll::Ready(0) => break,
            Poll::Ready(count) => for_lapin.extend_from_slice(&buffer[..count]),
            Poll::Pending => {}
        }
    }
    let mut for_tap = Vec::new();
    while let Ok(batch) = arrivals.try_recv() {
        match batch {
            Ok(batch) => {
                for_tap.extend(batch.into_iter().map(|it| Ok((it.message, it.redelivered))))
            }
            Err(error) => for_tap.push(Err(error)),
        }
    }
    (for_lapin, for_tap)
}

/// Deliveries among other frames; the messages in them; and the number of cancels.
pub fn traffic(random: &mut Rng) -> (Vec<u8>, Vec<(Message, bool)>, usize) {
    let (mut frames, mut messages, mut cancels) = (Vec::new(), Vec::new(), 0);
    for tag in 1..=random.u64(1..12) {
        let mut body = vec![0; [0, 1, 8, 600][random.usize(..4)]];
        random.fill(&mut body);
        let mut properties = BasicProperties::default();
        if random.bool() {
            let mut headers = FieldTable::default();
            headers.insert("n".into(), AMQPValue::LongInt(random.i32(..)));
            properties = properties.with_headers(headers).with_message_id(tag.to_string().into());
        }
        let keys = [&b""[..], b"eu.paid", b"k\xff"];
        let (routing_key, redelivered) = (keys[random.usize(..3)], random.bool());
        frames.extend([deliver(tag, redelivered, routing_key), header(body.len(), &properties)]);
        frames.extend(body.chunks(random.usize(1..700)).map(|part| frame(3, &[part])));
        if random.u8(..4) == 0 {
            frames.push(cancel());
            cancels += 1;
        }
        let properties = encoded(&properties);
        let properties = Properties::parse(&properties).unwrap();
        let content = Content { exchange: b"shop", routing_key, properties, body: &body };
        messages.push((unpacker().message(content, FIRST + tag - 1), redelivered));
    }
    frames.insert(random.usize(..frames.len()), HEARTBEAT.to_vec());
    (frames.concat(), messages, cancels)
}

#[test]
fn deliveries_go_to_the_tap_and_the_rest_to_lapin_wherever_the_reads_end() {
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let (stream, messages, cancels) = traffic(&mut random);
        let (for_lapin, for_tap) = feed(&stream, &mut random);
        assert_eq!(for_tap.into_iter().collect::<Result<Vec<_>>>().unwrap(), messages, "{seed}");

        let mut rest = &for_lapin[..];
        let frames = std::iter::from_fn(|| Some(frame::split_off(&mut rest)?.1));
        let others: Vec<_> = frames.filter(|frame| *frame != HEARTBEAT).collect();
        assert!(others == vec![cancel(); cancels] && rest.is_empty(), "{seed}");
    }
}

#[test]
fn a_delivery_shows_lapin_that_the_broker_is_alive() {
    let stream = [deliver(1, false, b"k"), header(0, &Default::default())].concat();
    assert!(feed(&stream, &mut Rng::with_seed(1)).0.starts_with(&HEARTBEAT));
}

#[test]
fn the_socket_rests_after_a_run_of_deliveries_but_not_after_a_lone_one() {
    let rest = Duration::from_millis(1);
    let (mut siphon, _arrivals) = Siphon::new(unpacker(), FIRST, rest);
    let mut tags = 1..;
    for (run, expected) in
        [(1, Duration::ZERO), (20, rest), (0, Duration::ZERO), (1, Duration::ZERO)]
    {
        for tag in tags.by_ref().take(run) {
            let frames = [deliver(tag, false, b"k"), header(0, &Default::default())].concat();
            siphon.draw(&mut &frames[..], &mut Vec::new());
        }
        assert_eq!(siphon.rest(), expected, "{run}");
    }
}

#[test]
fn what_comes_before_a_fault_is_delivered_and_nothing_after_it() {
    let start = |tag, size| [deliver(tag, false, b"k"), header(size, &Default::default())].concat();
    for (damaged, cause) in [
        ([start(2, 1), frame(3, &[b"two"])].concat(), "longer than"),
        (start(2, 1), "out of order"),
        (Vec::new(), "has the tag 3"),
    ] {
        for seed in 0..20 {
            let stream =
                [start(1, 0), damaged.clone(), start(3, 0), start(4, 0), cancel()].concat();
            let (for_lapin, for_tap) = feed(&stream, &mut Rng::with_seed(seed));
            let [Ok(_), Err(error)] = &for_tap[..] else { panic!("{cause}: {for_tap:?}") };
            assert!(error.to_string().contains(cause), "{error}");
            assert!(for_lapin.windows(cancel().len()).any(|frame| frame == cancel()));
        }
    }
}

#[test]
fn properties_that_are_not_amqp_are_kept_with_what_can_be_read_of_them() {
    let cases: [(&[u8], _, _); 4] = [
        (
            b"\x20\x80\0\0\0\x0b\x01hS\0\0\0\x01v\x01k?\x02m\n",
            r#"id "m\n""#,
            "header 2 is malformed",
        ),
        (b"\x20\x80\0\0\0\x08\x01hS\0\0\0\x01v\x09m", "no id", "they are cut short"),
        (b"\x20\x80\0\0\x01\0\x01hS\0\0\0\x01v\x01k", "no id", "they are cut short"),
        (b"\x20", "no id", "they are cut short"),
    ];
    for (properties, id, cause) in cases {
        let damaged = frame(2, &[&[0, 60, 0, 0], &4_u64.to_be_bytes(), properties]);
        let next = [deliver(2, false, b"k"), header(0, &Default::default())].concat();
        let stream = [deliver(1, false, b"k"), damaged, frame(3, &[b"body"]), next].concat();
        let for_tap = feed(&stream, &mut Rng::with_seed(1)).1;
        let [Ok((bad, _)), Ok((next, _))] = &for_tap[..] else { panic!("{for_tap:?}") };
        let reason = format!("queue orders, {id}: the properties are not valid AMQP: {cause}");
        assert_eq!(undecodable::refusal(bad).unwrap().message, reason);
        assert_eq!(bad.header(undecodable::BYTES).unwrap(), properties);
        assert_eq!(bad.header("h"), (properties.len() > 1).then_some(&b"v"[..]));
        assert_eq!((bad.key().unwrap(), bad.body()), (&b"k"[..], &b"body"[..]));
        assert!(!next.is_undecodable());
    }
}

#[test]
fn the_socket_is_left_unread_until_half_the_budget_is_free() {
    const SIZE: usize = 100 << 10;
    let message = |tag| {
        let start = [deliver(tag, false, b"k"), header(SIZE, &Default::default())].concat();
        [start, frame(3, &[&[7; SIZE]])].concat()
    };
    let whole: Vec<u8> = (1..=200).map(message).collect::<Vec<_>>().concat();
    let (siphon, _arrivals) = Siphon::new(unpacker(), FIRST, Duration::ZERO);
    for siphon in [Some(siphon), None] {
        let (budget, mut stream) = (Budget::default(), &whole[..]);
        let mut inflow = Inflow::new(siphon, budget.clone());
        let mut mebibytes_read = || {
            let (cx, buffer) = (&mut Context::from_waker(Waker::noop()), &mut vec![0; SIZE]);
            let mut read = |_: &mut Context<'_>, raw: &mut [u8]| {
                Poll::Ready(std::io::Read::read(&mut stream, raw))
            };
            while let Poll::Ready(Ok(1..)) = inflow.poll_read(cx, &mut read, buffer) {}
            (whole.len() - stream.len()) >> 20
        };
        budget.enforce();
        assert_eq!(mebibytes_read(), 8);
        budget.release(3 << 20);
        assert_eq!(mebibytes_read(), 8);
        budget.release(2 << 20);
        assert_eq!(mebibytes_read(), 13);
        budget.lift();
        assert_eq!(mebibytes_read(), whole.len() >> 20);
    }
}
