//! One type for everything worth reporting. Logs, metrics and recordings hang off it.

mod log;
mod policy;

use std::io;
use std::path::Path;
use std::sync::Arc;

use self::log::Log;
use crate::broker::Finding;
use crate::engine::{Notice, Stats};
use crate::model::{Failure, Message, Millis, Verdict};
use crate::policy::PolicyEvent;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Started {
        name: &'a str,
        policy: &'a str,
    },
    Finding(&'a Finding),
    Decided {
        failure: &'a Failure<'a>,
        verdict: &'a Verdict,
    },
    Engine(&'a Notice),
    Policy(PolicyEvent<'a>),
    CopyFailed {
        message: &'a Message,
        route: Option<&'a str>,
        error: &'a anyhow::Error,
    },
    CacheFailed {
        dir: &'a Path,
        error: &'a io::Error,
    },
    /// The process did not run for this long.
    Frozen(Millis),
    /// Once a second.
    Tick(&'a Stats),
    Stopping,
}

/// Takes events from any thread. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct Observer(Arc<Sinks>);

#[derive(Default)]
struct Sinks {
    log: Log,
}

impl Observer {
    pub fn emit(&self, event: Event<'_>) {
        self.0.log.write(event);
    }
}
