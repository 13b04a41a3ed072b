//! A histogram of plain integers, cheap enough to fill for every call under a lock already held.

use std::time::Duration;

/// The buckets' upper bounds, in microseconds.
const BOUNDS: [u64; 16] = [
    100, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];

/// How long the handler's calls have taken since the start.
#[derive(Debug, Clone, Copy, Default)]
pub struct Latency {
    counts: [u64; BOUNDS.len() + 1],
    total: Duration,
}

impl Latency {
    pub fn add(&mut self, took: Duration) {
        let nanos = took.as_nanos();
        let bucket = BOUNDS.iter().position(|&bound| nanos <= u128::from(bound * 1000));
        self.counts[bucket.unwrap_or(BOUNDS.len())] += 1;
        self.total = self.total.saturating_add(took);
    }

    pub(super) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(super) fn seconds(&self) -> f64 {
        self.total.as_secs_f64()
    }

    /// Each bucket's upper bound in seconds, and the calls in it alone.
    pub(super) fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = BOUNDS.iter().map(|&bound| bound as f64 / 1e6).chain([f64::INFINITY]);
        bounds.zip(self.counts).collect()
    }
}
