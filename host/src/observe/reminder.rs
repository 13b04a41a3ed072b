//! A warning that comes back while dead letters are open, as the group's lag does not show them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::warn;

use super::Event;
use super::depth::Depth;
use crate::engine::Stats;
use crate::model::Millis;
use crate::model::time::format_duration;

const EVERY: Millis = 60_000;

#[derive(Default)]
pub(super) struct Reminder {
    next: AtomicU64,
}

impl Reminder {
    pub fn record(&self, event: Event<'_>) {
        let Event::Tick(stats) = event else { return };
        for (source, depth) in self.due(stats) {
            let Depth { parked_keys, dead, .. } = depth;
            let oldest = format_duration(depth.oldest_dead / 1000 * 1000);
            let what = if parked_keys > 0 { "keys are parked behind" } else { "there are open" };
            warn!(
                source,
                parked_keys,
                dead,
                // Not `Depth::parked`, which has those in line behind a retry too.
                ledger_entries = depth.entries(),
                %oldest,
                "{what} dead letters: see `retake dlq stats`"
            );
        }
    }

    fn due<'a>(&self, stats: &'a Stats) -> Vec<(&'a str, Depth)> {
        if stats.at < self.next.load(Relaxed) {
            return Vec::new();
        }
        let mut depths = Vec::from_iter(Depth::by_source(stats));
        depths.retain(|(_, depth)| depth.dead > 0);
        if !depths.is_empty() {
            self.next.store(stats.at + EVERY, Relaxed);
        }
        depths
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::samples::stats;

    #[test]
    fn it_warns_at_once_and_then_each_minute_while_letters_are_open() {
        let reminder = Reminder::default();
        let dead_at = |second| usize::from((5..150).contains(&second));
        let warns =
            |&second: &u64| !reminder.due(&stats(second * 1000, dead_at(second))).is_empty();
        assert_eq!(Vec::from_iter((0..300).filter(warns)), [5, 65, 125]);
    }

    #[test]
    fn messages_behind_a_retry_are_not_called_parked() {
        let mut stats = stats(0, 1);
        stats.partitions.truncate(1);
        (stats.partitions[0].waiting, stats.partitions[0].stored) = (1, 50);
        let file = tempfile::NamedTempFile::new().unwrap();
        let log = tracing_subscriber::fmt().with_ansi(false).with_writer(file.reopen().unwrap());
        let warn = || Reminder::default().record(Event::Tick(&stats));
        tracing::subscriber::with_default(log.finish(), warn);
        let line = std::fs::read_to_string(file).unwrap();
        assert!(line.contains(" parked_keys=1 dead=1 ledger_entries=50 oldest="), "{line}");
    }
}
