//! Polls the source topics, and hands their records to the engine in batches.
//!
//! Pausing a partition throws away what was prefetched, so back-pressure is first a wait, and a
//! pause only when it lasts. The poll itself never stops for long: rebalances arrive through it.

use std::collections::VecDeque;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::bindings::rd_kafka_get_watermark_offsets;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::admin::list;
use super::group::{Holding, Member};
use super::{headers, ledger};
use crate::broker::Intake;
use crate::model::{Message, Packer, Partition, Parts};

const BATCH: usize = 512;
const BATCH_BYTES: usize = 256 << 10;
const POLL: Duration = Duration::from_millis(100);
/// How long a partition that the engine has closed may take to reopen before it is paused.
const LINGER: Duration = Duration::from_millis(30);
/// While the engine is busy, each poll adds a record to the backlog; past this, all are paused.
const BACKLOG: usize = 4 * BATCH;
const BACKLOG_BYTES: usize = 16 << 20;

pub(super) struct Poller {
    member: Arc<Member>,
    intake: mpsc::Sender<Intake>,
    packer: Packer,
    feeds: Vec<Feed>,
    seen_changes: u64,
    /// What the engine has yet to take, and how much has gone in since it was last empty.
    backlog: VecDeque<Intake>,
    backlog_size: (usize, usize),
    stalled: bool,
    next_end_check: Instant,
}

struct Feed {
    holding: Arc<Holding>,
    paused: bool,
    /// An end-of-partition event, which names no topic, may have been about this one.
    may_have_ended: bool,
}

impl Poller {
    pub fn new(member: Arc<Member>, intake: mpsc::Sender<Intake>) -> Self {
        Self {
            member,
            intake,
            packer: Packer::default(),
            feeds: Vec::new(),
            seen_changes: 0,
            backlog: VecDeque::new(),
            backlog_size: (0, 0),
            stalled: false,
            next_end_check: Instant::now(),
        }
    }

    pub fn run(mut self, topics: &[String]) -> Result<()> {
        self.member.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        let member = Arc::clone(&self.member);
        while !member.context().is_stopped() {
            self.hand_over();
            self.regulate()?;
            let (wait, most) =
                if self.backlog.is_empty() { (POLL, BATCH) } else { (Duration::ZERO, 1) };
            self.fill(&member, wait, most)?;
        }
        Ok(())
    }

    /// Polls until there is a batch, or nothing more for now.
    fn fill(&mut self, member: &Member, mut wait: Duration, most: usize) -> Result<()> {
        let bytes_before = self.backlog_size.1;
        // The feed of the last record, by librdkafka's handle for its topic.
        let mut last = None;
        for _ in 0..most {
            let polled = member.poll(std::mem::take(&mut wait));
            if self.refresh() {
                last = None;
            }
            match polled {
                Some(Ok(record)) => {
                    let origin = (record.topic_ptr(), record.partition());
                    if last.is_none_or(|(known, _)| known != origin) {
                        last = self.feed_of(&record).map(|feed| (origin, feed));
                    }
                    // Without a feed, the lease has ended and the next owner reads the record.
                    if let Some((_, feed)) = last {
                        self.push(feed, &record);
                    }
                    if self.backlog_size.1 - bytes_before >= BATCH_BYTES {
                        break;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(index))) => {
                    for feed in &mut self.feeds {
                        feed.may_have_ended |= feed.holding.partition.index == index as u32;
                    }
                }
                Some(Err(error)) if ledger::is_fatal(&error) => {
                    return Err(error).context("cannot go on reading the source");
                }
                // The context has logged it, and librdkafka tries again.
                Some(Err(_)) | None => break,
            }
        }
        self.report_ends()
    }

    fn feed_of(&self, record: &BorrowedMessage<'_>) -> Option<usize> {
        let (topic, index) = (record.topic(), record.partition() as u32);
        let mut partitions = self.feeds.iter().map(|feed| &feed.holding.partition);
        partitions.position(|partition| partition.index == index && partition.source == topic)
    }

    fn push(&mut self, feed: usize, record: &BorrowedMessage<'_>) {
        let feed = &mut self.feeds[feed];
        feed.may_have_ended = false;
        let message = pack(&mut self.packer, &feed.holding.partition, record);
        self.backlog_size = (self.backlog_size.0 + 1, self.backlog_size.1 + message.size());
        let lease = feed.holding.lease;
        match self.backlog.back_mut() {
            Some(Intake::Messages { lease: open, messages, .. }) if *open == lease => {
                messages.push(message);
            }
            _ => {
                let messages = vec![message];
                self.backlog.push_back(Intake::Messages { lease, messages, redelivered: false });
            }
        }
    }

