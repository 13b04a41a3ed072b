//! Which partitions this host owns, as the rebalance callbacks say and every thread needs to know.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use rdkafka::bindings::{rd_kafka_mem_free, rd_kafka_memberid};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{
    BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata, Rebalance, RebalanceProtocol,
};
use rdkafka::error::KafkaError;
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::mpsc;

use super::client::{Reporter, TIMEOUT};
use super::fetched::Queue;
use super::pieces::Splitter;
use crate::broker::Event;
use crate::ledger::Lease;
use crate::model::Partition;

/// How long after a timeout, with none since, the group is taken to be in working order again.
const CALM: Duration = Duration::from_secs(5);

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
    /// Since when commits have been tried with none succeeding.
    unanswered: Mutex<Option<Instant>>,
    /// When to leave the group and join it again, which settles what this host owns.
    rejoin: Mutex<Option<Instant>>,
    classic: bool,
    /// The generation in which the revoke under way began. If a source gains partitions meanwhile,
    /// librdkafka joins the next one at once, in which others may own what is being revoked.
    revoking: Mutex<Option<Arc<ConsumerGroupMetadata>>>,
    next_lease: AtomicU64,
    stopped: AtomicBool,
    /// How long a revoke waits for the last checkpoint.
    patience: Duration,
    events: mpsc::WeakSender<Event>,
    queue: OnceLock<Weak<Queue<Self>>>,
    reporter: Reporter,
}

impl Group {
    pub fn new(events: &mpsc::Sender<Event>, drain_timeout: Duration, classic: bool) -> Self {
        Self {
            holdings: Mutex::default(),
            changes: AtomicU64::new(0),
            changed: Condvar::new(),
            committing: Mutex::default(),
            unanswered: Mutex::default(),
            rejoin: Mutex::default(),
            classic,
            revoking: Mutex::default(),
            next_lease: AtomicU64::new(1),
            stopped: AtomicBool::new(false),
            patience: drain_timeout + 2 * TIMEOUT,
            events: events.downgrade(),
            queue: OnceLock::new(),
            reporter: Reporter::default(),
        }
    }

    /// Has every partition that is assigned from now on deliver to `queue`.
    pub fn fetch_into(&self, queue: &Arc<Queue<Self>>) {
        self.queue.get_or_init(|| Arc::downgrade(queue));
    }

    /// Once the engine has gone, nobody is left to tell.
    pub fn tell(&self, event: Event) {
        if let Some(events) = self.events.upgrade() {
            let _ = events.blocking_send(event);
        }
    }

    pub fn unanswered(&self) -> MutexGuard<'_, Option<Instant>> {
        self.unanswered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rejoin(&self) -> MutexGuard<'_, Option<Instant>> {
        self.rejoin.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn revoking(&self) -> MutexGuard<'_, Option<Arc<ConsumerGroupMetadata>>> {
        self.revoking.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends every lease, as the group no longer knows this member. During a revoke librdkafka does
    /// not report that, and goes on to join under a new id with the rest of its partitions.
    pub fn drop_out(&self) {
        self.tell(Event::Settled(false));
        self.holdings().iter().for_each(|holding| self.lose(holding.lease));
        *self.rejoin() = Some(Instant::now());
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
        let id = id_of(member);
        let mut siblings = foldhash::HashMap::default();
        for element in list.elements() {
            let partition = Partition::new(element.topic(), element.partition() as u32);
            let count = siblings.entry(partition.source.clone());
            let count = *count.or_insert_with(|| count_partitions(member, &partition.source));
            let lease = Lease(self.next_lease.fetch_add(1, Ordering::Relaxed));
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
        if lost || matches!(member.rebalance_protocol(), RebalanceProtocol::Eager) {
            self.tell(Event::Settled(false));
        }
        if !lost {
            *self.revoking() = member.group_metadata().filter(|_| self.classic).map(Arc::new);
            leaving().for_each(|lease| self.tell(Event::Revoking { lease }));
            drop(self.changed.wait_timeout_while(self.lock(), self.patience, |holdings| {
                !self.is_stopped() && holdings.iter().any(|holding| revoked(&holding.partition))
            }));
        }
        leaving().for_each(|lease| self.lose(lease));
        drop(self.committing.lock());
        *self.revoking() = None;
    }
}

/// Empty while the host is no member. The crate does not offer it.
pub(super) fn id_of(member: &Member) -> Vec<u8> {
    let client = member.client().native_ptr();
    // SAFETY: the id is null, or a C string that is ours to free.
    unsafe {
        let id = rd_kafka_memberid(client);
        let bytes = id.as_ref().map(|id| CStr::from_ptr(id).to_bytes().to_vec());
        rd_kafka_mem_free(client, id.cast());
        bytes.unwrap_or_default()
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
            let (now, mut rejoin) = (Instant::now(), self.rejoin());
            *rejoin = rejoin.filter(|due| *due <= now).or(Some(now + CALM));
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
            }
            Rebalance::Revoke(list) => self.revoke(member, |partition| {
                list.find_partition(&partition.source, partition.index as i32).is_some()
            }),
            Rebalance::Error(_) => self.revoke(member, |_| true),
        }
    }

    fn post_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(list) = rebalance
            && !self.is_stopped()
        {
            self.assign(member, list);
        }
    }
}
