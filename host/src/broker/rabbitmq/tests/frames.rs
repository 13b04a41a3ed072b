//! Deliveries on their way from the socket to the tap.

use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use lapin::BasicProperties;
use lapin::protocol::basic::gen_properties;
use lapin::types::{AMQPValue, FieldTable};

use crate::broker::rabbitmq::convert::{Content, Unpacker};
use crate::broker::rabbitmq::frame::{self, DELIVER, HEARTBEAT};
use crate::broker::rabbitmq::siphon::Siphon;
use crate::broker::rabbitmq::socket::Inflow;
use crate::config::AmqpKey;
use crate::model::{Message, Partition};

const FIRST: u64 = 700;

fn unpacker() -> Unpacker {
    Unpacker::new(&Partition::new("orders", 0), Some(AmqpKey::RoutingKey))
}

fn frame(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [&[kind, 0, 1][..], &(payload.len() as u32).to_be_bytes(), &payload, &[0xce]].concat()
}

fn deliver(tag: u64, redelivered: bool, key: &[u8]) -> Vec<u8> {
    let (tag, flags) = (tag.to_be_bytes(), [redelivered.into()]);
    frame(1, &[&DELIVER, b"\x04ctag", &tag, &flags, b"\x04shop", &[key.len() as u8], key])
}

fn header(size: usize, properties: &BasicProperties) -> Vec<u8> {
    let encoded = gen_properties(properties)(Vec::new().into()).unwrap().write;
    frame(2, &[&[0, 60, 0, 0], &(size as u64).to_be_bytes(), &encoded])
}

fn cancel() -> Vec<u8> {
    frame(1, &[&[0, 60, 0, 30], b"\x04ctag\x01"])
}

/// Reads `stream` in pieces of any size. Gives what lapin gets, and what the tap gets.
fn feed(mut stream: &[u8], random: &mut Rng) -> (Vec<u8>, Vec<Result<(Message, bool)>>) {
    let (siphon, mut arrivals) = Siphon::new(unpacker(), FIRST, Duration::ZERO);
    let (mut inflow, mut for_lapin) = (Inflow::new(Some(siphon)), Vec::new());
    let longest = 1 << random.u32(0..14);
    loop {
        let mut buffer = vec![0; random.usize(1..40)];
        let read = |raw: &mut [u8]| match random.usize(..=longest) {
            0 => Poll::Pending,
            length => Poll::Ready(std::io::Read::read(&mut stream, &mut raw[..length])),
        };
        match inflow.poll_read(read, &mut buffer).map(Result::unwrap) {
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
fn traffic(random: &mut Rng) -> (Vec<u8>, Vec<(Message, bool)>, usize) {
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
        let keys = [(&b""[..], ""), (b"eu.paid", "eu.paid"), (b"k\xff", "k%FF")];
        let ((key, routing_key), redelivered) = (keys[random.usize(..3)], random.bool());
        frames.extend([deliver(tag, redelivered, key), header(body.len(), &properties)]);
        frames.extend(body.chunks(random.usize(1..700)).map(|part| frame(3, &[part])));
        if random.u8(..4) == 0 {
            frames.push(cancel());
            cancels += 1;
        }
        let content =
            Content { exchange: "shop", routing_key, properties: &properties, body: &body };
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
            siphon.draw(&frames, &mut Vec::new());
        }
        assert_eq!(siphon.rest(), expected, "{run}");
    }
}

#[test]
fn no_message_overtakes_one_that_cannot_be_read() {
    let start = |tag, size| [deliver(tag, false, b"k"), header(size, &Default::default())].concat();
    let unknown_type = frame(2, &[&[0, 60], &[0; 10], b"\x20\0\0\0\0\x03\x01k?"]);
    for (damaged, cause) in [
        ([deliver(1, false, b"k"), unknown_type].concat(), "properties are malformed"),
        ([start(1, 1), frame(3, &[b"two"])].concat(), "longer than"),
        (start(1, 1), "out of order"),
        (Vec::new(), "has the tag 2"),
    ] {
        for seed in 0..20 {
            let stream = [damaged.clone(), start(2, 0), start(3, 0), cancel()].concat();
            let (for_lapin, for_tap) = feed(&stream, &mut Rng::with_seed(seed));
            let [Err(error)] = &for_tap[..] else { panic!("{cause}: {for_tap:?}") };
            assert!(error.to_string().contains(cause), "{error}");
            assert!(for_lapin.windows(cancel().len()).any(|frame| frame == cancel()));
        }
    }
}

#[test]
fn a_damaged_byte_leaves_no_gap_in_the_offsets() {
    for seed in 0..1_000 {
        let mut random = Rng::with_seed(seed);
        let (mut stream, ..) = traffic(&mut random);
        let at = random.usize(..stream.len());
        stream[at] = random.u8(..);
        let offsets = feed(&stream, &mut random).1.into_iter().flatten().map(|it| it.0.offset());
        assert!(offsets.zip(FIRST..).all(|(offset, expected)| offset == expected), "{seed}");
    }
}
