//! Drives the engine through a recording's messages, as their broker and their handler.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use slab::Slab;

use super::Options;
use super::handler::{Answer, Progress};
use super::tally::{Ending, Outcome, Tally};
use super::world::{Given, Instant, Source, Story, World};
use crate::broker::{Event, Intake, Pace};
use crate::engine::{Call, CallId, Effects, Engine, Notice, Settings};
use crate::ledger::{Lease, MemoryShelf};
use crate::model::{Action, Decision, Failure, Message, Millis, Packer, Partition, Parts, Verdict};
use crate::offline::Subject;
use crate::policy::Policy;
use crate::recording::Verb;

/// A message that is set aside waits this long, and the simulation ends before it is due.
const NEVER: Millis = 1 << 60;
/// These end a policy that never gives up: calls for one message once the recording is over, the
/// time that a pause may outlast it, and failed calls in all.
const MAX_LATE_CALLS: u16 = 100;
const MAX_LATE_PAUSE: Millis = 600_000;
const MAX_FAILURES: u64 = 5_000_000;

/// What has become of one message.
#[derive(Clone, Copy, Default)]
struct Life {
    progress: Progress,
    first_failed: Option<Millis>,
    late_calls: u16,
    is_over: bool,
}

/// One source's messages on their way into the engine.
struct Feed<'a> {
    source: &'a Source,
    partitions: Vec<(Lease, Arc<Partition>)>,
    /// One for each message that has been delivered. Its place is its offset.
    lives: Vec<Life>,
    paused_at: Option<Millis>,
    /// Every decision so far is the recorded one. What happened then is known, and need not be
    /// estimated: each call gets its recorded answer, and the policy its recorded input.
    in_step: bool,
    /// The recorded pause that is next or under way, and how many of its messages have come.
    backlog: (usize, u64),
}

impl Feed<'_> {
    /// When the next message comes, and whether that is in a recorded pause.
    fn next(&self) -> Option<(Instant, bool)> {
        let seen = self.source.arrivals.get(self.lives.len())?.began;
        let early = self.source.backlogs.get(self.backlog.0).map(|it| {
            let share = (self.backlog.1 + 1) as f64 / (it.count + 1) as f64;
            (it.from + ((it.to - it.from) as f64 * share) as Millis, usize::MAX)
        });
        Some(early.filter(|&early| early < seen).map_or((seen, false), |early| (early, true)))
    }
}

struct Running {
    call: Call,
    feed: usize,
    /// `None` if the message is set aside, and no call is made.
    answer: Option<Answer>,
}

struct Replay<'a> {
    world: &'a World,
    options: Options,
    engine: Engine,
    policy: Policy,
    feeds: Vec<Feed<'a>>,
    /// The feed of each lease.
    leases: Vec<usize>,
    running: Slab<Running>,
    answers: BinaryHeap<Reverse<(Instant, usize)>>,
    effects: Effects,
    packer: Packer,
    tally: Tally,
    now: Millis,
}

pub(super) fn run(world: &World, subject: &Subject, options: Options) -> Outcome {
    let mut replay = Replay::new(world, subject, options);
    let mut wake = None;
    loop {
        let feeds = replay.feeds.iter().enumerate();
        let arrival = feeds.filter_map(|(at, feed)| Some((feed.next()?, at))).min();
        let answer = replay.answers.peek().map(|Reverse((at, _))| *at);
        // What arrives as a probe falls due is there to be chosen.
        let timer = wake.filter(|&wake| wake < NEVER).map(|wake| (wake, usize::MAX));
        let arrives = arrival.map(|((at, _), _)| at);
        let Some(next) = [timer, arrives, answer].into_iter().flatten().min() else {
            return replay.finish();
        };
        replay.now = replay.now.max(next.0);
        match arrival {
            _ if timer == Some(next) => {}
            Some(((at, is_early), feed)) if at == next => replay.deliver(feed, is_early),
            _ => replay.answer(),
        }
        wake = replay.poll();
    }
}

