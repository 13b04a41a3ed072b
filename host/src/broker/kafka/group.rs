//! Which partitions this host owns, as the rebalance callbacks say and every thread needs to know.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance, RebalanceProtocol};
use rdkafka::error::KafkaError;
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::mpsc;

use super::client::{Reporter, TIMEOUT, revoke_patience};
use super::fetched::Queue;
use super::identity::Identity;
use super::phantoms::Phantoms;
use super::pieces::Splitter;
use super::standing::{CALM, Round, Standing};
use crate::broker::Event;
use crate::ledger::Lease;
use crate::model::Partition;

/// A host's leases rise across all its members.
static NEXT_LEASE: AtomicU64 = AtomicU64::new(1);

pub(super) type Member = BaseConsumer<Group>;

/// A partition that this host owns.
pub(super) struct Holding {
    pub lease: Lease,
    pub partition: Arc<Partition>,
    /// The id under which this host was given it.
    pub member: Vec<u8>,
    /// The cut of the latest checkpoint that the ledger is known to hold.
    pub saved: AtomicU64,
    /// Whether the engine wants more of it.
    pub open: AtomicBool,
    pub splitter: Splitter,
}

pub(super) struct Group {
    holdings: Mutex<Vec<Arc<Holding>>>,
    /// Counts changes to the holdings and to `open`, so that threads need not lock to see none.
    changes: AtomicU64,
    changed: Condvar,
    /// Held for a whole commit. Kafka's fence checks the generation, not who owns a partition, so
    /// no partition may be given up between the check that we own it and the commit's end.
    pub committing: Mutex<()>,
    standing: Mutex<Standing>,
    pub phantoms: Phantoms,
    classic: bool,
    stopped: AtomicBool,
    patience: Duration,
    events: mpsc::WeakSender<Event>,
    queue: OnceLock<Weak<Queue<Self>>>,
    reporter: Reporter,
}

impl Group {
    pub fn new(
        events: &mpsc::Sender<Event>,
        drain_timeout: Duration,
        classic: bool,
        phantoms: Phantoms,
    ) -> Self {
        let group = Self {
            holdings: Mutex::default(),
            changes: AtomicU64::new(0),
            changed: Condvar::new(),
            committing: Mutex::default(),
            standing: Mutex::default(),
            phantoms,
            classic,
            stopped: AtomicBool::new(false),
            patience: revoke_patience(drain_timeout),
            events: events.downgrade(),
            queue: OnceLock::new(),
            reporter: Reporter::default(),
        };
        group.enter(Round::Joining(Instant::now()));
        group
    }

    /// Has every partition that is assigned from now on deliver to `queue`.
    pub fn fetch_into(&self, queue: &Arc<Queue<Self>>) {
        self.queue.get_or_init(|| Arc::downgrade(queue));
    }

    /// Once stopped, a member has no say: the engine has gone, or listens to the next.
    pub fn tell(&self, event: Event) {
        if let Some(events) = self.events.upgrade().filter(|_| !self.is_stopped()) {
            let _ = events.blocking_send(event);
        }
    }

    pub fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the round that ends.
    pub fn enter(&self, round: Round) -> Round {
        let round = if self.classic { round } else { Round::Quiet };
        std::mem::replace(&mut self.standing().round, round)
    }

    /// No other host's revoke takes this long, and librdkafka would wait in silence.
    pub fn warn_if_shut_out(&self) {
        if self.standing().is_shut_out(self.patience) {
            tracing::warn!("the group has not let this host in: see the coordinator's log");
        }
    }

    /// Ends every lease, and the member, as the group has gone on without it. During a revoke
    /// librdkafka does not report that, and its idea of the assignment is not to be trusted again.
    pub fn drop_out(&self) {
        self.standing().spend_in(Duration::ZERO);
        self.tell(Event::Settled(false));
        self.holdings().iter().for_each(|holding| self.lose(holding.lease));
    }

    /// Hands over whatever a spent member still holds.
    pub fn retire(&self, member: &Member) {
        tracing::info!("joining the group afresh, to be sure of this host's share");
        self.tell(Event::Settled(false));
        self.revoke(member, |_| true);
    }

    fn lose(&self, lease: Lease) {
        self.tell(Event::Lost { lease });
        self.give_up(lease);
    }

    pub fn holdings(&self) -> Vec<Arc<Holding>> {
        self.lock().clone()
    }

