//! A recording as single calls, in the order of time.

use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::world::Given;
use crate::model::{Error, Failure, Message, Millis};
use crate::offline::input::Chunk;
use crate::offline::{Gaps, Inputs};
use crate::recording::{BadLine, Expect, Healthy, Line};

/// The most healthy messages that are played. The rest are only counted, and are taken from the
/// longest stretches without a failure.
const MAX_HEALTHY: u64 = 2_000_000;

#[derive(Default)]
pub(super) struct Events {
    pub sources: Vec<String>,
    pub events: Vec<Event>,
    pub healthy: u64,
    /// Those of `healthy` that have no event.
    pub unplayed: u64,
}

pub(super) struct Event {
    pub at: Millis,
    pub source: usize,
    pub what: What,
}

pub(super) enum What {
    Healthy,
    Succeeded(Box<str>),
    Failed(Box<Failed>),
}

pub(super) struct Failed {
    pub id: Option<String>,
    pub message: Message,
    pub gaps: Gaps,
    pub error: Arc<Error>,
    /// Earlier failures, which matter if the recording starts after them.
    pub history: Vec<(Millis, Error)>,
    pub published: Option<Millis>,
    pub given: Option<Arc<Given>>,
    pub decision: Option<Expect>,
}

/// What one line says.
struct Said {
    at: Millis,
    source: String,
    healthy: Option<Healthy>,
    what: Option<What>,
}

pub(super) fn read(inputs: &Inputs<'_>, default_source: &str) -> Result<Events> {
    let (mut all, mut said) = (Events::default(), Vec::new());
    let mut numbers = HashMap::default();
    let hire = || Ok(|chunk| parse(&chunk, default_source));
    inputs.scan(hire, |(lines, bad)| {
        for Said { at, source, healthy, what } in lines {
            let source = *numbers.entry(source).or_insert_with_key(|name: &String| {
                all.sources.push(name.clone());
                all.sources.len() - 1
            });
            said.push((at, source, healthy, what));
        }
        inputs.tolerate(bad)
    })?;
    let any_failure = said.iter().any(|(.., what)| matches!(what, Some(What::Failed(_))));
    ensure!(any_failure, "the recording has no failures");

    let most = most_played(said.iter().filter_map(|(_, _, it, _)| Some(it.as_ref()?.count)));
    for (at, source, healthy, what) in said {
        if let Some(Healthy { count, over }) = healthy {
            let (played, from) = (count.min(most), at.saturating_sub(over.0));
            all.healthy = all.healthy.saturating_add(count);
            all.unplayed = all.unplayed.saturating_add(count - played);
            let spread =
                |n: u64| (u128::from(at - from) * u128::from(n) / u128::from(played)) as u64;
            let calls = (0..played).map(|n| from + spread(n));
            all.events.extend(calls.map(|at| Event { at, source, what: What::Healthy }));
        }
        all.events.extend(what.map(|what| Event { at, source, what }));
    }
    all.events.sort_by_key(|event| event.at);
    Ok(all)
}

/// The highest limit on each count that keeps their sum within `MAX_HEALTHY`.
fn most_played(counts: impl Iterator<Item = u64>) -> u64 {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_unstable();
    let mut room = MAX_HEALTHY;
    for (&count, left) in counts.iter().zip((1..=counts.len() as u64).rev()) {
        if count > room / left {
            return (room / left).max(1);
        }
        room -= count;
    }
    u64::MAX
}

fn parse(chunk: &Chunk, default_source: &str) -> (Vec<Said>, Vec<BadLine>) {
    let (mut said, mut last_error) = (Vec::new(), Arc::default());
    for line in chunk.lines() {
        let (number, line) = match line {
            Ok(numbered) => numbered,
            Err(bad) => return (said, vec![bad]),
        };
        let Some(at) = line.at.map(|at| at.0) else {
            let (file, problem) = (chunk.file.to_string(), "a simulation needs `at`".to_owned());
            return (said, vec![BadLine { file, number, problem, half_written: false }]);
        };
        let source = line.message.source.as_deref().unwrap_or(default_source).to_owned();
        let (healthy, what) = (line.healthy, what(line, at, &source, &mut last_error));
        said.push(Said { at, source, healthy, what });
    }
    (said, Vec::new())
}

fn what(line: Line, at: Millis, source: &str, last_error: &mut Arc<Error>) -> Option<What> {
    let Some(input) = line.input(source) else {
        let id = line.message.id.unwrap_or_default();
        return line.succeeded.then(|| What::Succeeded(id.into()));
    };
    let Failure { attempt, previous_delay, since_first_failure, age, health, seed, .. } =
        input.failure();
    let decision = line.decision.clone().map(|it| Expect { class: None, reason: None, ..it });
    // Only a host writes a seed; without one, the rest are defaults and not observations.
    let given = Given { attempt, previous_delay, since_first_failure, age, health, seed, decision };
    if **last_error != input.error {
        *last_error = Arc::new(input.error);
    }
    Some(What::Failed(Box::new(Failed {
        message: input.message,
        gaps: Gaps::in_line(&line),
        error: Arc::clone(last_error),
        history: input.history.into_iter().map(|past| (past.at, past.error)).collect(),
        published: (line.age.0 > 0).then(|| at.saturating_sub(line.age.0)),
        given: (seed != 0).then(|| Arc::new(given)),
        id: line.message.id,
        decision: line.decision,
    })))
}
