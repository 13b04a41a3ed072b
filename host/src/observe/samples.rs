//! Configs, reports and failures for the sinks' tests.

use super::Event;
use crate::config::Config;
use crate::engine::{PartitionStats, Stats};
use crate::model::{
    Action, Decision, Error, Failure, Health, Message, Millis, Partition, Parts, Then, Verdict,
};

pub const START: Millis = 1_000_000_000;

pub fn config(tables: &str) -> Config {
    let source = "name = \"billing\"\n[source]\ndir = \"data\"\ntopics = [\"orders\", \"idle\"]\n";
    Config::parse(&format!("{source}{tables}"), ".").unwrap()
}

/// Two partitions of `orders`, in each of which `dead` letters died at the start and park two more.
pub fn stats(after: Millis, dead: usize) -> Stats {
    let partition = |index| PartitionStats {
        partition: Partition::new("orders", index),
        restored: true,
        stored: 3 * dead,
        dead,
        parked_keys: dead,
        oldest_death: (dead > 0).then_some(START),
        ..PartitionStats::default()
    };
    let partitions = vec![partition(0), partition(1)];
    Stats { at: START + after, settled: true, capacity: 100, partitions, ..Stats::default() }
}

pub fn dead_letter(after: Millis, class: &str, status: u16, record: impl FnOnce(Event<'_>)) {
    let parts = Parts { key: Some(b"private key"), ..Parts::default() };
    let failure = Failure {
        at: START + after,
        message: &Message::new(&Partition::new("orders", 0), parts, []),
        error: &Error::from("private text").with_status(status),
        attempt: 1,
        previous_delay: 0,
        since_first_failure: 0,
        age: 0,
        redrives: 0,
        history: &[],
        health: Health::default(),
        seed: 0,
    };
    let action = Action::DeadLetter { route: None, then: Then::Park };
    let decision = Decision { class: class.to_owned(), reason: String::new(), action };
    record(Event::Decided {
        failure: &failure,
        verdict: &Verdict { decision, policy: "p@0".into() },
    });
}
