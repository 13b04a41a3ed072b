//! Removes the copies of resolved dead letters, so that a dead-letter queue's depth is the number
//! still open.
//!
//! A queue gives up a message only to a consumer. So the owner reads the queue through,
//! acknowledges the copies that its ledger has no entry for, and gives the rest back.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};
use futures_util::StreamExt;
use futures_util::future::{OptionFuture, try_join_all};
use lapin::Channel;
use lapin::message::Delivery;
use lapin::protocol::AMQPSoftError::ACCESSREFUSED;
use tokio::task::JoinHandle;
use tracing::{debug, warn};

use super::connect::{Line, patiently, refusal, start};
use super::holdings::Holdings;
use super::seat::{BEAT, Seat};
use super::{Site, topology};
use crate::broker::Letter;
use crate::config::{Config, Destination};
use crate::model::Message;

/// Names a copy's entry, as `<ledger>/<sequence number>`.
pub const HEADER: &str = "retake-entry";
/// A sweep with no known cause finds the copies that an earlier one could not see.
const ROUTINE: Duration = Duration::from_secs(300);
/// A copy that is still unseen when sweeps are this far apart was removed by someone else.
const GIVE_UP: Duration = Duration::from_secs(60);
/// A channel passes a quorum queue about 32 acknowledgements at once, and drops the rest if it is
/// closed before the queue has answered.
const SETTLE: Duration = Duration::from_millis(250);
/// Sweeps rest this many times as long as they work.
const REST: u32 = 5;
/// How long to wait for a message that another consumer may have taken.
const QUIET: Duration = Duration::from_secs(2);
/// How long a sweep may delay a stop or a handover.
const LAST_SWEEP: Duration = Duration::from_secs(5);

/// Whether this is a queue whose copies stay retake's own.
pub fn is_swept(config: &Config, to: &Destination) -> bool {
    to.name().is_some() && !config.routes.values().any(|route| route.handoff && route.to == *to)
}

pub fn label(site: &Site, message: &Message, seq: u64) -> String {
    format!("{}/{seq}", site.config.ledger_name(message.source()))
}

/// The copies that are thought to exist, by source.
#[derive(Default)]
pub struct Copies(Mutex<HashMap<String, Known>>);

#[derive(Default)]
struct Known {
    seqs: BTreeSet<u64>,
    /// An entry has been copied again, so its earlier copy can go.
    repeated: bool,
}

impl Copies {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Known>> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub fn note(&self, site: &Site, to: &Destination, letters: &[Letter]) {
        if is_swept(&site.config, to) {
            let mut all = self.lock();
            for (message, seq) in letters.iter().filter_map(|it| Some((&it.message, it.seq?))) {
                let known = all.entry(message.source().to_owned()).or_default();
                known.repeated |= !known.seqs.insert(seq);
            }
        }
    }
}

/// One ledger's copies in one queue, held unacknowledged.
struct Haul {
    channel: Channel,
    /// Sequence number and delivery tag, oldest first.
    copies: Vec<(u64, u64)>,
}

pub struct Found {
    line: Line,
    hauls: Vec<Haul>,
    /// Whether every queue was read to its end with no other consumer on it.
    complete: bool,
}

pub struct Sweeper {
    site: Arc<Site>,
    source: String,
    reading: Option<JoinHandle<Result<Found>>>,
    removing: Option<JoinHandle<()>>,
    began: Instant,
    not_before: Instant,
    /// When a sweep is due even without a known cause.
    routine_at: Instant,
    /// The wait after a sweep that could not see everything.
    backoff: Duration,
    /// Copies that should exist, and that no sweep has seen since.
    sought: BTreeSet<u64>,
}

impl Sweeper {
    pub fn new(site: &Arc<Site>, source: &str) -> Self {
        let now = Instant::now();
        let (site, source) = (Arc::clone(site), source.to_owned());
        let (reading, removing) = (None, None);
        Self {
            site,
            source,
            reading,
            removing,
            began: now,
            not_before: now,
            routine_at: now,
            backoff: BEAT,
            sought: BTreeSet::new(),
        }
    }

    /// Starts a sweep if one is due.
    pub fn consider(&mut self, held: &Holdings) {
        let now = Instant::now();
        let busy = self.reading.is_some()
            || self.removing.as_ref().is_some_and(|task| !task.is_finished());
        if busy || now < self.not_before {
            return;
        }
        let mut all = self.site.copies.lock();
        let known = all.entry(self.source.clone()).or_default();
        let stale = known.repeated || known.seqs.iter().any(|&seq| !held.has_entry(seq));
        if stale || now >= self.routine_at {
            self.sought.append(&mut std::mem::take(known).seqs);
            self.began = now;
            self.reading = Some(tokio::spawn(read(Arc::clone(&self.site), self.source.clone())));
        }
    }

    /// Cancel-safe.
    pub async fn found(&mut self) -> Result<Found> {
        let Some(task) = &mut self.reading else { return std::future::pending().await };
        let found = task.await;
        self.reading = None;
        found?
    }

