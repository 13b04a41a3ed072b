//! One partition on a perfect broker. A message is named by its key and a number, as in `a1`; a
//! name that starts with `_` has no key.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::broker::{Event, Intake, Pace};
use crate::engine::{Call, Effects, Engine, Notice, Settings};
use crate::ledger::{
    Command, Entry, Key, Lease, MemoryShelf, Order, Owner, Record, State, Status, Target,
};
use crate::model::{
    Action, Decision, Error, Failure, Message, Millis, Partition, Parts, Then, Verdict,
};

pub const START: Millis = 1_000_000;

pub fn retry(delay: Millis) -> Action {
    Action::Retry { delay }
}

pub fn pause(delay: Millis) -> Action {
    Action::Pause { delay }
}

pub fn dead(then: Then) -> Action {
    Action::DeadLetter { route: None, then }
}

pub struct Rig {
    pub engine: Engine,
    pub now: Millis,
    pub cut: u64,
    /// Entries written or removed so far.
    pub writes: usize,
    /// Only this many more of those land, and then no cut.
    pub lands: usize,
    pub copies: Vec<String>,
    pub route_works: bool,
    pub open: bool,
    pub notices: Vec<Notice>,
    pub calls: Vec<Call>,
    settings: Settings,
    partition: Arc<Partition>,
    lease: Lease,
    source: Vec<Message>,
    pub ledger: BTreeMap<Key, Bytes>,
    wake: Option<Millis>,
}

fn name(message: &Message) -> String {
    String::from_utf8_lossy(message.body()).into_owned()
}

impl Rig {
    pub fn new(names: &str) -> Self {
        Self::with(names, |_| {})
    }

    pub fn with(names: &str, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::new(Pace {
            checkpoint_every: 200,
            checkpoint_after: usize::MAX,
            hold_limit: None,
            ledger_capacity: usize::MAX,
        });
        adjust(&mut settings);
        let mut rig = Self {
            engine: Engine::new(settings.clone(), Box::<MemoryShelf>::default(), START),
            now: START,
            cut: 0,
            writes: 0,
            lands: usize::MAX,
            copies: Vec::new(),
            route_works: true,
            open: true,
            notices: Vec::new(),
            calls: Vec::new(),
            settings,
            partition: Partition::new("orders", 0),
            lease: Lease(0),
            source: Vec::new(),
            ledger: BTreeMap::new(),
            wake: None,
        };
        rig.take_over();
        rig.publish(names);
        rig
    }

    pub fn publish(&mut self, names: &str) {
        let from = self.source.len();
        for name in names.split_whitespace() {
            let key = name.trim_end_matches(char::is_numeric);
            let parts = Parts {
                offset: self.source.len() as u64,
                timestamp: self.now,
                key: (key != "_").then_some(key.as_bytes()),
                body: Some(name.as_bytes()),
                ..Parts::default()
            };
            self.source.push(Message::new(&self.partition, parts, []));
        }
        self.deliver(from);
    }

    pub fn deliver(&mut self, from: usize) {
        let (lease, messages) = (self.lease, self.source[from..].to_vec());
        self.engine.intake(Intake::Messages { lease, messages, redelivered: false }, self.now);
        self.engine.intake(Intake::CaughtUp { lease, next: None }, self.now);
        self.poll();
    }

    /// Adds a partition with one batch that is more than the engine reads ahead.
    pub fn add_backlog(&mut self, index: u32) {
        let (lease, partition) = (Lease(1_000 + u64::from(index)), Partition::new("other", index));
        let body = vec![0; self.settings.read_ahead / 2];
        let parts = |offset| Parts { offset, body: Some(&body), ..Parts::default() };
        let messages = (0..4).map(|offset| Message::new(&partition, parts(offset), [])).collect();
        self.engine.event(Event::Assigned { lease, partition, siblings: 100 }, self.now);
        self.engine.event(Event::Restored { lease, cut: 0 }, self.now);
        self.engine.intake(Intake::Messages { lease, messages, redelivered: false }, self.now);
        self.poll();
    }

    pub fn take_over(&mut self) {
        self.lease.0 += 1;
        let (lease, partition) = (self.lease, Arc::clone(&self.partition));
        let records =
            self.ledger.iter().map(|(&key, value)| Record { key, value: Some(value.clone()) });
        for event in [
            Event::Assigned { lease, partition, siblings: 1 },
            Event::Records { lease, records: records.collect() },
            Event::Restored { lease, cut: self.cut },
            Event::Settled(true),
        ] {
            self.engine.event(event, self.now);
        }
        self.deliver(self.cut as usize);
    }

    pub fn crash(&mut self) {
        self.lands = usize::MAX;
        self.restart(None);
    }

    /// A crash, after which only one change to an entry lands.
    pub fn crash_and_tear(&mut self) {
        self.lands = 1;
        self.restart(None);
    }

    /// Restarts as a live host does, which keeps a status record.
    pub fn restart_as_host(&mut self) {
        self.restart(Some(Owner { host: "host".into(), policy: "test@0".into() }));
    }

