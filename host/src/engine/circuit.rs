//! One source's health on this host, and its pause: stop, probe one call at a time, ramp up.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::{Notice, SourceStats};
use crate::model::{Health, Millis};

/// A moment in the order of one source's starts and outcomes. 0 is before all of them.
pub(super) type Tick = u64;

const BUCKET: Millis = 30_000;
const MAX_FAILING_KEYS: usize = 1_000;
const MAX_PAST_PAUSES: usize = 256;
/// Keeps a policy that answers `pause(0)` from hammering a handler that is down.
const MIN_PAUSE: Millis = 50;

#[derive(Default)]
pub(super) struct Circuit {
    pub source: String,
    tick: Tick,
    running: usize,
    successes: u64,
    pub last_success: Millis,
    /// The most calls at once; it grows with each success after a pause.
    limit: usize,
    pause: Option<Pause>,
    past_pauses: VecDeque<(Millis, Millis)>,
    /// When the newest call to succeed had started.
    proven: Tick,
    /// When the last success came in.
    streak_began: Tick,
    failing_messages: u32,
    failing_keys: HashSet<u64>,
    /// The start of the current bucket; then (calls, failures) in it and in the one before.
    bucket: Millis,
    recent: [(u32, u32); 2],
}

struct Pause {
    since: Millis,
    began: Tick,
    next_probe: Millis,
}

impl Circuit {
    pub fn new(source: String) -> Self {
        Self { source, limit: usize::MAX, ..Self::default() }
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn paused_for(&self, now: Millis) -> Option<Millis> {
        self.pause.as_ref().map(|pause| now.saturating_sub(pause.since))
    }

    pub fn stats(&self, now: Millis) -> SourceStats {
        let (source, paused_for) = (self.source.clone(), self.paused_for(now));
        SourceStats { source, succeeded: self.successes, paused_for }
    }

    pub fn paused_at(&self) -> Option<Millis> {
        self.pause.as_ref().map(|pause| pause.since)
    }

    pub fn probe_now(&mut self) {
        self.pause.iter_mut().for_each(|pause| pause.next_probe = 0);
    }

    pub fn next_probe(&self, now: Millis) -> Option<Millis> {
        self.pause.as_ref().map(|pause| pause.next_probe).filter(|&at| at > now)
    }

    pub fn admits(&self, now: Millis) -> bool {
        match &self.pause {
            Some(pause) => self.running == 0 && now >= pause.next_probe,
            None => self.running < self.limit,
        }
    }

    /// The tick that the next call to start will have.
    pub fn next_tick(&self) -> Tick {
        self.tick + 1
    }

    pub fn start_call(&mut self) {
        self.running += 1;
        self.tick += 1;
    }

    pub fn end_call(&mut self) {
        self.running -= 1;
    }

    pub fn succeeded(&mut self, started: Tick, now: Millis, out: &mut Vec<Notice>) {
        self.count(now, false);
        self.successes += 1;
        self.last_success = now;
        self.proven = self.proven.max(started);
        self.streak_began = self.tick;
        if self.failing_messages > 0 {
            self.failing_messages = 0;
            self.failing_keys.clear();
        }
        // A call that was already running when the pause began does not end it, but casts doubt.
        self.probe_now();
        if let Some(pause) = self.pause.as_ref().filter(|pause| started > pause.began) {
            let after = now.saturating_sub(pause.since);
            out.push(Notice::Resumed { source: self.source.clone(), after });
            self.end_pause(now);
        }
        self.limit = self.limit.saturating_add(1);
    }

    /// Counts a failure of a message that last failed at `previous`, and gives its tick.
    pub fn failed(&mut self, previous: Tick, key: u64, now: Millis) -> Tick {
        self.count(now, true);
        if previous <= self.streak_began {
            self.failing_messages = self.failing_messages.saturating_add(1);
        }
        if self.failing_keys.len() < MAX_FAILING_KEYS {
            self.failing_keys.insert(key);
        }
        self.tick
    }

    /// Whether a call that started after `tick` has succeeded.
    pub fn succeeded_since(&self, tick: Tick) -> bool {
        self.proven > tick
    }

    /// As seen from a failure. That is always included, though a refusal is not counted.
    pub fn health(&self, now: Millis) -> Health {
        let [current, before] = self.recent_at(now);
        Health {
            calls: current.0.saturating_add(before.0).max(1),
            failures: current.1.saturating_add(before.1).max(1),
            failing_messages: self.failing_messages.max(1),
            failing_keys: self.failing_keys.len().max(1) as u32,
            paused_for: self.paused_for(now).unwrap_or(0),
        }
    }

    pub fn pause(&mut self, delay: Millis, now: Millis, out: &mut Vec<Notice>) {
        let pause = self.pause.get_or_insert_with(|| {
            out.push(Notice::Paused { source: self.source.clone() });
            Pause { since: now, began: self.tick, next_probe: now }
        });
        pause.next_probe = pause.next_probe.max(now.saturating_add(delay.max(MIN_PAUSE)));
    }

    pub fn end_pause(&mut self, now: Millis) {
        let Some(pause) = self.pause.take() else { return };
        self.limit = 1;
        if self.past_pauses.len() == MAX_PAST_PAUSES {
            self.past_pauses.pop_front();
        }
        self.past_pauses.push_back((pause.since, now));
    }

    /// How much of the time from `from` to `now` was paused.
    pub fn paused_since(&self, from: Millis, now: Millis) -> Millis {
        let current = self.pause.as_ref().map(|pause| (pause.since, now));
        let spans = current.into_iter().chain(self.past_pauses.iter().rev().copied());
        let spans = spans.take_while(|&(_, end)| end > from);
        spans.map(|(start, end)| end.saturating_sub(start.max(from))).sum()
    }

    fn recent_at(&self, now: Millis) -> [(u32, u32); 2] {
        match now.saturating_sub(self.bucket) / BUCKET {
            0 => self.recent,
            1 => [(0, 0), self.recent[0]],
            _ => [(0, 0); 2],
        }
    }

    fn count(&mut self, now: Millis, failed: bool) {
        self.tick += 1;
        let elapsed = now.saturating_sub(self.bucket);
        if elapsed >= BUCKET {
            self.recent = self.recent_at(now);
            self.bucket = now - elapsed % BUCKET;
        }
        let (calls, failures) = &mut self.recent[0];
        *calls = calls.saturating_add(1);
        *failures = failures.saturating_add(u32::from(failed));
    }
}
