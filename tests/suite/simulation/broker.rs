//! A broker of either kind, as bad as its contract allows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use retake::internals::broker::{Event, Intake};
use retake::internals::ledger::{Checkpoint, Key, Lease, Record};
use retake::internals::model::{Millis, Partition};

use super::checker::facts::{Fact, HostId};
use super::host::Input;
use super::plan::{CHANNEL, Kind, Plan};
use super::witness::{self, Original};
use super::world::World;

/// One partition and its ledger.
pub struct Store {
    pub name: Arc<Partition>,
    /// Messages, with their offsets in a log.
    messages: Vec<(Original, u64)>,
    /// A log's next offset, and its committed one.
    end: u64,
    committed: u64,
    /// The first message that is not committed or acknowledged.
    unread: usize,
    /// A queue has handed out the messages before this one.
    seen: usize,
    /// The offset is to be moved back before the next owner starts.
    pub rewind: bool,
    /// Every record since the last compaction, and the latest for each key.
    log: Vec<Record>,
    pub live: BTreeMap<Key, Bytes>,
}

/// The broker's side of a lease.
pub struct Grant {
    pub host: HostId,
    pub partition: usize,
    name: Arc<Partition>,
    restored: bool,
    open: bool,
    caught_up: bool,
    /// The next message to send, and in a queue the offset of the first unacknowledged one.
    next: usize,
    first_offset: u64,
    saving: Option<Checkpoint>,
}

impl Store {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let store = |(index, source)| Self {
            name: Partition::new(format!("source-{source}"), index),
            messages: Vec::new(),
            end: 0,
            committed: 0,
            unread: 0,
            seen: 0,
            rewind: false,
            log: Vec::new(),
            live: BTreeMap::new(),
        };
        (0..).zip(&plan.sources).map(store).collect()
    }

    /// Whether no message or command is left in it.
    pub fn is_spent(&self) -> bool {
        let is_work = |(key, value): (&Key, &Bytes)| match key {
            Key::Entry(_) => true,
            Key::Command(_) => witness::receipt(value).is_none(),
            Key::Status => false,
        };
        self.unread == self.messages.len() && !self.live.iter().any(is_work)
    }

    pub fn compact(&mut self) {
        let mut live = self.live.clone();
        self.log.reverse();
        self.log.retain(|record| live.remove(&record.key).is_some());
        self.log.reverse();
    }

    fn write(&mut self, record: Record) {
        match &record.value {
            Some(value) => self.live.insert(record.key, value.clone()),
            None => self.live.remove(&record.key),
        };
        self.log.push(record);
    }
}

impl World {
    pub fn publish(&mut self, partition: usize, key: Option<u32>) {
        // Transaction markers and compaction leave holes.
        let hole = if self.one_in(5) { self.rng.u64(1..4) } else { 0 };
        let store = &mut self.stores[partition];
        let original = Original { position: store.messages.len(), key, at: self.now };
        store.messages.push((original, store.end));
        store.end += 1 + hole;
        self.note(Fact::Published { partition, line: self.plan.line(key) });
        if let Some(lease) = self.owner(partition) {
            self.fetch(self.grants[&lease].host);
        }
    }

    pub fn append(&mut self, partition: usize, record: Record) {
        self.stores[partition].write(record.clone());
        if let Some(lease) = self.owner(partition).filter(|lease| self.grants[lease].restored) {
            self.tell(lease, Event::Records { lease, records: vec![record] });
        }
    }

    pub fn owner(&self, partition: usize) -> Option<Lease> {
        self.grants.iter().find(|(_, grant)| grant.partition == partition).map(|(&lease, _)| lease)
    }

    pub fn leases_of(&self, host: HostId) -> Vec<Lease> {
        self.grants
            .iter()
            .filter(|(_, grant)| grant.host == host)
            .map(|(&lease, _)| lease)
            .collect()
    }

    pub fn revoke(&mut self, lease: Lease) {
        self.tell(lease, Event::Revoking { lease });
    }

