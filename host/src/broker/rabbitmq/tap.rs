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

use anyhow::{Context, Result, anyhow};
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;
use lapin::protocol::AMQPHardError::FRAMEERROR;
use lapin::{Channel, Consumer, ErrorKind};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::warn;

use super::connect::{Line, PATIENCE, patiently};
use super::convert::Unpacker;
use super::member::{Host, Unservable};
use super::topology::{SINGLE, count, look};
use crate::broker::Intake;
use crate::ledger::Lease;
use crate::model::{Ordering, Partition};

const BATCH: usize = 256;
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
            unpacker: Unpacker::new(partition, host.site.rabbit.key),
            host: Arc::clone(host),
            queue: partition.source.clone(),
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

struct Reader {
    host: Arc<Host>,
    queue: String,
    lease: Lease,
    valve: watch::Receiver<Valve>,
    unpacker: Unpacker,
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
            let Some((mut line, channel, consumer)) = subscribed else { continue };
            let result = self.read(&channel, consumer).await;
            // The broker handles a channel's close after its acknowledgements.
            _ = patiently(channel.close(200, "OK".into())).await;
            line.close().await;
            if !result.map_err(|error| self.explain(error))? {
                return Ok(());
            }
        }
    }

    /// Waits until no other consumer holds messages, which later ones would overtake.
    async fn subscribe(&self) -> Result<Option<(Line, Channel, Consumer)>> {
        let (site, queue) = (&self.host.site, &self.queue);
        let ordered = site.config.source.ordering != Ordering::None;
        let mut line = site.dialer.dial(queue).await?;
        let channel = patiently(line.channel()).await?;
        if ordered {
            self.await_vacancy(&channel).await?;
        }
        if !self.valve.borrow().may_subscribe() {
            return Ok(None);
        }
        let prefetch = u16::try_from(site.prefetch())?;
        let consumer = patiently(line.subscribe(&channel, queue, Some(prefetch))).await?;
        // Only now is a count sure to be real, since it must include this subscription.
        if ordered && patiently(subscribers(&channel, queue)).await? > 1 {
            line.close().await;
            return Ok(None);
        }
        Ok(Some((line, channel, consumer)))
    }

    /// A quorum queue goes on counting a consumer whose node has died, unless it has a single
    /// active consumer. It takes that one's messages back at once, but reading on is not safe: when
    /// the node returns, the dead consumer is sent a prefetch of messages, and later ones overtake
    /// them before they are taken back again.
    async fn await_vacancy(&self, channel: &Channel) -> Result<()> {
        let queue = &self.queue;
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
    async fn read(&mut self, channel: &Channel, mut consumer: Consumer) -> Result<bool> {
        // The channel has one consumer, so its tags count the deliveries from 1.
        let first = self.next;
        let mut acknowledged = first;
        let returned_earlier = self.host.site.prefetch() as u64;
        let mut waiting = VecDeque::<Delivery>::new();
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
            let due = |delivery: &Delivery| {
                valve.open || (delivery.redelivered && delivery.delivery_tag <= returned_earlier)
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
                permit = intake.reserve(), if forward => {
                    let Ok(permit) = permit else { return Ok(false) };
                    permit.send(self.batch(&mut waiting, due));
                }
                mut delivery = consumer.next() => {
                    (empty, busy) = (0, true);
                    loop {
                        waiting.push_back(delivery.context("RabbitMQ cancelled the subscription")??);
                        let Some(next) = consumer.next().now_or_never() else { break };
                        delivery = next;
                    }
                }
                _ = poll.tick(), if empty < 2 && waiting.is_empty() => {
                    if std::mem::take(&mut busy) {
                        continue;
                    }
                    // A quorum queue that is too busy to count says zero, for consumers too.
                    let counts = patiently(look(channel, &self.queue)).await?;
                    let is_empty = counts.message_count() == 0 && counts.consumer_count() > 0;
                    empty = if is_empty { empty + 1 } else { 0 };
                    if empty == 2 {
                        _ = intake.send(Intake::CaughtUp { lease: self.lease, next: None }).await;
                    }
                }
            }
        }
    }

    fn batch(
        &mut self,
        waiting: &mut VecDeque<Delivery>,
        due: impl Fn(&Delivery) -> bool,
    ) -> Intake {
        let redelivered = waiting.front().is_some_and(|first| first.redelivered);
        let mut messages = Vec::with_capacity(waiting.len().min(BATCH));
        while messages.len() < BATCH
            && let Some(delivery) =
                waiting.pop_front_if(|next| next.redelivered == redelivered && due(next))
        {
            messages.push(self.unpacker.message(&delivery, self.next));
            self.next += 1;
        }
        Intake::Messages { lease: self.lease, messages, redelivered }
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let queue = &self.queue;
        let unreadable = match error.downcast_ref::<lapin::Error>().map(lapin::Error::kind) {
            Some(ErrorKind::ParsingError(_)) => true,
            Some(ErrorKind::ProtocolError(error)) => error.get_id() == FRAMEERROR.get_id(),
            _ => false,
        };
        if !unreadable {
            return error.context(format!("cannot read {queue}"));
        }
        Unservable(format!(
            "a message in {queue} has headers that cannot be read ({error}): stop the hosts and \
             move it out of the queue"
        ))
        .into()
    }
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
