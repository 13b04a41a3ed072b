//! What one owner has been told, and so where each of its messages must stand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use retake::internals::ledger::Lease;
use retake::internals::model::{Millis, Then};

use super::facts::{Delivery, HostId, Progress, Row, Sight, Terms, Wish};
use super::stream::Stream;
use super::{Verdict, require};

/// A lease, and the stream that learns what it finishes.
pub type Upstream<'a> = (Lease, &'a mut Stream);

#[derive(Default)]
pub struct Tenure {
    pub host: HostId,
    pub partition: usize,
    pub assigned: bool,
    pub restored: bool,
    pub broken: bool,
    /// Since when it has been asked to go.
    pub releasing: Option<Millis>,
    /// Checkpoints that must be saved before it can trust its lease again.
    pub doubts: u8,
    /// A checkpoint has been saved since the last poll.
    pub just_saved: bool,
    /// An operator's pause: as it stands, and as the checkpoints have left it.
    pub paused: bool,
    pub paused_in_ledger: bool,
    pub wishes: VecDeque<(u64, Wish)>,
    /// The letters that it knows to have been imported, and those that no checkpoint says so of.
    pub receipts: BTreeSet<u128>,
    pub unsaved_receipts: BTreeSet<u128>,

    /// Unfinished messages.
    pub items: BTreeMap<Delivery, Item>,
    /// Those that hold their place in a line.
    pub lines: BTreeMap<Line, BTreeSet<Delivery>>,
    pub halting: BTreeSet<Delivery>,
    supersedable: BTreeSet<(Line, Delivery)>,
    /// The position after the last that was delivered.
    pub read: usize,

    /// Deliveries that the cut has not passed, with their offset and time of arrival.
    pub uncut: VecDeque<(Delivery, u64, Millis)>,
    /// How many of those are unfinished.
    pub held: usize,
    pub cut: u64,
    /// The ledger as its checkpoints have left it, and the number of each delivery there.
    pub ledger: BTreeMap<u64, Row>,
    pub seqs: BTreeMap<Delivery, u64>,
    pub inherited: usize,
    /// What has changed since the last checkpoint.
    pub changed: BTreeSet<Delivery>,
    /// What the checkpoint that is under way writes.
    pub saving: Option<Vec<Row>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Line {
    Key(u32),
    Alone(Delivery),
}

#[derive(Debug)]
pub struct Item {
    pub sight: Sight,
    pub position: usize,
    pub line: Line,
    pub progress: Progress,
    /// What the ledger is known to hold of it.
    pub durable: Option<Progress>,
    pub below_cut: bool,
    pub redelivered: bool,
    pub running: bool,
    /// An operator has ended its wait.
    pub hastened: bool,
    /// The moment of its latest failure, if that was under this lease.
    pub failed: Option<u64>,
}

impl Item {
    fn new(sight: Sight, stream: &Stream) -> Self {
        let position = stream.positions[&sight.delivery];
        Self {
            sight,
            position,
            line: stream.line(position).map_or(Line::Alone(sight.delivery), Line::Key),
            progress: Progress::default(),
            durable: None,
            below_cut: false,
            redelivered: false,
            running: false,
            hastened: false,
            failed: None,
        }
    }

    /// A `then` lasts through a redrive, until the message finishes or dies anew.
    pub fn then(&self) -> Option<Then> {
        self.progress.death.as_ref().map(|death| death.then).or(self.progress.redriven_from)
    }

    pub fn steps_aside(&self) -> bool {
        self.progress.death.is_some()
            && matches!(self.then(), Some(Then::Continue | Then::Supersede))
    }

    pub fn is_due(&self, now: Millis) -> bool {
        self.hastened || self.progress.due <= Some(now)
    }

    pub fn is_death(&self, redrives: u32) -> bool {
        self.progress.death.is_some() && self.progress.redrives == redrives
    }
}

impl Tenure {
    pub fn restore(host: HostId, partition: usize, stream: &Stream) -> Self {
        let (ledger, read) = (stream.ledger.clone(), stream.unread);
        let inherited = ledger.len();
        let mut tenure = Self { host, partition, ledger, inherited, read, ..Self::default() };
        for (&seq, Row { sight, progress, .. }) in &stream.ledger {
            let (progress, durable) = (progress.clone(), Some(progress.clone()));
            tenure.put(Item { progress, durable, below_cut: true, ..Item::new(*sight, stream) });
            tenure.seqs.insert(sight.delivery, seq);
        }
        (tenure.paused, tenure.paused_in_ledger) = (stream.paused, stream.paused);
        tenure.receipts.clone_from(&stream.receipts);
        tenure.changed.clear();
        tenure
    }

    pub fn receive(&mut self, sight: Sight, at: (u64, Millis), redelivered: bool, stream: &Stream) {
        let item = Item { redelivered, ..Item::new(sight, stream) };
        self.read = item.position + 1;
        self.uncut.push_back((sight.delivery, at.0, at.1));
        self.put(item);
    }

