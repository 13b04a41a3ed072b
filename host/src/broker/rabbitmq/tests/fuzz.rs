//! Damaged input for everything that reads what a broker sent.

use std::time::{Duration, Instant};

use fastrand::Rng;
use lapin::protocol::basic::parse_properties;

use super::copies::mend_all;
use super::frames::{FIRST, deliver, feed, frame, traffic};
use crate::broker::rabbitmq::convert::{Content, Unpacker};
use crate::broker::rabbitmq::copy::copy;
use crate::broker::rabbitmq::frame::CONTENT_HEAD;
use crate::broker::rabbitmq::properties::{Properties, Property};
use crate::broker::rabbitmq::wire::{Assembler, Note, Writer};
use crate::config::AmqpKey;
use crate::model::Partition;
use crate::mutate::{Mutator, fuzz};

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn name(mutator: &mut Mutator) -> Vec<u8> {
    let names: [&[u8]; 7] =
        [b"", b"x-death", b"routing-keys", b"retake-routing-key", b"CC", b"a%FF", &[0xff; 100]];
    let sample = mutator.pick(&names);
    let mut name = mutator.rarely(sample);
    name.truncate(255);
    [&[name.len() as u8], &name[..]].concat()
}

fn value(mutator: &mut Mutator, depth: usize) -> Vec<u8> {
    let kind = mutator.pick(if depth < 4 { b"FASxVtsIfDldT" } else { &b"SV"[..] });
    let byte = mutator.pick(&[0, 1, 0x7f, 0xff]);
    let data = match kind {
        b'F' => table(mutator, depth + 1),
        b'A' => sized(&[value(mutator, depth + 1), value(mutator, depth + 1)].concat()),
        b'S' | b'x' => sized(&name(mutator)),
        b'V' => Vec::new(),
        b't' => vec![byte],
        b's' => vec![byte; 2],
        b'I' | b'f' => vec![byte; 4],
        b'D' => vec![byte; 5],
        _ => vec![byte; 8],
    };
    [&[kind], &data[..]].concat()
}

fn table(mutator: &mut Mutator, depth: usize) -> Vec<u8> {
    let count = mutator.pick(&[0, 1, 3]);
    sized(
        &(0..count)
            .flat_map(|_| [name(mutator), value(mutator, depth)].concat())
            .collect::<Vec<_>>(),
    )
}

/// Well formed, with a content type, headers, a priority, a message id and a timestamp.
fn properties(mutator: &mut Mutator) -> Vec<u8> {
    let stamp = [mutator.pick(&[0, 0xff]); 8].to_vec();
    [vec![0xa8, 0xc0], name(mutator), table(mutator, 0), vec![3], name(mutator), stamp].concat()
}

fn header(properties: &[u8]) -> Vec<u8> {
    frame(2, &[&[0, 60], &[0; 10], properties])
}

#[test]
fn fuzz_lapin_reads_every_mended_header_and_mending_keeps_to_the_frames() {
    fuzz(|mutator| {
        let (input, mut out) = (header(&properties(mutator)), Vec::new());
        assert_eq!(mend_all(&input, &mut out), input.len());
        assert_eq!(parse_properties(&out[7 + CONTENT_HEAD..]).unwrap().0, [0xce]);

        let damaged = mutator.mutate(&[deliver(1, false, b"k\xff"), input].concat());
        let (mut once, mut twice) = (Vec::new(), Vec::new());
        mend_all(&damaged, &mut once);
        assert_eq!(mend_all(&once, &mut twice), once.len());
        assert_eq!(once, twice);
    });
}

#[test]
fn fuzz_the_siphon_leaves_no_gap_and_whatever_it_delivers_can_be_copied() {
    fuzz(|mutator| {
        let mut random = Rng::with_seed(mutator.pick(&Vec::from_iter(0..500)));
        let (stream, messages, _) = traffic(&mut random);
        let odd = properties(mutator);
        let odd = [deliver(messages.len() as u64 + 1, true, b"k"), header(&mutator.rarely(&odd))];
        let stream = [stream, odd.concat()].concat();
        let stream = if random.bool() { mutator.mutate(&stream) } else { stream };
        let mut for_tap = feed(&stream, &mut random).1;
        for_tap.pop_if(|last| last.is_err());
        for (arrival, offset) in for_tap.into_iter().zip(FIRST..) {
            let (message, _) = arrival.unwrap();
            assert_eq!(message.offset(), offset);
            let content = Content::of(&message).unwrap().unwrap();
            let made = copy(&message, Some(content), [], usize::MAX).unwrap();
            let made = Properties::parse(&made).filter(|it| it.headers().are_whole()).unwrap();
            assert_eq!(made[Property::MessageId], content.properties[Property::MessageId]);
            let unpacker = Unpacker::new(&Partition::new("dead", 0), Some(AmqpKey::RoutingKey));
            let again =
                unpacker.of_dead_letters().message(Content { properties: made, ..content }, 0);
            assert!(Content::of(&again).is_ok());
        }
    });
}

#[test]
fn fuzz_the_assembler_accounts_for_each_delivery_and_spares_other_writers_notes() {
    fuzz(|mutator| {
        let notes = [
            Note::Put { key: "e/17".into(), value: vec![7; mutator.pick(&[0, 40, 300])].into() },
            Note::Remove { keys: vec!["e/1".into(), "e/2".into()] },
            Note::Page { after: None, records: vec![("e/3".into(), "value".into())], last: true },
            Note::Marker,
        ];
        let limit = mutator.pick(&[40, 64, 1 << 20]);
        let (mut sound, mut broken) =
            (Writer::numbered(0x1234_5678_9abc, limit), Writer::numbered(u64::MAX, limit));
        let mut good =
            notes.iter().flat_map(|note| sound.encode(note)).collect::<Vec<_>>().into_iter();
        let mut bodies = Vec::new();
        for body in notes.iter().flat_map(|note| broken.encode(note)) {
            // A part may be missing or repeated, too.
            let copies = mutator.pick(&[1, 1, 1, 1, 0, 2]);
            bodies.extend((0..copies).map(|_| (false, mutator.rarely(&body))));
            bodies.extend(good.next().map(|body| (true, body)));
        }
        bodies.extend(good.map(|body| (true, body)));

        let (mut assembler, mut tags, mut arrived) = (Assembler::default(), Vec::new(), Vec::new());
        for (tag, (is_sound, body)) in (0..).zip(&bodies) {
            // The seat stops at an error, and acknowledges nothing more.
            let Ok(arrival) = assembler.add(tag, body) else { return assert!(!is_sound) };
            if let Some(arrival) = arrival {
                tags.extend(arrival.tags);
                arrived.extend(is_sound.then_some(arrival.note));
            }
        }
        assert_eq!(arrived, notes);
        tags.extend(assembler.abandon(Instant::now() + Duration::from_secs(1)));
        tags.sort_unstable();
        assert!(tags.into_iter().eq(0..bodies.len() as u64));
    });
}