    pub fn find(&self, lease: Lease) -> Option<Arc<Holding>> {
        self.lock().iter().find(|holding| holding.lease == lease).cloned()
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// Sleeps until the count of changes is no longer `seen`, or for `limit`.
    pub fn await_change(&self, seen: u64, limit: Duration) {
        drop(self.changed.wait_timeout_while(self.lock(), limit, |_| self.changes() == seen));
    }

    pub fn set_flow(&self, lease: Lease, open: bool) {
        self.change(|holdings| {
            if let Some(holding) = holdings.iter().find(|holding| holding.lease == lease) {
                holding.open.store(open, Ordering::Relaxed);
            }
        });
    }

    pub fn give_up(&self, lease: Lease) {
        self.change(|holdings| holdings.retain(|holding| holding.lease != lease));
    }

    pub fn stop(&self) {
        self.change(|_| self.stopped.store(true, Ordering::Relaxed));
    }

    pub fn await_stop(&self, limit: Duration) {
        drop(self.changed.wait_timeout_while(self.lock(), limit, |_| !self.is_stopped()));
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Holding>>> {
        self.holdings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Holding>>)) {
        let mut holdings = self.lock();
        change(&mut holdings);
        self.changes.fetch_add(1, Ordering::Release);
        self.changed.notify_all();
    }

    fn assign(&self, member: &Member, list: &TopicPartitionList) {
        // A pause outlives its assignment. This fails only for a partition never paused.
        let _ = member.resume(list);
        let id = Identity::of(member).id;
        let mut siblings = foldhash::HashMap::default();
        for element in list.elements() {
            let partition = Partition::new(element.topic(), element.partition() as u32);
            let count = siblings.entry(partition.source.clone());
            let count = *count.or_insert_with(|| count_partitions(member, &partition.source));
            let lease = Lease(NEXT_LEASE.fetch_add(1, Ordering::Relaxed));
            let siblings = count.max(partition.index + 1);
            // The engine must hear before a restore can begin, yet a host that is stopping answers
            // at once with a last checkpoint, which the writer must not take for a stale one.
            let _committing = self.committing.lock();
            self.tell(Event::Assigned { lease, partition: Arc::clone(&partition), siblings });
            let (saved, splitter) = Default::default();
            let holding = Holding {
                lease,
                partition,
                member: id.clone(),
                saved,
                open: true.into(),
                splitter,
            };
            self.change(|holdings| holdings.push(Arc::new(holding)));
        }
        self.tell(Event::Settled(true));
    }

    /// Returns only when nothing more will be committed for the partitions.
    fn revoke(&self, member: &Member, revoked: impl Fn(&Partition) -> bool) {
        let leaving = || {
            let holdings = self.holdings().into_iter();
            holdings.filter(|holding| revoked(&holding.partition)).map(|holding| holding.lease)
        };
        let lost = member.assignment_lost();
        let eager = matches!(member.rebalance_protocol(), RebalanceProtocol::Eager);
        if lost || eager {
            self.tell(Event::Settled(false));
        }
        if !lost {
            self.enter(Round::Revoking(Identity::of(member)));
            leaving().for_each(|lease| self.tell(Event::Revoking { lease }));
            drop(self.changed.wait_timeout_while(self.lock(), self.patience, |holdings| {
                !self.is_stopped() && holdings.iter().any(|holding| revoked(&holding.partition))
            }));
        }
        leaving().for_each(|lease| self.lose(lease));
        drop(self.committing.lock());
        let began = self.standing().revoking().filter(|_| !eager);
        self.enter(began.map_or_else(|| Round::Joining(Instant::now()), Round::Revoked));
    }
}

/// 0 if Kafka does not say, which makes a later redrive ask for `--force`.
fn count_partitions(member: &Member, topic: &str) -> u32 {
    let metadata = member.fetch_metadata(Some(topic), TIMEOUT).ok();
    let topic = metadata.as_ref().and_then(|metadata| metadata.topics().first());
    topic.map_or(0, |topic| topic.partitions().len() as u32)
}

impl ClientContext for Group {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        // The newer protocol sends an assignment once, and a heartbeat that times out may hold one.
        if facility == "REQTMOUT" && !self.classic {
            self.standing().spend_in(CALM);
        }
        self.reporter.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(error, reason);
    }
}

impl ConsumerContext for Group {
    fn pre_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(list) => {
                if let Some(queue) = self.queue.get().and_then(Weak::upgrade) {
                    list.elements().iter().for_each(|it| queue.attach(it.topic(), it.partition()));
                }
                if let Err(error) = self.phantoms.place(list) {
                    tracing::warn!(error = format!("{error:#}"), "cannot get the group's offsets");
                    self.standing().spend_in(CALM);
                }
            }
            Rebalance::Revoke(list) => self.revoke(member, |partition| {
                list.find_partition(&partition.source, partition.index as i32).is_some()
            }),
            Rebalance::Error(_) => self.revoke(member, |_| true),
        }
    }

    fn post_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(list) = rebalance else { return };
        if let Round::Revoked(then) = self.enter(Round::Assigned(Instant::now()))
            && then != Identity::of(member)
        {
            self.drop_out();
        }
        if !self.is_stopped() && !self.standing().is_spent() {
            self.assign(member, list);
        }
    }
}
