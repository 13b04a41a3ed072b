//! The ledger queue's format, and how its notes fold into records.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::broker::rabbitmq::holdings::Holdings;
use crate::broker::rabbitmq::wire::{Arrival, Assembler, Id, Note, Writer};
use crate::ledger::{FormatError, Key, MemoryShelf};

fn put(key: &str, value: impl Into<Bytes>) -> Note {
    Note::Put { key: key.into(), value: value.into() }
}

fn id(serial: u64) -> Id {
    Id { writer: 1, serial }
}

struct Ledger(Holdings);

impl Ledger {
    fn new() -> Self {
        Self(Holdings::new(Box::new(MemoryShelf::default())))
    }

    /// Delivers a note under a tag that is also its serial number.
    fn deliver(&mut self, tag: u64, note: Note, restored: bool) -> anyhow::Result<Vec<u64>> {
        self.0.apply(&Arrival { id: id(tag), note, tags: vec![tag] }, Instant::now(), restored)
    }

    fn records(&self) -> Vec<(String, Bytes)> {
        let mut cursor = Some(None);
        let pages = std::iter::from_fn(|| self.0.turn(&mut cursor).unwrap());
        pages.flatten().map(|record| (record.key.to_string(), record.value.unwrap())).collect()
    }
}

#[test]
fn a_stored_note_keeps_its_meaning() {
    let stored = b"\x01\x07\x02\x00\x01\x00\x07entry/5\x02hi";
    let arrival = Assembler::default().add(9, stored).unwrap().unwrap();
    assert_eq!((arrival.id, arrival.note), (Id { writer: 7, serial: 2 }, put("entry/5", "hi")));
}

#[test]
fn a_stored_note_of_many_parts_keeps_its_meaning() {
    // Of 130 parts, whose numbers take two bytes from the 128th on, only three hold anything.
    let mut assembler = Assembler::default();
    for part in 0..127 {
        assert!(assembler.add(0, &[1, 7, 2, part, 0x82, 1]).unwrap().is_none());
    }
    assert!(assembler.add(0, b"\x01\x07\x02\x7f\x82\x01\x00\x07ent").unwrap().is_none());
    assert!(assembler.add(0, b"\x01\x07\x02\x80\x01\x82\x01ry/5").unwrap().is_none());
    let last = assembler.add(0, b"\x01\x07\x02\x81\x01\x82\x01\x02hi");
    assert_eq!(last.unwrap().unwrap().note, put("entry/5", "hi"));
}

#[test]
fn no_part_is_over_the_size_limit() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..60 {
        let limit = 40 + (random.usize(..1 << 19) >> random.u32(..12));
        let size = random.usize(..400_000);
        let key = Key::Entry(u64::MAX).to_string();
        let of = Id { writer: u64::MAX, serial: u64::MAX };
        let note = Note::Renew { key, value: vec![7; size].into(), of };
        let (mut writer, mut assembler) = (Writer::new(limit), Assembler::default());
        let bodies = writer.encode(&note);
        assert!(bodies.iter().all(|body| body.len() <= limit), "{size} under {limit}");
        assert!(bodies.len() <= writer.parts(size), "{size} under {limit}");
        let whole = bodies.iter().filter_map(|body| assembler.add(0, body).unwrap());
        assert!(whole.map(|whole| whole.note).eq([note]), "{size} under {limit}");
    }
}

#[test]
fn large_notes_of_two_writers_are_split_and_joined_again() {
    let notes = [put("entry/1", vec![1; 900_000]), put("entry/2", vec![2; 300_000])];
    let [a, b] = [&notes[0], &notes[1]].map(|note| Writer::new(usize::MAX).encode(note));
    assert!(a.iter().all(|body| body.len() < 310_000));
    let mut assembler = Assembler::default();
    let bodies = a.iter().zip(&b).flat_map(|(a, b)| [a, b]);
    let whole = (1..).zip(bodies).filter_map(|(tag, body)| assembler.add(tag, body).unwrap());
    let (joined, tags): (Vec<_>, Vec<_>) = whole.map(|whole| (whole.note, whole.tags)).unzip();
    assert!(joined == notes);
    assert_eq!(tags, [[1, 3, 5], [2, 4, 6]]);
}

#[test]
fn a_note_that_lacks_a_part_is_never_whole_and_is_given_up() {
    let bodies = Writer::new(usize::MAX).encode(&put("entry/1", vec![1; 900_000]));
    let mut assembler = Assembler::default();
    assert!(assembler.add(1, &bodies[1]).unwrap().is_none());
    assert!(assembler.add(2, &bodies[2]).unwrap().is_none());
    assert_eq!(assembler.abandon(Instant::now() + Duration::from_secs(1)), [1, 2]);
}

