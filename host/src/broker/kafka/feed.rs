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

/// How much a poll brought.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Dry,
    Partial,
    Full,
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

    /// Call it after each poll. While records are queueing up, each turn goes to the partitions that
    /// have some and have gone without for longest. It ends early if they have no more to give.
    pub fn review(&mut self, feeds: &mut [Feed], flow: Flow, end_of: impl Fn(&Partition) -> u64) {
        let is_behind = |feed: &Feed| feed.position.next() < end_of(&feed.holding.partition);
        let resting = feeds.iter().any(|feed| feed.resting);
        let caught_up = || !feeds.iter().any(|feed| !feed.paused && is_behind(feed));
        if flow == Flow::Dry || (resting && caught_up()) {
            feeds.iter_mut().for_each(|feed| feed.resting = false);
            self.began = Instant::now();
        } else if (resting || flow == Flow::Full) && self.began.elapsed() >= TURN {
            let waiting = feeds.iter().filter(|feed| !feed.is_closed() && is_behind(feed));
            let longest = waiting.map(|feed| feed.served).min();
            for feed in feeds {
                feed.resting = longest.is_some_and(|longest| feed.served > longest);
            }
            (self.number, self.began) = (self.number + 1, Instant::now());
        }
    }
}
