//! The stored format. A sample here was written by a release, and must stay readable for good.

use super::*;
use crate::model::{Attempt, Error, Message, Partition, Parts, Then};
use crate::mutate::fuzz;

const SAMPLES: &str = include_str!("sample-v1.txt");

pub(crate) fn dead_entry() -> Entry {
    let (key, body, id, native) = (Some(&b"c-17"[..]), Some(&b"\xff{}"[..]), None, Some(&b"n"[..]));
    let parts = Parts { offset: 1207, timestamp: 1_700_000_000_000, key, body, id, native };
    let headers = [(&b"a"[..], Some(&b""[..])), (b"a", None)];
    let mut error = Error::permanent("später").with_status(503).with_type("Busy");
    (error.trace, error.retry_after) = ("at main".into(), Some(30_000));
    let death = Death {
        at: 1_700_000_009_000,
        class: "exhausted".into(),
        reason: "5 attempts".into(),
        policy: "standard@3fa9c1d2e4b7".into(),
        route: Some("review".into()),
        then: Then::Supersede,
        copied: true,
    };
    let history = History {
        attempts: 5,
        redrives: 1,
        first_failed_at: 1_700_000_001_000,
        previous_delay: 16_000,
        paused: 700,
        paused_before_failing: 200,
        failures: vec![Attempt { at: 1_700_000_009_000, number: 5, error }],
        redriven_from: Some(Then::Halt),
        edited_body: Some("fixed".into()),
        suspicion: Suspicion::CalledAlone,
    };
    Entry {
        seq: 1300,
        version: 7,
        siblings: 12,
        state: State::Dead(death.into()),
        message: Message::new(&Partition::new("orders", 3), parts, headers),
        history: Some(history.into()),
    }
}

fn entries() -> [Entry; 3] {
    let tombstone = Parts { id: Some(b"m-1"), ..Parts::default() };
    let message = Message::new(&Partition::new("orders", 3), tombstone, []);
    let parked = Entry { state: State::Parked, message, history: None, ..dead_entry() };
    [dead_entry(), Entry { state: State::Waiting { due: 9 }, ..parked.clone() }, parked]
}

fn commands() -> [Command; 9] {
    let targets = vec![Target { seq: 1300, redrives: 1 }];
    let orders = [
        Order::Redrive { targets: targets.clone(), body: Some("fixed".into()) },
        Order::Discard { targets },
        Order::Pause,
        Order::Resume,
        Order::RetryNow { seqs: Some(vec![1, 300]) },
        Order::Purge { seqs: vec![1, 300] },
        Order::Eject { through: 300 },
        Order::Import { entries: vec![entries()[2].encode()], again: true },
        Order::Receipt { identities: vec![1, 300] },
    ];
    orders.map(|order| Command { at: 1_700_000_000_000, order })
}

fn status() -> Status {
    Status {
        at: 1_700_000_000_000,
        version: 2,
        owner: Some(Owner { host: "a:1".into(), policy: "p@1".into() }),
        paused_at: Some(3),
        last_pause: (4, 5),
        outage_at: Some(6),
        full: true,
        broken: Some("why".into()),
        probations: 7,
        next_seq: 8,
    }
}

/// The stored bytes of each sample of one kind.
fn samples(kind: &str) -> Vec<Bytes> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    let lines = SAMPLES.lines().filter_map(|line| line.strip_prefix(kind)?.strip_prefix(' '));
    lines.map(|hex| hex.as_bytes().chunks(2).map(byte).collect()).collect()
}

#[test]
fn format_1_reads_as_it_was_written() {
    let entry = |value| Entry::decode(&Partition::new("orders", 3), &value).unwrap();
    assert_eq!(samples("entry").into_iter().map(entry).collect::<Vec<_>>(), entries());
    let command = |value: Bytes| Command::decode(&value).unwrap();
    assert_eq!(samples("command").into_iter().map(command).collect::<Vec<_>>(), commands());
    assert_eq!(Status::decode(&samples("status")[0]), Ok(status()));
    let keys = ["entry/7", "command/8", "status"].map(|key| Key::parse(key.as_bytes()).unwrap());
    assert_eq!(keys, [Key::Entry(7), Key::Command(8), Key::Status]);
}

fn assert_glance_agrees(entry: &Entry) {
    let value = entry.encode();
    let glance = Glance::decode(entry.message.origin(), &value).unwrap();
    assert_eq!(
        (glance.seq, glance.siblings, glance.redrives, &glance.message),
        (entry.seq, entry.siblings, entry.redrives(), &entry.message)
    );
    assert_eq!(
        glance.death().map(|it| (it.at, it.class, it.policy, it.route, it.then)),
        entry.death().map(|it| (it.at, &*it.class, &*it.policy, it.route.as_deref(), it.then))
    );
    let error = entry.last_failure().map(|failure| &failure.error);
    assert_eq!(
        glance.error.map(|it| (it.kind, it.status, it.type_name, it.message)),
        error.map(|it| (it.kind, it.status, &*it.type_name, &*it.message))
    );
}

#[test]
fn a_glance_reads_what_an_entry_wrote() {
    let mut twice = dead_entry();
    let later = Attempt { at: 9, number: 6, error: Error::from("later") };
    twice.history.as_mut().unwrap().failures.push(later);
    entries().iter().chain([&twice]).for_each(assert_glance_agrees);
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let mut value = samples("status")[0].to_vec();
    value[0] = FORMAT + 1;
    assert_eq!(Status::decode(&value), Err(FormatError::Newer(FORMAT + 1)));
    assert_eq!(Status::decode(b"{\"a\": 1}"), Err(FormatError::Damaged));
}

#[test]
fn fuzz_a_damaged_record_is_refused_or_wholly_usable() {
    let all = ["entry", "command", "status"].map(samples).concat();
    let (all, partition): (Vec<_>, _) = (all.iter().collect(), Partition::new("orders", 3));
    fuzz(|mutator| {
        let sample = mutator.pick(&all);
        let value = Bytes::from(mutator.mutate(sample));
        if let Ok(entry) = Entry::decode(&partition, &value) {
            assert_glance_agrees(&entry);
            let edited = entry.message.with_body(entry.message.body());
            assert!(edited.headers().eq(entry.message.headers()) && !edited.id().is_empty());
            assert_eq!(Entry::decode(&partition, &entry.encode()), Ok(entry));
        }
        if let Ok(command) = Command::decode(&value) {
            assert_eq!(Command::decode(&command.encode()), Ok(command));
        }
        if let Ok(status) = Status::decode(&value) {
            assert_eq!(Status::decode(&status.encode()), Ok(status));
        }
    });
}
