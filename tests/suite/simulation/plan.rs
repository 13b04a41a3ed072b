//! The shape of a simulated deployment.

use fastrand::Rng;
use retake::internals::broker::Pace;
use retake::internals::engine::Settings;
use retake::internals::model::{KeySource, Ordering};

use super::checker::facts::Terms;

/// Batches that may be on their way to one host.
pub const CHANNEL: usize = 3;
/// The least that a message can count against the window.
const LEAST_WEIGHT: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Like Kafka: fixed offsets with holes, and a checkpoint is a transaction.
    Log,
    /// Like RabbitMQ: any prefix of a checkpoint may land, and what is not acknowledged comes
    /// again under a new offset.
    Queue { prefetch: usize },
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub kind: Kind,
    pub hosts: usize,
    /// The source of each partition.
    pub sources: Vec<usize>,
    /// The most messages in one fetch.
    pub batch: usize,
    /// The bytes at which a shelf is full.
    pub shelf: usize,
    /// Whether engines are introduced, as the runtime's are, and so look for crash suspects.
    pub announces: bool,
    pub settings: Settings,
}

impl Plan {
    /// One host and one partition, with the product's defaults.
    pub fn of(kind: Kind) -> Self {
        let (checkpoint_every, checkpoint_after, hold_limit, ledger_capacity) = match kind {
            Kind::Log => (200, usize::MAX, None, usize::MAX),
            Kind::Queue { prefetch } => (20, prefetch.div_ceil(4), Some(60_000), 60_000),
        };
        let pace = Pace { checkpoint_every, checkpoint_after, hold_limit, ledger_capacity };
        let settings = Settings::new(pace);
        Self {
            kind,
            hosts: 1,
            sources: vec![0],
            batch: 100,
            shelf: usize::MAX,
            announces: true,
            settings,
        }
    }

    /// Limits are often tiny, so that a short run meets them.
    pub fn random(rng: &mut Rng) -> Self {
        let queue = Kind::Queue { prefetch: pick(rng, &[1, 4, 16, 100]) };
        let mut plan = Self::of(pick(rng, &[Kind::Log, queue]));
        plan.hosts = rng.usize(1..=3);
        plan.sources = (0..rng.usize(1..=4)).map(|_| rng.usize(..4) / 3).collect();
        plan.sources[0] = 0;
        plan.announces = rng.bool();
        plan.batch = pick(rng, &[1, 3, 10]);
        plan.shelf = pick(rng, &[600, 4_000, usize::MAX, usize::MAX, usize::MAX]);

        let settings = &mut plan.settings;
        settings.ordering = match rng.u8(..6) {
            0 => Ordering::Partition,
            1 => Ordering::None,
            _ => Ordering::Key,
        };
        let (header, json) = (KeySource::Header("key".into()), KeySource::Json("/key".into()));
        settings.key = pick(rng, &[KeySource::Record, KeySource::Record, header, json]);
        settings.concurrency = pick(rng, &[1, 2, 5, 64]);
        settings.rate = pick(rng, &[None, None, None, None, Some(7.0), Some(300.0)]);
        settings.handoff = routes().into_iter().filter(|_| rng.u8(..3) == 0).collect();
        settings.drain_timeout = pick(rng, &[0, 300, 25_000, 25_000]);
        settings.trail = pick(rng, &[0, 100, 1_000]);
        settings.window = pick(rng, &[1_000, 5_000, 32 << 20]);
        settings.read_ahead = pick(rng, &[1, 2_000, 256 << 10]);
        settings.unsaved_limit = pick(rng, &[40, 1_000, 16 << 20, 16 << 20]);
        settings.budget_burst = pick(rng, &[2.0, 10.0, 1_000.0, 1_000.0]);
        settings.budget_refill = pick(rng, &[1.0, 10.0]);

        let pace = &mut settings.pace;
        pace.checkpoint_every = pick(rng, &[0, 20, 200, 2_000]);
        pace.checkpoint_after = pick(rng, &[3, pace.checkpoint_after]);
        pace.hold_limit = pace.hold_limit.map(|_| pick(rng, &[50, 3_000, 60_000]));
        pace.ledger_capacity = pick(rng, &[3, 20, pace.ledger_capacity, pace.ledger_capacity]);
        plan
    }

    /// The line that a key's messages wait in.
    pub fn line(&self, key: Option<u32>) -> Option<u32> {
        match self.settings.ordering {
            Ordering::Key => key,
            Ordering::Partition => Some(0),
            Ordering::None => None,
        }
    }

    pub fn terms(&self) -> Terms {
        let Self { settings, sources, .. } = self;
        let on_their_way = (CHANNEL + 1) * self.batch;
        Terms {
            sources: sources.clone(),
            concurrency: settings.concurrency,
            rate: settings.rate,
            budget: (settings.budget_burst, settings.budget_refill),
            handoff: settings.handoff.clone(),
            drain_timeout: settings.drain_timeout,
            hold_limit: settings.pace.hold_limit,
            checkpoint_every: settings.pace.checkpoint_every,
            ledger_capacity: settings.pace.ledger_capacity,
            overshoot: if self.kind == Kind::Log { 0 } else { on_their_way },
            memory: 2 * settings.window / LEAST_WEIGHT + sources.len() * on_their_way,
            announces: self.announces,
            roomy: settings.unsaved_limit > 1 << 20,
            shelf_can_fill: self.shelf < usize::MAX,
            one_line: settings.ordering == Ordering::Partition,
        }
    }
}

pub fn routes() -> [Option<String>; 3] {
    [None, Some("audit".into()), Some("fraud".into())]
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
