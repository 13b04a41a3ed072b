//! What the checker is told: everything that crosses the engine's boundary, in plain terms.

use retake::internals::ledger::Lease;
use retake::internals::model::{Action, Millis, Then};

/// One run of one host. A restart gives a new number.
pub type HostId = usize;
/// One hand-over of a message by the broker. Numbers grow, and a repeat has a new one.
pub type Delivery = u64;
/// Imported letters have their deliveries and positions from here on, as the source never had them.
pub const IMPORTED: usize = 1 << 48;

/// The settings that the promises depend on.
#[derive(Debug, Clone)]
pub struct Terms {
    /// The source of each partition.
    pub sources: Vec<usize>,
    pub concurrency: usize,
    pub rate: Option<f64>,
    /// The burst, and the refill each second.
    pub budget: (f64, f64),
    pub handoff: Vec<Option<String>>,
    pub drain_timeout: Millis,
    pub hold_limit: Option<Millis>,
    pub checkpoint_every: Millis,
    pub ledger_capacity: usize,
    /// How far deliveries that were on their way may take a ledger past its capacity.
    pub overshoot: usize,
    /// The most unfinished messages that a host may hold outside the ledger.
    pub memory: usize,
    /// Whether a whole partition is one line.
    pub one_line: bool,
    /// No partition ever has to wait for its changes to be saved.
    pub roomy: bool,
    pub shelf_can_fill: bool,
    /// A call may be chosen, and then made once a checkpoint has announced it. When it was chosen
    /// cannot be seen, so the rules on that moment are checked only where this is false.
    pub announces: bool,
}

/// A message as it was seen, with digests of its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sight {
    pub delivery: Delivery,
    pub envelope: u64,
    pub body: u64,
}

/// What must survive a change of owner.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    pub attempts: u32,
    pub redrives: u32,
    pub due: Option<Millis>,
    /// Its latest failure since it was published or redriven.
    pub failed_at: Option<Millis>,
    pub death: Option<Death>,
    pub redriven_from: Option<Then>,
    /// The digest of an operator's fix.
    pub edited: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Death {
    pub then: Then,
    pub route: Option<String>,
    pub copied: bool,
}

/// A ledger entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub version: u32,
    pub sight: Sight,
    pub progress: Progress,
}

#[derive(Debug, Clone)]
pub enum Change {
    /// A sequence number, and its entry or its removal.
    Entry(u64, Option<Row>),
    /// Whether an operator has paused the partition.
    Paused(bool),
    /// The identities of letters that have been imported.
    Receipt(Vec<u128>),
}

/// What an operator meant by a command.
#[derive(Debug, Clone)]
pub enum Wish {
    /// With the dead letters that the operator saw, and how often each had been redriven.
    Redrive {
        targets: Vec<(Delivery, u32)>,
        edited: Option<u64>,
    },
    Discard {
        targets: Vec<(Delivery, u32)>,
    },
    Pause(bool),
    RetryNow {
        targets: Option<Vec<Delivery>>,
    },
    Purge {
        targets: Vec<Delivery>,
        whole_key: bool,
    },
    Eject {
        targets: Vec<Delivery>,
    },
    /// Each letter with its identity.
    Import {
        letters: Vec<(u128, Row)>,
    },
}

/// What an engine says that a command has done, and to how many messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    Redriven(usize),
    Discarded(usize),
    Erased(usize),
    Imported(usize),
    Paused(bool),
}

/// What the policy was shown, and what it answered.
#[derive(Debug, Clone)]
pub struct Ruling {
    pub attempt: u32,
    pub redrives: u32,
    pub action: Action,
    /// The engine took a `pause` as a retry.
    pub overruled: bool,
}

/// What an engine has been told of a lease.
#[derive(Debug, Clone, Copy)]
pub enum News {
    Assigned,
    Restored,
    Revoking,
    Saved,
    Lost,
    /// The engine itself has stopped the partition.
    Broken,
}

/// How a poll went.
#[derive(Debug, Clone, Copy, Default)]
pub struct Poll {
    /// The engine had been told something since the poll before.
    pub prompted: bool,
    pub acted: bool,
    /// It made a checkpoint or stopped a partition, and may need another poll to act on that.
    pub unsettled: bool,
    pub wake: Option<Millis>,
    pub drained: bool,
    pub shelf_full: bool,
}

#[derive(Debug, Clone)]
pub enum Fact {
    // At the broker.
    /// The partition's next message. `line` is its key, as the ordering sees it.
    Published {
        partition: usize,
        line: Option<u32>,
    },
    /// An operator has asked the partition to adopt a letter. `number` counts them in all.
    Offered {
        partition: usize,
        number: usize,
        line: Option<u32>,
    },
    Granted {
        lease: Lease,
        host: HostId,
        partition: usize,
    },
    /// The lease has ended without a last checkpoint. Its host may not know yet.
    Deposed {
        lease: Lease,
    },
    /// These changes are durable, and the source now starts at its `unread`th message.
    Landed {
        partition: usize,
        changes: Vec<Change>,
        unread: usize,
    },
    /// An operator has moved the group's offset back.
    Rewound {
        partition: usize,
        unread: usize,
    },

    // Into an engine.
    Told {
        lease: Lease,
        news: News,
    },
    Delivered {
        lease: Lease,
        sight: Sight,
        position: usize,
        offset: u64,
        redelivered: bool,
    },
    /// A command, or its removal.
    Commanded {
        lease: Lease,
        id: u64,
        wish: Option<Wish>,
    },
    Succeeded {
        lease: Lease,
        delivery: Delivery,
    },
    Failed {
        lease: Lease,
        delivery: Delivery,
        ruling: Option<Ruling>,
    },
    Confirmed {
        lease: Lease,
        delivery: Delivery,
        redrives: u32,
    },
    Thawed {
        host: HostId,
    },
    Stopping {
        host: HostId,
    },
    Gone {
        host: HostId,
    },

    // Out of an engine.
    /// A poll has taken up commands. This comes before anything else that the poll did.
    Obeyed {
        host: HostId,
        deeds: Vec<(Lease, Deed)>,
    },
    Called {
        lease: Lease,
        sight: Sight,
        attempt: u32,
        crashed: bool,
    },
    Copying {
        lease: Lease,
        route: Option<String>,
        rows: Vec<Row>,
    },
    Checkpointed {
        lease: Lease,
        changes: Vec<Change>,
        cut: Option<u64>,
        last: bool,
    },
    Polled {
        host: HostId,
        poll: Poll,
    },

    /// Nothing at all will happen for longer than any pause, trail or hold limit.
    Silence,
    /// Faults have stopped, and operators have redriven every dead letter.
    End,
}
