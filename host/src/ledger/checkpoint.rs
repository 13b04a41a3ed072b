//! Ledger changes and source progress that become durable together.

use super::Record;

/// One spell of owning one partition. Numbers are never reused, so a late result from an earlier
/// spell matches nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lease(pub u64);

/// A lease has at most one checkpoint under way.
///
/// A broker without transactions makes `records` durable in the order given, and only then
/// acknowledges the source, in order. Any prefix of those steps is safe.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    pub lease: Lease,
    /// In this order:
    ///
    /// 1. Rewritten entries: a letter steps aside before its successors are removed.
    /// 2. The status, which retires the numbers of the removed entries.
    /// 3. Removals of entries, in the order that their messages finished.
    /// 4. New entries, in sequence order. Messages may have finished between an old entry and a
    ///    new one without being stored, so a ledger with both would skip them in a repeat.
    /// 5. Receipts, and the removals of the commands that all this is the effect of.
    pub records: Vec<Record>,
    /// Every message with a lower offset is now finished or in the ledger. `None` only in the
    /// last checkpoint of a lease that has nothing to save.
    pub cut: Option<u64>,
    /// The lease ends with this checkpoint.
    pub last: bool,
}
