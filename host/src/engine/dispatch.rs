//! Shares the free calls between partitions.

use super::shard::Pick;
use super::{Call, CallId, Engine};
use crate::ledger::Entry;
use crate::model::Millis;

/// How many more calls may start in this round.
struct Room {
    calls: usize,
    first_attempts: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    /// First attempts of paused sources: such a probe cannot be a poison message posing as an outage.
    Probes,
    Any,
    /// One suspect, with no other call running.
    Suspect,
}

impl Engine {
    /// What a running call is for, unless its lease has ended.
    pub fn entry_of(&mut self, call: CallId) -> Option<&Entry> {
        let at = super::find(&self.shards, call.lease)?;
        Some(self.shards[at].running_entry(call.slot))
    }

    /// Starts what may start. Gives the time at which a throttle lets more start.
    pub(super) fn dispatch(&mut self, now: Millis, calls: &mut Vec<Call>) -> Option<Millis> {
        let (rate, first_attempts) =
            self.throttle.room(now, self.running, &mut self.shared.notices);
        let free = self.shared.settings.concurrency.saturating_sub(self.running);
        let mut room = Room { calls: free.min(rate), first_attempts };
        let before = self.running;

        if !self.alone && !self.must_make_way() {
            if self.circuits.iter().any(|circuit| circuit.is_paused() && circuit.admits(now)) {
                self.share_out(Round::Probes, &mut room, now, calls);
            }
            self.share_out(Round::Any, &mut room, now, calls);
        }
        // Until the last suspect's outcome is saved, the next one's crash would be blamed on it.
        if self.running == 0 && !self.shards.iter().any(|shard| shard.is_in_doubt()) {
            room.calls = room.calls.min(1);
            self.share_out(Round::Suspect, &mut room, now, calls);
            self.alone = self.running > 0;
        }

        self.throttle.started(self.running - before);
        self.throttle.next_token()
    }

    /// Whether a suspect waits for the running calls to end.
    fn must_make_way(&mut self) -> bool {
        self.shards.iter_mut().any(|shard| {
            shard.next_suspect().is_some()
                && shard.may_start(&self.shared)
                && !self.circuits[shard.circuit].is_paused()
        })
    }

    /// Goes round the shards until the room is used up or none has anything to start.
    fn share_out(&mut self, round: Round, room: &mut Room, now: Millis, calls: &mut Vec<Call>) {
        let count = self.shards.len();
        let mut passed = 0;
        while room.calls > 0 && passed < count {
            self.turn = if self.turn + 1 < count { self.turn + 1 } else { 0 };
            let shard = &mut self.shards[self.turn];
            let circuit = &mut self.circuits[shard.circuit];
            passed += 1;
            if (round == Round::Probes && !circuit.is_paused()) || !shard.may_start(&self.shared) {
                continue;
            }
            // A few at a time keep one shard's memory hot, and still leave the others their turn.
            for _ in 0..room.calls.div_ceil(4) {
                if !circuit.admits(now) {
                    break;
                }
                let pick = Pick {
                    first_attempts: room.first_attempts > 0,
                    retries: round == Round::Any,
                    suspect: round == Round::Suspect,
                };
                let started = shard.start(pick, circuit.next_tick(), &mut self.shared, calls);
                let Some(is_retry) = started else { break };
                circuit.start_call();
                self.running += 1;
                room.calls -= 1;
                room.first_attempts -= usize::from(!is_retry && room.first_attempts > 0);
                passed = 0;
            }
        }
    }
}
