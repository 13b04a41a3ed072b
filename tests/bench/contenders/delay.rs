//! The slow handler's wait.
//!
//! tokio's timer counts whole milliseconds and rounds up, so its 10 ms last over 11. This wait
//! uses the kernel's timer, as the peers' `Thread.sleep` does, and is never shorter than asked.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

pub struct Delay {
    length: Duration,
    /// All waits are equally long, so they end in the order in which they are sent.
    waits: mpsc::Sender<(Instant, oneshot::Sender<()>)>,
}

impl Delay {
    pub fn new(length: Duration) -> Self {
        let (waits, queue) = mpsc::channel::<(Instant, oneshot::Sender<()>)>();
        std::thread::spawn(move || {
            for (due, waiter) in queue {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                _ = waiter.send(());
            }
        });
        Self { length, waits }
    }

    pub async fn wait(&self) {
        let (waiter, ended) = oneshot::channel();
        self.waits.send((Instant::now() + self.length, waiter)).expect("the timer runs");
        ended.await.expect("the timer answers every wait");
    }
}
