//! The lines that wait to be written, and the count of healthy calls between them.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::model::{Action, Failure, Message, Millis, Verdict};
use crate::recording::{Healthy, Length, Line, Shadow};

/// Bytes of lines that may wait. As many again may be with the writer.
pub(super) const BUDGET: usize = 32 << 20;
/// What a line takes in memory besides its texts.
const OVERHEAD: usize = size_of::<Line>() + 256;
/// For this long after a failure, healthy traffic gets lines of its own.
const AFTERMATH: Millis = 60_000;
/// The writer is not woken for each line, which would cost the consumer a system call.
const ROUND: Duration = Duration::from_millis(20);

pub(super) struct Shared {
    queue: Mutex<Queue>,
    closed: Condvar,
}

#[derive(Default)]
pub(super) struct Queue {
    bodies: bool,
    sources: Vec<Traffic>,
    /// Of the failure that is being decided.
    shadow: Option<Shadow>,
    lines: Vec<Line>,
    size: usize,
    closed: bool,
    offered: u64,
    pub written: u64,
    pub dropped: u64,
}

/// A source's messages that succeeded at once, since its last line.
#[derive(Default)]
struct Traffic {
    source: String,
    count: u64,
    first: Millis,
    last: Millis,
    failed_at: Option<Millis>,
    /// When the latest pause is due to probe. No count may span a pause.
    probe_at: Option<Millis>,
}

impl Traffic {
    fn take(&mut self, at: Millis) -> Option<Healthy> {
        let (count, over) = (std::mem::take(&mut self.count), at.saturating_sub(self.first));
        (count > 0).then_some(Healthy { count, over: Length(over) })
    }
}

impl Shared {
    pub fn new(queue: Queue) -> Self {
        Self { queue: Mutex::new(queue), closed: Condvar::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn close(&self) {
        let mut queue = self.lock();
        queue.flush(|traffic| traffic.failed_at.is_some());
        queue.closed = true;
        self.closed.notify_one();
    }

    /// Waits for lines; `None` once the queue is closed and empty.
    pub fn take(&self) -> Option<Vec<Line>> {
        let mut queue = self.lock();
        while queue.lines.is_empty() && !queue.closed {
            queue =
                self.closed.wait_timeout(queue, ROUND).unwrap_or_else(PoisonError::into_inner).0;
        }
        queue.size = 0;
        Some(std::mem::take(&mut queue.lines)).filter(|lines| !lines.is_empty())
    }
}

impl Queue {
    pub fn new(sources: &[String], bodies: bool) -> Self {
        let traffic = |source: &String| Traffic { source: source.clone(), ..Traffic::default() };
        Self { bodies, sources: sources.iter().map(traffic).collect(), ..Self::default() }
    }

    pub fn unwritten(&self) -> u64 {
        self.offered - self.written
    }

    pub fn disagreed(&mut self, shadow: &Verdict) {
        let (policy, decision) = (shadow.policy.to_string(), (&shadow.decision).into());
        self.shadow = Some(Shadow { policy, decision });
    }

    pub fn decided(&mut self, failure: &Failure<'_>, verdict: &Verdict) {
        let (message, shadow, bodies) = (failure.message, self.shadow.take(), self.bodies);
        let Some(source) = self.find(message.source()) else { return };
        let traffic = &mut self.sources[source];
        traffic.failed_at = Some(failure.at);
        if let Action::Pause { delay } = verdict.decision.action {
            traffic.probe_at = Some(failure.at.saturating_add(delay));
        }
        let errors = failure.history.iter().map(|past| &past.error).chain([failure.error]);
        let texts: usize = errors.map(|it| 160 + it.message.len() + it.type_name.len()).sum();
        let size = texts + message.size() - if bodies { 0 } else { message.body().len() };
        self.offer(source, failure.at, size, || Line {
            shadow,
            ..Line::of(failure, bodies).decided(verdict)
        });
    }

    pub fn recovered(&mut self, message: &Message, at: Millis) {
        if let Some(source) = self.find(message.source()) {
            let size = message.key().map_or(0, <[u8]>::len);
            self.offer(source, at, size, || Line::success(at, message, message.attempt()));
        }
    }

    pub fn healthy(&mut self, source: &str, at: Millis) {
        let Some(source) = self.find(source) else { return };
        if self.sources[source].probe_at.take_if(|due| *due <= at).is_some() {
            self.flush_one(source);
        }
        let traffic = &mut self.sources[source];
        if traffic.count == 0 {
            traffic.first = at;
        }
        (traffic.count, traffic.last) = (traffic.count + 1, at);
    }

    pub fn tick(&mut self) {
        self.flush(|it| it.failed_at.is_some_and(|at| it.first < at.saturating_add(AFTERMATH)));
    }

    fn find(&self, source: &str) -> Option<usize> {
        self.sources.iter().position(|traffic| traffic.source == source)
    }

    fn flush(&mut self, wanted: impl Fn(&Traffic) -> bool) {
        for source in 0..self.sources.len() {
            if wanted(&self.sources[source]) {
                self.flush_one(source);
            }
        }
    }

    fn flush_one(&mut self, source: usize) {
        let Traffic { source: name, count: 1.., last: at, .. } = &self.sources[source] else {
            return;
        };
        let (at, line) = (*at, Line::traffic(*at, name));
        self.offer(source, at, 0, || line);
    }

    /// A line that finds no room is never built, and leaves the healthy count to the next.
    fn offer(&mut self, source: usize, at: Millis, size: usize, line: impl FnOnce() -> Line) {
        self.offered += 1;
        if self.size >= BUDGET {
            self.dropped += 1;
            return;
        }
        self.size += size + OVERHEAD;
        self.lines.push(Line { healthy: self.sources[source].take(at), ..line() });
    }
}
