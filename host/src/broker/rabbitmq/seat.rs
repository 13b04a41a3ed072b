//! A place among a ledger queue's consumers, for a host or for a reader.
//!
//! AMQP does not say which consumer is the active one, so a first delivery is the only sign. The
//! seat then sends itself a marker, and when that comes back it has seen the whole ledger. A
//! marker sent any earlier could come back ahead of the last owner's last writes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, ShortString};
use lapin::{BasicProperties, Channel, Consumer};
use tracing::warn;

use super::connect::{Line, patiently, send, short, start, stored};
use super::convert::PERSISTENT;
use super::holdings::Holdings;
use super::wire::{Arrival, Assembler, Note, Writer};
use crate::ledger::{Record, Shelf};

/// How often a seat shows that it is there.
pub const BEAT: Duration = Duration::from_secs(1);
/// Less than the gap that the runtime takes for a freeze.
const SURE: Duration = Duration::from_millis(2_500);
/// An owner that hears nothing for this long assumes that it has been replaced.
const SILENCE: Duration = Duration::from_secs(20);
/// An old delivery pins the queue's log, and before 3.12 it would meet the 30 minute timeout.
const RENEW_AFTER: Duration = Duration::from_secs(600);
/// A policy can lower the ledger's delivery limit, so a record is renewed after this many owners.
const WORN: i64 = 8;
/// The broker's pseudo-queue for replies.
const REPLIES: &str = "amq.rabbitmq.reply-to";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Standby,
    /// Until the marker with this serial number comes back.
    Restoring(u64),
    Restored,
}

pub enum News {
    /// The holdings are now the whole ledger.
    Restored,
    /// Another's note, after the restore, and where to answer it.
    Note(Note, Option<ShortString>),
    Reply(Note),
    /// Something else has moved on.
    Progress,
}

pub struct Seat {
    pub holdings: Holdings,
    /// Whether it stays as the owner. A reader leaves soon after its restore.
    pub stays: bool,
    line: Line,
    ledger: ShortString,
    channel: Channel,
    deliveries: Consumer,
    replies: Consumer,
    notes: Assembler,
    answers: Assembler,
    writer: Writer,
    reply_writer: Writer,
    phase: Phase,
    confirms: FuturesUnordered<BoxFuture<'static, Result<()>>>,
    /// Calls that only have to be sent.
    errands: FuturesUnordered<BoxFuture<'static, lapin::Result<()>>>,
    /// The serial number of the latest own note that has come back.
    echoed: u64,
    heard: Instant,
    /// When the latest note was sent.
    wrote: Instant,
    /// When this seat was last known to be the active one.
    proven: Instant,
}

impl Seat {
    /// `size_limit` is the broker's, for one message.
    pub async fn take(
        mut line: Line,
        ledger: &str,
        shelf: Box<dyn Shelf>,
        size_limit: usize,
    ) -> Result<Self> {
        let subscribe = async {
            let channel = line.confirming_channel().await?;
            let replies = line.subscribe(&channel, REPLIES, None).await?;
            let deliveries = line.subscribe(&channel, ledger, Some(u16::MAX)).await?;
            anyhow::Ok((channel, replies, deliveries))
        };
        let (channel, replies, deliveries) = patiently(subscribe).await?;
        line.budget.enforce();
        Ok(Self {
            holdings: Holdings::new(shelf),
            stays: false,
            line,
            ledger: short(ledger)?,
            channel,
            deliveries,
            replies,
            notes: Assembler::default(),
            answers: Assembler::default(),
            writer: Writer::new(size_limit),
            reply_writer: Writer::new(size_limit),
            phase: Phase::Standby,
            confirms: FuturesUnordered::new(),
            errands: FuturesUnordered::new(),
            echoed: 0,
            heard: Instant::now(),
            wrote: Instant::now(),
            proven: Instant::now(),
        })
    }

    pub fn is_active(&self) -> bool {
        self.phase != Phase::Standby
    }

    pub fn is_blocked(&self) -> bool {
        self.line.is_blocked()
    }

