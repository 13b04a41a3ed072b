//! Reads a ledger and sends commands through it, as the command line does.

use bytes::Bytes;
use retake::internals::ledger::{
    Command, Death, Entry, History, Key, Order, Record, State, Target,
};
use retake::internals::model::{Ordering, Then};

use super::checker::facts::{Delivery, Fact, IMPORTED, Wish};
use super::witness::{self, Original};
use super::world::World;

impl World {
    pub fn entries(&self, partition: usize) -> Vec<Entry> {
        let store = &self.stores[partition];
        let values = store.live.iter().filter(|(key, _)| matches!(key, Key::Entry(_)));
        values.map(|(_, value)| Entry::decode(&store.name, value).expect("it is intact")).collect()
    }

    pub fn dead_letters(&self, partition: usize) -> Vec<Entry> {
        self.entries(partition).into_iter().filter(|entry| entry.death().is_some()).collect()
    }

    /// Ends an operator's pause, and redrives every dead letter.
    pub fn release_all(&mut self, partition: usize) {
        let mut records = vec![self.pause(false)];
        for letters in self.dead_letters(partition).chunks(Command::MAX_TARGETS) {
            records.push(self.redrive(letters, None));
        }
        records.into_iter().for_each(|record| self.append(partition, record));
    }

    pub fn redrive(&mut self, letters: &[Entry], body: Option<Bytes>) -> Record {
        let edited = body.as_deref().map(witness::digest);
        let targets = letters.iter().map(Target::from).collect();
        self.command(
            Order::Redrive { targets, body },
            Wish::Redrive { targets: deaths(letters), edited },
        )
    }

    pub fn discard(&mut self, letters: &[Entry]) -> Record {
        let targets = letters.iter().map(Target::from).collect();
        self.command(Order::Discard { targets }, Wish::Discard { targets: deaths(letters) })
    }

    pub fn pause(&mut self, paused: bool) -> Record {
        self.command(if paused { Order::Pause } else { Order::Resume }, Wish::Pause(paused))
    }

    pub fn retry_now(&mut self, entries: Option<&[Entry]>) -> Record {
        let wish = Wish::RetryNow { targets: entries.map(deliveries) };
        self.command(Order::RetryNow { seqs: entries.map(seqs) }, wish)
    }

    /// Purges the entries that have the same key as `sample`.
    pub fn purge(&mut self, partition: usize, sample: &Entry) -> Record {
        let mut entries = self.entries(partition);
        let key = |entry: &Entry| {
            let mut message = entry.message.clone();
            self.plan.settings.key.apply(&mut message);
            message.key().map(Vec::from).ok_or(entry.seq)
        };
        entries.retain(|entry| key(entry) == key(sample));
        let whole_key = self.plan.settings.ordering == Ordering::Key;
        let wish = Wish::Purge { targets: deliveries(&entries), whole_key };
        self.command(Order::Purge { seqs: seqs(&entries) }, wish)
    }

    /// Ejects a ledger's first entries.
    pub fn eject(&mut self, entries: &[Entry]) -> Record {
        let through = entries.last().expect("there is something to eject").seq;
        self.command(Order::Eject { through }, Wish::Eject { targets: deliveries(entries) })
    }

    /// Another system's dead letter. Its key, if it has one, is in no other message: where a
    /// redrive puts it among a key's live messages is not something that the checker can tell.
    pub fn stranger(&mut self, partition: usize) -> Entry {
        let number = self.serial() as usize;
        let (position, key) =
            (IMPORTED + number, self.rng.bool().then(|| 1_000_000 + number as u32));
        self.note(Fact::Offered { partition, number, line: self.plan.line(key) });
        let (name, marks) = (&self.stores[partition].name, (position as Delivery, number as u64));
        let message =
            Original { position, key, at: self.now }.deliver(name, marks, &self.plan.settings.key);
        let death = Death {
            at: self.now,
            class: "imported".into(),
            reason: String::new(),
            policy: Death::IMPORT.into(),
            route: None,
            then: Then::Continue,
            copied: true,
        };
        let history = Some(History { attempts: 3, ..History::default() }.into());
        Entry {
            seq: 0,
            version: 0,
            siblings: 1,
            state: State::Dead(death.into()),
            message,
            history,
        }
    }

    pub fn import(&mut self, letters: &[Entry]) -> Record {
        let wish = Wish::Import {
            letters: letters.iter().map(|it| (it.identity(), witness::row(it))).collect(),
        };
        let entries = letters.iter().map(Entry::encode).collect();
        self.command(Order::Import { entries, again: false }, wish)
    }

    fn command(&mut self, order: Order, wish: Wish) -> Record {
        // Ids say nothing of the order in which commands were given.
        let id = self.rng.u64(..);
        self.wishes.insert(id, wish);
        Record { key: Key::Command(id), value: Some(Command { at: self.now, order }.encode()) }
    }
}

fn seqs(entries: &[Entry]) -> Vec<u64> {
    entries.iter().map(|entry| entry.seq).collect()
}

fn deliveries(entries: &[Entry]) -> Vec<Delivery> {
    entries.iter().map(|entry| witness::sight(&entry.message).delivery).collect()
}

fn deaths(letters: &[Entry]) -> Vec<(Delivery, u32)> {
    deliveries(letters).into_iter().zip(letters.iter().map(Entry::redrives)).collect()
}
