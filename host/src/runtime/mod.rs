//! Runs the engine against a real broker, handler, policy and clock.

mod admin;
mod clock;
mod driver;
mod letter;
mod pool;

use std::pin::Pin;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::admin::Admin;
use self::clock::Clock;
use self::driver::Driver;
use self::pool::Pool;
use crate::broker::{self, Broker, Link, Severity};
use crate::cache::Cache;
use crate::config::Config;
use crate::engine::{Engine, Settings, Stats};
use crate::handler::Handler;
use crate::model::time::millis;
use crate::observe::{Event, Observer};
use crate::policy;
use crate::secrets::Secrets;

/// Batches that may be on their way from the broker, on each channel.
const CHANNEL: usize = 8;

type Stop = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Consumes a config's sources and calls a handler.
///
/// ```no_run
/// use retake::{Config, Consumer, Error, Message};
///
/// async fn charge(message: Message) -> Result<(), Error> {
///     let order: serde_json::Value = message.json()?;
///     println!("charging {order}");
///     Ok(())
/// }
///
/// #[tokio::main]
/// async fn main() -> anyhow::Result<()> {
///     Consumer::new(Config::load("retake.toml")?).run(charge).await?;
///     Ok(())
/// }
/// ```
#[must_use = "a consumer does nothing until it is run"]
pub struct Consumer {
    config: Config,
    drain: bool,
    stop: Option<Stop>,
}

/// What one run did, and what it left in the ledgers that it owned when it began to stop.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Calls that succeeded.
    pub succeeded: u64,
    /// Calls that failed.
    pub failed: u64,
    pub dead_lettered: u64,
    pub discarded: u64,
    /// Dead letters still open, from this run or earlier ones.
    pub open_dead_letters: usize,
    /// Other messages in the ledger: parked, or waiting for a retry.
    pub held: usize,
    /// Open dead letters that their route has not confirmed.
    pub uncopied: usize,
}

impl Consumer {
    pub fn new(config: Config) -> Self {
        Self { config, drain: false, stop: None }
    }

    /// Stops by itself once the sources are read and nothing is left to try.
    pub fn drain(self, drain: bool) -> Self {
        Self { drain, ..self }
    }

    /// Stops when `stop` completes, and leaves all signals alone. By default SIGTERM or SIGINT
    /// stops the consumer, and SIGHUP reloads its policy.
    pub fn stop_on(self, stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { stop: Some(Box::pin(stop)), ..self }
    }

    /// Runs until it is stopped, then waits for running calls and saves a last checkpoint.
    ///
    /// Broker outages are ridden out. Dropping the future is as safe as a crash: nothing is lost,
    /// and the latest messages may be handled again.
    ///
    /// # Errors
    ///
    /// If the policy or the broker's set-up is wrong, or the broker refuses this consumer for good.
    pub async fn run(self, handler: impl Handler) -> Result<Summary> {
        let pool = Pool::new(handler, self.config.handler.timeout)?;
        let observer = Observer::new(&self.config)?;
        let admin = Admin::start(&self.config, &observer).await?;
        let outcome = self.run_with(pool, observer).await;
        admin.close().await;
        outcome
    }

