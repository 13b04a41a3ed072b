//! Bulk traffic, and a handler for it that fails now and then.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::checker::Tally;
use super::{Call, Doubt, Msg, PATIENCE, Reply, Rig, Site, check};

/// `count` messages that take turns over `keys` keys. The bodies are `PREFIX17-0`, and so on.
pub fn traffic(prefix: &str, count: usize, keys: usize) -> Vec<Msg> {
    let message = |number: usize| {
        let key = format!("{prefix}{}", number % keys);
        Msg::new(&key, format!("{key}-{}", number / keys))
    };
    (0..count).map(message).collect()
}

/// Fails 5% of first and second attempts with a 503, so that no message runs out of attempts. Some
/// calls linger, or an overlap could never show.
pub fn flaky(seed: u64) -> impl FnMut(&Call) -> Reply + Send {
    let mut random = fastrand::Rng::with_seed(seed);
    move |call| {
        let status = if call.attempt < 3 && random.u8(..20) == 0 { 503 } else { 200 };
        let linger = if random.u8(..10) == 0 { random.u64(1..10) } else { 0 };
        Reply { delay: Duration::from_millis(linger), ..status.into() }
    }
}

/// Counts the distinct messages that have succeeded, without going over old calls again.
#[derive(Default)]
pub struct Progress {
    seen: usize,
    running: Vec<usize>,
    succeeded: HashSet<String>,
}

impl Progress {
    pub fn of<S: Site + ?Sized>(&mut self, rig: &Rig<S>) -> usize {
        rig.service.inspect(|calls| {
            self.running.extend(std::mem::replace(&mut self.seen, calls.len())..calls.len());
            self.running.retain(|&index| {
                if calls[index].succeeded() {
                    self.succeeded.insert(calls[index].body.clone());
                }
                calls[index].ended.is_none()
            });
        });
        self.succeeded.len()
    }

    /// Waits for as long as the count keeps growing.
    #[track_caller]
    pub fn reach<S: Site + ?Sized>(&mut self, rig: &Rig<S>, goal: usize) {
        let (mut count, mut moved) = (0, Instant::now());
        while count < goal {
            assert!(moved.elapsed() < PATIENCE, "stuck at {count} of {goal}: {:.500}", rig.held());
            std::thread::sleep(Duration::from_millis(20));
            let now = self.of(rig);
            if now > count {
                (count, moved) = (now, Instant::now());
            }
        }
    }
}

/// The checker's verdict on a finished run.
#[track_caller]
pub fn judge<S: Site + ?Sized>(rig: &Rig<S>, produced: &[Msg], doubts: &[Doubt]) -> Tally {
    let verdict = rig.service.inspect(|calls| check(produced, calls, doubts));
    verdict.unwrap_or_else(|fault| panic!("{fault}"))
}