    /// Says whether the letter is new. It is in no source, so only the ledger can hold it.
    pub fn adopt(&mut self, identity: u128, row: &Row, stream: &Stream) -> bool {
        let unknown = self.receipts.insert(identity);
        self.unsaved_receipts.extend(unknown.then_some(identity));
        let is_new = unknown && !self.items.contains_key(&row.sight.delivery);
        if is_new {
            let progress = row.progress.clone();
            self.put(Item { progress, below_cut: true, ..Item::new(row.sight, stream) });
        }
        is_new
    }

    pub fn put(&mut self, item: Item) {
        let delivery = item.sight.delivery;
        if !item.steps_aside() {
            self.lines.entry(item.line).or_default().insert(delivery);
        }
        match item.then() {
            Some(Then::Halt) => _ = self.halting.insert(delivery),
            Some(Then::Supersede) => _ = self.supersedable.insert((item.line, delivery)),
            _ => {}
        }
        self.held += usize::from(!item.below_cut);
        self.changed.insert(delivery);
        self.items.insert(delivery, item);
    }

    pub fn take(&mut self, delivery: Delivery) -> Item {
        let item = self.items.remove(&delivery).expect("it is unfinished");
        if let Some(line) = self.lines.get_mut(&item.line) {
            line.remove(&delivery);
            if line.is_empty() {
                self.lines.remove(&item.line);
            }
        }
        self.halting.remove(&delivery);
        self.supersedable.remove(&(item.line, delivery));
        self.held -= usize::from(!item.below_cut);
        self.changed.insert(delivery);
        item
    }

    pub fn succeed(&mut self, delivery: Delivery, (lease, stream): Upstream<'_>) {
        let Item { line, position, .. } = self.take(delivery);
        stream.finish(position, lease);
        if stream.owner == Some(lease) {
            stream.applied(position);
        }
        let closed: Vec<_> =
            self.supersedable.range((line, 0)..(line, delivery)).copied().collect();
        for (_, letter) in closed {
            // A repeat of an older message closes this entry, but does not finish its message.
            let letter = self.take(letter).position;
            if letter < position {
                stream.finish(letter, lease);
            }
        }
    }

    pub fn copying(&self, route: Option<&str>, rows: &[Row]) -> Verdict {
        for Row { sight, progress, .. } in rows {
            let item = self.items.get(&sight.delivery);
            let durable = item.and_then(|item| item.durable.as_ref());
            let stored = progress.death.is_some() && durable == Some(progress);
            require!(stored, Ledger, "{sight:?} is copied before the ledger holds its death");
            require!(item.is_some_and(|item| item.sight == *sight), Faithful, "{sight:?} differs");
            let meant = progress.death.as_ref().and_then(|death| death.route.as_deref());
            require!(meant == route, Faithful, "{sight:?} goes to {route:?}, not {meant:?}");
        }
        Ok(())
    }

    /// A handoff closes on confirmation, unless it holds a key.
    pub fn confirm(&mut self, death: (Delivery, u32), terms: &Terms, upstream: Upstream<'_>) {
        let (delivery, redrives) = death;
        if !self.items.get(&delivery).is_some_and(|item| item.is_death(redrives)) {
            return;
        }
        let mut item = self.take(delivery);
        let death = item.progress.death.as_mut().expect("it is dead");
        death.copied = true;
        let keyed = matches!(item.line, Line::Key(_));
        let holds = death.then == Then::Halt || (death.then == Then::Park && keyed);
        if terms.handoff.contains(&death.route) && !holds {
            upstream.1.finish(item.position, upstream.0);
        } else {
            self.put(item);
        }
    }

    pub fn saved(&mut self) {
        (self.doubts, self.just_saved) = (self.doubts.saturating_sub(1), true);
        for row in self.saving.take().into_iter().flatten() {
            if let Some(item) = self.items.get_mut(&row.sight.delivery) {
                item.durable = Some(row.progress);
            }
        }
    }

    pub fn is_active(&self) -> bool {
        self.restored && !self.broken && self.releasing.is_none()
    }

    /// In a halt, only what it takes to resolve a halting letter may run.
    pub fn is_halted_for(&self, item: &Item) -> bool {
        let mut later = self.halting.range(item.sight.delivery..);
        !self.halting.is_empty() && !later.any(|letter| self.items[letter].line == item.line)
    }

    /// The first message of each line, unless it is dead, halted or paused by an operator.
    pub fn heads(&self) -> impl Iterator<Item = &Item> {
        let heads = self.lines.values().filter_map(|line| self.items.get(line.first()?));
        let heads = heads.take_while(|_| !self.paused);
        heads.filter(|head| head.progress.death.is_none() && !self.is_halted_for(head))
    }
}
