//! Boxes for entries, used again. Every message needs one, and a batch of calls frees more at once
//! than an allocator keeps at hand.

use std::ops::{Deref, DerefMut};

use crate::ledger::Entry;

const MOST: usize = 1024;

/// Empty only while it is a spare.
pub(super) struct Boxed(Box<Option<Entry>>);

#[derive(Default)]
pub(in crate::engine) struct Spares(Vec<Boxed>);

impl Spares {
    #[inline]
    pub(super) fn fill(&mut self, entry: Entry) -> Boxed {
        let mut boxed = self.0.pop().unwrap_or_else(|| Boxed(Box::default()));
        *boxed.0 = Some(entry);
        boxed
    }

    #[inline]
    pub(super) fn keep(&mut self, mut boxed: Boxed) {
        if self.0.len() < MOST {
            *boxed.0 = None;
            self.0.push(boxed);
        }
    }
}

impl Deref for Boxed {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        Option::as_ref(&self.0).expect("it is no spare")
    }
}

impl DerefMut for Boxed {
    fn deref_mut(&mut self) -> &mut Entry {
        Option::as_mut(&mut self.0).expect("it is no spare")
    }
}
