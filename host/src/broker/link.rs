//! The conversation between a consuming broker and the runtime.
//!
//! A lease goes `Assigned`, any `Records`, `Restored`; it ends with `Lost` at any moment, or with
//! the `Saved` of its last checkpoint, which follows `Revoking` or the host's own stop.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::ledger::{Checkpoint, Lease, Record};
use crate::model::{Message, Partition};

/// The broker's ends of the three channels.
pub struct Link {
    /// Always read promptly. The bound only paces a restore.
    pub events: mpsc::Sender<Event>,
    /// Read when the engine has room, and never ahead of an event that was sent earlier.
    pub intake: mpsc::Sender<Intake>,
    /// Ends when the host has stopped.
    pub requests: mpsc::UnboundedReceiver<Request>,
}

#[derive(Debug)]
pub enum Event {
    /// This host now owns `partition`, one of `siblings` in its source.
    Assigned { lease: Lease, partition: Arc<Partition>, siblings: u32 },
    /// Before `Restored`, the ledger's content, where a later record replaces an earlier one.
    /// After it, new commands.
    Records { lease: Lease, records: Vec<Record> },
    /// The whole ledger has been sent, and the source counts from offset `cut`. Reading may have
    /// begun before it.
    Restored { lease: Lease, cut: u64 },
    /// The checkpoint is durable. A broker sends one again until it can say this or `Lost`.
    Saved { lease: Lease },
    /// Another host is to take over: finish the running calls, and send a last checkpoint.
    Revoking { lease: Lease },
    /// Another host may already own the partition.
    Lost { lease: Lease },
    /// The partition cannot be served until an operator acts, and must not be skipped.
    Broken { lease: Lease, reason: String },
    /// The broker has not answered for so long that others may soon take over. Every lease is
    /// then in doubt until it has saved a checkpoint.
    Silent,
    /// Whether this host now has its whole share of the partitions, which may be none.
    Settled(bool),
}

#[derive(Debug)]
pub enum Intake {
    /// The partition's next messages; they may come before `Restored`. `redelivered` ones are
    /// moved to the ledger before any is handled, because the source counts deliveries.
    Messages { lease: Lease, messages: Vec<Message>, redelivered: bool },
    /// Nothing more to read for now. `next` is the next offset, where that is known.
    CaughtUp { lease: Lease, next: Option<u64> },
}

#[derive(Debug)]
pub enum Request {
    /// Checkpoints of different leases, which may share a transaction.
    Save(Vec<Checkpoint>),
    /// Stop or resume reading a partition. Messages on their way may still be sent. A lease starts
    /// open, but under a hold limit closed, as its ledger may prove unreadable.
    Flow { lease: Lease, open: bool },
}
