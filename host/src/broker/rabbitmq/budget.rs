//! Bounds the bytes that have been read from a connection and not yet passed on.
//!
//! A prefetch counts messages, whatever their size. With the socket left unread, the rest of them
//! wait at the broker. So does every reply: whoever enforces a budget must not wait for one without
//! releasing what arrives meanwhile.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// Reading stops here, and resumes at half of it. The broker sees no progress in smaller steps.
const LIMIT: isize = 8 << 20;

#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    enforced: bool,
    /// Below zero while a release is ahead of its charge.
    held: isize,
    spent_at: Option<Instant>,
    /// Of the stalls that have ended.
    longest_stall: Duration,
    reader: Option<Waker>,
}

impl State {
    fn resume(&mut self) {
        if let Some(at) = self.spent_at.take() {
            self.longest_stall = self.longest_stall.max(at.elapsed());
        }
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Budget {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub fn enforce(&self) {
        self.lock().enforced = true;
    }

    pub fn lift(&self) {
        let mut state = self.lock();
        state.enforced = false;
        state.resume();
    }

    /// Only for whole messages: a part of one could never be released.
    pub fn charge(&self, bytes: usize) {
        let mut state = self.lock();
        state.held = state.held.saturating_add_unsigned(bytes);
        if state.enforced && state.held >= LIMIT {
            state.spent_at.get_or_insert_with(Instant::now);
        }
    }

    pub fn release(&self, bytes: usize) {
        let mut state = self.lock();
        state.held = state.held.saturating_sub_unsigned(bytes);
        if state.held <= LIMIT / 2 {
            state.resume();
        }
    }

    /// How long the socket has been left unread.
    pub fn stalled_for(&self) -> Duration {
        self.lock().spent_at.map_or(Duration::ZERO, |at| at.elapsed())
    }

    pub fn longest_stall(&self) -> Duration {
        let current = self.stalled_for();
        self.lock().longest_stall.max(current)
    }

    pub fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        if state.spent_at.is_none() {
            return Poll::Ready(());
        }
        state.reader = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Wakes the reader if it is waiting for room, and says whether it was.
    pub fn rouse(&self) -> bool {
        self.lock().reader.take().map(Waker::wake).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_lasts_through_small_releases_and_is_remembered() {
        let (budget, minute) = (Budget::default(), Duration::from_mins(1));
        budget.enforce();
        budget.charge(8 << 20);
        *budget.lock().spent_at.as_mut().unwrap() -= minute;
        budget.release(1 << 20);
        assert!(budget.stalled_for() >= minute && budget.longest_stall() >= minute);
        budget.release(3 << 20);
        assert!(budget.stalled_for().is_zero() && budget.longest_stall() >= minute);
    }
}
