//! The engine's numbers.

use crate::broker::Pace;
use crate::model::{KeySource, Millis, Ordering};

#[derive(Debug, Clone)]
pub struct Settings {
    pub ordering: Ordering,
    pub key: KeySource,
    pub concurrency: usize,
    /// Calls a second.
    pub rate: Option<f64>,
    pub pace: Pace,
    /// Routes whose entries close on confirmation; `None` is the default route.
    pub handoff: Vec<Option<String>>,
    /// How long a stop or a revoke waits for running calls.
    pub drain_timeout: Millis,
    /// How far the cut stays behind the newest completion, so that messages which are merely slow
    /// are not copied to the ledger.
    pub trail: Millis,
    /// Bytes of messages that are queued rather than blocked. Once it is full, partitions that
    /// hold more than an even share stop reading.
    pub window: usize,
    /// Bytes of unexamined messages that are enough to keep the handler busy.
    pub read_ahead: usize,
    /// Bytes of unsaved changes at which a partition waits for its checkpoint.
    pub unsaved_limit: usize,
    /// Dead letters and discards allowed at once.
    pub budget_burst: f64,
    /// Dead letters and discards allowed each second after that.
    pub budget_refill: f64,
}

impl Settings {
    pub fn new(pace: Pace) -> Self {
        Self {
            ordering: Ordering::Key,
            key: KeySource::Record,
            concurrency: 64,
            rate: None,
            pace,
            handoff: Vec::new(),
            drain_timeout: 25_000,
            trail: 1_000,
            window: 32 << 20,
            read_ahead: 256 << 10,
            unsaved_limit: 16 << 20,
            budget_burst: 1_000.0,
            budget_refill: 10.0,
        }
    }
}
