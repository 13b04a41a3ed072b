//! One type for everything worth reporting. Logs, metrics and recordings hang off it.

mod depth;
mod log;
mod metrics;
mod policy;
mod recorder;
mod reminder;
#[cfg(test)]
mod samples;
mod webhook;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

pub use metrics::{Latency, Metrics};
pub use webhook::Webhook;

use self::log::Log;
use self::recorder::Recorder;
use self::reminder::Reminder;
use crate::broker::Finding;
use crate::config::Config;
use crate::engine::{Notice, Stats};
use crate::model::{Error, Failure, Message, Millis, Verdict};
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
    /// With each tick.
    Timed(&'a Latency),
    /// With each tick: the lines that the recording has dropped so far.
    Unrecorded(u64),
    /// What this host's partitions have yet to read, if the broker can say.
    Lag {
        source: &'a str,
        messages: Option<u64>,
    },
    /// How a post to the webhook went.
    Posted(Result<(), &'a Error>),
    Stopping,
}

/// Takes events from any thread. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct Observer(Arc<Sinks>);

#[derive(Default)]
struct Sinks {
    log: Log,
    reminder: Reminder,
    metrics: Option<Arc<Metrics>>,
    webhook: Option<Arc<Webhook>>,
    recorder: Recorder,
}

impl Observer {
    /// With the sinks that `config` asks for.
    pub fn new(config: &Config) -> Result<Self> {
        let webhook = config.webhook.as_ref().map(|webhook| Webhook::new(config, webhook));
        Ok(Self(Arc::new(Sinks {
            metrics: config.admin.map(|_| Arc::new(Metrics::new(config))),
            webhook: webhook.transpose()?.map(Arc::new),
            ..Sinks::default()
        })))
    }

    pub fn metrics(&self) -> Option<&Arc<Metrics>> {
        self.0.metrics.as_ref()
    }

    pub fn webhook(&self) -> Option<&Arc<Webhook>> {
        self.0.webhook.as_ref()
    }

    pub fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    pub fn emit(&self, event: Event<'_>) {
        self.0.log.write(event);
        self.0.recorder.write(event);
        self.0.reminder.record(event);
        self.0.metrics.iter().for_each(|metrics| metrics.record(event));
        self.0.webhook.iter().for_each(|webhook| webhook.record(event));
    }
}
