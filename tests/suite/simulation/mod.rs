//! The real engine on simulated hosts and brokers, in virtual time, under an independent checker.
//!
//! `RETAKE_SIM_SEEDS=10000` plays that many seeds, from `RETAKE_SIM_FROM` or 0. `RETAKE_SIM_SEED=17`
//! plays one and prints its history.
//!
//! `tests/mutate` breaks the engine on purpose, to show that the checker notices.

mod broker;
mod chaos;
mod checker;
mod host;
mod operator;
mod plan;
mod regressions;
mod scenarios;
mod script;
mod shelf;
mod witness;
mod world;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::rc::Rc;

use self::world::START;

const SEEDS: u64 = 300;
/// Failures that are enough to go on.
const REPORTED: usize = 5;

/// A run that has met none of one of these has tested less than it claims.
const MUST_HAPPEN: [&str; 30] = [
    "broken",
    "wary",
    "crash verdict",
    "checkpoint in doubt",
    "clean stop",
    "redrive",
    "operator's discard",
    "operator's pause",
    "purge or eject",
    "crash",
    "dead-letter",
    "discard",
    "failed copy",
    "fenced",
    "flow closed",
    "freeze",
    "full",
    "halt",
    "handover",
    "import",
    "repeated import",
    "pause",
    "pause overruled",
    "retry",
    "rewind",
    "silence",
    "stale command",
    "superseded",
    "throttled",
    "torn checkpoint",
];

fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

#[test]
fn every_seed_keeps_the_guarantees() {
    if let Some(seed) = number("RETAKE_SIM_SEED") {
        println!("{:#?}", plan::Plan::random(&mut fastrand::Rng::with_seed(seed)));
        chaos::play(seed, |now, fact| println!("{:>8} {fact:?}", now - START));
        return;
    }
    let seeds = number("RETAKE_SIM_SEEDS").unwrap_or(SEEDS);
    let (mut tally, mut failures) = (BTreeMap::<_, u64>::new(), Vec::new());
    let first = number("RETAKE_SIM_FROM").unwrap_or(0);
    for seed in first..first + seeds {
        match catch_unwind(|| chaos::play(seed, |_, _| {}).tally) {
            Ok(counts) => {
                counts.into_iter().for_each(|(what, n)| *tally.entry(what).or_default() += n)
            }
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                failures.push(format!("RETAKE_SIM_SEED={seed} {text}"));
            }
        }
        if failures.len() == REPORTED {
            break;
        }
    }
    assert!(failures.is_empty(), "these seeds fail:\n{}", failures.join("\n"));
    println!("{seeds} seeds: {tally:?}");
    for what in MUST_HAPPEN {
        assert!(seeds < SEEDS || tally.contains_key(what), "no seed has met {what:?}");
    }
}

#[test]
fn a_seed_repeats_its_history() {
    let history = |seed| {
        let lines = Rc::new(RefCell::new(Vec::new()));
        let written = Rc::clone(&lines);
        chaos::play(seed, move |now, fact| written.borrow_mut().push(format!("{now} {fact:?}")));
        lines.take()
    };
    for seed in 0..5 {
        assert!(history(seed) == history(seed), "seed {seed} gives two histories");
    }
}
