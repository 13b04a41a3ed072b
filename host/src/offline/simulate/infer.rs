//! Works out a [`World`] from a recording's events.

use std::sync::Arc;

use foldhash::HashMap;

use super::events::{Event, Events, Failed, What};
use super::tally::{Ending, Outcome, Tally};
use super::world::{Arrival, Backlog, Call, Given, Instant, Outage, Source, Story, World};
use crate::model::{Error, ErrorKind, Millis, Ordering};
use crate::recording::{Expect, Verb};

/// The rate of arrivals in a pause is taken from the pause and this long on either side of it.
const RATE_MARGIN: Millis = 60_000;
/// The calls that were running beside a success are taken to end within this time.
const STRAGGLERS: Millis = 20;
/// So many first calls failing in a row are an outage. Retries prove nothing: they may be poison.
const OUTAGE_MESSAGES: u32 = 5;
/// The recorded partitions that are told apart.
const MAX_PARTITIONS: usize = 256;

/// One source's state at some point of the recording.
#[derive(Default)]
struct Course {
    /// The stories that have yet to end in a success.
    open: HashMap<String, usize>,
    /// The failures since the last success, as story and call, that an outage could explain.
    streak: Vec<(usize, usize)>,
    /// How many of them were a message's first, as a host recorded it.
    fresh: u32,
    unreachable: bool,
    last_success: Option<Instant>,
    pause: Option<Pause>,
    resumed_at: Millis,
}

struct Pause {
    from: Instant,
    first_probe: Millis,
    next_probe: Millis,
}

impl Course {
    /// When a call began that was due at `due`. A recording only says when it was answered.
    fn began(&self, due: Millis, answered: Instant) -> Instant {
        let due = (due.min(answered.0), answered.1);
        match &self.pause {
            Some(pause) if answered.0 < pause.first_probe => due.min(pause.from),
            Some(pause) => (pause.next_probe.min(answered.0), answered.1),
            None if due.0 < self.resumed_at => answered,
            None => due,
        }
    }
}

fn verb(decision: &Option<Expect>) -> Option<Verb> {
    decision.as_ref()?.action
}

/// A tenth short of the way from `after` to `at`.
fn shortly_before(at: Millis, after: Millis) -> Millis {
    at - at.saturating_sub(after) / 10
}

/// Whether a handler that is down could give this error for any message.
fn fits_outage(error: &Error) -> bool {
    let about_message = |status| (400..500).contains(&status) && ![401, 408, 429].contains(&status);
    !error.permanent && error.kind != ErrorKind::Panic && !error.status.is_some_and(about_message)
}

impl World {
    /// Also gives the outcome of the recording's own decisions, if it has any.
    pub fn new(recording: Events, ordering: Ordering) -> (Self, Option<Outcome>) {
        let Events { sources, events, healthy, unplayed } = recording;
        let mut courses: Vec<_> = sources.iter().map(|_| Course::default()).collect();
        let sources = sources.into_iter().map(|name| Source { name, ..Source::default() });
        let (from, to) = (events[0].at, events[events.len() - 1].at);
        let mut world =
            Self { from, to, healthy, unplayed, sources: sources.collect(), stories: Vec::new() };

        let mut tally = Tally::new("as recorded", "", unplayed);
        for (place, Event { at, source, what }) in events.into_iter().enumerate() {
            let (course, now) = (&mut courses[source], (at, place));
            tally.call(at, matches!(what, What::Failed(_)));
            match what {
                What::Failed(failed) => world.fail(source, course, now, *failed, &mut tally),
                What::Succeeded(id) => {
                    let story = course.open.remove(&*id);
                    world.succeed(source, course, now, story, &mut tally);
                }
                What::Healthy => world.succeed(source, course, now, None, &mut tally),
            }
        }
        for (source, course) in courses.iter_mut().enumerate() {
            world.end_streak(source, course, Millis::MAX);
            world.end_pause(source, course, to, &mut tally);
            world.sources[source].settle(from, to);
        }
        let decided = world.stories.iter().any(|story| story.decision.is_some());
        let recorded = decided.then(|| world.score(tally, ordering));
        (world, recorded)
    }

    fn fail(
        &mut self,
        at: usize,
        course: &mut Course,
        now: Instant,
        it: Failed,
        tally: &mut Tally,
    ) {
        let known = it.id.as_ref().and_then(|id| course.open.get(id)).copied();
        let number = known.unwrap_or(self.stories.len());
        if known.is_none() {
            self.begin_story(at, course, now, &it);
            tally.failed_earlier(it.history.len() as u64);
        }
        let story = &mut self.stories[number];
        let previous = story.calls.last().map(|call| call.answered);
        tally.moved(now.0, verb(&story.decision), verb(&it.decision));
        story.add(course, now, Some(Arc::clone(&it.error)), it.given.clone());
        story.decision = it.decision;
        if fits_outage(&it.error) && it.given.is_some() {
            course.streak.push((number, story.calls.len() - 1));
            course.fresh += u32::from(previous.is_none());
            course.unreachable |= it.error.kind == ErrorKind::Connect;
        }

        // The engine's rule: a pause is a mere retry if a call has succeeded since the last failure.
        let pauses = verb(&story.decision) == Some(Verb::Pause);
        if pauses && (previous.is_none() || course.last_success < previous) {
            let due = now.0.saturating_add(story.delay().unwrap_or(0));
            let pause =
                course.pause.get_or_insert(Pause { from: now, first_probe: due, next_probe: due });
            pause.next_probe = pause.next_probe.max(due);
        }
    }

