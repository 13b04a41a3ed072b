//! One lease of one queue: checkpoints, commands, and answers to readers and standbys.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use lapin::types::ShortString;
use tokio::time::{sleep_until, timeout_at};
use tracing::{info, warn};

use super::connect::patiently;
use super::holdings::parse;
use super::member::{Member, Order, Unservable};
use super::seat::{BEAT, News, Seat};
use super::share::Role;
use super::subscription::REORDERED;
use super::sweep::Sweeper;
use super::tap::Tap;
use super::wire::Note;
use super::{CAPACITY, CEILING};
use crate::broker::Event;
use crate::ledger::{Checkpoint, Entry, Key, Lease, Record};

/// Keeps a removal's note small.
const REMOVALS_PER_NOTE: usize = 2_000;
/// The time that a stop gives to storing returned messages, within its wait for the last checkpoint.
const STOW: Duration = Duration::from_secs(10);
/// The beats for which calls wait before that is logged.
const WARN_AFTER: u32 = 3;

pub enum End {
    /// Another host wanted the queue.
    HandedOver,
    /// This host is stopping.
    Stopped,
}

/// A checkpoint whose records are on their way.
struct Saving {
    cut: Option<u64>,
    last: bool,
    /// Whether it waits for something to come back through the ledger.
    writes: bool,
    /// No message depends on it, so an alarm need not hold up the source's acknowledgements.
    only_status: bool,
}

pub struct Owner<'a> {
    member: &'a mut Member,
    seat: &'a mut Seat,
    lease: Lease,
    /// The offset of the lease's first message.
    first: u64,
    tap: Tap,
    sweeper: Sweeper,
    saving: Option<Saving>,
    /// Whether the engine wants messages.
    wanted: bool,
    leaving: bool,
    full: bool,
    blocked: bool,
    /// The beats since the engine was told that the proof of ownership has lapsed.
    silent: Option<u32>,
}

impl<'a> Owner<'a> {
    pub async fn serve(member: &'a mut Member, seat: &'a mut Seat, lease: Lease) -> Result<End> {
        seat.stays = true;
        // Microseconds outrun any queue, so offsets keep growing from one owner to the next.
        let clock = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        let founded = seat.holdings.founded().map_or(0, |seq| seq + 1);
        let first = clock.max(founded).max(seat.holdings.next_seq()?);
        if seat.holdings.founded().is_none() {
            seat.write(&Note::Founded { seq: first });
        }

        let host = Arc::clone(&member.host);
        let mut cursor = Some(None);
        while let Some(records) = seat.holdings.turn(&mut cursor)? {
            host.tell(Event::Records { lease, records }).await;
        }

        let mut owner = Self {
            tap: Tap::new(&host, &member.partition, lease, first, member.inherits),
            sweeper: Sweeper::new(&host.site, &member.partition.source),
            member,
            seat,
            lease,
            first,
            saving: None,
            wanted: false,
            leaving: false,
            full: false,
            blocked: false,
            silent: None,
        };
        owner.allow_calls(Event::Restored { lease, cut: first }).await;
        owner.seat.listen_again();
        // After an error the tap closes by itself, so that the engine hears of the loss at once.
        let end = owner.run().await?;
        owner.tap.close().await;
        Ok(end)
    }