impl<'a> Replay<'a> {
    fn new(world: &'a World, subject: &Subject, options: Options) -> Self {
        let first = world.sources.iter().filter_map(|it| Some(it.arrivals.first()?.began.0)).min();
        // The engine takes a time of 0 to mean "never".
        let now = first.unwrap_or(world.from).max(1);
        let pace = Pace {
            checkpoint_every: 10_000,
            checkpoint_after: 10_000,
            hold_limit: None,
            ledger_capacity: usize::MAX,
        };
        let (ordering, rate, concurrency) = (options.ordering(), options.rate, 1 << 30);
        let mut settings = Settings { ordering, rate, concurrency, ..Settings::new(pace) };
        settings.unsaved_limit = usize::MAX;
        let mut engine = Engine::new(settings, Box::new(MemoryShelf::default()), now);

        let (mut feeds, mut leases) = (Vec::new(), Vec::new());
        for source in &world.sources {
            let (siblings, mut partitions) = (source.partitions.len() as u32, Vec::new());
            for &index in &source.partitions {
                let (lease, shard) =
                    (Lease(leases.len() as u64), Partition::new(&source.name, index));
                leases.push(feeds.len());
                partitions.push((lease, Arc::clone(&shard)));
                engine.event(Event::Assigned { lease, partition: shard, siblings }, now);
                engine.event(Event::Restored { lease, cut: 0 }, now);
            }
            feeds.push(Feed {
                source,
                partitions,
                lives: Vec::new(),
                paused_at: None,
                in_step: true,
                backlog: (0, 0),
            });
        }
        Self {
            tally: Tally::new(&subject.name, subject.policy.label(), world.unplayed),
            policy: subject.policy.twin(),
            running: Slab::new(),
            answers: BinaryHeap::new(),
            effects: Effects::default(),
            packer: Packer::default(),
            world,
            options,
            engine,
            feeds,
            leases,
            now,
        }
    }

