//! The policy of a running consumer.

use std::sync::Arc;

use anyhow::Result;

use super::Listener;
use super::reload::Reload;
use super::seat::SharedSeat;
use super::watch::{Reloader, Watcher};
use crate::config::Config;
use crate::model::{Failure, Verdict};

/// Decides for a consumer, and follows changes to the policy's files until it is dropped.
pub struct Live {
    seat: SharedSeat,
    watcher: Watcher,
}

impl Live {
    /// Blocks while the policy compiles. A bad policy or shadow is an error.
    pub fn start(config: &Config, listener: &Listener) -> Result<Self> {
        let reload = Reload::first(config, listener)?;
        Ok(Self { seat: reload.seat(), watcher: Watcher::start(reload)? })
    }

    /// Never fails: see [`Policy::decide`](super::Policy::decide).
    pub fn decide(&mut self, failure: &Failure<'_>) -> Verdict {
        self.seat.lock().decide(failure)
    }

    /// The name and digest of the policy in force.
    pub fn label(&self) -> Arc<str> {
        Arc::clone(self.seat.lock().label())
    }

    pub fn reloader(&self) -> Reloader {
        self.watcher.reloader()
    }
}