    /// Ends a lease, with as much of its checkpoint as happens to land. The host hears of it
    /// within `unaware`, or before it is given another lease.
    pub fn depose(&mut self, lease: Lease, unaware: Millis) {
        if let Some(checkpoint) = self.grants.get_mut(&lease).and_then(|grant| grant.saving.take())
        {
            self.count("checkpoint in doubt");
            let steps = match self.plan.kind {
                Kind::Log => self.rng.bool().then_some(usize::MAX),
                Kind::Queue { .. } => Some(self.rng.usize(..checkpoint.records.len() + 4)),
            };
            steps.into_iter().for_each(|steps| self.land(&checkpoint, steps));
        }
        let Some(Grant { host, .. }) = self.grants.remove(&lease) else { return };
        self.note(Fact::Deposed { lease });
        self.host(host).deposed.push(lease);
        self.within(unaware, move |world| world.break_news(host));
        self.within(1_000, Self::balance);
    }

    fn break_news(&mut self, id: HostId) {
        let deposed = self.hosts.get_mut(&id).map(|host| std::mem::take(&mut host.deposed));
        for lease in deposed.into_iter().flatten() {
            self.send(id, Input::Event(Event::Lost { lease }));
        }
    }

    /// Gives each partition that has no owner to some host.
    pub fn balance(&mut self) {
        for partition in 0..self.stores.len() {
            let able = self.hosts.iter().filter(|(_, h)| !h.stopping && h.frozen_until <= self.now);
            let able: Vec<_> = able.map(|(&id, _)| id).collect();
            if let (None, Some(host)) = (self.owner(partition), self.rng.choice(able)) {
                self.assign(partition, host);
            }
        }
    }

    fn assign(&mut self, partition: usize, host: HostId) {
        self.break_news(host);
        let store = &mut self.stores[partition];
        if std::mem::take(&mut store.rewind) && store.unread > 0 {
            store.unread = self.rng.usize(..store.unread);
            store.committed = store.messages[store.unread].1;
            let unread = store.unread;
            self.count("rewind");
            self.note(Fact::Rewound { partition, unread });
        }
        let lease = Lease(self.serial());
        let store = &self.stores[partition];
        let name = Arc::new(Partition::clone(&store.name));
        let grant = Grant {
            host,
            partition,
            name: Arc::clone(&name),
            restored: false,
            open: self.plan.settings.pace.hold_limit.is_none(),
            caught_up: false,
            next: store.unread,
            first_offset: lease.0 << 24,
            saving: None,
        };
        self.grants.insert(lease, grant);
        self.note(Fact::Granted { lease, host, partition });
        let siblings = self.stores.len() as u32;
        self.tell(lease, Event::Assigned { lease, partition: name, siblings });
        self.within(300, move |world| world.restore(lease));
    }

    fn restore(&mut self, lease: Lease) {
        let Some(grant) = self.grants.get_mut(&lease) else { return };
        grant.restored = true;
        let store = &self.stores[grant.partition];
        let cut = if self.plan.kind == Kind::Log { store.committed } else { grant.first_offset };
        for records in store.log.clone().chunks(self.rng.usize(5..50)) {
            self.tell(lease, Event::Records { lease, records: records.to_vec() });
        }
        self.tell(lease, Event::Restored { lease, cut });
    }

    fn tell(&mut self, lease: Lease, event: Event) {
        if let Some(grant) = self.grants.get(&lease) {
            self.send(grant.host, Input::Event(event));
        }
    }

    pub fn set_flow(&mut self, lease: Lease, open: bool) {
        let returned = self.rng.usize(..3);
        let Some(grant) = self.grants.get_mut(&lease) else { return };
        grant.open = open;
        if !open {
            // A queue takes back what it had sent ahead.
            let store = &mut self.stores[grant.partition];
            store.seen = store.seen.max(grant.next + returned).min(store.messages.len());
            self.count("flow closed");
        }
    }

    /// Sends a host the next batch of each of its partitions, while its channel has room.
    pub fn fetch(&mut self, id: HostId) {
        let mut leases = self.leases_of(id);
        self.rng.shuffle(&mut leases);
        let mut leases = VecDeque::from(leases);
        while self.host(id).intake.len() < CHANNEL
            && let Some(lease) = leases.pop_front()
        {
            let Some(intake) = self.next_intake(lease) else { continue };
            let at = self.now + self.rng.u64(..3);
            self.host(id).intake.push_back(intake);
            self.host(id).nudge(at);
        }
    }

