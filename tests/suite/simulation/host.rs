//! Drives one engine as the runtime does, except that it polls only when told or asked to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use retake::internals::broker::{Event, Intake};
use retake::internals::engine::{Call, CallId, Copies, Effects, Engine, Notice};
use retake::internals::ledger::{Key, Lease, Owner, Shelf};
use retake::internals::model::{Action, Error, ErrorKind, Millis, Partition};

use super::checker::facts::{Deed, Delivery, Fact, HostId, News, Poll, Ruling};
use super::shelf::SharedShelf;
use super::witness;
use super::world::World;

pub struct Host {
    pub engine: Engine,
    pub shelf: SharedShelf,
    pub inbox: VecDeque<Input>,
    pub intake: VecDeque<Intake>,
    pub stopping: bool,
    pub frozen_until: Millis,
    /// Leases that the broker has ended, and that the host has yet to be told of.
    pub deposed: Vec<Lease>,
    /// Each lease has a partition value of its own, which every message of the lease refers to.
    partitions: BTreeMap<Lease, Arc<Partition>>,
    /// When the engine asked to be polled, and when something else will have it polled.
    wake: Option<Millis>,
    nudge: Option<Millis>,
}

pub enum Input {
    Event(Event),
    Answer(CallId, Delivery, Result<(), Error>),
    Copied { lease: Lease, route: Option<String>, letters: Vec<(Delivery, u32, bool)> },
    Thaw,
    Stop,
}

impl Host {
    pub fn next_turn(&self) -> Option<Millis> {
        self.wake.into_iter().chain(self.nudge).min().map(|at| at.max(self.frozen_until))
    }

    pub fn nudge(&mut self, at: Millis) {
        self.nudge = Some(self.nudge.map_or(at, |earlier| earlier.min(at)));
    }

    /// The messages in memory, on their way to the engine or within it.
    pub fn in_memory(&self) -> usize {
        let references: usize = self.partitions.values().map(Arc::strong_count).sum();
        // The engine and the broker each name the partition of a live lease once.
        let live = self.engine.stats(0).partitions.len();
        references.saturating_sub(self.partitions.len() + 2 * live)
    }

    fn lease_of(&self, partition: &Arc<Partition>) -> Lease {
        let found = self.partitions.iter().find(|(_, other)| Arc::ptr_eq(other, partition));
        *found.expect("it was assigned").0
    }

    fn waiting(&self) -> usize {
        self.engine.stats(0).partitions.iter().map(|partition| partition.waiting).sum()
    }
}

impl World {
    pub fn start_host(&mut self) {
        let shelf = SharedShelf::new(self.plan.shelf);
        let mut host = Host {
            engine: Engine::new(self.plan.settings.clone(), Box::new(shelf.clone()), self.now),
            shelf,
            inbox: VecDeque::new(),
            intake: VecDeque::new(),
            stopping: false,
            frozen_until: 0,
            deposed: Vec::new(),
            partitions: BTreeMap::new(),
            wake: None,
            nudge: None,
        };
        let id = self.serial() as HostId;
        if self.plan.announces {
            host.engine.introduce(Owner { host: format!("host-{id}"), policy: "random".into() });
        }
        self.hosts.insert(id, host);
        self.send(id, Input::Event(Event::Settled(true)));
        self.within(50, Self::balance);
    }

    /// Stops a host cleanly. Another takes its place.
    pub fn stop_host(&mut self, id: HostId) {
        if self.hosts.get_mut(&id).is_some_and(|host| !std::mem::replace(&mut host.stopping, true))
        {
            self.send(id, Input::Stop);
        }
    }

    /// Ends a host at once. Another takes its place.
    pub fn remove_host(&mut self, id: HostId) {
        self.leases_of(id).into_iter().for_each(|lease| self.depose(lease, 0));
        self.hosts.remove(&id);
        self.note(Fact::Gone { host: id });
        self.within(3_000, Self::start_host);
    }

    /// Does nothing if the host has gone.
    pub fn send(&mut self, id: HostId, input: Input) {
        let at = self.now + self.rng.u64(..3);
        if let Some(host) = self.hosts.get_mut(&id) {
            host.inbox.push_back(input);
            host.nudge(at);
        }
    }

    pub fn host(&mut self, id: HostId) -> &mut Host {
        self.hosts.get_mut(&id).expect("the host is running")
    }

