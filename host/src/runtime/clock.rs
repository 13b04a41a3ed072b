//! Wall time that cannot jump: due times are stored as dates, but waited for monotonically.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::model::Millis;
use crate::model::time::millis;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Instant,
    epoch: Millis,
}

impl Clock {
    pub fn new() -> Self {
        let epoch = SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis);
        Self { started: Instant::now(), epoch }
    }

    pub fn now(self) -> Millis {
        self.epoch + millis(self.started.elapsed())
    }

    pub fn instant(self, at: Millis) -> Instant {
        self.started + Duration::from_millis(at.saturating_sub(self.epoch))
    }
}