    /// Gives the engine the backlog, waiting for it no longer than one poll would.
    fn hand_over(&mut self) {
        while !self.backlog.is_empty() {
            let permit = self.intake.try_reserve().ok().or_else(|| {
                let waiting = tokio::time::timeout(POLL, self.intake.reserve());
                Handle::current().block_on(waiting).ok()?.ok()
            });
            let Some(permit) = permit else { return };
            permit.send(self.backlog.pop_front().expect("it is not empty"));
        }
        self.backlog_size = (0, 0);
    }

    /// Follows the holdings, and says whether they may have changed.
    fn refresh(&mut self) -> bool {
        let group = self.member.context();
        let changes = group.changes();
        if std::mem::replace(&mut self.seen_changes, changes) == changes {
            return false;
        }
        let holdings = group.holdings();
        let mut before = std::mem::take(&mut self.feeds).into_iter();
        // Both are in the order of their leases, and new leases come last.
        let feed = |holding: Arc<Holding>| {
            let known = before.find(|feed| feed.holding.lease == holding.lease);
            known.unwrap_or(Feed { holding, paused: false, may_have_ended: false })
        };
        self.feeds = holdings.into_iter().map(feed).collect();
        true
    }

    /// Pauses and resumes partitions to match what the engine can take.
    fn regulate(&mut self) -> Result<()> {
        let (count, bytes) = self.backlog_size;
        self.stalled = count > BACKLOG || bytes > BACKLOG_BYTES;
        self.refresh();
        let closed = |feed: &Feed| !feed.holding.open.load(Ordering::Relaxed);
        let mut deadline = None;
        while self.feeds.iter().any(|feed| closed(feed) && !feed.paused) {
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + LINGER);
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            self.member.context().await_change(self.seen_changes, left);
            self.refresh();
        }
        for feed in &mut self.feeds {
            let pause = self.stalled || closed(feed);
            if std::mem::replace(&mut feed.paused, pause) != pause {
                let partition = &feed.holding.partition;
                let one = list(&partition.source, &[partition.index], Offset::Invalid);
                if pause { self.member.pause(&one) } else { self.member.resume(&one) }?;
            }
        }
        Ok(())
    }

    /// Tells the engine of partitions that are read to their end, transaction markers included.
    fn report_ends(&mut self) -> Result<()> {
        if !self.feeds.iter().any(|feed| feed.may_have_ended)
            || Instant::now() < self.next_end_check
        {
            return Ok(());
        }
        self.next_end_check = Instant::now() + POLL / 2;
        let positions = self.member.position()?;
        for feed in self.feeds.iter_mut().filter(|feed| feed.may_have_ended) {
            let Holding { lease, partition, start, .. } = &*feed.holding;
            let position = positions.find_partition(&partition.source, partition.index as i32);
            let next = position.and_then(|found| u64::try_from(found.offset().to_raw()?).ok());
            let reached = next.or(start.get().copied());
            if known_end(&self.member, partition).is_some_and(|end| reached >= Some(end)) {
                feed.may_have_ended = false;
                self.backlog.push_back(Intake::CaughtUp { lease: *lease, next });
            }
        }
        Ok(())
    }
}

pub(super) fn pack(
    packer: &mut Packer,
    partition: &Arc<Partition>,
    record: &BorrowedMessage<'_>,
) -> Message {
    let timestamp = record.timestamp().to_millis().and_then(|at| u64::try_from(at).ok());
    let parts = Parts {
        offset: record.offset() as u64,
        timestamp: timestamp.unwrap_or(0),
        key: record.key(),
        body: record.payload(),
        ..Parts::default()
    };
    packer.pack(partition, parts, headers::read(record))
}

/// The partition's end as of the latest fetch. The crate offers only the call that asks the broker.
fn known_end(member: &Member, partition: &Partition) -> Option<u64> {
    let topic = CString::new(&*partition.source).ok()?;
    let (client, mut low, mut high) = (member.client().native_ptr(), -1, -1);
    // SAFETY: the client and the name outlive the call, which only writes the two numbers.
    unsafe {
        rd_kafka_get_watermark_offsets(
            client,
            topic.as_ptr(),
            partition.index as i32,
            &mut low,
            &mut high,
        );
    }
    u64::try_from(high).ok()
}
