//! Frames on their way from lapin to the socket.

use std::task::Poll;

use fastrand::Rng;
use lapin::BasicProperties;

use super::copies::encoded;
use super::frames::{frame, header};
use crate::broker::rabbitmq::frame::HEARTBEAT;
use crate::broker::rabbitmq::outflow::{ENVELOPE, Outflow, envelope};

fn publish(key: &[u8]) -> Vec<u8> {
    frame(1, &[&[0, 60, 0, 40, 0, 0], b"\x04shop", &[key.len() as u8], key, &[1]])
}

#[test]
fn envelopes_are_opened_and_all_else_passes_wherever_the_writes_end() {
    let real = b"\x00\x80\x02\xff\0";
    assert_eq!(encoded(&envelope(b"", real)).len(), real.len() + ENVELOPE);
    let opened = frame(2, &[&[0, 60, 0, 0], &1_u64.to_be_bytes(), real]);
    let plain = header(1, &BasicProperties::default().with_delivery_mode(2));
    let stream = |first: &[u8], second: &[u8], key: &[u8]| {
        let (body, text) = (frame(3, &[b"b"]), publish(b"k%FF"));
        [&text, first, &body, &HEARTBEAT, &publish(key), second, &body, &text, &plain, &body]
            .concat()
    };
    let input =
        stream(&header(1, &envelope(b"", real)), &header(1, &envelope(b"k\xff", real)), b"k%FF");
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let (mut outflow, mut rest, mut sent) = (Outflow::default(), &input[..], Vec::new());
        while !rest.is_empty() {
            let offered = &rest[..random.usize(1..=rest.len())];
            let write = |ready: &[u8]| match random.usize(..=ready.len()) {
                0 => Poll::Pending,
                count => Poll::Ready(std::io::Write::write(&mut sent, &ready[..count])),
            };
            if let Poll::Ready(count) = outflow.poll_write(write, offered) {
                rest = &rest[count.unwrap()..];
            }
        }
        assert_eq!(sent, stream(&opened, &opened, b"k\xff"), "{seed}");
    }
}