    fn restart(&mut self, owner: Option<Owner>) {
        self.engine = Engine::new(self.settings.clone(), Box::<MemoryShelf>::default(), self.now);
        owner.into_iter().for_each(|owner| self.engine.introduce(owner));
        self.calls.clear();
        self.take_over();
    }

    pub fn tell(&mut self, event: impl FnOnce(Lease) -> Event) {
        self.engine.event(event(self.lease), self.now);
        self.poll();
    }

    /// Carries out effects until there are none.
    pub fn poll(&mut self) {
        loop {
            let mut effects = Effects::default();
            self.wake = self.engine.poll(self.now, &mut effects);
            self.calls.extend(effects.calls);
            self.notices.extend(effects.notices);
            self.open = effects.flows.last().map_or(self.open, |&(_, open)| open);
            if effects.checkpoints.is_empty() && effects.copies.is_empty() {
                return;
            }
            for checkpoint in effects.checkpoints {
                for Record { key, value } in checkpoint.records {
                    if matches!(key, Key::Entry(_)) && self.lands > 0 {
                        (self.writes, self.lands) = (self.writes + 1, self.lands - 1);
                    } else if self.lands == 0 {
                        break;
                    }
                    match value {
                        Some(value) => self.ledger.insert(key, value),
                        None => self.ledger.remove(&key),
                    };
                }
                self.cut = checkpoint.cut.filter(|_| self.lands > 0).unwrap_or(self.cut);
                self.engine.event(Event::Saved { lease: checkpoint.lease }, self.now);
            }
            for copies in effects.copies {
                let sent = copies.entries.iter().filter(|_| self.route_works);
                self.copies.extend(sent.map(|entry| name(&entry.message)));
                let confirmed = vec![self.route_works; copies.entries.len()];
                self.engine.copied(copies.lease, copies.route.as_deref(), &confirmed, self.now);
            }
        }
    }

    /// Lets time pass, polling only when the engine has asked for it.
    pub fn wait(&mut self, length: Millis) {
        let end = self.now + length;
        while let Some(wake) = self.wake.filter(|&wake| wake <= end) {
            assert!(wake > self.now, "the engine asked to be polled in the past");
            self.now = wake;
            self.poll();
        }
        self.now = end;
    }

    pub fn running(&self) -> String {
        self.calls.iter().map(|call| name(&call.message)).collect::<Vec<_>>().join(" ")
    }

    fn take(&mut self, wanted: &str) -> Call {
        let at = self.calls.iter().position(|call| name(&call.message) == wanted);
        self.calls.remove(at.unwrap_or_else(|| panic!("{wanted} is not in [{}]", self.running())))
    }

    pub fn succeed(&mut self, names: &str) {
        for name in names.split_whitespace() {
            let call = self.take(name);
            self.engine.succeeded(call.id, self.now);
            self.poll();
        }
    }

    /// Fails a call, and gives the attempt that the policy was told.
    pub fn fail(&mut self, name: &str, action: Action) -> u32 {
        self.fail_with(name, Error::from("no"), action, |failure| failure.attempt)
    }

    pub fn fail_with<T>(
        &mut self,
        name: &str,
        error: Error,
        action: Action,
        look: impl FnOnce(&Failure<'_>) -> T,
    ) -> T {
        let (call, mut seen) = (self.take(name), None);
        self.engine.failed(call.id, error, self.now, |failure| {
            seen = Some(look(failure));
            let decision = Decision { class: "test".into(), reason: String::new(), action };
            Verdict { decision, policy: "test@0".into() }
        });
        self.poll();
        seen.expect("the policy was not asked")
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        let values = self.ledger.iter().filter(|(key, _)| matches!(key, Key::Entry(_)));
        values.map(|(_, value)| Entry::decode(&self.partition, value).unwrap())
    }

    /// The durable entries, as `a1:dead a2:parked`.
    pub fn ledger(&self) -> String {
        let describe = |entry: Entry| {
            let state = match entry.state {
                State::Parked => "parked",
                State::Waiting { .. } => "waiting",
                State::Dead(_) => "dead",
            };
            format!("{}:{state}", name(&entry.message))
        };
        self.entries().map(describe).collect::<Vec<_>>().join(" ")
    }

    pub fn status(&self) -> Status {
        Status::decode(&self.ledger[&Key::Status]).unwrap()
    }

    pub fn target(&self, wanted: &str) -> Vec<Target> {
        let entry = self.entries().find(|entry| name(&entry.message) == wanted);
        vec![Target::from(&entry.expect("it is not in the ledger"))]
    }

    pub fn redrive(&mut self, name: &str) {
        self.order(Order::Redrive { targets: self.target(name), body: None });
    }

    pub fn order(&mut self, order: Order) {
        let key = Key::Command(self.now + self.writes as u64);
        let value = Command { at: self.now, order }.encode();
        self.ledger.insert(key, value.clone());
        self.tell(|lease| Event::Records {
            lease,
            records: vec![Record { key, value: Some(value) }],
        });
    }

    pub fn corrupt(&mut self, key: Key, value: &'static [u8]) {
        self.ledger.insert(key, Bytes::from_static(value));
    }
}