    pub fn turn(&mut self, id: HostId) {
        let (now, most) = (self.now, self.rng.usize(1..20));
        let host = self.host(id);
        let wants_intake = host.engine.wants_intake();
        let inputs: Vec<_> = host.inbox.drain(..most.min(host.inbox.len())).collect();
        let intake = (wants_intake && host.inbox.is_empty()).then(|| host.intake.pop_front());
        let intake = intake.flatten();
        let prompted = intake.is_some() || !inputs.is_empty();
        inputs.into_iter().for_each(|input| self.hear(id, input));
        intake.into_iter().for_each(|intake| self.take_in(id, intake));

        let (host, mut effects) = (self.host(id), Effects::default());
        let wake = host.engine.poll_briefly(now, &mut effects);
        let Effects { calls, checkpoints, flows, copies, .. } = &effects;
        let acted = calls.len() + checkpoints.len() + flows.len() + copies.len() > 0;
        // The status record is kept fresh by whatever polls there are.
        let mut records = checkpoints.iter().flat_map(|checkpoint| &checkpoint.records);
        let prompted = prompted || records.any(|record| record.key == Key::Status);
        let broke = effects.notices.iter().any(|notice| matches!(notice, Notice::Broken { .. }));
        let unsettled = broke || !checkpoints.is_empty();
        let (drained, shelf_full) = (host.engine.is_drained(), host.shelf.is_full());
        let more =
            !host.inbox.is_empty() || (host.engine.wants_intake() && !host.intake.is_empty());
        (host.wake, host.nudge) = (wake, more.then_some(now));
        self.carry_out(id, effects);
        self.note(Fact::Polled {
            host: id,
            poll: Poll { prompted, acted, unsettled, wake, drained, shelf_full },
        });

        if self.host(id).engine.is_stopped() {
            assert_eq!(self.host(id).shelf.contents().size, 0, "Limits: a stop leaves a shelf");
            self.count("clean stop");
            return self.remove_host(id);
        }
        // A poll that nobody asked for must find nothing to do.
        if prompted && self.one_in(4) {
            let at = now + self.rng.u64(..3).pow(8);
            self.host(id).nudge(at);
        }
        self.fetch(id);
    }

    fn hear(&mut self, id: HostId, input: Input) {
        let now = self.now;
        match input {
            Input::Event(event) => {
                self.describe(id, &event);
                self.host(id).engine.event(event, now);
            }
            Input::Answer(call, delivery, Ok(())) => {
                self.note(Fact::Succeeded { lease: call.lease, delivery });
                self.host(id).engine.succeeded(call, now);
            }
            Input::Answer(call, delivery, Err(error)) => {
                let ruling = self.fail(id, call, error);
                self.note(Fact::Failed { lease: call.lease, delivery, ruling });
            }
            Input::Copied { lease, route, letters } => {
                let confirmed: Vec<_> = letters.iter().map(|&(.., confirmed)| confirmed).collect();
                for (delivery, redrives, _) in letters.into_iter().filter(|letter| letter.2) {
                    self.note(Fact::Confirmed { lease, delivery, redrives });
                }
                self.host(id).engine.copied(lease, route.as_deref(), &confirmed, now);
            }
            Input::Thaw => {
                self.note(Fact::Thawed { host: id });
                self.host(id).engine.doubt();
            }
            Input::Stop => {
                self.note(Fact::Stopping { host: id });
                self.host(id).engine.stop(now);
            }
        }
    }

    fn describe(&mut self, id: HostId, event: &Event) {
        let (lease, news) = match *event {
            Event::Assigned { lease, ref partition, .. } => {
                self.host(id).partitions.insert(lease, Arc::clone(partition));
                (lease, News::Assigned)
            }
            Event::Records { lease, ref records } => {
                for record in records {
                    let Key::Command(id) = record.key else { continue };
                    let request = record.value.as_ref().filter(|it| witness::receipt(it).is_none());
                    let wish = request.map(|_| self.wishes[&id].clone());
                    self.note(Fact::Commanded { lease, id, wish });
                }
                return;
            }
            Event::Restored { lease, .. } => (lease, News::Restored),
            Event::Revoking { lease } => (lease, News::Revoking),
            Event::Saved { lease } => (lease, News::Saved),
            Event::Lost { lease } => (lease, News::Lost),
            _ => return,
        };
        self.note(Fact::Told { lease, news });
    }

    fn fail(&mut self, id: HostId, call: CallId, error: Error) -> Option<Ruling> {
        let host = self.hosts.get_mut(&id).expect("the host is running");
        let (waiting, mut asked) = (host.waiting(), None);
        host.engine.failed(call, error, self.now, |failure| {
            let verdict = self.cast.decide(failure);
            asked = Some((failure.attempt, failure.redrives, verdict.decision.action.clone()));
            verdict
        });
        let (attempt, redrives, action) = asked?;
        let overruled = matches!(action, Action::Pause { .. }) && host.waiting() > waiting;
        self.count(if overruled { "pause overruled" } else { action.as_str() });
        Some(Ruling { attempt, redrives, action, overruled })
    }