    fn next_intake(&mut self, lease: Lease) -> Option<Intake> {
        let grant = self.grants.get_mut(&lease).filter(|grant| grant.open)?;
        let (store, is_log) = (&mut self.stores[grant.partition], self.plan.kind == Kind::Log);
        let (from, mut to) = (grant.next, store.messages.len());
        if from == to {
            let next = is_log.then_some(store.end);
            let news = !std::mem::replace(&mut grant.caught_up, true);
            return news.then_some(Intake::CaughtUp { lease, next });
        }
        to = to.min(from + self.rng.usize(1..=self.plan.batch));
        let redelivered = !is_log && from < store.seen;
        if let Kind::Queue { prefetch } = self.plan.kind {
            to = to.min(store.unread + prefetch).min(if redelivered { store.seen } else { to });
            if to <= from || !grant.restored {
                return None;
            }
        }
        (grant.next, grant.caught_up, store.seen) = (to, false, store.seen.max(to));
        let messages = store.messages[from..to].iter().map(|&(original, offset)| {
            let in_queue = grant.first_offset + (original.position - store.unread) as u64;
            let delivery = lease.0 * 1_000_000 + original.position as u64;
            let marks = (delivery, if is_log { offset } else { in_queue });
            original.deliver(&grant.name, marks, &self.plan.settings.key)
        });
        Some(Intake::Messages { lease, messages: messages.collect(), redelivered })
    }

    /// A checkpoint of a lease that has ended is fenced off.
    pub fn save(&mut self, checkpoint: Checkpoint) {
        let lease = checkpoint.lease;
        let Some(grant) = self.grants.get_mut(&lease) else { return self.count("fenced") };
        let removes = checkpoint.records.iter().filter(|record| record.value.is_none()).count();
        let is_mixed = removes > 0 && checkpoint.records.len() > removes + 1;
        grant.saving = Some(checkpoint);
        if is_mixed && self.tears > 0 {
            self.tears -= 1;
            self.count("torn checkpoint");
            return self.after(1, move |world| world.depose(lease, 0));
        }
        let limit = if self.one_in(10) { 800 } else { 30 };
        let delay = self.stalled_until.saturating_sub(self.now) + self.rng.u64(1..limit);
        self.after(delay, move |world| {
            let grant = world.grants.get_mut(&lease);
            let Some(checkpoint) = grant.and_then(|grant| grant.saving.take()) else { return };
            world.land(&checkpoint, usize::MAX);
            world.tell(lease, Event::Saved { lease });
            if checkpoint.last {
                world.count("handover");
                world.grants.remove(&lease);
                world.within(100, Self::balance);
            }
        });
    }

    /// Makes the first `steps` of a checkpoint durable. In a log they are all one step.
    fn land(&mut self, checkpoint: &Checkpoint, steps: usize) {
        let grant = self.grants.get_mut(&checkpoint.lease).expect("it is the owner");
        let (partition, mut facts) = (grant.partition, Vec::new());
        let store = &mut self.stores[partition];
        let records = &checkpoint.records[..steps.min(checkpoint.records.len())];
        let changes = records.iter().filter_map(|record| witness::change(&store.name, record));
        let changes: Vec<_> = changes.collect();
        records.iter().for_each(|record| store.write(record.clone()));
        if self.plan.kind == Kind::Log {
            store.committed = checkpoint.cut.unwrap_or(store.committed);
            store.unread = store.messages.partition_point(|&(_, offset)| offset < store.committed);
            facts.push((changes, store.unread));
        } else {
            facts.extend(changes.into_iter().map(|change| (vec![change], store.unread)));
            let acks = checkpoint.cut.map_or(0, |cut| cut - grant.first_offset) as usize;
            let acks = acks.min(steps - records.len());
            (store.unread, grant.first_offset) =
                (store.unread + acks, grant.first_offset + acks as u64);
            facts.push((Vec::new(), store.unread));
        }
        for (changes, unread) in facts {
            self.note(Fact::Landed { partition, changes, unread });
        }
    }
}
