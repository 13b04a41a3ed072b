//! What the engine asks of its driver, and what it reports.

use std::sync::Arc;

use crate::ledger::{Checkpoint, Entry, Lease};
use crate::model::{Message, Millis, Partition};

/// Filled by `Engine::poll`; the driver takes what it finds.
#[derive(Debug, Default)]
pub struct Effects {
    /// Answer each with `Engine::succeeded` or `Engine::failed`, exactly once.
    pub calls: Vec<Call>,
    /// Answer each with `Event::Saved` or `Event::Lost`.
    pub checkpoints: Vec<Checkpoint>,
    /// Partitions to read (`true`) or to stop reading.
    pub flows: Vec<(Lease, bool)>,
    /// Answer each with `Engine::copied`.
    pub copies: Vec<Copies>,
    pub notices: Vec<Notice>,
}

#[derive(Debug)]
pub struct Call {
    pub id: CallId,
    pub message: Message,
    /// The last host died during this call. Do not make it: answer with a `crash` error.
    pub crashed: bool,
}

/// Unique among the calls that are running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId {
    pub lease: Lease,
    pub(crate) slot: u32,
}

/// Dead letters, durable in the ledger, to write to their route. No two share a key.
#[derive(Debug)]
pub struct Copies {
    pub lease: Lease,
    pub partition: Arc<Partition>,
    pub route: Option<String>,
    pub entries: Vec<Entry>,
}

/// Something that an operator may want to know.
#[derive(Debug, Clone, PartialEq)]
pub enum Notice {
    Restored {
        partition: Arc<Partition>,
        entries: usize,
    },
    Released {
        partition: Arc<Partition>,
    },
    Lost {
        partition: Arc<Partition>,
    },
    Broken {
        partition: Arc<Partition>,
        reason: String,
    },
    /// A message that had failed has succeeded.
    Recovered {
        message: Message,
        at: Millis,
    },
    /// A newer success has closed a dead letter.
    Superseded {
        partition: Arc<Partition>,
        seq: u64,
    },
    Imported {
        partition: Arc<Partition>,
        count: usize,
    },
    Redriven {
        partition: Arc<Partition>,
        count: usize,
    },
    Discarded {
        partition: Arc<Partition>,
        count: usize,
    },
    /// Entries that were purged or ejected.
    Erased {
        partition: Arc<Partition>,
        count: usize,
    },
    /// An operator has paused or resumed the partition.
    Held {
        partition: Arc<Partition>,
        held: bool,
    },
    Halted {
        partition: Arc<Partition>,
        halted: bool,
    },
    LedgerFull {
        partition: Arc<Partition>,
        full: bool,
        entries: usize,
    },
    Paused {
        source: String,
    },
    Resumed {
        source: String,
        after: Millis,
    },
    /// Owners have died in a row just after taking over, so calls are stored before they are made.
    Wary {
        partition: Arc<Partition>,
        crashes: u32,
    },
    /// The dead-letter budget is spent, or has recovered.
    Throttled(bool),
}

/// Totals since the engine started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    pub succeeded: u64,
    pub failed: u64,
    pub dead_lettered: u64,
    /// By the policy.
    pub discarded: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Stats {
    pub at: Millis,
    /// The host has its whole share of the partitions.
    pub settled: bool,
    /// The entries that one partition's ledger can hold.
    pub capacity: usize,
    pub counts: Counts,
    pub running: usize,
    pub throttled: bool,
    /// Every source of which the host has ever owned a partition.
    pub sources: Vec<SourceStats>,
    pub partitions: Vec<PartitionStats>,
}

#[derive(Debug, Clone)]
pub struct SourceStats {
    pub source: String,
    pub succeeded: u64,
    pub paused_for: Option<Millis>,
}

#[derive(Debug, Clone, Default)]
pub struct PartitionStats {
    pub partition: Arc<Partition>,
    /// How many its source had when it was assigned.
    pub siblings: u32,
    pub restored: bool,
    /// Entries in the ledger.
    pub stored: usize,
    /// Messages that wait for a retry.
    pub waiting: usize,
    pub dead: usize,
    /// Dead letters that hold their key.
    pub parked_keys: usize,
    /// When the oldest dead letter died.
    pub oldest_death: Option<Millis>,
    /// When the oldest entry's message was published.
    pub oldest_entry: Option<Millis>,
    /// Dead letters that their route has yet to confirm.
    pub uncopied: usize,
    pub halted: bool,
    /// An operator has paused it.
    pub held: bool,
    pub full: bool,
    pub broken: Option<String>,
}