    fn take_in(&mut self, id: HostId, intake: Intake) {
        if let Intake::Messages { lease, ref messages, redelivered } = intake {
            for message in messages {
                let (sight, offset) = (witness::sight(message), message.offset());
                let position = witness::position(message);
                self.note(Fact::Delivered { lease, sight, position, offset, redelivered });
            }
        }
        let now = self.now;
        self.host(id).engine.intake(intake, now);
    }

    fn carry_out(&mut self, id: HostId, effects: Effects) {
        let deeds = effects.notices.into_iter().filter_map(|notice| self.notice(id, notice));
        let deeds = deeds.collect();
        self.note(Fact::Obeyed { host: id, deeds });
        effects.calls.into_iter().for_each(|call| self.call(id, call));
        effects.copies.into_iter().for_each(|copies| self.copy(id, copies));
        for checkpoint in effects.checkpoints {
            let (lease, cut, last) = (checkpoint.lease, checkpoint.cut, checkpoint.last);
            let partition = &self.host(id).partitions[&lease];
            let changes = checkpoint.records.iter().filter_map(|r| witness::change(partition, r));
            let changes = changes.collect();
            self.note(Fact::Checkpointed { lease, changes, cut, last });
            self.save(checkpoint);
        }
        effects.flows.into_iter().for_each(|(lease, open)| self.set_flow(lease, open));
    }

    /// Gives what a command has done, if that is what the notice says.
    fn notice(&mut self, id: HostId, notice: Notice) -> Option<(Lease, Deed)> {
        let (what, deed) = match notice {
            Notice::Redriven { partition, count } => {
                let what = if count == 0 { "stale command" } else { "redrive" };
                (what, Some((partition, Deed::Redriven(count))))
            }
            Notice::Discarded { partition, count } => {
                ("operator's discard", Some((partition, Deed::Discarded(count))))
            }
            Notice::Erased { partition, count } => {
                ("purge or eject", Some((partition, Deed::Erased(count))))
            }
            Notice::Imported { partition, count } => {
                let what = if count == 0 { "repeated import" } else { "import" };
                (what, Some((partition, Deed::Imported(count))))
            }
            Notice::Held { partition, held } => {
                ("operator's pause", Some((partition, Deed::Paused(held))))
            }
            Notice::Broken { partition, reason } => {
                assert!(self.host(id).shelf.contents().unreadable, "Liveness: {reason}");
                let lease = self.host(id).lease_of(&partition);
                self.note(Fact::Told { lease, news: News::Broken });
                ("broken", None)
            }
            Notice::Wary { .. } => ("wary", None),
            Notice::Superseded { .. } => ("superseded", None),
            Notice::Halted { halted: true, .. } => ("halt", None),
            Notice::LedgerFull { full: true, .. } => ("full", None),
            Notice::Throttled(true) => ("throttled", None),
            _ => return None,
        };
        self.count(what);
        deed.map(|(partition, deed)| (self.host(id).lease_of(&partition), deed))
    }

    fn call(&mut self, id: HostId, Call { id: call, message, crashed }: Call) {
        let sight = witness::sight(&message);
        self.count("call");
        self.note(Fact::Called { lease: call.lease, sight, attempt: message.attempt(), crashed });
        let (delay, result) = if crashed {
            self.count("crash verdict");
            (0, Err(Error::new(ErrorKind::Crash, "the host died")))
        } else {
            self.cast.handle(&message, self.now)
        };
        self.after(delay, move |world| world.send(id, Input::Answer(call, sight.delivery, result)));
    }

    fn copy(&mut self, id: HostId, Copies { lease, route, entries, .. }: Copies) {
        let rows: Vec<_> = entries.iter().map(witness::row).collect();
        let mut letters = Vec::new();
        for row in &rows {
            let confirmed = self.cast.accepts(route.as_deref(), self.now);
            self.count(if confirmed { "copy" } else { "failed copy" });
            letters.push((row.sight.delivery, row.progress.redrives, confirmed));
        }
        self.note(Fact::Copying { lease, route: route.clone(), rows });
        let limit = if self.one_in(10) { 2_000 } else { 20 };
        self.within(limit, move |world| world.send(id, Input::Copied { lease, route, letters }));
    }
}
