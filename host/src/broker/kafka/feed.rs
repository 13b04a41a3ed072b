//! What the poller knows of each partition, and whose turn it is.
//!
//! Whenever its queue has been full, librdkafka asks for the partitions in the same order, and the
//! first few fill the fetch. The others would wait for as long as those have a backlog.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::group::Holding;
use super::position::Position;
use crate::model::Partition;

/// A rest throws away what was prefetched, so turns are long.
const TURN: Duration = Duration::from_secs(5);

pub(super) struct Feed {
    pub holding: Arc<Holding>,
    pub position: Position,
    pub paused: bool,
    /// After a damaged batch librdkafka may go on from any offset, so nothing more counts.
    pub damaged: bool,
    /// It makes way for a partition that has waited longer.
    pub resting: bool,
    /// The latest turn in which it gave a record.
    served: u64,
}

impl Feed {
    pub fn new(holding: Arc<Holding>) -> Self {
        let position = Position::default();
        Self { holding, position, paused: false, damaged: false, resting: false, served: 0 }
    }

    pub fn is_closed(&self) -> bool {
        self.damaged || !self.holding.open.load(Ordering::Relaxed)
    }
}

pub(super) struct Turns {
    number: u64,
    began: Instant,
}

impl Turns {
    pub fn new() -> Self {
        Self { number: 1, began: Instant::now() }
    }

    pub fn serve(&self, feed: &mut Feed) {
        feed.served = self.number;
    }

    /// Call it while records are queueing up. At the end of a turn, it gives the next one to the
    /// partitions that have records and have gone without for longest.
    pub fn review(&mut self, feeds: &mut [Feed], end_of: impl Fn(&Partition) -> u64) {
        if self.began.elapsed() < TURN {
            return;
        }
        let waits = |feed: &&Feed| {
            !feed.is_closed() && feed.position.next() < end_of(&feed.holding.partition)
        };
        let longest = feeds.iter().filter(waits).map(|feed| feed.served).min();
        for feed in feeds {
            feed.resting = longest.is_some_and(|longest| feed.served > longest);
        }
        (self.number, self.began) = (self.number + 1, Instant::now());
    }

    /// Those whose turn it is have nothing more to give.
    pub fn end_rests(&mut self, feeds: &mut [Feed]) {
        feeds.iter_mut().for_each(|feed| feed.resting = false);
        self.began = Instant::now();
    }
}
