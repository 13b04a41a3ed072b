//! What must happen: an engine neither spins nor oversleeps, and a key waits only for itself.

use retake::internals::model::Millis;

use super::calls::Host;
use super::facts::{HostId, Poll};
use super::tenure::{Item, Tenure};
use super::{Checker, Verdict, require};

/// How late a delivery may move to the ledger, besides the wait for a checkpoint's turn.
const HOLD_SLACK: Millis = 1_000;

impl Poll {
    /// A brief poll starts calls, and leaves its checkpoints to one within a millisecond.
    fn puts_off(self, now: Millis) -> bool {
        self.acted && self.wake.is_some_and(|wake| wake <= now + 1)
    }
}

impl Checker {
    pub(super) fn polled(&mut self, id: HostId, poll: Poll) -> Verdict {
        let (now, terms) = (self.now, &self.terms);
        let host = self.hosts.entry(id).or_insert_with(|| Host::new(terms));
        let before @ Poll { wake: asked, unsettled, .. } = std::mem::replace(&mut host.poll, poll);
        if !poll.prompted {
            // A token bucket may round its wake up by a millisecond.
            let early = !unsettled && asked.is_none_or(|asked| asked > now + 1);
            require!(!(early && poll.acted), Liveness, "it had work, and slept until {asked:?}");
            let spins =
                !before.puts_off(now) && !poll.acted && poll.wake.is_some_and(|wake| wake <= now);
            require!(!spins, Liveness, "it does nothing, and asks to be polled at once");
        }

        let held: usize = self.tenures_of(id).map(|tenure| tenure.held).sum();
        require!(held <= terms.memory, Limits, "{held} messages are held outside the ledger");
        for tenure in self.tenures_of(id) {
            if let (Some(limit), Some((delivery, _, since))) =
                (terms.hold_limit, tenure.uncut.front())
            {
                let late = now > since + limit + terms.checkpoint_every + HOLD_SLACK;
                let able = tenure.restored && tenure.saving.is_none();
                require!(!(late && able), Limits, "delivery {delivery} is held past the limit");
            }
            if poll.drained && !tenure.broken {
                let left = self.admissible(tenure).next();
                require!(left.is_none(), Liveness, "it is drained, with {left:?} left to try");
            }
            if !poll.unsettled
                && !poll.puts_off(now)
                && poll.wake.is_none_or(|wake| wake > now)
                && self.has_free_call(id, tenure)
            {
                let idle = self.startable(tenure).next();
                require!(idle.is_none(), Isolation, "a call is free, and {idle:?} does not run");
            }
        }
        self.each_of(id, |tenure| tenure.just_saved = false);
        Ok(())
    }

    /// With no timer near, whatever has not been done will not be.
    pub(super) fn silence(&self) -> Verdict {
        for tenure in self.tenures.values().filter(|tenure| !tenure.broken) {
            require!(tenure.is_active(), Liveness, "a lease neither starts nor ends");
            let idle = self.admissible(tenure).find(|head| head.is_due(self.now));
            require!(idle.is_none(), Isolation, "{idle:?} could run, and does not");

            let blocked = !tenure.halting.is_empty()
                || tenure.paused
                || self.is_full(tenure)
                || (self.terms.one_line && tenure.heads().next().is_some());
            let unread = self.streams[tenure.partition].published() - tenure.read;
            require!(blocked || unread == 0, Isolation, "{unread} messages are left unread");
            let lag = tenure.uncut.len();
            require!(blocked || lag == 0, Ledger, "the cut stays {lag} messages behind");
            require!(lag == tenure.held, Ledger, "the cut stays behind a finished message");
            let holds = self.terms.hold_limit.is_some() && lag > 0;
            require!(!holds, Limits, "{lag} deliveries are held past the limit");

            require!(tenure.wishes.is_empty(), Commands, "{:?} is not obeyed", tenure.wishes);
            for item in tenure.items.values() {
                let saved = item.durable.as_ref() == Some(&item.progress);
                let needless = !item.below_cut && item.progress.attempts == 0;
                require!(saved || needless, BoundedRetries, "{item:?} is never saved");
                let copied = item.progress.death.as_ref().is_none_or(|death| death.copied);
                require!(copied, Liveness, "{item:?} never reaches its route");
            }
        }
        // A drain waits for a retry's timer, even one that a dead letter has since got in front of.
        let is_done = |tenure: &Tenure| {
            tenure.heads().next().is_none()
                && tenure.items.values().all(|item| item.is_due(self.now))
        };
        for (&id, host) in &self.hosts {
            let done = self.tenures_of(id).all(|each| each.broken || is_done(each));
            require!(
                host.poll.drained || !done,
                Liveness,
                "nothing is left, yet it is not drained"
            );
        }
        Ok(())
    }

    /// Messages that nothing but the number of calls can be keeping from the handler.
    pub(super) fn startable<'a>(&'a self, tenure: &'a Tenure) -> impl Iterator<Item = &'a Item> {
        let host = &self.hosts[&tenure.host];
        let in_budget = host.drawn + 1.0 <= self.terms.budget.0;
        let unhindered = tenure.is_active() && tenure.saving.is_none() && tenure.doubts == 0;
        let heads = (unhindered && in_budget).then(|| self.admissible(tenure));
        heads.into_iter().flatten().filter(move |head| {
            head.is_due(self.now)
                && (head.durable.is_some() || !head.redelivered)
                && !head.running
                && !host.is_busy(tenure.partition, head.line)
        })
    }

    /// Heads, but for those that a full ledger may be keeping out.
    fn admissible<'a>(&self, tenure: &'a Tenure) -> impl Iterator<Item = &'a Item> {
        let full = self.is_full(tenure);
        tenure.heads().filter(move |head| !full || head.below_cut)
    }

    fn is_full(&self, tenure: &Tenure) -> bool {
        tenure.items.len() >= self.terms.ledger_capacity || self.hosts[&tenure.host].poll.shelf_full
    }

    /// After a pause, the ramp promises only one call.
    fn has_free_call(&self, id: HostId, tenure: &Tenure) -> bool {
        let host = &self.hosts[&id];
        let source = &host.sources[self.terms.sources[tenure.partition]];
        let calls = if source.has_paused { 1 } else { self.terms.concurrency };
        !self.terms.announces
            && self.terms.rate.is_none()
            && source.pause.is_none()
            && host.running.len() < calls
    }
}
