//! Takes a source's deliveries out of the stream before lapin sees them, and packs them into
//! messages. lapin would spend more on each than the rest of the host does.
//!
//! The connection must consume on one channel and never publish, so that all content is deliveries.
//! lapin keeps no account of delivery tags, so it acknowledges these like any others.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::mpsc;

use super::convert::{COUNTERS, Content, Unpacker};
use super::frame::{self, DELIVER, Kind, short_text};
use super::properties::{Properties, number};
use crate::model::Message;

/// This many deliveries without a gap mean that more are coming.
const RUSH: u64 = 4;

pub struct Arrival {
    pub message: Message,
    pub redelivered: bool,
    /// Whether a quorum queue took it back.
    pub returned: bool,
    /// How much of a quorum queue's delivery limit it has used.
    pub worn: u64,
}

/// What each read completed. Nothing follows an error, which is the connection's and no message's.
/// Once this is closed, deliveries are dropped.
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
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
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
            exchange: Vec::new(),
            routing_key: Vec::new(),
            properties: Vec::new(),
            body: Vec::new(),
        };
        (siphon, arrivals)
    }

    /// Takes the whole frames off `input`, and adds to `others` those that are for lapin. Gives the
    /// size of the messages that it has made.
    pub fn draw(&mut self, input: &mut &[u8], others: &mut Vec<u8>) -> usize {
        let outlet = self.arrivals.take().filter(|outlet| !outlet.is_closed());
        let (mut batch, mut fault, mut drew) = (Vec::new(), None, false);
        while let Some((kind, whole)) = frame::split_off(input) {
            if !matches!(kind, Kind::Deliver | Kind::Header | Kind::Body) {
                others.extend_from_slice(whole);
                continue;
            }
            drew = true;
            if outlet.is_some() && fault.is_none() {
                match self.take(kind, whole) {
                    Ok(arrival) => batch.extend(arrival),
                    Err(error) => fault = Some(error),
                }
            }
        }
        if drew {
            // A busy broker sends no heartbeats, and lapin closes a connection that seems silent.
            others.extend_from_slice(&frame::HEARTBEAT);
        }
        let size = batch.iter().map(|arrival| arrival.message.size()).sum();
        if let Some(outlet) = outlet {
            // If the reader has left, the connection is closing, which gives these back.
            if !batch.is_empty() {
                _ = outlet.send(Ok(batch));
            }
            match fault {
                Some(fault) => _ = outlet.send(Err(fault)),
                None => self.arrivals = Some(outlet),
            }
        }
        size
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
                let (size, properties) =
                    frame::content(payload).context("a header is cut short")?;
                properties.clone_into(&mut self.properties);
                self.awaited = Awaited::Body { size };
                self.extend(&[], size)
            }
            (Kind::Body, &Awaited::Body { size }) => self.extend(payload, size),
            _ => bail!("a delivery's frames are out of order"),
        }
    }

    /// Gives the delivery's tag.
    fn method(&mut self, payload: &[u8]) -> Option<u64> {
        let mut rest = payload.strip_prefix(&DELIVER)?;
        short_text(&mut rest)?; // consumer tag
        let (&[tag @ .., flags], mut rest) = rest.split_first_chunk::<9>()?;
        self.redelivered = flags & 1 != 0;
        for name in [&mut self.exchange, &mut self.routing_key] {
            short_text(&mut rest)?.clone_into(name);
        }
        Some(u64::from_be_bytes(tag))
    }

    fn extend(&mut self, part: &[u8], size: u64) -> Result<Option<Arrival>> {
        let length = (self.body.len() + part.len()) as u64;
        ensure!(length <= size, "a body is longer than the {size} bytes announced");
        if length < size || !self.body.is_empty() {
            self.body.extend_from_slice(part);
        }
        if length < size {
            return Ok(None);
        }
        let joined = std::mem::take(&mut self.body);
        let sound = Properties::parse(&self.properties).filter(|it| it.headers().are_whole());
        let properties = sound.unwrap_or_else(|| Properties::salvage(&self.properties));
        let content = Content {
            exchange: &self.exchange,
            routing_key: &self.routing_key,
            properties,
            body: if joined.is_empty() { part } else { &joined },
        };
        let offset = self.first + self.count - 1;
        let message = match sound {
            Some(_) => self.unpacker.message(content, offset),
            None => self.unpacker.undecodable(content, &self.properties, offset),
        };
        self.awaited = Awaited::Method;
        // On a first delivery, a counter is one that a framework copied from another queue.
        let redelivered = self.redelivered;
        let [worn, acquired] =
            COUNTERS.map(|name| redelivered.then(|| properties.headers().get(name)).flatten());
        // Damage may hide the counters.
        let returned = worn.or(acquired).is_some() || (redelivered && sound.is_none());
        let worn = worn.map_or(0, |count| number(count.data));
        Ok(Some(Arrival { message, redelivered, returned, worn }))
    }
}
