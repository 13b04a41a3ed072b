//! Turns the engine's state into effects: calls, copies, checkpoints and flows.

use super::shard::{Shard, Share};
use super::{Effects, Engine, Settings};
use crate::model::Millis;

impl Engine {
    /// Adds what is to be done now to `effects`, and says when to poll again if nothing happens.
    pub fn poll(&mut self, now: Millis, effects: &mut Effects) -> Option<Millis> {
        for shard in &mut self.shards {
            shard.wake_due(now);
            shard.review_probation(&self.circuits[shard.circuit], now, &mut effects.calls);
            shard.obey(now, &mut self.circuits[shard.circuit], &mut self.shared);
        }
        let throttled_until = self.dispatch(now, &mut effects.calls);

        let (share, announcing) = (self.share(now), self.shards.iter().any(Shard::is_announcing));
        let mut at = 0;
        while let Some(shard) = self.shards.get_mut(at) {
            if announcing {
                shard.foresee_probation(&mut self.shared);
            }
            shard.send_copies(now, &mut self.shared, &mut effects.copies);
            shard.review_status(self.circuits[shard.circuit].paused_at(), now, &self.shared);
            let checkpoint = shard.checkpoint(now, &mut self.shared);
            if checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.last) {
                let lease = shard.lease;
                let partition = self.retire(at, now);
                self.closing.push((lease, partition));
            } else {
                let paused = self.circuits[shard.circuit].is_paused();
                effects.flows.extend(shard.regulate(share, paused, now, &mut self.shared));
                at += 1;
            }
            effects.checkpoints.extend(checkpoint);
        }
        effects.notices.append(&mut self.shared.notices);
        self.tended = self.shards.iter().all(Shard::has_obeyed).then_some(now);

        let probes = self.circuits.iter().filter_map(|circuit| circuit.next_probe(now));
        let shards = self.shards.iter().filter_map(|shard| shard.next_wake(now, &self.shared));
        shards.chain(probes).chain(throttled_until).min()
    }

    /// As [`poll`](Self::poll), but while calls only end and start, it does the rest once a
    /// millisecond. That part visits every partition, and costs more than a few quick calls.
    pub fn poll_briefly(&mut self, now: Millis, effects: &mut Effects) -> Option<Millis> {
        if self.tended == Some(now) {
            let before = effects.calls.len();
            self.dispatch(now, &mut effects.calls);
            if effects.calls.len() > before {
                effects.notices.append(&mut self.shared.notices);
                return Some(now + 1);
            }
        }
        self.poll(now, effects)
    }

    /// How much of the window one partition may fill: any, until the window as a whole is full.
    fn share(&self, now: Millis) -> Share {
        let Settings { window, read_ahead, pace, .. } = self.shared.settings;
        let count = self.shards.len().max(1);
        // Under a hold limit, each queue's prefetch keeps it out of the others' way.
        let shares_pipe = count > 1 && pace.hold_limit.is_none();
        let total: usize = self.shards.iter().map(Shard::weight).sum();
        let even = window / count;
        let glut_above = if shares_pipe { read_ahead / 2 / count } else { usize::MAX };
        Share {
            close_above: if total > window { even } else { usize::MAX },
            // Soon after, so that a broker can often wait it out and keep what it has prefetched.
            open_below: if total > window / 8 * 7 { even / 8 * 7 } else { usize::MAX },
            glut_above,
            glut_at_once: self.busy().any(|shard| shard.shows_glut(glut_above, now)),
        }
    }
}
