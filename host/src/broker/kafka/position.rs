//! Makes up for how librdkafka keeps a partition's position when records are taken in batches.
//!
//! After a pause it fetches from that position. It stores the position only at a batch's end, so a
//! rebalance, which pauses from another thread, can bring the latest batch again. And it never
//! lowers the position, as it should when the log has been truncated or the topic made anew.

use crate::model::Message;

#[derive(Default)]
pub(super) struct Position {
    next: u64,
    /// The first message of the latest batch, and that batch's number.
    first: Option<(u64, Message)>,
    repeating: bool,
    stale: bool,
}

impl Position {
    /// Whether a message of the batch with this number has not come before.
    pub fn is_new(&mut self, batch: u64, message: &Message) -> bool {
        if message.offset() < self.next {
            self.repeating |= self.first.as_ref().is_some_and(|(_, first)| first == message);
            if self.repeating {
                self.repeating = message.offset() + 1 < self.next;
                return false;
            }
            self.stale = true;
        }
        if self.first.as_ref().is_none_or(|(number, _)| *number != batch) {
            self.first = Some((batch, message.clone()));
        }
        (self.next, self.repeating) = (message.offset() + 1, false);
        true
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    /// The partition has been read up to `end`.
    pub fn reach(&mut self, end: u64) {
        self.stale |= end < self.next;
        (self.next, self.repeating) = (end, false);
    }

    /// Where to seek to, if librdkafka's own position is now too high.
    pub fn correction(&mut self) -> Option<u64> {
        std::mem::take(&mut self.stale).then_some(self.next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Partition, Parts};

    #[test]
    fn a_repeated_batch_is_dropped_and_a_log_that_went_back_is_not() {
        let (partition, mut position, mut batch) = (Partition::new("t", 0), Position::default(), 0);
        let mut take = |offsets: std::ops::Range<u64>, body: &[u8]| {
            batch += 1;
            let parts = |offset| Parts { offset, body: Some(body), ..Parts::default() };
            let all = offsets.map(|offset| Message::new(&partition, parts(offset), []));
            (all.filter(|message| position.is_new(batch, message)).count(), position.correction())
        };
        assert_eq!([take(0..5, b"a"), take(5..9, b"a")], [(5, None), (4, None)]);
        assert_eq!([take(5..7, b"a"), take(7..12, b"a")], [(0, None), (3, None)]);
        assert_eq!(take(9..11, b"b"), (2, Some(11)));
    }
}