#[test]
fn foreign_newer_and_damaged_messages_are_errors() {
    let add = |body: &[u8]| Assembler::default().add(1, body).map(drop);
    assert_eq!(add(b"{\"order\": 1}"), Err(FormatError::Damaged));
    assert_eq!(add(b""), Err(FormatError::Damaged));
    assert_eq!(add(b"\x02..."), Err(FormatError::Newer(2)));
    let good = Writer::new(usize::MAX).encode(&put("entry/1", "value")).remove(0);
    assert!((0..good.len()).all(|length| add(&good[..length]).is_err()));
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..2_000 {
        let mut body = good.clone();
        body[random.usize(..good.len())] = random.u8(..);
        _ = add(&body);
    }
}

#[test]
fn a_removal_is_acknowledged_after_what_it_removes() {
    let mut ledger = Ledger::new();
    assert!(ledger.deliver(1, put("entry/1", "a"), true).unwrap().is_empty());
    assert!(ledger.deliver(2, put("entry/2", "b"), true).unwrap().is_empty());
    assert_eq!(ledger.deliver(3, put("entry/1", "c"), true).unwrap(), [1]);
    let keys = vec!["entry/1".into(), "entry/9".into()];
    assert_eq!(ledger.deliver(4, Note::Remove { keys }, true).unwrap(), [3, 4]);
    assert_eq!(ledger.records(), [("entry/2".into(), "b".into())]);
    assert_eq!(
        (ledger.0.entries(), ledger.0.deliveries(), ledger.0.next_seq().unwrap()),
        (1, 1, 3)
    );
}

#[test]
fn a_renewal_never_undoes_a_later_write_or_removal() {
    let renew = |of| Note::Renew { key: "entry/1".into(), value: "old".into(), of: id(of) };
    let mut ledger = Ledger::new();
    assert!(ledger.deliver(2, renew(1), false).unwrap().is_empty(), "its original is gone");
    assert_eq!(ledger.deliver(3, renew(2), true).unwrap(), [2]);
    ledger.deliver(4, put("entry/1", "new"), true).unwrap();
    assert_eq!(ledger.deliver(5, renew(3), true).unwrap(), [5]);
    assert_eq!(ledger.records(), [("entry/1".into(), "new".into())]);
    ledger.deliver(6, Note::Append { key: "entry/1".into(), value: None }, true).unwrap();
    assert_eq!(ledger.deliver(7, renew(4), true).unwrap(), [7]);
    assert!(ledger.records().is_empty());
}

#[test]
fn a_second_delivery_of_a_held_record_ends_the_ownership() {
    let mut ledger = Ledger::new();
    ledger.deliver(1, put("entry/1", "a"), false).unwrap();
    assert!(ledger.deliver(1, put("entry/1", "a"), false).is_err());
}

#[test]
fn large_commands_are_paged_and_none_is_missed_while_they_change() {
    let mut ledger = Ledger::new();
    let commands = [9, 2, 5, 7, 1, 8].map(|number| Key::Command(number).to_string());
    for (tag, key) in (1..).zip(&commands) {
        ledger.deliver(tag, put(key, vec![0; 600_000]), true).unwrap();
    }
    assert!(ledger.records().into_iter().map(|(key, _)| key).eq(commands.clone()));
    let page = |ledger: &Ledger, after| {
        let (page, last) = ledger.0.page(after).unwrap();
        (page.into_iter().map(|(key, _)| key).collect::<Vec<_>>(), last)
    };
    assert_eq!(page(&ledger, None), (vec![Key::Command(9), Key::Command(2)], false));
    ledger.deliver(7, Note::Remove { keys: commands[..2].to_vec() }, true).unwrap();
    let next = page(&ledger, Some(Key::Command(2)));
    assert_eq!(next, (vec![Key::Command(5), Key::Command(7)], false));
}

#[test]
fn commands_are_restored_and_renewed_in_the_order_they_were_added() {
    let mut ledger = Ledger::new();
    let commands = [9, 2, 5].map(|number| Key::Command(number).to_string());
    let entries = (0..2_500).map(|seq| Key::Entry(seq).to_string());
    for (tag, key) in (1..).zip(commands.iter().cloned().chain(entries.clone())) {
        ledger.deliver(tag, put(&key, "x"), false).unwrap();
    }
    let keys = ledger.records().into_iter().map(|(key, _)| key);
    assert!(keys.eq(entries.chain(commands.clone())));
    let renewed = ledger.0.renewals(Instant::now()).unwrap().into_iter().map(|note| match note {
        Note::Renew { key, .. } => key,
        other => panic!("{other:?}"),
    });
    assert!(renewed.eq(commands));
}
