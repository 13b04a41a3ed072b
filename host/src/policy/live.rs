//! The policy of a running consumer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use super::watch::{Reloader, Watcher};
use super::{Policy, vet};
use crate::config::Config;
use crate::model::{Failure, Verdict};

/// Decides for a consumer, and follows changes to the policy's files until it is dropped.
pub struct Live {
    seat: Seat,
    watcher: Watcher,
}

/// The watcher locks it only to put in a policy that is ready.
#[derive(Clone)]
pub(super) struct Seat(Arc<Mutex<Policy>>);

impl Seat {
    pub fn lock(&self) -> MutexGuard<'_, Policy> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Live {
    /// Blocks while the policy compiles. A bad policy is an error.
    pub fn start(config: &Config) -> Result<Self> {
        let seat = Seat(Arc::new(Mutex::new(vet::candidate(config)?)));
        Ok(Self { watcher: Watcher::start(config.clone(), seat.clone())?, seat })
    }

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