    async fn run(&mut self) -> Result<End> {
        let mut beat = tokio::time::interval(BEAT);
        beat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            self.regulate();
            let sure_until = self.seat.sure_until();
            if self.seat.is_sure() && self.silent.take() >= Some(WARN_AFTER) {
                info!(queue = self.member.partition.source, "RabbitMQ answers again");
            }
            tokio::select! {
                () = sleep_until(sure_until.into()), if self.silent.is_none() => self.doubt().await,
                order = self.member.orders.recv() => match order {
                    Some(Order::Save(checkpoint)) if checkpoint.lease == self.lease => {
                        self.save(checkpoint)?;
                    }
                    Some(Order::Flow { lease, open }) if lease == self.lease => self.wanted = open,
                    Some(_) => {}
                    None => return Ok(End::Stopped),
                },
                news = self.seat.next() => {
                    if let News::Note(note, reply_to) = news? {
                        self.heed(note, reply_to).await?;
                    }
                }
                error = self.tap.failed() => return Err(error),
                found = self.sweeper.found() => self.sweeper.remove_resolved(found, self.seat),
                _ = beat.tick() => self.beat()?,
            }
            let (saved, blocked) = (self.seat.is_saved(), self.seat.is_blocked());
            let done =
                |saving: &mut Saving| saved || !saving.writes || (blocked && saving.only_status);
            if let Some(Saving { cut, last, .. }) = self.saving.take_if(done) {
                self.tap.acknowledge_below(cut.unwrap_or(0));
                self.member.progressed |= cut > Some(self.first);
                if last {
                    return self.finish().await;
                }
                self.allow_calls(Event::Saved { lease: self.lease }).await;
            }
        }
    }

    /// Holds calls, as the broker may give the queue away before this host finds its connection dead.
    async fn doubt(&mut self) {
        self.silent.get_or_insert(0);
        self.member.host.tell(Event::Silent).await;
    }

    /// Sends an event that lets calls start, unless it has taken too long to prove anything.
    async fn allow_calls(&mut self, event: Event) {
        if !self.seat.is_sure() && !self.seat.is_blocked() {
            self.doubt().await;
        }
        self.member.host.tell(event).await;
    }

    /// Opens the tap if the engine wants messages and the ledger could store them all.
    fn regulate(&mut self) {
        let (held, site) = (&self.seat.holdings, &self.member.host.site);
        let crowded = held.deliveries() >= CAPACITY && held.entries() < site.max_entries();
        if !std::mem::replace(&mut self.full, crowded) && crowded {
            let (queue, entries) = (&self.member.partition.source, held.entries());
            warn!(
                queue,
                entries, "intake stops: large messages or commands have filled the ledger"
            );
        }
        let room = !crowded && held.entries() < site.max_entries();
        self.tap.steer(self.wanted && room && !self.leaving, room, self.seat.sure_until());
    }

    fn save(&mut self, Checkpoint { records, cut, last, .. }: Checkpoint) -> Result<()> {
        let unsure = !self.seat.is_sure();
        if unsure {
            self.seat.write(&Note::Marker);
        }
        let only_status = records.iter().all(|record| record.key == Key::Status);
        self.saving =
            Some(Saving { cut, last, writes: unsure || !records.is_empty(), only_status });
        self.write(records)
    }

    fn write(&mut self, records: Vec<Record>) -> Result<()> {
        ensure!(
            self.seat.peak(&records) <= CEILING,
            Unservable(format!(
                "the ledger of {} would need over {CEILING} messages for its entries' parts: raise \
                 RabbitMQ's max_message_size or lower source.prefetch, and restart the hosts",
                self.member.partition.source
            ))
        );
        let mut records = records.into_iter().peekable();
        while let Some(Record { key, value }) = records.next() {
            let key = key.to_string();
            let note = match value {
                Some(value) => Note::Put { key, value },
                None => {
                    let more = std::iter::from_fn(|| records.next_if(|next| next.value.is_none()));
                    let more = more.take(REMOVALS_PER_NOTE).map(|next| next.key.to_string());
                    Note::Remove { keys: std::iter::once(key).chain(more).collect() }
                }
            };
            self.seat.write(&note);
        }
        Ok(())
    }

    async fn heed(&mut self, note: Note, reply_to: Option<ShortString>) -> Result<()> {
        let (host, lease) = (&self.member.host, self.lease);
        match (note, reply_to) {
            (Note::Append { key, value }, _) => {
                let records = vec![Record { key: parse(&key)?, value }];
                host.tell(Event::Records { lease, records }).await;
            }
            (Note::Ask { after }, Some(reader)) => {
                let (page, last) =
                    self.seat.holdings.page(after.as_deref().map(parse).transpose()?)?;
                let records =
                    page.into_iter().map(|(key, value)| (key.to_string(), value)).collect();
                self.seat.reply(&reader, &Note::Page { after, records, last });
            }
            (Note::Standby { load }, Some(standby)) => {
                if host.share.yields(self.member.index, load as usize, Instant::now()) {
                    info!(queue = self.member.partition.source, "handing over to a less busy host");
                    self.leaving = true;
                    self.member.assume(Role::Leaving).await;
                    host.tell(Event::Revoking { lease }).await;
                } else if !self.leaving {
                    self.seat.reply(&standby, &Note::Taken);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn beat(&mut self) -> Result<()> {
        self.seat.beat()?;
        if self.seat.is_saved() {
            self.seat.write(&Note::Marker);
        }
        let (queue, blocked) = (&self.member.partition.source, self.seat.is_blocked());
        match (std::mem::replace(&mut self.blocked, blocked), blocked) {
            (false, true) => {
                warn!(queue, "ledger writes wait: RabbitMQ has a memory or disk alarm")
            }
            (true, false) => info!(queue, "the alarm has ended"),
            _ => {}
        }
        self.silent = self.silent.map(|beats| beats + 1);
        if self.silent == Some(WARN_AFTER) {
            warn!(queue, "calls wait: RabbitMQ does not answer");
        }
        self.sweeper.consider(&self.seat.holdings);
        Ok(())
    }

    /// Stores a quorum queue's returned messages, as the engine would have, until closing the tap
    /// leaves the queue in order.
    async fn stow(&mut self) -> Result<()> {
        let deadline = Instant::now() + STOW;
        while let Ok(leftovers) = timeout_at(deadline.into(), self.tap.leftovers()).await {
            let Some(messages) = leftovers else { return Ok(()) };
            let cut = messages.last().map_or(0, |last| last.offset() + 1);
            let mut next_seq = self.seat.holdings.next_seq()?;
            let park = |message| {
                let entry = Entry { version: 1, ..Entry::arriving(message, 1, &mut next_seq) };
                Record { key: Key::Entry(entry.seq), value: Some(entry.encode()) }
            };
            self.write(messages.into_iter().map(park).collect())?;
            patiently(self.seat.save()).await?;
            self.regulate();
            self.tap.acknowledge_below(cut);
            if Instant::now() >= deadline {
                break;
            }
        }
        let queue = &self.member.partition.source;
        warn!(queue, "returned messages are still unread after {STOW:?}: {REORDERED}");
        Ok(())
    }

    async fn finish(&mut self) -> Result<End> {
        self.stow().await?;
        self.tap.close().await;
        self.sweeper.finish(self.seat).await;
        self.member.host.tell(Event::Saved { lease: self.lease }).await;
        Ok(if self.leaving { End::HandedOver } else { End::Stopped })
    }
}
