//! Takes a source's deliveries out of the stream before lapin sees them, and packs them into
//! messages. lapin would spend more on each than the rest of the host does.
//!
//! The connection must have one consumer and never publish, so that all content is that consumer's.
//! lapin keeps no account of delivery tags, so it acknowledges these like any others.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lapin::BasicProperties;
use lapin::protocol::basic::parse_properties;
use tokio::sync::mpsc;

use super::convert::{Content, Unpacker};
use super::frame::{self, DELIVER, Kind, short_text};
use crate::model::Message;

/// This many deliveries without a gap mean that more are coming.
const RUSH: u64 = 4;

pub struct Arrival {
    pub message: Message,
    pub redelivered: bool,
}

/// What each read completed. The prefetch bounds it, and nothing follows an error.
pub type Arrivals = mpsc::UnboundedReceiver<Result<Vec<Arrival>>>;

/// The frame that the delivery under way needs next.
enum Awaited {
    Method,
    Header,
    Body { size: u64 },
}

pub struct Siphon {
    unpacker: Unpacker,
    arrivals: Option<mpsc::UnboundedSender<Result<Vec<Arrival>>>>,
    first: u64,
    /// The deliveries so far, which is the tag of the latest.
    count: u64,
    /// `count` when the socket last ran dry.
    dry_at: u64,
    rest: Duration,
    awaited: Awaited,
    redelivered: bool,
    exchange: String,
    routing_key: String,
    properties: BasicProperties,
    /// The start of a body that takes several frames.
    body: Vec<u8>,
}

impl Siphon {
    /// The delivery with tag 1 gets the offset `first`.
    pub fn new(unpacker: Unpacker, first: u64, rest: Duration) -> (Self, Arrivals) {
        let (sender, arrivals) = mpsc::unbounded_channel();
        let siphon = Self {
            unpacker,
            arrivals: Some(sender),
            first,
            count: 0,
            dry_at: 0,
            rest,
            awaited: Awaited::Method,
            redelivered: false,
            exchange: String::new(),
            routing_key: String::new(),
            properties: BasicProperties::default(),
            body: Vec::new(),
        };
        (siphon, arrivals)
    }

    /// Takes whole, mended frames, and adds to `others` those that are for lapin.
    pub fn draw(&mut self, mut frames: &[u8], others: &mut Vec<u8>) {
        let (mut batch, mut drew) = (Ok(Vec::new()), false);
        while let Some((kind, whole)) = frame::split_off(&mut frames) {
            if kind == Kind::Other {
                others.extend_from_slice(whole);
                continue;
            }
            drew = true;
            if let (Ok(arrived), Some(_)) = (&mut batch, &self.arrivals) {
                match self.take(kind, whole) {
                    Ok(arrival) => arrived.extend(arrival),
                    Err(error) => batch = Err(error),
                }
            }
        }
        if drew {
            // A busy broker sends no heartbeats, and lapin closes a connection that seems silent.
            others.extend_from_slice(&frame::HEARTBEAT);
        }
        let failed = batch.is_err();
        if let Some(arrivals) = &self.arrivals
            && !batch.as_ref().is_ok_and(Vec::is_empty)
        {
            // If the tap has left, the connection is closing, which gives these back.
            _ = arrivals.send(batch);
        }
        self.arrivals.take_if(|_| failed);
    }

    /// The socket has run dry: says how long to leave it. RabbitMQ writes a few messages at a time,
    /// and waking the host for each few would cost more than handling them.
    pub fn rest(&mut self) -> Duration {
        let run = self.count - std::mem::replace(&mut self.dry_at, self.count);
        if run >= RUSH { self.rest } else { Duration::ZERO }
    }

    fn take(&mut self, kind: Kind, whole: &[u8]) -> Result<Option<Arrival>> {
        let payload = frame::payload(whole).context("a frame does not end where it says")?;
        match (kind, &self.awaited) {
            (Kind::Deliver, Awaited::Method) => {
                let tag = self.method(payload).context("a delivery is malformed")?;
                self.count += 1;
                ensure!(tag == self.count, "delivery {} has the tag {tag}", self.count);
                self.awaited = Awaited::Header;
                Ok(None)
            }
            (Kind::Header, Awaited::Header) => {
                let size = self.header(payload).context("its properties are malformed")?;
                self.awaited = Awaited::Body { size };
                self.extend(&[], size)
            }
            (Kind::Body, &Awaited::Body { size }) => self.extend(payload, size),
            _ => bail!("its frames are out of order"),
        }
    }

    /// Gives the delivery's tag.
    fn method(&mut self, payload: &[u8]) -> Option<u64> {
        let mut rest = payload.strip_prefix(&DELIVER)?;
        short_text(&mut rest)?; // consumer tag
        let (&[tag @ .., flags], mut rest) = rest.split_first_chunk::<9>()?;
        self.redelivered = flags & 1 != 0;
        for name in [&mut self.exchange, &mut self.routing_key] {
            name.clear();
            name.push_str(&String::from_utf8_lossy(short_text(&mut rest)?));
        }
        Some(u64::from_be_bytes(tag))
    }

    /// Gives the body's size.
    fn header(&mut self, payload: &[u8]) -> Option<u64> {
        let (&[_, _, _, _, size @ ..], properties) = payload.split_first_chunk::<12>()?;
        self.properties = parse_properties(properties).ok()?.1;
        Some(u64::from_be_bytes(size))
    }

    fn extend(&mut self, part: &[u8], size: u64) -> Result<Option<Arrival>> {
        let length = (self.body.len() + part.len()) as u64;
        ensure!(length <= size, "its body is longer than the {size} bytes announced");
        if length < size || !self.body.is_empty() {
            self.body.extend_from_slice(part);
        }
        if length < size {
            return Ok(None);
        }
        let joined = std::mem::take(&mut self.body);
        let content = Content {
            exchange: &self.exchange,
            routing_key: &self.routing_key,
            properties: &self.properties,
            body: if joined.is_empty() { part } else { &joined },
        };
        let message = self.unpacker.message(content, self.first + self.count - 1);
        self.awaited = Awaited::Method;
        Ok(Some(Arrival { message, redelivered: self.redelivered }))
    }
}
