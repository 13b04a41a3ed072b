//! Runs the handler's calls, and turns a panic or a hang into an error.
//!
//! While calls finish at once, one task runs a whole batch. When a call waits or takes a while,
//! each gets a task, which tokio spreads over its threads. Tasks are kept for later calls.

#[cfg(test)]
mod tests;

use std::any::Any;
use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::FutureExt;
use slab::Slab;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Sleep;

use crate::engine::{Call, CallId};
use crate::handler::Handler;
use crate::model::time::{format_duration, millis};
use crate::model::{Error, ErrorKind, Message, undecodable};
use crate::observe::Latency;

/// A call that finishes within this time is not worth a task.
const QUICK: Duration = Duration::from_micros(25);
/// How often the watchdog looks for a call that blocks its thread.
const WATCH: Duration = Duration::from_millis(250);

pub(super) struct Outcome {
    pub call: CallId,
    pub result: Result<(), Error>,
}

pub(super) struct Pool(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    finished: Notify,
    timeout: Duration,
    spawn: Box<dyn Fn(Arc<Shared>) + Send + Sync>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Call>,
    /// A call that the watchdog has given up on has no id.
    running: Slab<(Option<CallId>, Instant)>,
    outcomes: Vec<Outcome>,
    /// Tasks that have been spawned or woken, and have yet to take a call.
    starting: usize,
    /// Wakes each task that has no call. The latest is last.
    idle: Vec<Arc<Notify>>,
    closed: bool,
    quick: bool,
    latency: Latency,
}

impl Pool {
    pub fn new(handler: impl Handler, timeout: Duration) -> Result<Self> {
        let (handler, runtime) = (Arc::new(handler), Handle::current());
        let spawn = Box::new(move |pool| drop(runtime.spawn(work(pool, Arc::clone(&handler)))));
        let shared = Shared { state: Mutex::default(), finished: Notify::new(), timeout, spawn };
        let shared = Arc::new(shared);
        let watched = Arc::downgrade(&shared);
        (std::thread::Builder::new().name("retake-watchdog".into()).spawn(move || watch(&watched)))
            .context("cannot start a thread")?;
        Ok(Self(shared))
    }

    pub fn start(&self, calls: &mut Vec<Call>) {
        if !calls.is_empty() {
            calls.iter().for_each(|call| call.message.warm());
            let mut state = self.0.lock();
            for call in calls.drain(..) {
                if let Some(error) = foregone(&call) {
                    state.outcomes.push(Outcome { call: call.id, result: Err(error) });
                    self.0.finished.notify_one();
                } else {
                    state.queue.push_back(call);
                }
            }
            self.0.staff(state);
        }
    }

    pub fn latency(&self) -> Latency {
        self.0.lock().latency
    }

    pub async fn has_outcomes(&self) {
        self.0.finished.notified().await;
    }

    /// Swaps the outcomes so far with `empty`.
    pub fn take_outcomes(&self, empty: &mut Vec<Outcome>) {
        std::mem::swap(&mut self.0.lock().outcomes, empty);
    }
}

/// The failure of a call that is not to be made.
fn foregone(call: &Call) -> Option<Error> {
    let crash = || Error::new(ErrorKind::Crash, "the host died during this call");
    undecodable::refusal(&call.message).or_else(|| call.crashed.then(crash))
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.closed = true;
        state.queue.clear();
        state.idle.drain(..).for_each(|task| task.notify_one());
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes or spawns the tasks that the queue needs.
    fn staff(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let wanted = if state.quick { state.queue.len().min(1) } else { state.queue.len() };
        let missing = wanted.saturating_sub(state.starting);
        state.starting += missing;
        let woken = missing.min(state.idle.len());
        let kept = state.idle.len() - woken;
        state.idle.drain(kept..).for_each(|task| task.notify_one());
        drop(state);
        (woken..missing).for_each(|_| (self.spawn)(Arc::clone(self)));
    }

    /// A task is about to stop serving the queue: reports what is done, and hands on the rest.
    fn step_aside(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let report = !state.outcomes.is_empty();
        state.quick = false;
        self.staff(state);
        if report {
            self.finished.notify_one();
        }
    }

    fn timed_out(&self) -> Error {
        let limit = format_duration(millis(self.timeout));
        Error::new(ErrorKind::Timeout, format!("no answer within {limit}"))
    }
}