    fn begin_story(&mut self, at: usize, course: &mut Course, now: Instant, failed: &Failed) {
        let (source, number) = (&mut self.sources[at], self.stories.len());
        course.open.extend(failed.id.clone().map(|id| (id, number)));
        let earlier = failed.history.iter().map(|(at, error)| Call {
            from: *at,
            began: *at,
            answered: (*at, now.1),
            error: Some(Arc::new(error.clone())),
            given: None,
            outage: None,
        });
        let mut calls: Vec<_> = earlier.collect();
        calls.sort_by_key(|call| call.answered);
        let answered = calls.first().map_or(now, |call| call.answered);
        let began = if calls.is_empty() { course.began(now.0, now) } else { answered };
        source.arrivals.push(Arrival { began, answered, story: Some(number as u32) });
        source.keyed |= failed.message.key().is_some();
        self.stories.push(Story {
            message: failed.message.clone(),
            partition: source.partition_of(failed.id.as_deref().unwrap_or_default()),
            published: failed.published,
            gaps: failed.gaps,
            calls,
            decision: None,
        });
    }

    fn succeed(
        &mut self,
        at: usize,
        course: &mut Course,
        now: Instant,
        story: Option<usize>,
        tally: &mut Tally,
    ) {
        let began = course.began(now.0, now);
        match story.map(|story| &mut self.stories[story]) {
            Some(story) => {
                tally.moved(now.0, verb(&story.decision), None);
                story.add(course, now, None, None);
            }
            None => self.sources[at].arrivals.push(Arrival { began, answered: now, story: None }),
        }
        self.end_streak(at, course, began.0);
        course.last_success = Some(now);
        match &mut course.pause {
            Some(pause) if now.0 < pause.next_probe => {
                // It was running when the pause began, and brings the probe forward.
                pause.next_probe = pause.next_probe.min(now.0 + STRAGGLERS);
                pause.first_probe = pause.first_probe.min(pause.next_probe);
            }
            _ => self.end_pause(at, course, now.0, tally),
        }
    }

    /// `to` is when the call began that succeeded.
    fn end_streak(&mut self, at: usize, course: &mut Course, to: Millis) {
        let outages = &mut self.sources[at].outages;
        if course.unreachable || course.fresh >= OUTAGE_MESSAGES {
            let errors = course.streak.iter().filter_map(|&(story, call)| {
                let call = &mut self.stories[story].calls[call];
                call.outage = Some(outages.len());
                Some((call.answered.0, call.error.clone()?))
            });
            let errors: Vec<_> = errors.collect();
            let (from, last) = (errors[0].0, errors[errors.len() - 1].0);
            let to = if to == Millis::MAX { to } else { shortly_before(to, last).max(last) };
            outages.push(Outage { from, to, errors });
        }
        course.streak.clear();
        (course.fresh, course.unreachable) = (0, false);
    }

    fn end_pause(&mut self, at: usize, course: &mut Course, to: Millis, tally: &mut Tally) {
        if let Some(Pause { from: (from, _), .. }) = course.pause.take() {
            course.resumed_at = to;
            tally.paused(from, to);
            self.sources[at].backlogs.push(Backlog { from, to, count: 0 });
        }
    }

    fn score(&self, mut tally: Tally, ordering: Ordering) -> Outcome {
        for story in &self.stories {
            let (first, decision) = (story.calls[0].answered.0, story.decision.as_ref());
            tally.end(match (story.success(), decision.and_then(|it| it.action)) {
                (Some(call), _) => Ending::Recovered { after: call.answered.0 - first },
                (_, Some(Verb::Discard)) => Ending::Discarded,
                (_, Some(Verb::Retry | Verb::Pause)) => Ending::Unfinished,
                (_, Some(Verb::DeadLetter) | None) => {
                    let then = decision.and_then(|decision| decision.then).unwrap_or_default();
                    Ending::dead(then, ordering, &story.message)
                }
            });
        }
        tally.finish()
    }
}

impl Story {
    fn add(
        &mut self,
        course: &Course,
        now: Instant,
        error: Option<Arc<Error>>,
        given: Option<Arc<Given>>,
    ) {
        let previous = self.calls.last().map(|call| call.answered.0);
        let due = previous.zip(self.delay()).map(|(at, delay)| at.saturating_add(delay));
        let (began, _) = course.began(due.unwrap_or(now.0), now);
        let from = shortly_before(began, previous.unwrap_or(began));
        self.calls.push(Call { from, began, answered: now, error, given, outage: None });
    }
}

impl Source {
    /// Reads the 3 of `orders/3/1207`.
    fn partition_of(&mut self, id: &str) -> usize {
        let place =
            id.strip_prefix(&self.name).and_then(|id| id.strip_prefix('/')?.split_once('/'));
        let index = place.and_then(|(index, _)| index.parse().ok()).unwrap_or(0);
        self.partitions.iter().position(|&known| known == index).unwrap_or_else(|| {
            if self.partitions.len() == MAX_PARTITIONS {
                return index as usize % MAX_PARTITIONS;
            }
            self.partitions.push(index);
            self.partitions.len() - 1
        })
    }

    /// Once every arrival of the recording, which runs from `start` to `end`, is known.
    fn settle(&mut self, start: Millis, end: Millis) {
        self.partitions.extend(self.partitions.is_empty().then_some(0));
        self.arrivals.sort_by_key(|arrival| arrival.began);
        for backlog in &mut self.backlogs {
            let from = backlog.from.saturating_sub(RATE_MARGIN).max(start);
            let to = backlog.to.saturating_add(RATE_MARGIN).min(end);
            let before = |at| self.arrivals.partition_point(|arrival| arrival.began.0 < at);
            let rate = (before(to + 1) - before(from)) as f64 / (to - from).max(1) as f64;
            backlog.count = (rate * (backlog.to - backlog.from) as f64) as u64;
        }
    }
}
