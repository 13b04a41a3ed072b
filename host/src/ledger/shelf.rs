//! Where blocked entries wait, encoded, so that the engine itself holds only an index.

use std::io;

use bytes::Bytes;
use slab::Slab;

/// Names what was put on a [`Shelf`]; its meaning is the shelf's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
// The index holds one for each entry, and padding would add a tenth to it.
#[repr(Rust, packed(4))]
pub struct Ticket {
    pub place: u64,
    pub size: u32,
}

/// Everything on a shelf is also in the ledger, so none of it has to outlast the process.
pub trait Shelf: Send {
    fn put(&mut self, value: Bytes) -> Ticket;

    fn get(&self, ticket: Ticket) -> io::Result<Bytes>;

    fn free(&mut self, ticket: Ticket);

    /// While it is full, `put` still works but the engine takes up no new messages.
    fn is_full(&self) -> bool;
}

/// A shelf without a limit.
#[derive(Default)]
pub struct MemoryShelf {
    values: Slab<Bytes>,
    size: usize,
}

impl MemoryShelf {
    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Shelf for MemoryShelf {
    fn put(&mut self, value: Bytes) -> Ticket {
        self.size += value.len();
        Ticket { size: value.len() as u32, place: self.values.insert(value) as u64 }
    }

    fn get(&self, ticket: Ticket) -> io::Result<Bytes> {
        Ok(self.values[ticket.place as usize].clone())
    }

    fn free(&mut self, ticket: Ticket) {
        self.size -= self.values.remove(ticket.place as usize).len();
    }

    fn is_full(&self) -> bool {
        false
    }
}
