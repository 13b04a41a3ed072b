//! Notices changes to a policy's files, on a thread of its own.
//!
//! It polls. Change notifications miss a swapped symlink further up the path, which is how a
//! Kubernetes ConfigMap changes, and do not cross network file systems.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use super::live::Seat;
use super::{shipped, vet};
use crate::config::Config;

const POLL: Duration = Duration::from_millis(100);
/// Half of a TOML file can be valid, so files must rest this long before they are read.
const QUIET: Duration = Duration::from_secs(1);

enum Signal {
    Reload,
    Stop,
}

/// Stops its thread when dropped.
pub(super) struct Watcher(Reloader);

/// Asks for a reload now, as SIGHUP does.
#[derive(Clone)]
pub struct Reloader(Sender<Signal>);

impl Reloader {
    /// Returns at once. It does nothing after the consumer has stopped.
    pub fn reload(&self) {
        let _ = self.0.send(Signal::Reload);
    }
}

impl Watcher {
    pub fn start(config: Config, seat: Seat) -> io::Result<Self> {
        let (sender, signals) = mpsc::channel();
        thread::Builder::new().name("policy".into()).spawn(move || run(config, &seat, &signals))?;
        Ok(Self(Reloader(sender)))
    }

    pub fn reloader(&self) -> Reloader {
        self.0.clone()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.0.send(Signal::Stop);
    }
}

fn run(mut config: Config, seat: &Seat, signals: &Receiver<Signal>) {
    let (mut seen, mut changed) = (Vec::new(), None);
    loop {
        let asked = match signals.recv_timeout(POLL) {
            Ok(Signal::Reload) => true,
            Err(RecvTimeoutError::Timeout) => false,
            Ok(Signal::Stop) | Err(RecvTimeoutError::Disconnected) => return,
        };
        let module =
            shipped(&config.policy.module).is_none().then(|| PathBuf::from(&config.policy.module));
        let now: Vec<_> = config.path.iter().chain(&module).map(|path| stamp(path)).collect();
        if now != seen {
            (seen, changed) = (now, Some(Instant::now()));
        }
        if asked || changed.is_some_and(|at| at.elapsed() >= QUIET) {
            changed = None;
            let mut reload = || {
                if let Some(path) = &config.path {
                    let Config { policy, document, .. } = Config::load(path)?;
                    (config.policy, config.document) = (policy, document);
                }
                vet::candidate(&config)
            };
            match reload() {
                Ok(policy) => *seat.lock() = policy,
                Err(error) => tracing::warn!("the policy stays as it is: {error}"),
            }
        }
    }
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let file = fs::metadata(path).ok()?;
    Some((file.len(), file.modified().ok()?))
}
