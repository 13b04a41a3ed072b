//! The broker trait, with the test in the runtime's place.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use retake::Message;
use retake::internals::broker::{self, Broker, Event, Intake, Letter, Link, Request, Severity};
use retake::internals::config::Destination;
use retake::internals::ledger::{
    Checkpoint, Command, Entry, Key, Lease, Order, Record, State, Target,
};
use retake::internals::model::Partition;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::support::{Kind, Msg, Rig, block_on, runtime};

on_brokers!(
    prepare_creates_only_when_asked,
    messages_come_in_order_and_the_source_is_followed,
    the_next_owner_gets_the_ledger_and_reads_from_the_cut,
    commands_reach_the_present_or_next_owner_in_order,
    a_standby_takes_over_when_the_owner_leaves,
    closing_and_opening_the_flow_skips_and_repeats_nothing,
    a_copy_gets_our_headers_in_place_of_older_ones,
    a_broken_route_fails_each_letter,
);

fn open(rig: &Rig) -> Arc<dyn Broker> {
    let _inside = runtime().enter();
    broker::open(&rig.config()).unwrap()
}

fn prepared(rig: &Rig) -> (Arc<dyn Broker>, Arc<Partition>) {
    let broker = open(rig);
    block_on(broker.prepare(true)).unwrap();
    let partition = block_on(broker.partitions()).unwrap().remove(0);
    (broker, partition)
}

/// One host's end of a link.
struct Peer {
    events: mpsc::Receiver<Event>,
    intake: mpsc::Receiver<Intake>,
    requests: mpsc::UnboundedSender<Request>,
    task: JoinHandle<anyhow::Result<()>>,
    lease: Option<Lease>,
}

impl Peer {
    fn start(rig: &Rig) -> Self {
        let ((events, heard), (intake, taken)) = (mpsc::channel(64), mpsc::channel(64));
        let (requests, asked) = mpsc::unbounded_channel();
        let (link, broker) = (Link { events, intake, requests: asked }, prepared(rig).0);
        let task = runtime().spawn(async move { broker.consume(link).await });
        Self { events: heard, intake: taken, requests, task, lease: None }
    }

    fn any_event(&mut self) -> Event {
        let event = block_on(self.events.recv()).expect("the broker has stopped");
        if let Event::Assigned { lease, .. } = event {
            self.lease = Some(lease);
        }
        event
    }

    fn event(&mut self) -> Event {
        let mut events = std::iter::repeat_with(|| self.any_event());
        events
            .find(|event| {
                !matches!(event, Event::Assigned { .. } | Event::Settled(_) | Event::Silent)
            })
            .unwrap()
    }

    fn restore(&mut self) -> Vec<Record> {
        let mut all = Vec::new();
        loop {
            match self.event() {
                Event::Records { records, .. } => all.extend(records),
                Event::Restored { .. } => break,
                other => panic!("{other:?}"),
            }
        }
        self.flow(true);
        all
    }

    fn take(&mut self, count: usize) -> Vec<Message> {
        let mut all = Vec::new();
        while all.len() < count {
            if let Intake::Messages { messages, .. } = block_on(self.intake.recv()).unwrap() {
                all.extend(messages);
            }
        }
        all
    }

    /// `past` is the last message that the cut passes.
    fn save(&mut self, records: Vec<Record>, past: &Message, last: bool) {
        let (lease, cut) = (self.lease.unwrap(), Some(past.offset() + 1));
        self.requests.send(Request::Save(vec![Checkpoint { lease, records, cut, last }])).unwrap();
        loop {
            match self.event() {
                Event::Saved { .. } => return,
                Event::Records { .. } => {}
                other => panic!("{other:?}"),
            }
        }
    }

    fn flow(&self, open: bool) {
        self.requests.send(Request::Flow { lease: self.lease.unwrap(), open }).unwrap();
    }

    fn leave(mut self, past: &Message) {
        self.save(Vec::new(), past, true);
        drop((self.requests, self.events, self.intake));
        block_on(self.task).unwrap().unwrap();
    }
}

