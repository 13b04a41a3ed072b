//! What runs beside the engine for operators: the `[admin]` listener, the lag and the webhook.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{debug, info};

use super::letter::INSTANCE;
use crate::broker::Broker;
use crate::config::Config;
use crate::model::Partition;
use crate::observe::{Event, Metrics, Observer};

const LAG_EVERY: Duration = Duration::from_secs(10);
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Dropping it stops everything at once.
pub(super) struct Admin {
    serving: JoinSet<()>,
    posting: JoinSet<()>,
    running: watch::Sender<()>,
}

impl Admin {
    /// Listens before the broker is reached, so that a slow start is not taken for a dead host.
    pub async fn start(config: &Config, observer: &Observer) -> Result<Self> {
        let (serving, posting, running) = Default::default();
        let mut admin = Self { serving, posting, running };
        if let Some((address, metrics)) = config.admin.zip(observer.metrics()) {
            let (listener, routes) = (listen(address).await?, routes(Arc::clone(metrics)));
            admin.serving.spawn(async { drop(axum::serve(listener, routes).await) });
        }
        if let Some(webhook) = observer.webhook().cloned() {
            let (observer, running) = (observer.clone(), admin.running.subscribe());
            admin.posting.spawn(async move { webhook.serve(&INSTANCE, &observer, running).await });
        }
        Ok(admin)
    }

    /// Posts the last alerts, and frees the port.
    pub async fn close(mut self) {
        drop(self.running);
        self.posting.join_next().await;
        self.serving.shutdown().await;
    }
}

/// Asks the broker for the lag of this host's partitions, until the result is dropped.
pub(super) fn follow_lag(
    config: &Config,
    broker: &Arc<dyn Broker>,
    observer: &Observer,
) -> Option<JoinSet<()>> {
    let (metrics, sources) = (Arc::clone(observer.metrics()?), config.source.names.clone());
    let (mut task, broker, observer) = (JoinSet::new(), Arc::clone(broker), observer.clone());
    task.spawn(async move {
        let (mut asked_for, mut asked_at) = (None, Instant::now());
        loop {
            sleep(Duration::from_millis(500)).await;
            // After a rebalance it asks at once, or two hosts would count the same partition.
            let stale =
                |owned: &_| asked_for.as_ref() != Some(owned) || asked_at.elapsed() > LAG_EVERY;
            if let Some(owned) = metrics.owned().filter(stale) {
                report_lag(&sources, &owned, &*broker, &observer).await;
                (asked_for, asked_at) = (Some(owned), Instant::now());
            }
        }
    });
    Some(task)
}

async fn report_lag(
    sources: &[String],
    owned: &[Arc<Partition>],
    broker: &dyn Broker,
    observer: &Observer,
) {
    let lags = if owned.is_empty() { Ok(Vec::new()) } else { broker.backlog(owned).await };
    let lags = lags.unwrap_or_else(|error| {
        debug!(error = format!("{error:#}"), "the lag is unknown");
        vec![None; owned.len()]
    });
    for source in sources {
        let own = owned.iter().zip(&lags).filter(|(partition, _)| partition.source == *source);
        observer.emit(Event::Lag { source, messages: own.map(|(_, &lag)| lag).sum() });
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bound = TcpListener::bind(address).await;
    let listener = bound.with_context(|| format!("cannot listen on {address} (admin.listen)"))?;
    info!(address = %listener.local_addr()?, "serving /metrics, /healthz and /readyz");
    Ok(listener)
}

fn routes(metrics: Arc<Metrics>) -> Router {
    type Shared = State<Arc<Metrics>>;
    let expose = async |State(it): Shared| ([(CONTENT_TYPE, PROMETHEUS_TEXT)], it.expose());
    Router::new()
        .route("/metrics", get(expose))
        .route("/healthz", get(async |State(it): Shared| health(it.liveness(Instant::now()))))
        .route("/readyz", get(async |State(it): Shared| health(it.readiness(Instant::now()))))
        .fallback(async || (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"))
        .with_state(metrics)
}

fn health(verdict: Result<(), &str>) -> (StatusCode, String) {
    match verdict {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}
