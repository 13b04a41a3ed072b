//! Writes down what a running policy is asked and what it answers.
//!
//! The consumer only queues a line. A thread of the recorder's own masks and writes it, and what
//! that thread cannot keep up with is dropped and counted.

mod file;
mod queue;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};

use self::queue::{Queue, Shared};
use self::writer::Writer;
use super::Event;
use crate::broker::Broker;
use crate::config::Config;
use crate::engine::Notice;
use crate::model::Millis;
use crate::policy::PolicyEvent;
use crate::recording::Scrub;
use crate::secrets::Secrets;

/// How long a stop waits for the last lines.
const PATIENCE: Duration = Duration::from_secs(3);

/// A sink of events. It ignores them until it is started.
#[derive(Default)]
pub struct Recorder(OnceLock<Arc<Shared>>);

/// Keeps the recorder's thread running.
pub struct Recording {
    shared: Arc<Shared>,
    /// Closed when the thread ends.
    ended: Option<mpsc::Receiver<()>>,
}

impl Recorder {
    /// `None` if the config has no `[record]`.
    pub fn start(&self, config: &Config, broker: &Arc<dyn Broker>) -> Result<Option<Recording>> {
        let Some(record) = &config.record else { return Ok(None) };
        let queue = || Queue::new(&config.source.names, record.bodies);
        let shared = Arc::clone(self.0.get_or_init(|| Arc::new(Shared::new(queue()))));
        let salt = record.key_salt.as_ref().map(|salt| salt.expose().to_owned());
        let writer = Writer {
            shared: Arc::clone(&shared),
            scrub: Scrub::new(Secrets::of(config), salt),
            to: record.to.clone(),
            broker: Arc::clone(broker),
            runtime: tokio::runtime::Handle::current(),
        };
        let (running, ended) = mpsc::channel();
        let thread = std::thread::Builder::new().name("retake-recorder".into());
        let run = move || {
            writer.run();
            drop(running);
        };
        thread.spawn(run).context("cannot start a thread")?;
        Ok(Some(Recording { shared, ended: Some(ended) }))
    }

    pub fn is_on(&self) -> bool {
        self.0.get().is_some()
    }

    /// A message has succeeded at its first call. That is no event, as no other sink should pay.
    pub fn healthy(&self, source: &str, at: Millis) {
        self.0.get().iter().for_each(|shared| shared.lock().healthy(source, at));
    }

    /// The lines that have been dropped.
    pub fn dropped(&self) -> u64 {
        self.0.get().map_or(0, |shared| shared.lock().dropped)
    }

    pub fn write(&self, event: Event<'_>) {
        let Some(shared) = self.0.get() else { return };
        match event {
            Event::Decided { failure, verdict } => shared.lock().decided(failure, verdict),
            Event::Engine(Notice::Recovered { message, at }) => {
                shared.lock().recovered(message, *at);
            }
            Event::Policy(PolicyEvent::ShadowDisagreed { shadow, .. }) => {
                shared.lock().disagreed(shadow);
            }
            Event::Tick(_) => shared.lock().tick(),
            _ => {}
        }
    }
}

impl Recording {
    /// Waits a moment for what is queued to be written.
    pub async fn finish(mut self) {
        self.shared.close();
        let Some(ended) = self.ended.take() else { return };
        let _ = tokio::task::spawn_blocking(move || ended.recv_timeout(PATIENCE)).await;
        let dropped = self.shared.lock().unwritten();
        if dropped > 0 {
            tracing::warn!(dropped, "the recording lacks some lines of this run");
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.shared.close();
    }
}
