//! The one task that owns the engine: it feeds it what has happened and carries out its effects.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::sleep_until;

use super::clock::Clock;
use super::pool::{Outcome, Pool};
use super::{Stop, letter};
use crate::broker::{self, Broker, Intake, Request};
use crate::config::{Config, Route};
use crate::engine::{Copies, Effects, Engine, Stats};
use crate::ledger::{Entry, Lease, Owner};
use crate::model::Millis;
use crate::model::time::millis;
use crate::observe::{Event, Observer};
use crate::policy;
use crate::secrets::Secrets;

/// The driver wakes at least this often, to report.
const TICK: Millis = 1_000;
/// A gap this long means that the process was frozen.
const FROZEN: Millis = 3 * TICK;
/// How long a stop waits for its last checkpoints, once the wait for calls is over.
const LAST_CHECKPOINT: Millis = 15_000;

pub(super) struct Driver {
    pub config: Arc<Config>,
    pub engine: Engine,
    pub policy: policy::Live,
    pub broker: Arc<dyn Broker>,
    pub pool: Pool,
    pub clock: Clock,
    pub observer: Observer,
    pub secrets: Secrets,
    pub events: mpsc::Receiver<broker::Event>,
    pub intake: mpsc::Receiver<Intake>,
    pub requests: mpsc::UnboundedSender<Request>,
}

/// What woke the driver.
enum Input {
    Stop,
    Copied(Copied),
    Event(broker::Event),
    Intake(Intake),
    /// Calls have ended, or time has passed.
    Other,
}

struct Copied {
    lease: Lease,
    route: Option<String>,
    confirmed: Vec<bool>,
}

type Copying = FuturesUnordered<BoxFuture<'static, Copied>>;

impl Driver {
    /// Runs until stopped, and gives the final counts with the partitions as the stop found them.
    pub async fn run(mut self, mut stop: Stop, drain: bool) -> Result<Stats> {
        let (mut effects, mut outcomes) = (Effects::default(), Vec::new());
        let mut copying = Copying::new();
        let (mut last_seen, mut next_tick) = (self.clock.now(), 0);
        let (mut timer, mut timer_at) = (pin!(sleep_until(self.clock.instant(0))), 0);
        let mut stopping: Option<(Millis, Stats)> = None;
        loop {
            let wants_intake = self.engine.wants_intake();
            let input = tokio::select! {
                biased;
                () = &mut stop, if stopping.is_none() => Input::Stop,
                Some(copied) = copying.next() => Input::Copied(copied),
                () = self.pool.has_outcomes() => Input::Other,
                event = self.events.recv() => match event {
                    Some(event) => Input::Event(event),
                    None => bail!("the broker has stopped"),
                },
                Some(intake) = self.intake.recv(), if wants_intake => Input::Intake(intake),
                () = &mut timer => Input::Other,
            };

            let now = self.clock.now();
            let gap = now - std::mem::replace(&mut last_seen, now);
            if gap > FROZEN {
                self.observer.emit(Event::Frozen(gap));
                self.engine.doubt();
            }
            let asked_to_stop = matches!(input, Input::Stop);
            self.hear(input, wants_intake, now);
            self.pool.take_outcomes(&mut outcomes);
            outcomes.drain(..).for_each(|outcome| self.settle(outcome, now));

            let mut wake =
                if asked_to_stop { None } else { self.engine.poll_briefly(now, &mut effects) };
            if stopping.is_none() && (asked_to_stop || (drain && self.engine.is_drained())) {
                self.observer.emit(Event::Stopping);
                let patience = millis(self.config.handler.drain_timeout) + LAST_CHECKPOINT;
                stopping = Some((now + patience, self.engine.stats(now)));
                self.engine.stop(now);
                wake = self.engine.poll(now, &mut effects);
            }
            self.carry_out(&mut effects, &copying);

            if let Some((_, stats)) = stopping.take_if(|_| self.engine.is_stopped()) {
                return Ok(Stats { counts: self.engine.stats(now).counts, ..stats });
            }
            if stopping.as_ref().is_some_and(|(deadline, _)| now > *deadline) {
                bail!(
                    "the last checkpoint was not saved: the latest messages will be handled again"
                );
            }
            if now >= next_tick {
                next_tick = now + TICK;
                let (host, policy) = (letter::INSTANCE.clone(), self.policy.label().to_string());
                self.engine.introduce(Owner { host, policy });
                self.observer.emit(Event::Unrecorded(self.observer.recorder().dropped()));
                self.observer.emit(Event::Timed(&self.pool.latency()));
                self.observer.emit(Event::Tick(&self.engine.stats(now)));
            }
            // A timer that is early only costs a turn; resetting it for every batch costs more.
            let wake = wake.map_or(next_tick, |wake| wake.min(next_tick));
            if wake < timer_at || timer_at <= now {
                timer_at = wake;
                timer.as_mut().reset(self.clock.instant(wake));
            }
        }
    }

