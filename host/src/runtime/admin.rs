//! What runs beside the engine for operators: the `[admin]` listener, the lag and the webhook.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::info;

use super::letter::INSTANCE;
use crate::config::Config;
use crate::observe::{Metrics, Observer};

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
