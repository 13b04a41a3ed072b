//! Polls the source topics, and hands their records to the engine in batches.
//!
//! Pausing a partition throws away what was prefetched, so back-pressure is first a wait, and a
//! pause only when it lasts. The poll itself never stops for long: rebalances arrive through it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Offset};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::admin::list;
use super::client::{TIMEOUT, is_damage, is_denied};
use super::feed::{Feed, Flow, Turns};
use super::fetched::{Fetched, Queue};
use super::group::{Group, Holding, Member};
use super::{events, ledger};
use crate::broker::{Event, Intake};
use crate::ledger::Lease;
use crate::model::{Message, Packer, Partition};

const BATCH: usize = 512;
const BATCH_BYTES: usize = 256 << 10;
const POLL: Duration = Duration::from_millis(100);
/// How long a partition that the engine has closed may take to reopen before it is paused.
const LINGER: Duration = Duration::from_millis(30);
/// The same while a checkpoint is being written, as the next one usually reopens the partition.
const LINGER_FOR_COMMIT: Duration = Duration::from_millis(500);
/// How long to wait before asking again for a `group.instance.id` that is taken.
const TAKEN: Duration = Duration::from_secs(1);

pub(super) struct Poller {
    member: Arc<Member>,
    intake: mpsc::Sender<Intake>,
    packer: Packer,
    feeds: Vec<Feed>,
    turns: Turns,
    seen_changes: u64,
    batches: u64,
    /// What the engine has yet to take, and the bytes in the last of it.
    backlog: VecDeque<Intake>,
    bytes: usize,
}

impl Poller {
    pub fn new(member: Arc<Member>, intake: mpsc::Sender<Intake>) -> Self {
        let (packer, feeds, backlog) = Default::default();
        let turns = Turns::new();
        Self {
            member,
            intake,
            packer,
            feeds,
            turns,
            seen_changes: 0,
            batches: 0,
            backlog,
            bytes: 0,
        }
    }

    /// Ends when the host stops, or the member is spent.
    pub fn run(mut self, topics: &[String]) -> Result<()> {
        let queue = Arc::new(Queue::new(Arc::clone(&self.member))?);
        self.member.context().fetch_into(&queue);
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        self.member.subscribe(&topics)?;
        while !self.member.context().is_stopped() {
            self.serve_events()?;
            if self.member.context().standing().is_spent() {
                self.member.context().retire(&self.member);
                if let Some((reason, pause)) = self.refusal() {
                    tracing::warn!("{reason}");
                    self.member.context().await_stop(pause);
                }
                break;
            }
            self.regulate()?;
            if self.backlog.is_empty() && !self.feeds.is_empty() {
                self.fill(&queue)?;
            }
            self.hand_over();
        }
        Ok(())
    }

    fn serve_events(&self) -> Result<()> {
        let wait = if self.feeds.is_empty() { POLL } else { Duration::ZERO };
        // The context logs each error, and librdkafka tries again.
        events::serve(&self.member, wait, |polled| {
            let error = polled.err().context("a record came by another queue, so maybe early")?;
            // After the second, librdkafka has left the group, maybe in the middle of a revoke.
            if self.refusal().is_some() || error.rdkafka_error_code() == Some(Code::PollExceeded) {
                self.member.context().drop_out();
            } else if ledger::is_fatal(&error) {
                return Err(error).context("cannot go on reading the source");
            }
            Ok(())
        })
    }

    /// What has ended this member and may pass, with how long the next one should wait.
    fn refusal(&self) -> Option<(&'static str, Duration)> {
        match self.member.client().fatal_error()?.0 {
            // This host's last member keeps a static id until it has left, or timed out.
            Code::UnreleasedInstanceId => {
                Some(("waiting for another member to release group.instance.id", TAKEN))
            }
            // To join a coordinator that answers before it has loaded is to find no offsets.
            Code::GroupIdNotFound => {
                Some(("the group is gone: waiting in case its coordinator is loading it", TIMEOUT))
            }
            _ => None,
        }
    }

