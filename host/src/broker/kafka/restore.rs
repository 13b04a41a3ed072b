//! Restores the ledgers of one source's partitions as they are assigned, then follows them for
//! commands.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};
use tokio::runtime::Handle;
use tracing::{error, warn};

use super::admin::{Admin, bounds, list, offsets_in};
use super::client::{Clients, code_of, is_denied};
use super::group::{Group, Holding};
use super::ledger::{self, BATCH, BATCH_BYTES, Item, Reader};
use super::pieces::{Joiner, Name};
use super::voucher::Voucher;
use super::waiting::Waiting;
use super::{Kafka, hanging};
use crate::broker::Event;
use crate::ledger::{Key, Record};

const POLL: Duration = Duration::from_millis(100);
/// How long to wait for the marker that follows a ledger's last record.
const MARKER: Duration = Duration::from_millis(1);
/// How long one try at starting a restore waits, while other partitions' records do.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("an earlier owner's transaction seems to be open")]
struct Open;

pub(super) struct Restorer {
    source: String,
    reader: Reader,
    clients: Arc<Clients>,
    admin: Arc<Admin>,
    group: Arc<Group>,
}

/// Partitions by index, and the assignments that have yet to be followed.
#[derive(Default)]
struct Work {
    followed: BTreeMap<u32, Followed>,
    assigned: BTreeMap<u32, Arc<Holding>>,
    waiting: Waiting,
    /// Those of `assigned` in which an abort has been tried.
    aborted: BTreeSet<u32>,
    /// Those with at most a marker left to read. Kafka reports an end only when a fetch has waited
    /// in vain, which would add that wait to each handover.
    ending: Vec<u32>,
}

struct Followed {
    holding: Arc<Holding>,
    /// A replica that lags can report an end before this one.
    end: u64,
    /// The offsets at which the source can be read.
    kept: RangeInclusive<u64>,
    committed: Option<u64>,
    /// The voucher that came with the committed offset.
    given: Option<Voucher>,
    /// The ledger's latest.
    stored: Option<Voucher>,
    restored: bool,
    joiner: Joiner,
    batch: Vec<Record>,
    bytes: usize,
}

impl Restorer {
    pub fn new(kafka: &Kafka, source: &str, group: Arc<Group>) -> Result<Self> {
        let reader = Reader::new(&kafka.clients.ledger_reader(), kafka.config.ledger_name(source))?;
        let (clients, admin) = (Arc::clone(&kafka.clients), Arc::clone(&kafka.admin));
        Ok(Self { source: source.to_owned(), reader, clients, admin, group })
    }