    async fn run_with(self, pool: Pool, observer: Observer) -> Result<Summary> {
        let hangup = self.stop.is_none().then(|| signal(SignalKind::hangup())).transpose()?;
        let mut stop = self.stop.map_or_else(stop_signals, Ok)?;
        let config = Arc::new(self.config);
        let (policy, broker) = tokio::select! {
            started = start(&config, &observer) => started?,
            () = &mut stop => return Ok(Summary::default()),
        };

        let clock = Clock::new();
        let reporting = observer.clone();
        let cache = Box::new(Cache::new(&config.ledger, move |dir, error| {
            reporting.emit(Event::CacheFailed { dir, error });
        }));
        let engine = Engine::new(settings(&config, &*broker), cache, clock.now());
        let (events_in, events) = mpsc::channel(CHANNEL);
        let (intake_in, intake) = mpsc::channel(CHANNEL);
        let (requests, requests_out) = mpsc::unbounded_channel();
        let link = Link { events: events_in, intake: intake_in, requests: requests_out };

        // Both run as tasks, which a `JoinSet` aborts if this future is dropped.
        let (mut consuming, mut driving) = (JoinSet::new(), JoinSet::new());
        let _reloading = hangup.map(|hangup| reload_on(hangup, &policy));
        let _lag = admin::follow_lag(&config, &broker, &observer);
        let source = Arc::clone(&broker);
        consuming.spawn(async move { source.consume(link).await });
        let recording = observer.recorder().start(&config, &broker)?;
        let driver = Driver {
            secrets: Secrets::of(&config),
            config,
            engine,
            policy,
            broker,
            pool,
            clock,
            observer,
            events,
            intake,
            requests,
        };
        driving.spawn(driver.run(stop, self.drain));

        let driven = driving.join_next().await.expect("it was spawned");
        if let Some(recording) = recording {
            recording.finish().await;
        }
        // When both fail, the broker's error is the cause.
        consuming
            .join_next()
            .await
            .expect("it was spawned")
            .context("the broker task failed")??;
        let stats = driven.context("the engine failed")??;
        let mut broken = stats.partitions.iter().filter(|_| self.drain);
        match broken.find_map(|stats| Some((&stats.partition, stats.broken.as_ref()?))) {
            Some((partition, reason)) => bail!("{partition} is stopped: {reason}"),
            None => Ok(Summary::from(&stats)),
        }
    }
}

/// Loads the policy while it checks the broker and creates what is missing there.
async fn start(
    config: &Arc<Config>,
    observer: &Observer,
) -> Result<(policy::Live, Arc<dyn Broker>)> {
    let (loading, reporting) = (Arc::clone(config), observer.clone());
    let listener: policy::Listener = Arc::new(move |event| reporting.emit(Event::Policy(event)));
    let loading = tokio::task::spawn_blocking(move || policy::Live::start(&loading, &listener));
    Cache::check(&config.ledger)?;
    let broker = broker::open(config)?;
    let (policy, findings) = tokio::try_join!(async { loading.await? }, broker.prepare(true))?;
    let mut errors = Vec::new();
    for finding in findings {
        match (finding.severity, &finding.definition) {
            (Severity::Error, Some(fix)) => errors.push(format!("{}\n  {fix}", finding.text)),
            (Severity::Error, None) => errors.push(finding.text),
            _ => observer.emit(Event::Finding(&finding)),
        }
    }
    if !errors.is_empty() {
        bail!("{}", errors.join("\n"));
    }
    observer.emit(Event::Started { name: &config.name, policy: &policy.label() });
    Ok((policy, broker))
}

fn settings(config: &Config, broker: &dyn Broker) -> Settings {
    let mut pace = broker.pace();
    pace.ledger_capacity = pace.ledger_capacity.min(config.ledger.max_entries);
    let handoff = config.routes.iter().filter(|(_, route)| route.handoff);
    let mut handoff: Vec<_> = handoff.map(|(name, _)| Some(name.clone())).collect();
    handoff.extend(config.route("", None).handoff.then_some(None));
    Settings {
        ordering: config.source.ordering,
        key: config.source.key.clone(),
        concurrency: config.handler.concurrency,
        rate: config.handler.rate,
        drain_timeout: millis(config.handler.drain_timeout),
        handoff,
        ..Settings::new(pace)
    }
}

fn reload_on(mut hangup: Signal, policy: &policy::Live) -> JoinSet<()> {
    let (mut task, reloader) = (JoinSet::new(), policy.reloader());
    task.spawn(async move {
        while hangup.recv().await.is_some() {
            reloader.reload();
        }
    });
    task
}

fn stop_signals() -> Result<Stop> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
    Ok(Box::pin(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }))
}

impl From<&Stats> for Summary {
    fn from(stats: &Stats) -> Self {
        let partitions = || stats.partitions.iter();
        Self {
            succeeded: stats.counts.succeeded,
            failed: stats.counts.failed,
            dead_lettered: stats.counts.dead_lettered,
            discarded: stats.counts.discarded,
            open_dead_letters: partitions().map(|each| each.dead).sum(),
            held: partitions().map(|each| each.stored.saturating_sub(each.dead)).sum(),
            uncopied: partitions().map(|each| each.uncopied).sum(),
        }
    }
}
