//! What the recorded handler would have answered to a call at any time.

use std::sync::Arc;

use super::world::{Arrival, Call, Given, Instant, Source, Story};
use crate::model::{Error, Millis};

/// A call this much later than the recorded one is another call, as under a lower rate.
const MAX_LAG: Millis = 5_000;

/// How far one message has come in one simulation.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// Its recorded calls before this one have been played or passed.
    next: u32,
    /// How much sooner than in the recording it was first called, outages aside. Its own troubles
    /// start and end sooner by as much.
    early: Option<Millis>,
    own_failures: u32,
}

pub(super) struct Answer {
    pub at: Instant,
    pub error: Option<Arc<Error>>,
    /// Only while the policy is in step with the recording.
    pub given: Option<Arc<Given>>,
    /// The recording does not show this answer.
    pub is_guess: bool,
}

impl Progress {
    /// The message's next recorded call, unless it has none or this one is far behind it.
    pub fn in_step(
        &mut self,
        arrival: &Arrival,
        story: Option<&Story>,
        now: Millis,
    ) -> Option<Answer> {
        let call =
            story.map(|story| story.calls.get(self.next as usize).ok_or(())).transpose().ok()?;
        let at = call.map_or(arrival.answered, |call| call.answered);
        if now > at.0 + MAX_LAG {
            return None;
        }
        let (error, given) = call.map(|call| self.play(call, 0)).unwrap_or_default();
        Some(Answer { at, error, given, is_guess: false })
    }

    /// When its next recorded call began.
    pub fn next_due(&self, story: &Story) -> Option<Millis> {
        story.calls.get(self.next as usize).map(|call| call.began)
    }

    /// Whether the recording has no more calls for it.
    pub fn has_played(&self, story: &Story) -> bool {
        self.next as usize == story.calls.len()
    }

    fn play(&mut self, call: &Call, passed: usize) -> (Option<Arc<Error>>, Option<Arc<Given>>) {
        self.next += passed as u32 + 1;
        if call.outage.is_none() {
            (self.early, self.own_failures) = (Some(0), self.own_failures + 1);
        }
        (call.error.clone(), call.given.clone())
    }

    pub fn call(
        &mut self,
        source: &Source,
        arrival: &Arrival,
        story: Option<&Story>,
        now: Millis,
    ) -> Answer {
        if let Some(answer) = self.as_recorded(arrival, story, now) {
            return answer;
        }
        // A failure takes a moment, or retries without a delay would stop the clock.
        let failure = |error: &Arc<Error>, took: Millis, is_guess| {
            let (at, error) = ((now + took.max(1), 0), Some(Arc::clone(error)));
            Answer { at, error, given: None, is_guess }
        };
        let success = |is_guess| Answer { at: (now, 0), error: None, given: None, is_guess };
        if let Some(outage) = source.outage_at(now) {
            let latest = outage.errors.partition_point(|(at, _)| *at <= now).max(1) - 1;
            return failure(&outage.errors[latest].1, 0, false);
        }
        let Some(story) = story else { return success(false) };
        let Some(first) = story.own_failures().next() else {
            return success(story.success().is_none());
        };

        let at = now + *self.early.get_or_insert(first.began.saturating_sub(now));
        if story.success().is_some_and(|_| at >= succeeds_from(source, story)) {
            return success(false);
        }
        let like = story.own_failures().rfind(|call| call.from <= at).unwrap_or(first);
        self.own_failures += 1;
        let seen_failing_later = story.own_failures().any(|call| call.answered.0 >= at);
        let as_often = self.own_failures as usize <= story.own_failures().count();
        let is_known = seen_failing_later || (as_often && story.success().is_none());
        let error = like.error.as_ref().expect("it is a failure");
        failure(error, like.answered.0 - like.began, !is_known)
    }

    /// A call that is made when the recorded one was gets the same answer at the same time.
    fn as_recorded(
        &mut self,
        arrival: &Arrival,
        story: Option<&Story>,
        now: Millis,
    ) -> Option<Answer> {
        let Some(story) = story else {
            let at = arrival.answered;
            let on_time = (arrival.began.0..=at.0).contains(&now);
            return on_time.then_some(Answer { at, error: None, given: None, is_guess: false });
        };
        if self.early.is_some_and(|early| early > 0) {
            return None;
        }
        let ahead = &story.calls[self.next as usize..];
        let passed = ahead.partition_point(|call| call.answered.0 < now);
        let call = ahead.get(passed).filter(|call| call.from <= now)?;
        let (error, _) = self.play(call, passed);
        Some(Answer { at: call.answered, error, given: None, is_guess: false })
    }
}

/// For a story that has failures and ends in a success.
fn succeeds_from(source: &Source, story: &Story) -> Millis {
    let [.., failure, success] = &story.calls[..] else { return 0 };
    failure.outage.map_or(Millis::MAX, |outage| source.outages[outage].to).min(success.from)
}
