//! The handler that every Rust contender calls: it fails where the row says, checks that each
//! message comes once and in its key's order, and marks the measured span.
//!
//! `Tally.java` does the same for the peers.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, ensure};
use tokio::sync::Notify;

use crate::data::{Stamp, mix};
use crate::meter::{Mark, Sample, wrapping_micros};
use crate::row::{Faults, Row, Work};

/// The span leaves out the warm-up before it, and the last stragglers after it.
pub fn span(messages: u64) -> [u64; 2] {
    [30, 95].map(|percent| messages * percent / 100)
}

#[derive(PartialEq)]
pub enum Answer {
    Done,
    Transient,
    Poison,
}

pub struct Tally {
    faults: Faults,
    expected: u64,
    span: [u64; 2],
    marks: [OnceLock<Mark>; 2],
    count: AtomicU64,
    finished: Bits,
    failed: Bits,
    turns: Vec<AtomicU32>,
    out_of_order: AtomicU64,
    repeats: AtomicU64,
    poisoned: AtomicU64,
    latencies: Option<Mutex<Vec<u32>>>,
    complete: Notify,
}

struct Bits(Vec<AtomicU64>);

impl Bits {
    fn new(count: u32) -> Self {
        Self((0..count.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    /// Says whether the bit was clear.
    fn set(&self, index: u32) -> bool {
        let bit = 1 << (index % 64);
        self.0[index as usize / 64].fetch_or(bit, Relaxed) & bit == 0
    }
}

impl Faults {
    /// The answer to a message's first try.
    fn first_answer(self, stamp: Stamp) -> Answer {
        match self {
            Self::None => Answer::Done,
            Self::Messages { .. } => match mix(stamp.number, 2) % 1000 {
                0 => Answer::Poison,
                1..=100 => Answer::Transient,
                _ => Answer::Done,
            },
            Self::Keys if is_sick(stamp) => Answer::Transient,
            Self::Keys => Answer::Done,
        }
    }
}

fn is_sick(stamp: Stamp) -> bool {
    stamp.key.is_multiple_of(100)
}

/// How many messages can be finished: not those of a key that is parked or never recovers.
fn finishable(row: &Row) -> u64 {
    let stamps = row.data.stamps();
    match row.faults {
        Faults::Keys => stamps.filter(|&stamp| !is_sick(stamp)).count() as u64,
        Faults::Messages { park: true } => {
            let mut parked = vec![false; row.data.key_count() as usize];
            let reached = |&stamp: &Stamp| {
                let parked = &mut parked[stamp.key as usize];
                let poison = row.faults.first_answer(stamp) == Answer::Poison;
                !std::mem::replace(parked, *parked || poison)
            };
            stamps.filter(reached).count() as u64
        }
        _ => row.data.messages.into(),
    }
}

impl Tally {
    pub fn new(row: &Row) -> Arc<Self> {
        let expected = finishable(row);
        let (span, start) = match row.work {
            Work::Start => ([0, expected], Mark::now(0).into()),
            _ => (span(expected), OnceLock::new()),
        };
        Arc::new(Self {
            faults: row.faults,
            expected,
            span,
            marks: [start, OnceLock::new()],
            count: AtomicU64::new(0),
            finished: Bits::new(row.data.messages),
            failed: Bits::new(row.data.messages),
            turns: (0..row.data.key_count()).map(|_| AtomicU32::new(0)).collect(),
            out_of_order: AtomicU64::new(0),
            repeats: AtomicU64::new(0),
            poisoned: AtomicU64::new(0),
            latencies: matches!(row.work, Work::Steady { .. }).then(Mutex::default),
            complete: Notify::new(),
        })
    }

    pub fn handle(&self, body: &[u8]) -> Answer {
        let stamp = Stamp::read(body);
        let answer = match self.faults.first_answer(stamp) {
            Answer::Transient if self.faults == Faults::Keys || self.failed.set(stamp.number) => {
                return Answer::Transient;
            }
            Answer::Poison => Answer::Poison,
            _ => Answer::Done,
        };
        if !self.finished.set(stamp.number) {
            self.repeats.fetch_add(1, Relaxed);
            return answer;
        }
        if answer == Answer::Poison {
            self.poisoned.fetch_add(1, Relaxed);
        }
        if self.turns[stamp.key as usize].swap(stamp.turn + 1, Relaxed) != stamp.turn {
            self.out_of_order.fetch_add(1, Relaxed);
        }
        let count = self.count.fetch_add(1, Relaxed) + 1;
        if let Some(latencies) = &self.latencies
            && (self.span[0]..self.span[1]).contains(&count)
            && !is_sick(stamp)
        {
            latencies.lock().unwrap().push(wrapping_micros().wrapping_sub(stamp.sent));
        }
        for (edge, mark) in self.span.iter().zip(&self.marks) {
            if count == *edge {
                mark.get_or_init(|| Mark::now(count));
            }
        }
        if count == self.expected {
            self.complete.notify_one();
        }
        answer
    }

    pub fn is_complete(&self) -> bool {
        self.count.load(Relaxed) == self.expected
    }

    pub async fn completion(self: Arc<Self>) {
        self.complete.notified().await;
    }

    pub fn sample(&self) -> Result<Sample> {
        let count = self.count.load(Relaxed);
        ensure!(self.is_complete(), "{count} of {} messages were handled", self.expected);
        let [start, end] = self.marks.each_ref().map(|mark| *mark.wait());
        let p99_micros = self.latencies.as_ref().map(|latencies| {
            let mut latencies = latencies.lock().unwrap();
            latencies.sort_unstable();
            latencies[latencies.len() * 99 / 100]
        });
        Ok(Sample {
            p99_micros,
            out_of_order: Some(self.out_of_order.load(Relaxed)),
            repeats: self.repeats.load(Relaxed),
            poisoned: self.poisoned.load(Relaxed),
            ..start.until(end)?
        })
    }
}
