//! Shares the free calls between partitions.

use super::shard::Pick;
use super::{Call, Engine};
use crate::model::Millis;

/// How many more calls may start in this round.
struct Room {
    calls: usize,
    first_attempts: usize,
}

impl Engine {
    /// Starts what may start. Gives the time at which a throttle lets more start.
    pub(super) fn dispatch(&mut self, now: Millis, calls: &mut Vec<Call>) -> Option<Millis> {
        let (rate, first_attempts) =
            self.throttle.room(now, self.running, &mut self.shared.notices);
        let free = self.shared.settings.concurrency.saturating_sub(self.running);
        let mut room = Room { calls: free.min(rate), first_attempts };
        let before = calls.len();

        // A probe that has never failed cannot be a poison message posing as an outage.
        if self.circuits.iter().any(|circuit| circuit.is_paused() && circuit.admits(now)) {
            self.share_out(true, &mut room, now, calls);
        }
        self.share_out(false, &mut room, now, calls);

        self.running += calls.len() - before;
        self.throttle.started(calls.len() - before);
        self.throttle.next_token()
    }

    /// Goes round the shards until the room is used up or none has anything to start.
    fn share_out(&mut self, probes: bool, room: &mut Room, now: Millis, calls: &mut Vec<Call>) {
        let count = self.shards.len();
        let mut passed = 0;
        while room.calls > 0 && passed < count {
            self.turn = if self.turn + 1 < count { self.turn + 1 } else { 0 };
            let shard = &mut self.shards[self.turn];
            let circuit = &mut self.circuits[shard.circuit];
            passed += 1;
            if (probes && !circuit.is_paused()) || !shard.may_start(&self.shared) {
                continue;
            }
            // A few at a time keep one shard's memory hot, and still leave the others their turn.
            for _ in 0..room.calls.div_ceil(4) {
                if !circuit.admits(now) {
                    break;
                }
                let pick = Pick { first_attempts: room.first_attempts > 0, retries: !probes };
                let started = shard.start(pick, circuit.next_tick(), &mut self.shared);
                let Some((call, is_retry)) = started else { break };
                circuit.start_call();
                room.calls -= 1;
                room.first_attempts -= usize::from(!is_retry && room.first_attempts > 0);
                calls.push(call);
                passed = 0;
            }
        }
    }
}
