//! Assigned partitions whose restore has yet to begin. They are tried together, which takes a few
//! requests in all, and in ever smaller sets while that fails, so that one cannot hold up the rest.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A partition that a transaction has held up for this long, past its timeout, may hang for good.
const HANGING: Duration = Duration::from_secs(12);

#[derive(Default)]
pub(super) struct Waiting {
    /// Each index, and since when a transaction has been in its way.
    line: VecDeque<(u32, Option<Instant>)>,
    at_once: usize,
    /// The latest try succeeded.
    has_begun: bool,
}

impl Waiting {
    /// Keeps exactly these. New ones go first.
    pub fn set(&mut self, indexes: impl Iterator<Item = u32>) {
        let mut new: foldhash::HashSet<_> = indexes.collect();
        self.line.retain(|(index, _)| new.remove(index));
        if !new.is_empty() {
            self.at_once = new.len();
        }
        new.into_iter().for_each(|index| self.line.push_front((index, None)));
    }

    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub fn next(&self) -> Vec<u32> {
        self.line.iter().take(self.at_once).map(|&(index, _)| index).collect()
    }

    /// Those of `next` have begun.
    pub fn began(&mut self) {
        self.line.drain(..self.at_once.min(self.line.len()));
        // After an outage the sets must grow again; beside one bad partition they must not.
        if std::mem::replace(&mut self.has_begun, true) {
            self.at_once = self.at_once.saturating_mul(2);
        }
    }

    /// Those of `next` have not. Gives the partitions in which a transaction seems to hang.
    pub fn failed(&mut self, by_transaction: bool, now: Instant) -> Vec<u32> {
        let tried = self.at_once.min(self.line.len());
        for (_, since) in self.line.range_mut(..tried) {
            *since = by_transaction.then(|| since.unwrap_or(now));
        }
        self.line.rotate_left(tried);
        (self.at_once, self.has_begun) = (tried.div_ceil(2), false);
        let overdue = |since: &mut Instant| by_transaction && now - *since > HANGING;
        self.line.iter_mut().filter_map(|(at, since)| since.take_if(overdue).map(|_| *at)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_partition_holds_up_no_other_and_is_suspected_only_for_a_transaction() {
        let (mut waiting, now, mut failures) = (Waiting::default(), Instant::now(), 0);
        waiting.set(0..200);
        while waiting.line.len() > 1 {
            if waiting.next().contains(&77) {
                failures += 1;
                assert!(waiting.failed(false, now).is_empty());
            } else {
                waiting.began();
            }
        }
        assert!(waiting.next() == [77] && failures < 16, "{failures}");
        assert!(waiting.failed(true, now).is_empty());
        assert_eq!(waiting.failed(true, now + 2 * HANGING), [77]);
    }
}