    fn story(&self, feed: usize, offset: usize) -> Option<&'a Story> {
        let story = self.feeds[feed].source.arrivals[offset].story;
        story.map(|story| &self.world.stories[story as usize])
    }

    /// What came during a recorded pause is delivered then only if this policy has not paused too.
    /// Otherwise it comes when the recorded host got to it.
    fn deliver(&mut self, at: usize, is_early: bool) {
        let offset = self.feeds[at].lives.len();
        let (story, feed) = (self.story(at, offset), &mut self.feeds[at]);
        if is_early {
            let (pause, come) = feed.backlog;
            let is_last = come + 1 >= feed.source.backlogs[pause].count;
            feed.backlog = if is_last { (pause + 1, 0) } else { (pause, come + 1) };
            if feed.in_step || feed.paused_at.is_some() || feed.source.backlogs[pause].count == 0 {
                return;
            }
        }
        feed.lives.push(Life::default());
        let partition = story.map_or(offset % feed.partitions.len(), |story| story.partition);
        let (lease, partition) = &feed.partitions[partition];
        let offset = offset as u64;
        let message = match story {
            Some(Story { message, published, .. }) => {
                let parts = Parts { offset, timestamp: published.unwrap_or(0), ..message.parts() };
                self.packer.pack(partition, parts, message.headers())
            }
            None => {
                let key = feed.source.keyed.then(|| format!("(healthy {offset})"));
                let key = key.as_ref().map(String::as_bytes);
                let parts = Parts { offset, timestamp: self.now, key, ..Parts::default() };
                self.packer.pack(partition, parts, [])
            }
        };
        let (lease, messages) = (*lease, vec![message]);
        self.engine.intake(Intake::Messages { lease, messages, redelivered: false }, self.now);
    }

    /// Carries out effects until there are none, and says when the engine wants to go on.
    fn poll(&mut self) -> Option<Millis> {
        let (mut effects, now) = (std::mem::take(&mut self.effects), self.now);
        loop {
            let wake = self.engine.poll(now, &mut effects);
            let is_quiet = effects.checkpoints.is_empty() && effects.copies.is_empty();
            let (calls, running) = (effects.calls.len(), self.running.len());
            effects.flows.clear();
            effects.notices.drain(..).for_each(|notice| self.note(&notice));
            effects.calls.drain(..).for_each(|call| self.start(call));
            for checkpoint in effects.checkpoints.drain(..) {
                self.engine.event(Event::Saved { lease: checkpoint.lease }, now);
            }
            for copies in effects.copies.drain(..) {
                let confirmed = vec![true; copies.entries.len()];
                self.engine.copied(copies.lease, copies.route.as_deref(), &confirmed, now);
            }
            // A call that was put off has left room for another.
            if is_quiet && self.running.len() == running + calls {
                self.effects = effects;
                return wake.map(|wake| wake.max(now + 1));
            }
        }
    }

    fn note(&mut self, notice: &Notice) {
        let (Notice::Paused { source } | Notice::Resumed { source, .. }) = notice else { return };
        let Some(feed) = self.feeds.iter_mut().find(|it| it.source.name == *source) else { return };
        match feed.paused_at.take() {
            Some(from) => self.tally.paused(from, self.now),
            None => feed.paused_at = Some(self.now),
        }
    }

    fn start(&mut self, call: Call) {
        let (at, offset) = (self.leases[call.id.lease.0 as usize], call.message.offset() as usize);
        let (story, now, end) = (self.story(at, offset), self.now, self.world.to);
        let Feed { source, lives, paused_at, in_step, .. } = &mut self.feeds[at];
        let life = &mut lives[offset];
        life.late_calls += u16::from(now > end);
        let unknowable = story.is_some_and(Story::is_open) || source.outage_at(now).is_some();
        let endless = life.late_calls > MAX_LATE_CALLS
            || paused_at.is_some_and(|from| now > from.max(end) + MAX_LATE_PAUSE);
        let (arrival, progress) = (&source.arrivals[offset], &mut life.progress);
        let due = story.and_then(|story| progress.next_due(story));
        if let Some(due) = due.filter(|&due| *in_step && paused_at.is_some() && due > now) {
            // The recorded host chose another probe, which this one would keep waiting.
            return self.put_off(call.id, due - now);
        }
        let mut answer = in_step.then(|| progress.in_step(arrival, story, now)).flatten();
        if answer.is_none() && !(*in_step && story.is_some_and(|story| progress.has_played(story)))
        {
            *in_step = false;
            let has_run_out = self.tally.failed_calls() >= MAX_FAILURES;
            let gives_up = has_run_out || (now > end && (unknowable || endless));
            answer = Some(progress.call(source, arrival, story, now));
            answer.take_if(|answer| answer.error.is_some() && gives_up);
        }
        let answered = answer.as_ref().map_or((now, 0), |answer| answer.at);
        let place = self.running.insert(Running { call, feed: at, answer });
        self.answers.push(Reverse((answered, place)));
    }

    /// Takes a call back without making it.
    fn put_off(&mut self, call: CallId, delay: Millis) {
        let action = Action::Retry { delay };
        let decision = Decision { class: String::new(), reason: String::new(), action };
        let verdict = Verdict { decision, policy: Arc::clone(self.policy.label()) };
        self.engine.failed(call, Default::default(), self.now, |_| verdict);
    }

    fn answer(&mut self) {
        let Some(Reverse((_, place))) = self.answers.pop() else { return };
        let Running { call: Call { id, message, .. }, feed, answer } = self.running.remove(place);
        let (now, offset) = (self.now, message.offset() as usize);
        let story = self.story(feed, offset);
        let Feed { lives, in_step, .. } = &mut self.feeds[feed];
        let life = &mut lives[offset];
        let Some(Answer { error, given, is_guess, .. }) = answer else {
            life.is_over = true;
            self.tally.end(Ending::Unfinished);
            self.tally.guessed();
            return self.put_off(id, NEVER);
        };

        self.tally.call(now, error.is_some());
        let was_waiting = life.first_failed.is_some();
        let mut ending = life.first_failed.map(|first| Ending::Recovered { after: now - first });
        let mut verb = None;
        match error {
            None => self.engine.succeeded(id, now),
            Some(error) => self.engine.failed(id, (*error).clone(), now, |failure| {
                let given = given.as_deref().filter(|_| *in_step);
                let verdict = self.policy.decide(&as_given(failure, story, given));
                let recorded = given.and_then(|given| given.decision.as_ref());
                // A failure from before the recording began is known only from a later history.
                let is_prologue = *in_step && story.is_some_and(Story::is_from_host);
                *in_step = recorded.map_or(is_prologue, |it| it.matches(&verdict.decision));
                let gaps = story.map(|story| story.gaps.met_by(self.policy.report().reads));
                self.tally.lacked(gaps.unwrap_or_default());
                life.first_failed.get_or_insert(now);
                verb = Some(Verb::from(&verdict.decision.action));
                ending = ending_of(&verdict.decision.action, self.options, &message);
                verdict
            }),
        }
        self.tally.moved(now, was_waiting.then_some(Verb::Retry), verb);
        life.is_over = verb.is_none() || ending.is_some();
        if let Some(ending) = ending {
            self.tally.end(ending);
            if is_guess {
                self.tally.guessed();
            }
        }
    }

    /// Whatever is not over by now is stuck behind a dead letter, or one that was set aside.
    fn finish(mut self) -> Outcome {
        for feed in &self.feeds {
            let stuck = feed.lives.iter().filter(|life| !life.is_over);
            stuck.for_each(|_| self.tally.end(Ending::Parked));
            if let Some(from) = feed.paused_at {
                self.tally.paused(from, self.world.to.max(from));
            }
        }
        self.tally.finish()
    }
}

fn as_given<'a>(
    failure: &Failure<'a>,
    story: Option<&Story>,
    given: Option<&Given>,
) -> Failure<'a> {
    let Some(given) = given else {
        let seed = story.and_then(|story| story.seed(failure.attempt));
        return Failure { seed: seed.unwrap_or(failure.seed), ..*failure };
    };
    let Given { attempt, previous_delay, since_first_failure, age, health, seed, .. } = *given;
    Failure { attempt, previous_delay, since_first_failure, age, health, seed, ..*failure }
}

fn ending_of(action: &Action, options: Options, message: &Message) -> Option<Ending> {
    match action {
        Action::Retry { .. } | Action::Pause { .. } => None,
        Action::DeadLetter { then, .. } => Some(Ending::dead(*then, options.ordering(), message)),
        Action::Discard => Some(Ending::Discarded),
    }
}