impl State {
    fn begin(&mut self, now: Instant) -> Option<(usize, Message)> {
        let Call { id, message, .. } = self.queue.pop_front()?;
        Some((self.running.insert((Some(id), now)), message))
    }

    fn end(&mut self, place: usize, result: Result<(), Error>) {
        let (call, _) = self.running.remove(place);
        self.outcomes.extend(call.map(|call| Outcome { call, result }));
    }
}

async fn work(pool: Arc<Shared>, handler: Arc<impl Handler>) {
    let (wake, mut timer) = (Arc::new(Notify::new()), pin!(tokio::time::sleep(pool.timeout)));
    loop {
        serve(&pool, &*handler, timer.as_mut()).await;
        {
            let mut state = pool.lock();
            if state.closed {
                return;
            }
            state.idle.push(Arc::clone(&wake));
        }
        wake.notified().await;
    }
}

/// Ends at `deadline`. Moving a timer takes a lock, so it is moved only when it has run out.
async fn reach(mut timer: Pin<&mut Sleep>, deadline: Instant) {
    timer.as_mut().await;
    if timer.deadline() < deadline.into() {
        timer.as_mut().reset(deadline.into());
        timer.await;
    }
}

/// Takes calls for as long as they are quick.
async fn serve(pool: &Arc<Shared>, handler: &impl Handler, mut timer: Pin<&mut Sleep>) {
    let mut started = Instant::now();
    let mut next = {
        let mut state = pool.lock();
        state.starting = state.starting.saturating_sub(1);
        state.begin(started)
    };
    while let Some((place, message)) = next {
        let call = AssertUnwindSafe(async { handler.handle(message).await }).catch_unwind();
        let mut call =
            pin!(call.map(|result| result.unwrap_or_else(|panic| Err(panicked(&*panic)))));
        let (result, waited) =
            match std::future::poll_fn(|cx| Poll::Ready(call.poll_unpin(cx))).await {
                Poll::Ready(result) => (result, false),
                Poll::Pending => {
                    pool.step_aside(pool.lock());
                    // A busy call can use up the task's budget at every turn, which must not hide the timer.
                    let late =
                        tokio::task::unconstrained(reach(timer.as_mut(), started + pool.timeout));
                    tokio::select! {
                        biased;
                        answer = call => (answer, true),
                        () = late => (Err(pool.timed_out()), true),
                    }
                }
            };

        let now = Instant::now();
        let took = now - started;
        let mut state = pool.lock();
        state.end(place, result);
        state.latency.add(took);
        if waited || took > QUICK {
            return pool.step_aside(state);
        }
        state.quick = true;
        (next, started) = (state.begin(now), now);
        if next.is_none() {
            drop(state);
            pool.finished.notify_one();
        }
    }
}

/// A call that blocks its thread cannot be dropped, and can stall tokio's timers, so a thread of
/// our own reports it and frees the calls behind it.
fn watch(pool: &Weak<Shared>) {
    loop {
        std::thread::sleep(WATCH);
        let Some(pool) = pool.upgrade() else { return };
        let mut guard = pool.lock();
        let state = &mut *guard;
        let mut slow = false;
        for (_, (call, started)) in &mut state.running {
            let age = started.elapsed();
            slow |= call.is_some() && age > WATCH;
            if let Some(call) = call.take_if(|_| age > pool.timeout + 4 * WATCH) {
                state.outcomes.push(Outcome { call, result: Err(pool.timed_out()) });
            }
        }
        if slow {
            pool.step_aside(guard);
            pool.finished.notify_one();
        }
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    Error::new(ErrorKind::Panic, text.unwrap_or("the handler panicked"))
}
