//! Publishes properties and routing keys that lapin could not write.
//!
//! lapin is given an envelope: properties whose one header holds the real bytes. On the way to the
//! socket, those take the envelope's place.

use std::io;
use std::task::{Poll, ready};

use foldhash::HashMap;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use super::frame::{self, CONTENT_HEAD, Kind, short_text};
use super::properties::{Layout, Properties};

/// The envelope's header. Every copy is wrapped, and nothing else that retake sends has headers.
const NAME: &str = "\x01";
/// What an envelope adds to the properties and the key in it. lapin counts that against the frame.
pub const ENVELOPE: usize = 14;
/// The bytes of `basic.publish` before its exchange.
const PUBLISH_HEAD: usize = 6;

/// A `routing_key` that is not empty replaces the one that lapin is given.
pub fn envelope(routing_key: &[u8], properties: &[u8]) -> BasicProperties {
    let mut inside = Vec::new();
    Layout::Short.put(routing_key, &mut inside);
    inside.extend_from_slice(properties);
    let mut headers = FieldTable::default();
    headers.insert(NAME.into(), AMQPValue::ByteArray(inside.into()));
    BasicProperties::default().with_headers(headers)
}

/// What lapin has written and the socket has yet to take.
#[derive(Default)]
pub struct Outflow {
    /// The start of a frame.
    partial: Vec<u8>,
    /// Each channel's `basic.publish`, until its header has come.
    publishes: HashMap<u16, Vec<u8>>,
    /// From `sent` on, whole frames.
    ready: Vec<u8>,
    sent: usize,
    /// The bytes that were taken, which lapin offers again until it is told so.
    untold: usize,
}

impl Outflow {
    /// Tells of no byte before it is sent: lapin may sleep once it has nothing more to write.
    pub fn poll_write(
        &mut self,
        mut write: impl FnMut(&[u8]) -> Poll<io::Result<usize>>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.untold == 0 {
            self.take(buffer);
        }
        while self.sent < self.ready.len() {
            match ready!(write(&self.ready[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        let count = self.untold.min(buffer.len());
        self.untold -= count;
        Poll::Ready(Ok(count))
    }

    fn take(&mut self, buffer: &[u8]) {
        let Self { partial, publishes, ready, sent, untold } = self;
        (*sent, *untold) = (0, buffer.len());
        ready.clear();
        partial.extend_from_slice(buffer);
        let mut rest = &partial[..];
        while let Some((kind, whole)) = frame::split_off(&mut rest) {
            match kind {
                Kind::Publish => _ = publishes.insert(frame::channel(whole), whole.to_vec()),
                Kind::Header => {
                    let publish = publishes.remove(&frame::channel(whole)).unwrap_or_default();
                    if unwrap(&publish, whole, ready).is_none() {
                        ready.extend_from_slice(&publish);
                        ready.extend_from_slice(whole);
                    }
                }
                _ => ready.extend_from_slice(whole),
            }
        }
        partial.drain(..partial.len() - rest.len());
    }
}

/// Writes both frames anew if `header` is an envelope, and otherwise nothing.
fn unwrap(publish: &[u8], header: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (head, properties) = frame::payload(header)?.split_at_checked(CONTENT_HEAD)?;
    let mut inside = Properties::parse(properties)?.headers().get(NAME)?.data;
    let real_key = short_text(&mut inside)?;

    let (method, mut rest) = frame::payload(publish)?.split_at_checked(PUBLISH_HEAD)?;
    let (exchange, key) = (short_text(&mut rest)?, short_text(&mut rest)?);
    let mut names = Vec::new();
    Layout::Short.put(exchange, &mut names);
    Layout::Short.put(if real_key.is_empty() { key } else { real_key }, &mut names);
    frame::refill(publish, &[method, &names, rest], out);
    frame::refill(header, &[head, inside], out);
    Some(())
}
