//! Finds the frames in a stream of AMQP.

use lapin::protocol::constants::{
    FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD,
};

/// A frame's type, channel and size.
const HEAD: usize = 7;
/// The class and method of `basic.deliver`.
pub const DELIVER: [u8; 4] = [0, 60, 0, 60];
const PUBLISH: [u8; 4] = [0, 60, 0, 40];
const RETURN: [u8; 4] = [0, 60, 0, 50];
/// A header frame's class, weight and body size, which come before its properties.
pub const CONTENT_HEAD: usize = 12;
pub const HEARTBEAT: [u8; 8] = [FRAME_HEARTBEAT, 0, 0, 0, 0, 0, 0, FRAME_END];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Deliver,
    Publish,
    Return,
    Header,
    Body,
    Other,
}

/// Takes the first frame off `input`, if it is whole. What is not AMQP counts as one frame, for
/// lapin to report.
pub fn split_off<'a>(input: &mut &'a [u8]) -> Option<(Kind, &'a [u8])> {
    let (&[kind, _, _, size @ ..], rest) = input.split_first_chunk::<HEAD>()?;
    let size = HEAD + u32::from_be_bytes(size) as usize + 1;
    let (kind, size) = match kind {
        FRAME_METHOD if rest.starts_with(&DELIVER) => (Kind::Deliver, size),
        FRAME_METHOD if rest.starts_with(&PUBLISH) => (Kind::Publish, size),
        FRAME_METHOD if rest.starts_with(&RETURN) => (Kind::Return, size),
        FRAME_HEADER => (Kind::Header, size),
        FRAME_BODY => (Kind::Body, size),
        FRAME_METHOD | FRAME_HEARTBEAT => (Kind::Other, size),
        _ => (Kind::Other, input.len()),
    };
    Some((kind, input.split_off(..size)?))
}

pub fn payload(frame: &[u8]) -> Option<&[u8]> {
    frame.strip_suffix(&[FRAME_END])?.get(HEAD..)
}

pub fn channel(frame: &[u8]) -> u16 {
    u16::from_be_bytes([frame[1], frame[2]])
}

/// The size of the body that a header frame's payload announces, and its properties.
pub fn content(payload: &[u8]) -> Option<(u64, &[u8])> {
    let (&[_, _, _, _, size @ ..], properties) = payload.split_first_chunk::<CONTENT_HEAD>()?;
    Some((u64::from_be_bytes(size), properties))
}

/// Writes a frame like `frame`, with another payload.
pub fn refill(frame: &[u8], payload: &[&[u8]], out: &mut Vec<u8>) {
    let size: usize = payload.iter().map(|part| part.len()).sum();
    out.extend_from_slice(&frame[..3]);
    out.extend_from_slice(&(size as u32).to_be_bytes());
    payload.iter().for_each(|part| out.extend_from_slice(part));
    out.push(FRAME_END);
}

/// Takes a length byte, and that many more, off `input`.
pub fn short_text<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*input.split_off_first()?);
    input.split_off(..length)
}
