//! A shelf that can fill up and fail, and that can be inspected from outside its engine.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use retake::internals::ledger::{Shelf, Ticket};

#[derive(Clone)]
pub struct SharedShelf(Arc<Mutex<Contents>>);

#[derive(Default)]
pub struct Contents {
    /// Places are never reused, so a ticket that is used after it was freed finds nothing.
    values: BTreeMap<u64, Bytes>,
    next: u64,
    limit: usize,
    pub size: usize,
    pub unreadable: bool,
}

impl SharedShelf {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Contents { limit, ..Contents::default() })))
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("a panic ends the run")
    }
}

impl Shelf for SharedShelf {
    fn put(&mut self, value: Bytes) -> Ticket {
        let mut contents = self.contents();
        let ticket = Ticket { place: contents.next, size: value.len() as u32 };
        contents.next += 1;
        contents.size += value.len();
        contents.values.insert(ticket.place, value);
        ticket
    }

    fn get(&self, ticket: Ticket) -> io::Result<Bytes> {
        let contents = self.contents();
        let value = contents.values.get(&{ ticket.place }).expect("a freed ticket is not read");
        if contents.unreadable { Err(io::Error::other("bad disk")) } else { Ok(value.clone()) }
    }

    fn free(&mut self, ticket: Ticket) {
        let mut contents = self.contents();
        let value = contents.values.remove(&{ ticket.place }).expect("a ticket is freed once");
        contents.size -= value.len();
    }

    fn is_full(&self) -> bool {
        let contents = self.contents();
        contents.size >= contents.limit
    }
}
