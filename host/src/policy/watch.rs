//! The thread that reloads, so that compiling holds up no message.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use super::reload::Reload;

const POLL: Duration = Duration::from_millis(100);

#[derive(PartialEq)]
enum Signal {
    Reload,
    Stop,
}

/// Stops its thread when dropped.
pub(super) struct Watcher(Sender<Signal>);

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
    pub fn start(reload: Reload) -> io::Result<Self> {
        let (sender, signals) = mpsc::channel();
        thread::Builder::new().name("policy".into()).spawn(move || run(reload, &signals))?;
        Ok(Self(sender))
    }

    pub fn reloader(&self) -> Reloader {
        Reloader(self.0.clone())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.send(Signal::Stop);
    }
}

fn run(mut reload: Reload, signals: &Receiver<Signal>) {
    loop {
        match signals.recv_timeout(POLL) {
            Ok(signal) => {
                // One reload answers every request that has queued up.
                if iter::once(signal).chain(signals.try_iter()).any(|it| it == Signal::Stop) {
                    return;
                }
                reload.files.accept();
                reload.run(true);
            }
            Err(RecvTimeoutError::Timeout) if reload.files.have_settled(Instant::now()) => {
                reload.run(false);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
