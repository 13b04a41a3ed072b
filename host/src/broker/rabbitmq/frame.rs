//! Finds the frames in what RabbitMQ sends.

use lapin::protocol::constants::{
    FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD,
};

/// A frame's type, channel and size.
const HEAD: usize = 7;
/// The class and method of `basic.deliver`.
pub const DELIVER: [u8; 4] = [0, 60, 0, 60];
pub const HEARTBEAT: [u8; 8] = [FRAME_HEARTBEAT, 0, 0, 0, 0, 0, 0, FRAME_END];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Deliver,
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

/// Takes a length byte, and that many more, off `input`.
pub fn short_text<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*input.split_off_first()?);
    input.split_off(..length)
}
