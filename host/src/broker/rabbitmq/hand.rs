//! The deliveries that one subscription holds: which go on, and when the rest may go back.

use std::collections::VecDeque;

use super::budget::Budget;
use super::siphon::Arrival;
use super::tap::{Phase, Valve};
use crate::model::Message;

const BATCH: usize = 256;
const BATCH_BYTES: usize = 1 << 20;
/// The unacknowledged bytes past which no more go on. The engine takes all that it is sent, and
/// its word to stop comes late. This is a little over its window.
const LENT: usize = 40 << 20;
/// The same for redelivered messages. It has no say over those, and stores them all at once.
const LENT_TO_STORE: usize = 8 << 20;

pub struct Hand {
    /// The offset of the delivery with tag 1.
    first: u64,
    pub prefetch: usize,
    ordered: bool,
    budget: Budget,
    /// The offsets below this are acknowledged, and those from `next` on are waiting.
    acknowledged: u64,
    next: u64,
    waiting: VecDeque<Arrival>,
    /// The sizes of those in between, and their sum.
    lent: VecDeque<usize>,
    lent_bytes: usize,
    /// Those messages themselves, until `is_clear`.
    kept: VecDeque<Message>,
    clear: bool,
    emptied: bool,
}

impl Hand {
    pub fn new(first: u64, prefetch: usize, ordered: bool, budget: Budget) -> Self {
        Self {
            first,
            prefetch,
            ordered,
            budget,
            acknowledged: first,
            next: first,
            waiting: VecDeque::new(),
            lent: VecDeque::new(),
            lent_bytes: 0,
            kept: VecDeque::new(),
            clear: !ordered,
            emptied: false,
        }
    }

    /// The offset of the next message to go on.
    pub fn next(&self) -> u64 {
        self.next
    }

    /// Whether giving deliveries back leaves the queue in order. A quorum queue sends its returned
    /// messages first, so it has none once another has come.
    pub fn is_clear(&self) -> bool {
        self.clear
    }

    /// Whether the reading has got past all that earlier subscriptions were sent.
    pub fn is_past_repeats(&self) -> bool {
        self.emptied || !self.is_early()
    }

    /// Whether the next message is among the first prefetch.
    fn is_early(&self) -> bool {
        self.next < self.first + self.prefetch as u64
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether all that has gone on is acknowledged.
    pub fn is_settled(&self) -> bool {
        self.acknowledged == self.next
    }

    pub fn add(&mut self, arrivals: Vec<Arrival>) {
        self.clear |= arrivals.last().is_some_and(|newest| !newest.returned);
        self.waiting.extend(arrivals);
    }

    /// The queue has nothing but what this subscription holds.
    pub fn found_empty(&mut self) {
        (self.clear, self.emptied) = (true, true);
    }

    /// Gives the tag to acknowledge up to, if `cut` is news.
    pub fn acknowledge_below(&mut self, cut: u64) -> Option<u64> {
        let count = cut.checked_sub(self.acknowledged).filter(|&count| count > 0)? as usize;
        self.lent_bytes -= self.lent.drain(..count.min(self.lent.len())).sum::<usize>();
        self.kept.drain(..count.min(self.kept.len()));
        self.acknowledged = cut;
        Some(cut - self.first)
    }

    /// Takes back what the engine was sent and has not stored.
    pub fn recall(&mut self) {
        self.budget.charge(self.kept.iter().map(Message::size).sum());
        for message in self.kept.drain(..).rev() {
            self.waiting.push_front(Arrival {
                message,
                redelivered: true,
                returned: true,
                worn: 0,
            });
        }
        self.lent.clear();
        (self.next, self.lent_bytes) = (self.acknowledged, 0);
    }

    /// Whether the first waiting message is to go on, now or after an acknowledgement.
    pub fn is_due(&self, valve: &Valve) -> bool {
        self.waiting.front().is_some_and(|next| {
            // The ledger keeps room for one prefetch.
            let is_early = self.is_early();
            let in_the_way = self.ordered && next.returned && (is_early || valve.room);
            match valve.phase {
                Phase::Serving => valve.open || in_the_way || (next.redelivered && is_early),
                Phase::Stowing => in_the_way && !self.clear,
                Phase::Closing => false,
            }
        })
    }

    pub fn can_lend(&self, valve: &Valve) -> bool {
        let limit = |next: &Arrival| if next.redelivered { LENT_TO_STORE } else { LENT };
        self.waiting.front().is_some_and(|next| self.lent_bytes < limit(next)) && self.is_due(valve)
    }

    /// The next messages, and whether they are redelivered.
    pub fn lend(&mut self, valve: &Valve) -> (Vec<Message>, bool) {
        let redelivered = self.waiting.front().is_some_and(|first| first.redelivered);
        let (mut messages, mut bytes) = (Vec::with_capacity(self.waiting.len().min(BATCH)), 0);
        while messages.len() < BATCH
            && bytes < BATCH_BYTES
            && self.can_lend(valve)
            && let Some(Arrival { message, .. }) =
                self.waiting.pop_front_if(|next| next.redelivered == redelivered)
        {
            bytes += message.size();
            self.lent_bytes += message.size();
            self.lent.push_back(message.size());
            self.next += 1;
            messages.push(message);
        }
        if !self.clear {
            self.kept.extend(messages.iter().cloned());
        }
        self.budget.release(bytes);
        (messages, redelivered)
    }
}
