//! The ledgers' depth since the console started. Nothing stores it.

use crate::model::Millis;
use crate::triage::{Counts, Overview};

const MAX_SAMPLES: usize = 600;

#[derive(Debug, Clone, Default)]
pub(super) struct History {
    /// Oldest first.
    pub samples: Vec<(Millis, Counts)>,
}

impl History {
    pub fn add(&mut self, at: Millis, depth: Counts) {
        let at = self.samples.last().map_or(at, |&(last, _)| at.max(last));
        self.samples.push((at, depth));
        if self.samples.len() > MAX_SAMPLES {
            self.thin();
        }
    }

    /// Keeps the deepest sample of each stretch, so that no peak is lost, and the latest one.
    fn thin(&mut self) {
        let Some(latest) = self.samples.pop() else { return };
        let stretch = (latest.0 - self.samples[0].0) / (MAX_SAMPLES as u64 / 2) + 1;
        let stretches = self.samples.chunk_by(|a, b| a.0 / stretch == b.0 / stretch);
        let deepest = stretches.filter_map(|all| all.iter().max_by_key(|(_, it)| it.total()));
        self.samples = deepest.copied().chain([latest]).collect();
    }
}

pub(super) fn depth(overview: &Overview) -> Counts {
    let sum = |of: fn(Counts) -> usize| overview.sources.iter().map(|it| of(it.ledger)).sum();
    Counts { waiting: sum(|it| it.waiting), parked: sum(|it| it.parked), dead: sum(|it| it.dead) }
}
