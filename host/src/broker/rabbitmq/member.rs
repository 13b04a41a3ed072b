//! One host's standing for each of its queues: connect, wait for the ledger, own it, and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::connect::patiently;
use super::owner::{End, Owner};
use super::seat::{BEAT, News, Seat};
use super::share::{Role, Share};
use super::wire::Note;
use super::{Site, topology};
use crate::broker::{Event, Intake, Link, Request};
use crate::ledger::{Checkpoint, FormatError, Lease};
use crate::model::Partition;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// A session that lasts this long also resets the backoff.
const STABLE: Duration = Duration::from_secs(10);

/// A request for one queue.
pub enum Order {
    Save(Checkpoint),
    Flow { lease: Lease, open: bool },
}

/// What a host's queues have in common.
pub struct Host {
    pub site: Arc<Site>,
    pub intake: mpsc::Sender<Intake>,
    pub share: Share,
    events: mpsc::Sender<Event>,
    leases: AtomicU64,
    /// What the runtime was last told. Held while telling it, so that the latest word is true.
    settled: Mutex<bool>,
}

impl Host {
    /// The runtime stops listening only when it has stopped, and then the requests end too.
    pub async fn tell(&self, event: Event) {
        _ = self.events.send(event).await;
    }

    fn queues(&self) -> u64 {
        self.site.config.source.names.len() as u64
    }
}

pub async fn serve(site: &Arc<Site>, link: Link) -> Result<()> {
    let Link { events, intake, mut requests } = link;
    let queues = &site.config.source.names;
    let host = Arc::new(Host {
        site: Arc::clone(site),
        intake,
        share: Share::new(queues.len()),
        events,
        leases: AtomicU64::new(1),
        settled: Mutex::new(false),
    });
    let (mut members, mut inboxes) = (JoinSet::new(), Vec::new());
    for (index, queue) in queues.iter().enumerate() {
        let (inbox, orders) = mpsc::unbounded_channel();
        let partition = Partition::new(queue, 0);
        members.spawn(
            Member {
                host: Arc::clone(&host),
                index,
                partition,
                orders,
                progressed: false,
                inherits: false,
            }
            .run(),
        );
        inboxes.push(inbox);
    }
    let pass = |lease: Lease, order| _ = inboxes[(lease.0 % host.queues()) as usize].send(order);
    loop {
        tokio::select! {
            request = requests.recv() => match request {
                Some(Request::Save(all)) => all.into_iter().for_each(|c| pass(c.lease, Order::Save(c))),
                Some(Request::Flow { lease, open }) => pass(lease, Order::Flow { lease, open }),
                None => break,
            },
            Some(ended) = members.join_next() => ended?,
        }
    }
    drop(inboxes);
    members.join_all().await;
    Ok(())
}

pub struct Member {
    pub host: Arc<Host>,
    pub index: usize,
    pub partition: Arc<Partition>,
    pub orders: mpsc::UnboundedReceiver<Order>,
    /// Whether this session has acknowledged a message, which resets the backoff.
    pub progressed: bool,
    /// Whether the queue has had an owner while this host ran, which a node's loss may have ended.
    pub inherits: bool,
}

impl Member {
    async fn run(mut self) {
        let mut delay = FIRST_DELAY;
        loop {
            let began = Instant::now();
            let end = self.session().await;
            self.inherits = true;
            if std::mem::take(&mut self.progressed) || began.elapsed() > STABLE {
                delay = FIRST_DELAY;
            }
            match end {
                Ok(End::Stopped) => return,
                Ok(End::HandedOver) => self.assume(Role::Unknown).await,
                Err(error) => {
                    self.assume(Role::Unknown).await;
                    let wait = delay.mul_f64(0.5 + fastrand::f64() / 2.0);
                    let queue = &self.partition.source;
                    warn!(queue, "reconnecting in {wait:.1?}: {error:#}");
                    if tokio::time::timeout(wait, self.stopped()).await.is_ok() {
                        return;
                    }
                    delay = MAX_DELAY.min(delay * 2);
                }
            }
        }
    }

    /// Waits for the host to stop. Without a lease, every order is for an earlier one.
    async fn stopped(&mut self) {
        while self.orders.recv().await.is_some() {}
    }

    pub async fn assume(&self, role: Role) {
        let host = &self.host;
        host.share.set(self.index, role, Instant::now());
        let mut told = host.settled.lock().await;
        let settled = host.share.is_settled();
        if std::mem::replace(&mut *told, settled) != settled {
            host.tell(Event::Settled(settled)).await;
        }
    }

