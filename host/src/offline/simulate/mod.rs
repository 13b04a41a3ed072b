//! What a policy would have done: the real engine, in virtual time, against a recorded handler.
//!
//! `events` puts a recording in order and `infer` makes a `world` of it. From that, `handler` says
//! what any call would have got, `replay` drives the engine, and `tally` keeps the score.

mod events;
mod handler;
mod html;
mod infer;
mod replay;
mod tally;
#[cfg(test)]
mod tests;
mod world;

use anyhow::Result;

pub use self::html::page;
pub use self::tally::Outcome;
use self::world::World;
use super::{Inputs, Subject};
use crate::model::time::{format_duration, format_moment};
use crate::model::{Millis, Ordering};

/// The parts of a consumer's config that change what a policy's decisions lead to.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub ordering: Option<Ordering>,
    /// Calls a second.
    pub rate: Option<f64>,
}

impl Options {
    fn or(self, other: Self) -> Self {
        Self { ordering: self.ordering.or(other.ordering), rate: self.rate.or(other.rate) }
    }

    fn ordering(self) -> Ordering {
        self.ordering.unwrap_or_default()
    }
}

pub struct Simulation {
    pub from: Millis,
    pub to: Millis,
    /// Messages that failed at least once in the recording.
    pub failing: usize,
    /// Messages that the recording only counts, because they succeeded at once.
    pub healthy: u64,
    /// When every call to a source failed.
    pub outages: Vec<(Millis, Millis)>,
    /// What the recording's own decisions came to, if it has any.
    pub recorded: Option<Outcome>,
    pub outcomes: Vec<Outcome>,
}

/// What `options` leaves open is as a policy's own config says, or else as another's does.
pub fn run(subjects: &[Subject], inputs: &Inputs<'_>, options: Options) -> Result<Simulation> {
    let source = subjects.iter().map(|subject| &*subject.source).max().unwrap_or_default();
    let shared = subjects.iter().map(|subject| subject.options).fold(options, Options::or);
    let (world, recorded) = World::new(events::read(inputs, source)?, shared.ordering());
    let replay = |it: &Subject| {
        let own = if it.options.ordering.is_some() { options.or(it.options) } else { shared };
        replay::run(&world, it, own)
    };
    let outages = world.sources.iter().flat_map(|source| &source.outages);
    Ok(Simulation {
        from: world.from,
        to: world.to,
        failing: world.stories.len(),
        healthy: world.healthy,
        outages: outages.map(|outage| (outage.from, outage.to.min(world.to))).collect(),
        recorded,
        outcomes: subjects.iter().map(replay).collect(),
    })
}

/// What every simulation takes for granted.
pub const ASSUMPTIONS: [&str; 4] = [
    "A message fails until the time it was seen to succeed, and succeeds from then on. One that \
     was never seen to succeed keeps failing.",
    "In a recorded outage every call fails. A message that failed only then succeeds afterwards.",
    "Healthy messages are recorded as counts, without keys. So those that would wait behind a \
     parked key are not counted as parked, and each one that dies counts as a key of its own.",
    "The handler takes any number of calls at once, and its answers do not depend on the load.",
];

impl Simulation {
    /// The recording in one sentence.
    pub fn summary(&self) -> String {
        let down: Millis = self.outages.iter().map(|(from, to)| to.saturating_sub(*from)).sum();
        let outages = match self.outages.len() {
            0 => "no outage".to_owned(),
            1 => format!("an outage of {}", format_duration(down)),
            count => format!("{count} outages, {} in all", format_duration(down)),
        };
        format!(
            "{} from {}: {} failing and {} healthy messages, and {outages}",
            format_duration(self.to - self.from),
            format_moment(self.from),
            self.failing,
            self.healthy,
        )
    }

    /// The recording's own outcome, then each policy's.
    pub fn columns(&self) -> impl Iterator<Item = &Outcome> + Clone {
        self.recorded.iter().chain(&self.outcomes)
    }
}