    /// Whether the broker has confirmed every write.
    pub fn is_confirmed(&self) -> bool {
        self.confirms.is_empty()
    }

    /// Whether every write is durable, and has come back to this seat as the ledger's owner.
    pub fn is_saved(&self) -> bool {
        self.is_confirmed() && self.echoed == self.writer.last().serial
    }

    /// Until when ownership can be taken for granted. It runs from when a note that has come back
    /// was sent, so it lapses while the process is frozen.
    pub fn sure_until(&self) -> Instant {
        self.proven + SURE
    }

    pub fn is_sure(&self) -> bool {
        Instant::now() < self.sure_until()
    }

    /// Renews `sure_until` if it has lapsed. Others' notes go unheeded meanwhile.
    pub async fn prove(&mut self) -> Result<()> {
        if !self.is_sure() {
            self.write(&Note::Marker);
            self.save().await?;
        }
        Ok(())
    }

    /// Waits until `is_saved`. Others' notes go unheeded meanwhile.
    pub async fn save(&mut self) -> Result<()> {
        while !self.is_saved() {
            self.next().await?;
        }
        Ok(())
    }

    /// Time in which nobody listened was not silence. Nor does it prove ownership.
    pub fn listen_again(&mut self) {
        self.heard = Instant::now();
    }

    /// At most how many deliveries would be held at any moment while `records` are written.
    pub fn peak(&self, records: &[Record]) -> usize {
        let (mut held, mut peak) = (self.holdings.deliveries(), 0);
        for Record { key, value } in records {
            // The new version arrives before the old one is acknowledged.
            if let Some(value) = value {
                held += self.writer.parts(value.len());
                peak = peak.max(held);
            }
            held = held.saturating_sub(self.holdings.deliveries_of(key));
        }
        peak
    }

    /// Starts a write to the ledger. `next` reports a failure.
    pub fn write(&mut self, note: &Note) {
        let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        if matches!(note, Note::Standby { .. } | Note::Ask { .. }) {
            properties = properties.with_reply_to(REPLIES.into());
        }
        self.wrote = Instant::now();
        for body in self.writer.encode(note) {
            let ledger = self.ledger.clone();
            let sent = send(&self.channel, ("".into(), ledger.clone()), properties.clone(), body);
            self.confirms.push(async move { stored(&sent.await?, ledger.as_str()) }.boxed());
        }
    }

    /// A reply may be lost, so whoever asks must be ready to ask again.
    pub fn reply(&mut self, to: &ShortString, note: &Note) {
        for body in self.reply_writer.encode(note) {
            let (channel, to) = (self.channel.clone(), to.clone());
            self.errands.push(start(async move {
                let (options, properties) = (BasicPublishOptions::default(), Default::default());
                channel.basic_publish("".into(), to, options, &body, properties).await?.await?;
                Ok(())
            }));
        }
    }

    /// An active seat's chores. Says whether it has started to renew records.
    pub fn beat(&mut self) -> Result<bool> {
        let now = Instant::now();
        if self.is_blocked() {
            // No marker gets through an alarm, a rival's included. Heartbeats watch the connection.
            (self.heard, self.proven) = (now, now);
        }
        let silent = self.is_active() && now - self.heard > SILENCE;
        ensure!(!silent, "nothing has come from {} for {SILENCE:?}", self.ledger);
        // A renewal that followed an unfinished removal could bring its record back.
        if self.phase != Phase::Restored || !self.is_saved() {
            return Ok(false);
        }
        if let Some(moment) = now.checked_sub(RENEW_AFTER) {
            let orphans = self.notes.abandon(moment);
            self.acknowledge(orphans);
            self.answers.abandon(moment);
        }
        let renewals = self.holdings.renewals(now)?;
        renewals.iter().for_each(|note| self.write(note));
        Ok(!renewals.is_empty())
    }