    async fn session(&mut self) -> Result<End> {
        let site = Arc::clone(&self.host.site);
        let ledger = site.config.ledger_name(&self.partition.source);
        let join = async {
            let line = site.dialer.dial(&ledger).await?;
            patiently(topology::ensure_ledger(&line, &ledger)).await?;
            let size_limit = site.size_limit.ask(&line).await?;
            anyhow::Ok((Seat::take(line, &ledger, site.shelf(), size_limit).await?, size_limit))
        };
        let (mut seat, size_limit) = tokio::select! {
            seat = join => seat?,
            () = self.stopped() => return Ok(End::Stopped),
        };
        let end = self.sit(&mut seat, size_limit).await;
        seat.leave().await;
        end
    }

    async fn sit(&mut self, seat: &mut Seat, size_limit: usize) -> Result<End> {
        let fault = match self.await_ledger(seat).await {
            Ok(true) => {
                let lease = self.assign().await;
                self.assume(Role::Owner).await;
                let error = match Owner::serve(self, seat, lease).await {
                    Err(error) => error,
                    end => return end,
                };
                // First, or a drain would take the lack of a lease for the end of its work.
                self.assume(Role::Unknown).await;
                self.host.tell(Event::Lost { lease }).await;
                if !self.would_recur(&error, size_limit) {
                    return Err(error);
                }
                error
            }
            Ok(false) => return Ok(End::Stopped),
            Err(error) if error.is::<FormatError>() => error,
            Err(error) => return Err(error),
        };
        Ok(self.stay_broken(seat, format!("{fault:#}")).await)
    }

    async fn assign(&self) -> Lease {
        // `serve` finds a lease's queue from its number.
        let number = self.host.leases.fetch_add(1, Relaxed);
        let lease = Lease(number * self.host.queues() + self.index as u64);
        let partition = Arc::clone(&self.partition);
        self.host.tell(Event::Assigned { lease, partition, siblings: 1 }).await;
        lease
    }

    /// Waits until the seat holds the whole ledger. False if the host stops first.
    async fn await_ledger(&mut self, seat: &mut Seat) -> Result<bool> {
        let mut beat = tokio::time::interval(BEAT);
        beat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut standby, mut restoring) = (false, false);
        loop {
            tokio::select! {
                news = seat.next() => match news? {
                    News::Restored => return Ok(true),
                    News::Reply(Note::Taken) if !standby && !restoring => {
                        (standby, self.inherits) = (true, true);
                        info!(queue = self.partition.source, "standing by: another host owns the queue");
                        self.assume(Role::Standby).await;
                    }
                    _ if seat.is_active() && !restoring => {
                        // It counts as load from now, or a long restore would attract more.
                        restoring = true;
                        self.assume(Role::Restoring).await;
                    }
                    _ => {}
                },
                _ = beat.tick() => {
                    seat.beat()?;
                    // If the ledger is empty, this is also the delivery that shows who is active.
                    if !seat.is_active() && seat.is_confirmed() {
                        seat.write(&Note::Standby { load: self.host.share.load() as u32 });
                    }
                }
                () = self.stopped() => return Ok(false),
            }
        }
    }

    /// Keeps the seat, so that other hosts do not spend the queue's delivery limit on the same
    /// fault. Nothing more can be saved, and every checkpoint needs an answer. So the fault gets a
    /// lease of its own that is never restored, whose only checkpoint is its last.
    async fn stay_broken(&mut self, seat: &mut Seat, reason: String) -> End {
        let lease = self.assign().await;
        self.host.tell(Event::Broken { lease, reason: reason.clone() }).await;
        self.assume(Role::Owner).await;
        let answer = async {
            seat.turn_away(&reason).await;
            std::future::pending().await
        };
        let leave = async {
            while let Some(order) = self.orders.recv().await {
                if matches!(order, Order::Save(checkpoint) if checkpoint.lease == lease) {
                    self.host.tell(Event::Lost { lease }).await;
                    break;
                }
            }
        };
        tokio::select! {
            () = leave => End::Stopped,
            never = answer => never,
        }
    }

    /// Each new try would count against the delivery limit of every prefetched message. A size
    /// limit that the seat did not know of is no such fault: the next one keeps to it.
    fn would_recur(&self, error: &anyhow::Error, size_limit: usize) -> bool {
        let refused_over = self.host.site.size_limit.learn(error);
        let too_large = refused_over.is_some_and(|limit| limit >= size_limit);
        too_large || error.is::<Unservable>() || error.is::<FormatError>()
    }
}

/// A fault that reconnecting would only repeat.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unservable(pub String);