    fn fill(&mut self, queue: &Queue<Group>) -> Result<()> {
        let (mut last, mut outcome, mut bytes) = (None, Ok(()), 0);
        self.batches += 1;
        let count = queue.take::<BATCH>(POLL, |record| {
            if last.as_ref().is_none_or(|(origin, _)| *origin != record.origin()) {
                let feed = self.feeds.iter().position(|it| record.is_from(&it.holding.partition));
                // A copy for each batch keeps the engine's thread and this one off one reference count.
                let own =
                    |feed: usize| Partition::clone(&self.feeds[feed].holding.partition).into();
                last = Some((record.origin(), feed.map(|feed| (feed, own(feed)))));
            }
            // Without a feed, the lease has ended and the next owner reads the record.
            let Some((_, Some((feed, ref partition)))) = last else { return };
            match record.code() {
                _ if self.feeds[feed].damaged => {}
                None => {
                    let message = record.pack(&mut self.packer, partition);
                    bytes += message.size();
                    self.turns.serve(&mut self.feeds[feed]);
                    if self.feeds[feed].position.is_new(self.batches, &message) {
                        self.push(self.feeds[feed].holding.lease, message);
                    }
                }
                code if is_denied(code) => outcome = Err(anyhow!(record.reason())),
                Some(code) => self.hear(feed, code, record),
            }
        });
        for Feed { holding, position, .. } in &mut self.feeds {
            if let Some(next) = position.correction() {
                let (Partition { source, index }, next) = (&*holding.partition, next as i64);
                // It is refused only for a partition that is being given up.
                let _ = self.member.seek(source, *index as i32, Offset::Offset(next), TIMEOUT);
            }
        }
        let flow = match count {
            0 => Flow::Dry,
            _ if count == BATCH || bytes >= BATCH_BYTES => Flow::Full,
            _ => Flow::Partial,
        };
        self.turns.review(&mut self.feeds, flow, |partition| queue.known_end(partition));
        outcome.context("cannot go on reading the source")
    }

    fn push(&mut self, lease: Lease, message: Message) {
        self.bytes += message.size();
        match self.backlog.back_mut() {
            Some(Intake::Messages { lease: open, messages, .. })
                if *open == lease && self.bytes < BATCH_BYTES =>
            {
                messages.push(message);
            }
            _ => {
                self.bytes = message.size();
                let messages = vec![message];
                self.backlog.push_back(Intake::Messages { lease, messages, redelivered: false });
            }
        }
    }

    fn hear(&mut self, feed: usize, code: Code, news: Fetched<'_>) {
        let (group, lease) = (self.member.context(), self.feeds[feed].holding.lease);
        if code == Code::PartitionEOF {
            self.feeds[feed].position.reach(news.offset());
            self.backlog.push_back(Intake::CaughtUp { lease, next: Some(news.offset()) });
        } else if is_damage(Some(code)) {
            self.feeds[feed].damaged = true;
            let reason = format!("a batch of the source cannot be read: {}", news.reason());
            group.tell(Event::Broken { lease, reason });
        } else {
            group.error(KafkaError::MessageConsumption(code), &news.reason());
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
    }

    /// Follows the holdings.
    fn refresh(&mut self) {
        let group = self.member.context();
        let changes = group.changes();
        if std::mem::replace(&mut self.seen_changes, changes) == changes {
            return;
        }
        let mut before = std::mem::take(&mut self.feeds).into_iter();
        // Both are in the order of their leases, and new leases come last.
        let feed = |holding: Arc<Holding>| {
            let known = before.find(|feed| feed.holding.lease == holding.lease);
            known.unwrap_or_else(|| Feed::new(holding))
        };
        self.feeds = group.holdings().into_iter().map(feed).collect();
    }

    /// Pauses and resumes partitions to match what the engine can take.
    fn regulate(&mut self) -> Result<()> {
        self.refresh();
        let mut since = None;
        while self.feeds.iter().any(|feed| feed.is_closed() && !feed.paused) {
            let (group, since) = (self.member.context(), since.get_or_insert_with(Instant::now));
            let committing = group.standing().unanswered.is_some();
            let most = if committing { LINGER_FOR_COMMIT } else { LINGER };
            if since.elapsed() >= most {
                break;
            }
            group.await_change(self.seen_changes, LINGER);
            self.refresh();
        }
        for feed in &mut self.feeds {
            let pause = feed.is_closed() || feed.resting;
            if std::mem::replace(&mut feed.paused, pause) != pause {
                let partition = &feed.holding.partition;
                let one = list(&partition.source, &[partition.index], Offset::Invalid);
                if pause { self.member.pause(&one) } else { self.member.resume(&one) }?;
            }
        }
        Ok(())
    }
}