    /// Cancel-safe. After an error the seat is good only for leaving.
    pub async fn next(&mut self) -> Result<News> {
        tokio::select! {
            biased;
            Some(confirmed) = self.confirms.next() => confirmed?,
            Some(sent) = self.errands.next() => sent?,
            reply = self.replies.next() => {
                let reply = reply.context("the channel closed")??;
                self.line.budget.release(reply.data.len());
                if let Some(arrival) = self.answers.add(0, &reply.data)? {
                    return Ok(News::Reply(arrival.note));
                }
            }
            delivery = self.deliveries.next() => {
                let Some(delivery) = delivery else {
                    bail!("RabbitMQ cancelled the subscription to {}", self.ledger);
                };
                let delivery = delivery?;
                self.line.budget.release(delivery.data.len());
                return self.receive(&delivery);
            }
        }
        Ok(News::Progress)
    }

    /// In place of `next` once the queue cannot be served: tells readers why, and standbys that it
    /// is taken. Records stay as they are. Returns when the subscription ends.
    pub async fn turn_away(&mut self, reason: &str) {
        self.line.budget.lift();
        loop {
            let delivery = tokio::select! {
                Some(_) = self.errands.next() => continue,
                delivery = self.deliveries.next() => delivery,
            };
            let Some(Ok(delivery)) = delivery else { return };
            let Ok(Some(arrival)) = self.notes.add(delivery.delivery_tag, &delivery.data) else {
                continue;
            };
            let answer = match arrival.note {
                Note::Ask { .. } => Note::Broken { reason: reason.to_owned() },
                Note::Standby { .. } => Note::Taken,
                _ => continue,
            };
            if let Some(asker) = delivery.properties.reply_to() {
                self.reply(asker, &answer);
            }
            self.acknowledge(arrival.tags);
        }
    }

    fn receive(&mut self, delivery: &Delivery) -> Result<News> {
        self.heard = Instant::now();
        if self.phase == Phase::Standby {
            self.write(&Note::Marker);
            self.phase = Phase::Restoring(self.writer.last().serial);
        }
        let restored = self.phase == Phase::Restored;
        let replaced = restored && delivery.redelivered;
        ensure!(!replaced, "the broker took back {}, and delivered it again", self.ledger);

        let place = || format!("cannot read a message in {}", self.ledger);
        let whole = self.notes.add(delivery.delivery_tag, &delivery.data).with_context(place)?;
        let Some(arrival) = whole else { return Ok(News::Progress) };
        let is_own = arrival.id.writer == self.writer.last().writer;
        if restored && !is_own && matches!(arrival.note, Note::Put { .. } | Note::Remove { .. }) {
            // Dropping only the first of a checkpoint's records would leave a hole.
            ensure!(
                self.stays,
                "an earlier owner has written to {} since the restore",
                self.ledger
            );
            // Its writer never sees it come back, and so acknowledges nothing for it.
            warn!(ledger = self.ledger.as_str(), "dropped a late write of an earlier owner");
            self.acknowledge(arrival.tags);
            return Ok(News::Progress);
        }
        let renew_at = if is_worn(delivery) { self.heard } else { self.heard + RENEW_AFTER };
        let spent = self.holdings.apply(&arrival, renew_at, restored).with_context(place)?;
        self.acknowledge(spent);

        let Arrival { id, note, .. } = arrival;
        if is_own {
            self.echoed = id.serial;
            if id == self.writer.last() {
                self.proven = self.proven.max(self.wrote);
            }
            if self.phase == Phase::Restoring(id.serial) {
                self.phase = Phase::Restored;
                return Ok(News::Restored);
            }
        } else if restored {
            return Ok(News::Note(note, delivery.properties.reply_to().clone()));
        }
        Ok(News::Progress)
    }

    fn acknowledge(&mut self, tags: Vec<u64>) {
        for tag in tags {
            let channel = self.channel.clone();
            self.errands
                .push(start(async move { channel.basic_ack(tag, Default::default()).await }));
        }
    }

    /// Hands the ledger to the next consumer in line.
    pub async fn leave(mut self) {
        self.line.close().await;
    }
}

fn is_worn(delivery: &Delivery) -> bool {
    let headers = delivery.properties.headers().as_ref();
    let count = headers.and_then(|headers| headers.inner().get("x-delivery-count"));
    matches!(count, Some(&AMQPValue::LongLongInt(count)) if count >= WORN)
}