fn bodies(messages: &[Message]) -> String {
    let bodies = messages.iter().map(|message| String::from_utf8_lossy(message.body()));
    bodies.collect::<Vec<_>>().join(" ")
}

fn entry(message: &Message, version: u32) -> Record {
    let (seq, message) = (message.offset(), message.clone());
    let entry = Entry { seq, version, siblings: 1, state: State::Parked, message, history: None };
    Record { key: Key::Entry(seq), value: Some(entry.encode()) }
}

fn removal(record: &Record) -> Record {
    Record { key: record.key, value: None }
}

fn command(id: u64) -> Record {
    let order = Order::Discard { targets: vec![Target { seq: id, redrives: 0 }] };
    Record { key: Key::Command(id), value: Some(Command { at: 1, order }.encode()) }
}

/// What is left when later records have replaced earlier ones.
fn live(records: impl IntoIterator<Item = Record>) -> BTreeMap<Key, Bytes> {
    let latest: BTreeMap<_, _> = records.into_iter().map(|each| (each.key, each.value)).collect();
    latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn read_ledger(rig: &Rig) -> BTreeMap<Key, Bytes> {
    let ((broker, partition), mut records) = (prepared(rig), Vec::new());
    let mut visit = |_: &Arc<Partition>, record| {
        records.push(record);
        Ok(())
    };
    block_on(broker.read_ledgers(&[partition], &mut visit)).unwrap();
    live(records)
}

fn prepare_creates_only_when_asked(kind: Kind) {
    let rig = Rig::new(kind);
    rig.produce("A1");
    let broker = open(&rig);
    let has = |create, severity| {
        block_on(broker.prepare(create)).unwrap().iter().any(|found| found.severity == severity)
    };
    assert!(has(false, Severity::Missing) && has(false, Severity::Missing));
    assert!(!has(true, Severity::Error));
    crate::support::wait_until(|| !has(false, Severity::Missing));
    assert!(!has(false, Severity::Error));
}

fn messages_come_in_order_and_the_source_is_followed(kind: Kind) {
    let rig = Rig::new(kind);
    rig.site.produce(&[Msg::new("A", "A1").with_header("tenant", "acme"), Msg::new("B", "B1")]);
    let mut peer = Peer::start(&rig);
    assert_eq!(peer.restore(), []);
    let mut messages = peer.take(2);
    assert_eq!(messages[0].header("tenant"), Some(&b"acme"[..]));
    assert_eq!(messages[0].source(), rig.site.sources()[0]);
    peer.save(Vec::new(), &messages[1], false);
    assert!(matches!(block_on(peer.intake.recv()), Some(Intake::CaughtUp { .. })));
    rig.produce("A2");
    messages.extend(peer.take(1));
    assert_eq!(bodies(&messages), "A1 B1 A2");
    assert!(messages.is_sorted_by(|a, b| a.offset() < b.offset()));
    peer.leave(&messages[2]);
    rig.settle("");
}

fn the_next_owner_gets_the_ledger_and_reads_from_the_cut(kind: Kind) {
    let rig = Rig::new(kind);
    rig.produce("A1 A2 A3 A4 A5");
    let mut first = Peer::start(&rig);
    first.restore();
    let read = first.take(5);
    let written: Vec<_> = read[..3].iter().map(|message| entry(message, 1)).collect();
    first.save(written.clone(), &read[2], false);
    first.save(vec![entry(&read[1], 2), removal(&written[0])], &read[2], false);
    let wanted = live([entry(&read[1], 2), written[2].clone()]);
    assert_eq!(read_ledger(&rig), wanted, "while it has an owner");
    first.leave(&read[2]);
    assert_eq!(read_ledger(&rig), wanted, "while it has none");

    let mut second = Peer::start(&rig);
    assert_eq!(live(second.restore()), wanted);
    let rest = second.take(2);
    assert_eq!(bodies(&rest), "A4 A5");
    second.leave(&rest[1]);
}

fn commands_reach_the_present_or_next_owner_in_order(kind: Kind) {
    let rig = Rig::new(kind);
    rig.produce("A1");
    let (broker, partition) = prepared(&rig);
    let early = vec![command(u64::MAX), command(3), command(7)];
    block_on(broker.append(&partition, early.clone())).unwrap();
    let mut peer = Peer::start(&rig);
    assert_eq!(peer.restore(), early);
    let message = peer.take(1).remove(0);
    peer.save(early.iter().map(removal).collect(), &message, false);

    let (late, mut heard) = (vec![command(9), command(1)], Vec::new());
    block_on(broker.append(&partition, late.clone())).unwrap();
    while heard.len() < late.len() {
        let Event::Records { records, .. } = peer.event() else { panic!("the lease has ended") };
        heard.extend(records.into_iter().filter(|record| record.value.is_some()));
    }
    assert_eq!(heard, late);
    peer.leave(&message);
    assert_eq!(read_ledger(&rig), live(late));
}

fn a_standby_takes_over_when_the_owner_leaves(kind: Kind) {
    let rig = Rig::new(kind);
    rig.produce("A1 A2");
    let mut owner = Peer::start(&rig);
    owner.restore();
    let read = owner.take(2);
    let mut standby = Peer::start(&rig);
    while !matches!(standby.any_event(), Event::Settled(true)) {}
    assert_eq!(standby.lease, None);

    owner.save(vec![entry(&read[0], 1)], &read[0], false);
    owner.leave(&read[0]);
    assert_eq!(live(standby.restore()), live([entry(&read[0], 1)]));
    let rest = standby.take(1);
    assert_eq!(bodies(&rest), "A2");
    standby.leave(&rest[0]);
}

fn closing_and_opening_the_flow_skips_and_repeats_nothing(kind: Kind) {
    let rig = Rig::new(kind);
    let words: Vec<_> = (0..3000).map(|number| format!("A{number}")).collect();
    let mut peer = Peer::start(&rig);
    peer.restore();
    let mut read = Vec::new();
    for part in words.chunks(1000) {
        peer.flow(false);
        rig.produce(&part.join(" "));
        peer.flow(true);
        let goal = read.len() + part.len();
        while read.len() < goal {
            read.extend(peer.take(1));
            peer.flow(false);
            peer.save(Vec::new(), read.last().unwrap(), false);
            peer.flow(true);
        }
    }
    assert!(bodies(&read) == words.join(" "));
    peer.leave(read.last().unwrap());
}

/// Letters of the source's messages, which must be `count`.
fn letters(rig: &Rig, count: usize) -> Vec<Letter> {
    let mut peer = Peer::start(rig);
    peer.restore();
    let messages = peer.take(count);
    peer.leave(&messages[count - 1]);
    let headers = vec![("retake-class".to_owned(), b"new".to_vec())];
    messages
        .into_iter()
        .map(|message| Letter { message, headers: headers.clone(), seq: None })
        .collect()
}

fn a_copy_gets_our_headers_in_place_of_older_ones(kind: Kind) {
    let rig = Rig::new(kind);
    let first = Msg::new("A", [0, 255]).with_header("retake-class", "old").with_header("z", "1");
    rig.site.produce(&[first.clone(), Msg::new("A", "A2")]);
    let (letters, to) = (letters(&rig, 2), Destination::Named(rig.dlq()));
    let results = block_on(open(&rig).publish(&to, &letters));
    assert!(matches!(results[..], [Ok(()), Ok(())]), "{results:?}");
    let copies = rig.dead_letters();
    let originals: Vec<_> = copies.iter().map(Msg::original).collect();
    assert_eq!(originals, [first.original(), Msg::new("A", "A2")]);
    assert_eq!(copies[0].header("retake-class"), "new");
}

fn a_broken_route_fails_each_letter(kind: Kind) {
    let rig = Rig::new(kind);
    rig.produce("A1 B1");
    let (letters, to) = (letters(&rig, 2), Destination::Named(rig.dlq()));
    rig.site.break_route(&rig.dlq());
    let results = block_on(open(&rig).publish(&to, &letters));
    assert!(matches!(results[..], [Err(_), Err(_)]), "{results:?}");
}