    /// Judged now, after the reading: a copy is written only once its entry is held.
    pub fn remove_resolved(&mut self, found: Result<Found>, seat: &Seat) {
        let (now, held) = (Instant::now(), &seat.holdings);
        let found = found.and_then(|found| {
            // A successor's copies have no entry here.
            ensure!(now < seat.sure_until(), "another host may own the queue by now");
            Ok(found)
        });
        self.not_before = now + (now - self.began) * REST;
        self.routine_at = now + self.backoff.mul_f64(1.0 + fastrand::f64());
        self.backoff = ROUTINE.min(self.backoff * 2);
        let Found { mut line, hauls, complete } = match found {
            Ok(found) => found,
            Err(error) => return debug!(queue = self.source, "cannot sweep: {error:#}"),
        };
        // A busy queue can report itself empty, and a reader hides what it holds.
        for (seq, _) in hauls.iter().flat_map(|haul| &haul.copies) {
            self.sought.remove(seq);
        }
        if self.backoff > GIVE_UP {
            self.sought.clear();
        }
        if complete && self.sought.is_empty() {
            (self.routine_at, self.backoff) = (now + ROUTINE, BEAT);
        }
        // If the ledger was ever deleted, its copies are all that is left of its dead letters.
        let founded = held.founded().unwrap_or(u64::MAX);
        let mut all = self.site.copies.lock();
        let known = all.entry(self.source.clone()).or_default();
        let mut acks = Vec::new();
        for Haul { channel, copies } in &hauls {
            let latest: HashMap<u64, u64> = copies.iter().copied().collect();
            for &(seq, tag) in copies.iter().filter(|(seq, _)| *seq >= founded) {
                if held.has_entry(seq) && latest[&seq] == tag {
                    known.seqs.insert(seq);
                } else {
                    let channel = channel.clone();
                    acks.push(start(
                        async move { channel.basic_ack(tag, Default::default()).await },
                    ));
                }
            }
        }
        let any = !acks.is_empty();
        if any {
            // Nothing confirms an acknowledgement, so another sweep looks for what is left.
            self.routine_at = now;
        }
        self.removing = Some(tokio::spawn(async move {
            _ = patiently(try_join_all(acks)).await;
            if any {
                tokio::time::sleep(SETTLE).await;
            }
            for Haul { channel, .. } in hauls {
                _ = patiently(channel.close(200, "OK".into())).await;
            }
            line.close().await;
        }));
    }

    /// Leaves no resolved copy behind, if that can be done quickly.
    pub async fn finish(&mut self, seat: &mut Seat) {
        let sweep = async {
            self.complete(seat).await;
            self.not_before = self.began;
            if self.backoff > BEAT {
                self.routine_at = self.began;
            }
            self.consider(&seat.holdings);
            self.complete(seat).await;
        };
        _ = tokio::time::timeout(LAST_SWEEP, sweep).await;
    }

    async fn complete(&mut self, seat: &mut Seat) {
        if self.reading.is_some() {
            let found = self.found().await;
            let found = seat.prove().await.and(found);
            self.remove_resolved(found, seat);
        }
        OptionFuture::from(self.removing.take()).await;
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.reading.iter().for_each(JoinHandle::abort);
    }
}

async fn read(site: Arc<Site>, source: String) -> Result<Found> {
    let config = &site.config;
    let prefix = format!("{}/", config.ledger_name(&source));
    let routes = config.routes.values().map(|route| route.to.clone());
    let places: HashSet<_> = routes.chain([config.route(&source, None).to]).collect();
    let queues = places.iter().filter(|to| is_swept(config, to)).filter_map(Destination::name);

    let line = site.dialer.dial("removing resolved dead letters").await?;
    let mut found = Found { line, hauls: Vec::new(), complete: true };
    for queue in queues {
        let Some(counts) = patiently(topology::inspect(&found.line, queue)).await? else {
            continue;
        };
        // Another host may be sweeping, or someone may be reading the queue for good.
        if counts.consumer_count() > 0 {
            found.complete = false;
            continue;
        }
        if counts.message_count() == 0 {
            continue;
        }
        // Each sweep is a delivery, and a queue that retake did not define may have a limit.
        let arguments = topology::route_arguments();
        if let Err(error) = patiently(topology::declare(&found.line, queue, arguments)).await {
            static WARNED: Once = Once::new();
            if error.downcast_ref().and_then(|error| refusal(error, ACCESSREFUSED)).is_some() {
                WARNED.call_once(|| {
                    warn!(queue, "copies of resolved dead letters stay: removing them needs the configure permission");
                });
            }
            continue;
        }
        let channel = patiently(found.line.channel()).await?;
        let mut consumer = patiently(found.line.subscribe(&channel, queue, Some(u16::MAX))).await?;
        let mut copies = Vec::new();
        for _ in 0..counts.message_count().min(u16::MAX.into()) {
            let Ok(delivery) = tokio::time::timeout(QUIET, consumer.next()).await else {
                found.complete = false;
                break;
            };
            let delivery = delivery.context("RabbitMQ cancelled the subscription")??;
            copies.extend(seq_of(&delivery, &prefix).map(|seq| (seq, delivery.delivery_tag)));
        }
        found.hauls.push(Haul { channel, copies });
    }
    Ok(found)
}

fn seq_of(copy: &Delivery, prefix: &str) -> Option<u64> {
    let label = copy.properties.headers().as_ref()?.inner().get(HEADER)?.as_long_string()?;
    std::str::from_utf8(label.as_bytes()).ok()?.strip_prefix(prefix)?.parse().ok()
}
