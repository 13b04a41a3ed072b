//! Reads a source queue for its owner.
//!
//! The source has a connection to itself. It never publishes, so an alarm cannot stop its
//! acknowledgements, and one of them covers a whole checkpoint.
//!
//! A subscription is never cancelled, because deliveries in flight would be requeued out of order.
//! To stop reading, the tap holds new deliveries back and closes the connection once the engine is
//! done with the others. That counts as one delivery against the queue's limit, and only one:
//! when they come again they go to the engine, wanted or not, which stores them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use futures_util::StreamExt;
use lapin::options::BasicAckOptions;
use lapin::{Channel, Consumer};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::warn;

use super::connect::{Line, PATIENCE, patiently};
use super::convert::Unpacker;
use super::member::{Host, Unservable};
use super::siphon::{Arrival, Arrivals, Siphon};
use super::topology::{SINGLE, count, look};
use crate::broker::Intake;
use crate::ledger::Lease;
use crate::model::{Ordering, Partition};

const BATCH: usize = 256;
/// A busy socket is left to fill for this long for each message of the prefetch, which is far less
/// than RabbitMQ needs to send one.
pub const REST_PER_PREFETCH: Duration = Duration::from_nanos(500);
/// How often a quiet or occupied queue is looked at.
const POLL: Duration = Duration::from_millis(100);
/// An earlier owner's subscription outlasts its ledger only by moments.
const OCCUPIED: Duration = Duration::from_secs(5);
/// How long a quorum queue whose leader has died may say that it has no messages and no consumers.
const ELECTION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Valve {
    open: bool,
    /// Until when the ledger is surely this host's.
    owned_until: Option<Instant>,
    cut: u64,
    closing: bool,
}

impl Valve {
    fn may_subscribe(&self) -> bool {
        self.open && self.owned_until > Some(Instant::now())
    }
}

/// The owner's handle on the task that reads.
pub struct Tap {
    valve: watch::Sender<Valve>,
    task: Option<JoinHandle<Result<()>>>,
}

impl Tap {
    /// Deliveries are numbered from `first`. A host that `inherits` the queue allows for an election.
    pub fn new(
        host: &Arc<Host>,
        partition: &Arc<Partition>,
        lease: Lease,
        first: u64,
        inherits: bool,
    ) -> Self {
        let (valve, watched) = watch::channel(Valve::default());
        let reader = Reader {
            host: Arc::clone(host),
            partition: Arc::clone(partition),
            lease,
            valve: watched,
            next: first,
            elected_by: Instant::now() + if inherits { ELECTION } else { Duration::ZERO },
        };
        Self { valve, task: Some(tokio::spawn(reader.run())) }
    }

    pub fn steer(&self, open: bool, owned_until: Instant) {
        self.turn(|valve| Valve { open, owned_until: Some(owned_until), ..valve });
    }

    pub fn acknowledge_below(&self, cut: u64) {
        self.turn(|valve| Valve { cut: cut.max(valve.cut), ..valve });
    }

    fn turn(&self, change: impl FnOnce(Valve) -> Valve) {
        let old = *self.valve.borrow();
        let new = change(old);
        if new != old {
            self.valve.send_replace(new);
        }
    }

    /// Cancel-safe.
    pub async fn failed(&mut self) -> anyhow::Error {
        let Some(task) = &mut self.task else { return std::future::pending().await };
        let ended = task.await;
        self.task = None;
        match ended {
            Ok(Ok(())) => anyhow!("the host has stopped"),
            Ok(Err(error)) => error,
            Err(panic) => panic.into(),
        }
    }

    /// Sends the last acknowledgement, and gives the other deliveries back.
    pub async fn close(&mut self) {
        self.turn(|valve| Valve { closing: true, ..valve });
        if let Some(task) = self.task.take() {
            _ = tokio::time::timeout(PATIENCE, task).await;
        }
    }
}

/// The consumer yields only the subscription's end, since its deliveries are siphoned off.
struct Subscription {
    line: Line,
    channel: Channel,
    consumer: Consumer,
    arrivals: Arrivals,
}

struct Reader {
    host: Arc<Host>,
    partition: Arc<Partition>,
    lease: Lease,
    valve: watch::Receiver<Valve>,
    /// The offset of the next message that goes to the engine.
    next: u64,
    elected_by: Instant,
}

impl Reader {
    async fn run(mut self) -> Result<()> {
        loop {
            let wanted = self.valve.wait_for(|valve| valve.closing || valve.may_subscribe());
            if !wanted.await.is_ok_and(|valve| !valve.closing) {
                return Ok(());
            }
            let mut valve = self.valve.clone();
            let subscribed = tokio::select! {
                subscribed = self.subscribe() => subscribed.map_err(|error| self.explain(error))?,
                _ = valve.wait_for(|valve| valve.closing) => return Ok(()),
            };
            let Some(Subscription { mut line, channel, consumer, arrivals }) = subscribed else {
                continue;
            };
            let result = self.read(&channel, consumer, arrivals).await;
            // The broker handles a channel's close after its acknowledgements.
            _ = patiently(channel.close(200, "OK".into())).await;
            line.close().await;
            if !result.map_err(|error| self.explain(error))? {
                return Ok(());
            }
        }
    }