    /// Gives the engine the input, and whatever else the broker has ready.
    fn hear(&mut self, input: Input, wants_intake: bool, now: Millis) {
        let mut intake = None;
        match input {
            Input::Copied(Copied { lease, route, confirmed }) => {
                self.engine.copied(lease, route.as_deref(), &confirmed, now);
            }
            Input::Event(event) => self.engine.event(event, now),
            Input::Intake(first) => intake = Some(first),
            Input::Stop | Input::Other => {}
        }
        // Intake is taken before the events and applied after them, so it cannot overtake one.
        let intake = intake.or_else(|| wants_intake.then(|| self.intake.try_recv().ok())?);
        for _ in 0..super::CHANNEL {
            let Ok(event) = self.events.try_recv() else { break };
            self.engine.event(event, now);
        }
        if let Some(intake) = intake {
            self.engine.intake(intake, now);
        }
    }

    fn settle(&mut self, Outcome { call, result }: Outcome, now: Millis) {
        match result {
            Ok(()) => {
                let recorder = self.observer.recorder();
                if recorder.is_on()
                    && let Some(Entry { message, history: None, .. }) = self.engine.entry_of(call)
                {
                    recorder.healthy(message.source(), now);
                }
                self.engine.succeeded(call, now);
            }
            Err(mut error) => {
                let headers = self.engine.entry_of(call).map(|entry| entry.message.headers());
                let secrets = self.secrets.with(headers.into_iter().flatten());
                secrets.mask_details(&mut error);
                self.engine.failed(call, error, now, |failure| {
                    let mut verdict = self.policy.decide(failure);
                    // A policy can read the headers, and quote them.
                    secrets.mask(&mut verdict.decision.reason);
                    self.observer.emit(Event::Decided { failure, verdict: &verdict });
                    verdict
                });
            }
        }
    }

    /// A broker that has stopped takes no requests; its closed events end the run.
    fn carry_out(&mut self, effects: &mut Effects, copying: &Copying) {
        if !effects.checkpoints.is_empty() {
            let _ = self.requests.send(Request::Save(std::mem::take(&mut effects.checkpoints)));
        }
        for (lease, open) in effects.flows.drain(..) {
            let _ = self.requests.send(Request::Flow { lease, open });
        }
        effects.copies.drain(..).for_each(|copies| copying.push(self.copy(copies)));
        effects.notices.drain(..).for_each(|notice| self.observer.emit(Event::Engine(&notice)));
        self.pool.start(&mut effects.calls);
    }

    fn copy(&self, copies: Copies) -> BoxFuture<'static, Copied> {
        let Copies { lease, partition, route, entries } = copies;
        let (broker, config) = (Arc::clone(&self.broker), Arc::clone(&self.config));
        let observer = self.observer.clone();
        Box::pin(async move {
            let Route { to, headers, .. } = config.route(&partition.source, route.as_deref());
            let letters: Vec<_> =
                entries.iter().map(|it| letter::of(it, &config, headers)).collect();
            let results = broker.publish(&to, &letters).await;
            for (letter, result) in letters.iter().zip(&results) {
                if let Err(error) = result {
                    let (message, route) = (&letter.message, route.as_deref());
                    observer.emit(Event::CopyFailed { message, route, error });
                }
            }
            Copied { lease, route, confirmed: results.iter().map(Result::is_ok).collect() }
        })
    }
}