    pub fn run(self) -> Result<()> {
        let (mut work, mut seen_changes, mut next_try) = (Work::default(), 0, Instant::now());
        while !self.group.is_stopped() {
            if self.group.changes() != seen_changes {
                seen_changes = self.group.changes();
                self.reconcile(&mut work)?;
            }
            if !work.waiting.is_empty()
                && Instant::now() >= next_try
                && let Err(error) = self.begin(&mut work)
            {
                ensure!(!is_denied(code_of(&error)), error.context("cannot restore the ledger"));
                let (ledger, error) = (&self.reader.topic, format!("{error:#}"));
                warn!(ledger, error, "waiting to restore");
                next_try = Instant::now() + PATIENCE / 4;
            }
            let can_begin = !work.waiting.is_empty() && Instant::now() >= next_try;
            let wait = if work.ending.is_empty() { POLL } else { MARKER };
            match self.reader.next(if can_begin { Duration::ZERO } else { wait })? {
                Some(Item::Record(index, message)) => {
                    if let Some(followed) = work.followed.get_mut(&index) {
                        self.take(followed, &message);
                        if !followed.restored && message.offset() as u64 + 2 >= followed.end {
                            work.ending.push(index);
                        }
                    }
                }
                Some(Item::End(index)) => self.end_if_read(index, &mut work)?,
                None => {
                    while let Some(index) = work.ending.pop() {
                        self.end_if_read(index, &mut work)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn reconcile(&self, work: &mut Work) -> Result<()> {
        let mut holdings = self.group.holdings();
        holdings.retain(|holding| holding.partition.source == self.source);
        let ended = work.followed.extract_if(.., |_, followed| {
            holdings.iter().all(|holding| holding.lease != followed.holding.lease)
        });
        let ended: Vec<_> = ended.map(|(index, _)| index).collect();
        if !ended.is_empty() {
            self.reader.unfollow(&ended)?;
            work.ending.retain(|index| !ended.contains(index));
        }
        holdings.retain(|holding| !work.followed.contains_key(&holding.partition.index));
        work.assigned = holdings.into_iter().map(|held| (held.partition.index, held)).collect();
        work.aborted.retain(|index| work.assigned.contains_key(index));
        work.waiting.set(work.assigned.keys().copied());
        Ok(())
    }

    fn begin(&self, work: &mut Work) -> Result<()> {
        let Err(error) = self.follow(&work.waiting.next(), work) else {
            work.waiting.began();
            return Ok(());
        };
        let hanging = work.waiting.failed(error.is::<Open>(), Instant::now());
        if !hanging.is_empty() {
            work.aborted.extend(&hanging);
            hanging::end(&self.clients, &self.admin, &self.reader.topic, &hanging)?;
        }
        Err(error)
    }

    /// The order matters. Stable offsets mean that no earlier owner's checkpoint can still commit;
    /// only then does the ledger's end include all of them.
    fn follow(&self, indexes: &[u32], work: &mut Work) -> Result<()> {
        let (consumer, source) = (&self.reader.consumer, &*self.source);
        let needed = indexes.iter().max().map_or(0, |index| index + 1);
        (Handle::current().block_on(self.admin.grow(&self.reader.topic, needed)))
            .with_context(|| format!("cannot give it {needed} partitions"))?;
        let reply = self.offsets(indexes, indexes.iter().all(|it| work.aborted.contains(it)))?;
        let committed = offsets_in(&reply, source, indexes)?;
        let first = bounds(consumer, source, indexes, Offset::Beginning)?;
        let end = bounds(&*self.admin.probe, source, indexes, Offset::End)?;
        let settled = self.admin.settle(&self.reader.topic, indexes, PATIENCE)?;
        ensure!(settled, Open);
        let ledger_end = bounds(consumer, &self.reader.topic, indexes, Offset::End)?;
        self.reader.follow(indexes.iter().map(|&index| (index, Offset::Beginning)))?;

        for (at, index) in indexes.iter().enumerate() {
            let holding = work.assigned.remove(index).expect("only what is assigned waits");
            work.aborted.remove(index);
            let offset = reply.find_partition(source, indexes[at] as i32);
            let voucher = offset.and_then(|offset| Voucher::parse(offset.metadata().as_bytes()));
            let followed = Followed {
                holding,
                end: ledger_end[at],
                kept: first[at]..=end[at],
                committed: committed[at],
                given: voucher,
                stored: None,
                restored: false,
                joiner: Joiner::default(),
                batch: Vec::new(),
                bytes: 0,
            };
            work.followed.insert(*index, followed);
            work.ending.extend((ledger_end[at] == 0).then_some(index));
        }
        Ok(())
    }

    /// The stable offsets. If an abort has not brought them, the committed ones will do.
    fn offsets(&self, indexes: &[u32], aborted: bool) -> Result<TopicPartitionList> {
        let (source, phantoms) = (&*self.source, &self.group.phantoms);
        let wanted = || list(source, indexes, Offset::Invalid);
        // Asked for first, as an answer shows that no outage causes the wait below.
        let committed = aborted.then(|| {
            ensure!(self.admin.settle(&self.reader.topic, indexes, PATIENCE)?, Open);
            phantoms.look_past(wanted())
        });
        let committed = committed.transpose()?;
        let stable = self.reader.consumer.committed_offsets(wanted(), PATIENCE);
        // librdkafka asks again for as long as an offset is pending.
        let code = stable.as_ref().err().and_then(KafkaError::rdkafka_error_code);
        if !matches!(code, Some(Code::OperationTimedOut | Code::UnstableOffsetCommit)) {
            return Ok(stable?);
        }
        let committed = committed.ok_or(Open)?;
        warn!(source, ?indexes, "going on without an offset that Kafka keeps pending");
        if phantoms.meet() {
            self.group.standing().spend_in(Duration::ZERO);
        }
        Ok(committed)
    }

    fn take(&self, followed: &mut Followed, message: &BorrowedMessage<'_>) {
        match ledger::name_of(message) {
            // After the restore, entries are this host's own writes.
            Ok(Name::Whole(Key::Entry(_)) | Name::Piece { .. }) if followed.restored => {}
            Ok(Name::Voucher) => followed.stored = message.payload().and_then(Voucher::parse),
            Ok(name) => {
                followed.holding.splitter.note(name, message.payload().is_some());
                followed.batch.extend(followed.joiner.join(name, message.payload()));
                followed.bytes += message.payload_len();
                if followed.restored
                    || followed.batch.len() >= BATCH
                    || followed.bytes >= BATCH_BYTES
                {
                    self.flush(followed);
                }
            }
            Err(error) => {
                let offset = message.offset();
                let reason =
                    format!("offset {offset} of {} cannot be read: {error}", self.reader.topic);
                self.group.tell(Event::Broken { lease: followed.holding.lease, reason });
            }
        }
    }

    fn end_if_read(&self, index: u32, work: &mut Work) -> Result<()> {
        if let Some(followed) = work.followed.get_mut(&index).filter(|it| !it.restored) {
            // The offset after the last record or transaction marker that was read.
            let read = offsets_in(&self.reader.consumer.position()?, &self.reader.topic, &[index])?;
            if read[0].unwrap_or(0) >= followed.end {
                self.end(followed);
            }
        }
        Ok(())
    }

    fn end(&self, followed: &mut Followed) {
        followed.restored = true;
        self.flush(followed);
        if let Err(error) = std::mem::take(&mut followed.joiner).finish() {
            let reason = format!("{} cannot be read: {error}", self.reader.topic);
            self.group.tell(Event::Broken { lease: followed.holding.lease, reason });
        }
        let cut = followed.start();
        followed.holding.saved.store(cut, Ordering::Relaxed);
        self.group.tell(Event::Restored { lease: followed.holding.lease, cut });
    }

    fn flush(&self, followed: &mut Followed) {
        followed.bytes = 0;
        let records = std::mem::take(&mut followed.batch);
        self.group.tell(Event::Records { lease: followed.holding.lease, records });
    }
}

impl Followed {
    /// Where the source is read from, once the whole ledger has been.
    fn start(&self) -> u64 {
        let saved = match (&self.given, &self.stored) {
            (Some(given), Some(stored)) if given == stored => Some(stored.cut),
            _ => self.committed,
        };
        let start = saved.filter(|offset| self.kept.contains(offset)).unwrap_or(*self.kept.start());
        if let Some(committed) = saved.filter(|&offset| offset != start) {
            error!(
                partition = %self.holding.partition,
                committed,
                start,
                "the committed offset is no longer in the topic: unread messages were lost"
            );
        }
        start
    }
}