    /// Waits until no other consumer holds messages, which later ones would overtake.
    async fn subscribe(&self) -> Result<Option<Subscription>> {
        let (site, queue) = (&self.host.site, &self.partition.source);
        let ordered = site.config.source.ordering != Ordering::None;
        let prefetch = u16::try_from(site.prefetch())?;
        let rest = REST_PER_PREFETCH * u32::from(prefetch);
        let fit = || {
            let unpacker = Unpacker::new(&self.partition, site.rabbit.key);
            let (siphon, arrivals) = Siphon::new(unpacker, self.next, rest);
            (Some(siphon), arrivals)
        };
        let (mut line, arrivals) = site.dialer.dial_with(queue, fit).await?;
        let channel = patiently(line.channel()).await?;
        if ordered {
            self.await_vacancy(&channel).await?;
        }
        if !self.valve.borrow().may_subscribe() {
            return Ok(None);
        }
        let consumer = patiently(line.subscribe(&channel, queue, Some(prefetch))).await?;
        // Only now is a count sure to be real, since it must include this subscription.
        if ordered && patiently(subscribers(&channel, queue)).await? > 1 {
            line.close().await;
            return Ok(None);
        }
        Ok(Some(Subscription { line, channel, consumer, arrivals }))
    }

    /// A quorum queue goes on counting a consumer whose node has died, unless it has a single
    /// active consumer. It takes that one's messages back at once, but reading on is not safe: when
    /// the node returns, the dead consumer is sent a prefetch of messages, and later ones overtake
    /// them before they are taken back again.
    async fn await_vacancy(&self, channel: &Channel) -> Result<()> {
        let queue = &self.partition.source;
        let mut complain_at = Instant::now() + OCCUPIED;
        loop {
            let counts = patiently(count(channel, queue)).await?;
            let is_real = counts.message_count() > 0 || Instant::now() >= self.elected_by;
            if counts.consumer_count() == 0 && is_real {
                return Ok(());
            }
            if counts.consumer_count() > 0 && Instant::now() >= complain_at {
                warn!(
                    queue,
                    "waiting for the queue's other consumer to go, to keep its order; without \
                     {SINGLE}, one on a dead node stays until that node is back or forgotten"
                );
                complain_at += 12 * OCCUPIED;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Serves one subscription. Says whether another may follow.
    async fn read(
        &mut self,
        channel: &Channel,
        mut consumer: Consumer,
        mut arrivals: Arrivals,
    ) -> Result<bool> {
        // The channel has one consumer, so its tags count the deliveries from 1.
        let first = self.next;
        let mut acknowledged = first;
        let returned_earlier = first + self.host.site.prefetch() as u64;
        let mut waiting = VecDeque::<Arrival>::new();
        let mut poll = tokio::time::interval(POLL);
        poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // Polls in a row that found the queue empty. One could miss deliveries in flight.
        let (mut empty, mut busy) = (0, false);
        let intake = self.host.intake.clone();
        loop {
            let valve = *self.valve.borrow_and_update();
            if valve.cut > acknowledged {
                acknowledged = valve.cut;
                let all = BasicAckOptions { multiple: true };
                patiently(channel.basic_ack(acknowledged - first, all)).await?;
            }
            let due = |next: &Arrival| {
                valve.open || (next.redelivered && next.message.offset() < returned_earlier)
            };
            let forward = waiting.front().is_some_and(due);
            let idle = !valve.open && !forward && acknowledged == self.next;
            if valve.closing || (idle && (!waiting.is_empty() || empty >= 2)) {
                return Ok(!valve.closing);
            }
            tokio::select! {
                biased;
                changed = self.valve.changed() => if changed.is_err() {
                    return Ok(false);
                },
                end = consumer.next() => {
                    end.transpose()?;
                    bail!("RabbitMQ cancelled the subscription");
                }
                permit = intake.reserve(), if forward => {
                    let Ok(permit) = permit else { return Ok(false) };
                    permit.send(self.batch(&mut waiting, due));
                }
                Some(arrived) = arrivals.recv() => {
                    (empty, busy) = (0, true);
                    waiting.extend(arrived.map_err(unreadable)?);
                    while let Ok(arrived) = arrivals.try_recv() {
                        waiting.extend(arrived.map_err(unreadable)?);
                    }
                }
                _ = poll.tick(), if empty < 2 && waiting.is_empty() => {
                    if std::mem::take(&mut busy) {
                        continue;
                    }
                    // A quorum queue that is too busy to count says zero, for consumers too.
                    let counts = patiently(look(channel, &self.partition.source)).await?;
                    let is_empty = counts.message_count() == 0 && counts.consumer_count() > 0;
                    empty = if is_empty { empty + 1 } else { 0 };
                    if empty == 2 {
                        _ = intake.send(Intake::CaughtUp { lease: self.lease, next: None }).await;
                    }
                }
            }
        }
    }

    fn batch(&mut self, waiting: &mut VecDeque<Arrival>, due: impl Fn(&Arrival) -> bool) -> Intake {
        let redelivered = waiting.front().is_some_and(|first| first.redelivered);
        let mut messages = Vec::with_capacity(waiting.len().min(BATCH));
        while messages.len() < BATCH
            && let Some(Arrival { message, .. }) =
                waiting.pop_front_if(|next| next.redelivered == redelivered && due(next))
        {
            messages.push(message);
            self.next += 1;
        }
        Intake::Messages { lease: self.lease, messages, redelivered }
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        error.context(format!("cannot read {}", self.partition.source))
    }
}

fn unreadable(error: anyhow::Error) -> Unservable {
    Unservable(format!(
        "a message is damaged ({error}): stop the hosts and move it out of the queue"
    ))
}

/// The consumers of a queue that has at least one. A busy quorum queue says none.
async fn subscribers(channel: &Channel, queue: &str) -> lapin::Result<u32> {
    loop {
        match look(channel, queue).await?.consumer_count() {
            0 => tokio::time::sleep(POLL).await,
            count => return Ok(count),
        }
    }
}
