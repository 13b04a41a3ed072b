//! Reads a source queue for its owner.
//!
//! The source has a connection to itself. It never publishes, so an alarm cannot stop its
//! acknowledgements, and one of them covers a whole checkpoint.
//!
//! A subscription is never cancelled, because deliveries in flight would be requeued out of order.
//! To stop reading, the tap holds new deliveries back and closes the connection once the engine is
//! done with the others. That counts as one delivery against the queue's limit, and only one:
//! when they come again they go to the engine, wanted or not, which stores them.
//!
//! A quorum queue puts what it takes back behind the other returned messages that it has. So the
//! tap does not close while it may have any, even for a stop: they move to the ledger first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use lapin::Channel;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tracing::warn;

use super::connect::{Line, PATIENCE, patiently};
use super::convert::Unpacker;
use super::hand::Hand;
use super::member::{Host, Unservable};
use super::siphon::{Arrivals, Siphon};
use super::subscription::{Outlets, POLL, Subscription};
use super::topology::{SINGLE, count, look};
use crate::broker::Intake;
use crate::ledger::Lease;
use crate::model::{Message, Ordering, Partition};

/// A busy socket is left to fill for this long for each message of the prefetch, which is far less
/// than RabbitMQ needs to send one.
pub const REST_PER_PREFETCH: Duration = Duration::from_nanos(500);
/// An earlier owner's subscription outlasts its ledger only by moments.
const OCCUPIED: Duration = Duration::from_secs(5);
/// How long a quorum queue whose leader has died may say that it has no messages and no consumers.
const ELECTION: Duration = Duration::from_secs(5);
/// The times in a row that a garbled stream is tried again. Each uses up a delivery.
const RETRIES: u32 = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Serving,
    /// The engine has finished, and the owner stores what must not go back.
    Stowing,
    Closing,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Valve {
    pub open: bool,
    /// Whether the ledger could store another prefetch.
    pub room: bool,
    /// Until when the ledger is surely this host's.
    owned_until: Option<Instant>,
    pub cut: u64,
    pub phase: Phase,
}

impl Valve {
    fn may_subscribe(&self) -> bool {
        self.open && !self.is_ending() && self.owned_until > Some(Instant::now())
    }

    fn is_ending(&self) -> bool {
        self.phase != Phase::Serving
    }
}

/// The owner's handle on the task that reads.
pub struct Tap {
    valve: watch::Sender<Valve>,
    leftovers: mpsc::Receiver<Intake>,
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
        let (owner, leftovers) = mpsc::channel(1);
        let reader = Reader {
            host: Arc::clone(host),
            partition: Arc::clone(partition),
            outlets: Outlets { lease, engine: host.intake.clone(), owner },
            valve: watched,
            next: first,
            elected_by: Instant::now() + if inherits { ELECTION } else { Duration::ZERO },
        };
        Self { valve, leftovers, task: Some(tokio::spawn(reader.run())) }
    }

    pub fn steer(&self, open: bool, room: bool, owned_until: Instant) {
        self.turn(|valve| Valve { open, room, owned_until: Some(owned_until), ..valve });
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

    /// After the last checkpoint: the next messages to store and acknowledge, so that the others can
    /// go back in order. Cancel-safe.
    pub async fn leftovers(&mut self) -> Option<Vec<Message>> {
        self.turn(|valve| Valve { phase: Phase::Stowing, ..valve });
        match self.leftovers.recv().await? {
            Intake::Messages { messages, .. } => Some(messages),
            Intake::CaughtUp { .. } => None,
        }
    }

    /// Sends the last acknowledgement, and gives the other deliveries back.
    pub async fn close(&mut self) {
        self.turn(|valve| Valve { phase: Phase::Closing, ..valve });
        if let Some(task) = self.task.take() {
            _ = tokio::time::timeout(PATIENCE, task).await;
        }
    }
}

struct Reader {
    host: Arc<Host>,
    partition: Arc<Partition>,
    outlets: Outlets,
    valve: watch::Receiver<Valve>,
    /// The offset of the next message that goes to the engine.
    next: u64,
    elected_by: Instant,
}

/// The connections of a subscription that is about to begin.
struct Approach {
    line: Line,
    arrivals: Arrivals,
    /// For counting an ordered queue's consumers. On `line` the answer would follow a prefetch.
    lookout: Option<(Line, Channel)>,
}

impl Reader {
    async fn run(mut self) -> Result<()> {
        let queue = self.partition.source.clone();
        self.read().await.map_err(|error| error.context(format!("cannot read {queue}")))
    }

    async fn read(&mut self) -> Result<()> {
        let mut retries = 0;
        loop {
            let wanted = self.valve.wait_for(|valve| valve.is_ending() || valve.may_subscribe());
            if !wanted.await.is_ok_and(|valve| !valve.is_ending()) {
                return Ok(());
            }
            let mut valve = self.valve.clone();
            let approach = tokio::select! {
                approach = self.approach() => approach?,
                _ = valve.wait_for(Valve::is_ending) => return Ok(()),
            };
            let Some(mut subscription) = self.subscribe(approach).await? else { continue };
            let served = subscription.serve(&mut self.valve, &self.outlets).await;
            let hand = subscription.close().await;
            self.next = hand.next();
            if hand.is_past_repeats() {
                retries = 0;
            }
            match served? {
                Some(fault) => {
                    ensure!(
                        retries < RETRIES,
                        Unservable(format!("its deliveries keep arriving garbled: {fault}"))
                    );
                    retries += 1;
                    warn!(queue = self.partition.source, "subscribing again: {fault}");
                }
                None if self.valve.has_changed().is_err() || self.outlets.engine.is_closed() => {
                    return Ok(());
                }
                None => {}
            }
        }
    }

    fn is_ordered(&self) -> bool {
        self.host.site.config.source.ordering != Ordering::None
    }

    /// Waits until no other consumer holds messages, which later ones would overtake.
    async fn approach(&self) -> Result<Approach> {
        let (site, queue) = (&self.host.site, &self.partition.source);
        let mut lookout = None;
        if self.is_ordered() {
            let line = site.dialer.dial(&format!("counting the consumers of {queue}")).await?;
            let channel = patiently(line.channel()).await?;
            self.await_vacancy(&channel).await?;
            lookout = Some((line, channel));
        }
        let rest = REST_PER_PREFETCH * u32::try_from(site.prefetch())?;
        let fit = || {
            let unpacker = Unpacker::new(&self.partition, site.rabbit.key);
            let (siphon, arrivals) = Siphon::new(unpacker, self.next, rest);
            (Some(siphon), arrivals)
        };
        let (line, arrivals) = site.dialer.dial_with(queue, fit).await?;
        Ok(Approach { line, arrivals, lookout })
    }

    /// Not to be cancelled, which would give messages back.
    async fn subscribe(&self, approach: Approach) -> Result<Option<Subscription>> {
        let Approach { line, arrivals, lookout } = approach;
        let (queue, prefetch) = (&self.partition.source, self.host.site.prefetch());
        if !self.valve.borrow().may_subscribe() {
            return Ok(None);
        }
        let hand = Hand::new(self.next, prefetch, self.is_ordered(), line.budget.clone());
        let subscription = patiently(Subscription::open(line, arrivals, queue, hand)).await?;
        // Only now is a count sure to be real, since it must include this subscription.
        if let Some((_line, channel)) = lookout
            && patiently(subscribers(&channel, queue)).await? > 1
        {
            subscription.close().await;
            return Ok(None);
        }
        Ok(Some(subscription))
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
