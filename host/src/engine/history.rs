//! A message's record of failures, and the policy's view of it.

use std::borrow::Cow;

use super::circuit::Circuit;
use crate::ledger::{Entry, History};
use crate::model::{Attempt, Error, Failure, Message, Millis, Verdict};

/// Failures kept for each message.
const KEPT: usize = 10;
/// Bytes kept of the message of any failure but the latest.
const OLDER_MESSAGE: usize = 256;

/// The message as the handler gets it: an operator's fix in place of the body.
pub(super) fn as_handled<'a>(message: &'a Message, history: Option<&History>) -> Cow<'a, Message> {
    match history.and_then(|history| history.edited_body.as_ref()) {
        Some(body) => Cow::Owned(message.with_body(body)),
        None => Cow::Borrowed(message),
    }
}

/// Puts a failure to the policy and adds it to the entry's history. Spends no attempt.
pub(super) fn judge(
    entry: &mut Entry,
    error: Error,
    now: Millis,
    circuit: &Circuit,
    held_since: impl FnOnce(Millis) -> Millis,
    decide: impl FnOnce(&Failure<'_>) -> Verdict,
) -> Verdict {
    let mut history = entry.history.take().unwrap_or_default();
    let published = entry.message.timestamp();
    let counted_to = history.failures.last().map(|failure| failure.at).or(published);
    let from = counted_to.unwrap_or(now);
    // An operator often pauses during an outage, and that time must not count twice.
    history.paused += circuit.paused_since(from, now).max(held_since(from));
    if history.first_failed_at == 0 {
        history.first_failed_at = now;
        history.paused_before_failing = history.paused;
    }
    let unpaused = |from: Millis, paused| now.saturating_sub(from).saturating_sub(paused);
    let paused_while_failing = history.paused.saturating_sub(history.paused_before_failing);
    let attempt = history.attempts.saturating_add(1);

    let verdict = decide(&Failure {
        at: now,
        message: &as_handled(&entry.message, Some(&history)),
        error: &error,
        attempt,
        previous_delay: history.previous_delay,
        since_first_failure: unpaused(history.first_failed_at, paused_while_failing),
        age: published.map_or(0, |published| unpaused(published, history.paused)),
        redrives: history.redrives,
        history: &history.failures,
        health: circuit.health(now),
        seed: seed([u64::from(entry.message.partition()), entry.seq, u64::from(attempt), now]),
    });

    remember(&mut history, Attempt { at: now, number: attempt, error });
    entry.history = Some(history);
    verdict
}

fn remember(history: &mut History, failure: Attempt) {
    if history.failures.len() >= KEPT {
        history.failures.remove(0);
    }
    if let Some(previous) = history.failures.last_mut() {
        previous.error.clip_to([Error::MAX_TYPE, OLDER_MESSAGE, 0]);
    }
    history.failures.reserve_exact(1);
    history.failures.push(failure);
}

fn seed(parts: [u64; 4]) -> u64 {
    parts.into_iter().fold(0, |seed, part| fastrand::Rng::with_seed(seed ^ part).u64(..))
}
