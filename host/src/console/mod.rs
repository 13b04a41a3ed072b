//! `retake console`: pages and plain forms over [`Triage`]. They need no script, and allow none.

mod changes;
mod editor;
mod guard;
mod history;
mod html;
mod pages;
mod params;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::Redirect;
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tracing::warn;

use self::changes::Changes;
use self::history::History;
use crate::triage::{self, Triage, Verb};

const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// Sampling rests this many times as long as it reads, to spare the broker a large ledger.
const SAMPLE_REST: u32 = 20;

struct Console {
    triage: Triage,
    token: String,
    history: Mutex<History>,
    changes: Mutex<Changes>,
}

/// A console that listens, and does not answer yet.
pub struct Server {
    listener: TcpListener,
    console: Arc<Console>,
}

impl Server {
    /// On loopback. Port 0 is any free one.
    pub async fn bind(triage: Triage, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener =
            listener.with_context(|| format!("cannot listen on 127.0.0.1:{port} (--port)"))?;
        let (history, changes) = Default::default();
        let console = Console { triage, token: guard::new_token()?, history, changes };
        Ok(Self { listener, console: Arc::new(console) })
    }

    /// Whoever has it can read every dead letter, and redrive or discard it.
    pub fn url(&self) -> Result<String> {
        Ok(format!("http://{}/{}/", self.listener.local_addr()?, self.console.token))
    }

    pub async fn serve(self) -> Result<()> {
        let serving = axum::serve(self.listener, routes(Arc::clone(&self.console)));
        tokio::select! {
            served = serving.into_future() => Ok(served?),
            () = self.console.sample() => Ok(()),
        }
    }
}

impl Console {
    async fn sample(&self) {
        loop {
            let start = Instant::now();
            match self.triage.status().await {
                Ok(overview) => lock(&self.history).add(triage::now(), history::depth(&overview)),
                Err(error) => warn!(error = format!("{error:#}"), "the ledgers cannot be read"),
            }
            tokio::time::sleep(SAMPLE_EVERY.max(start.elapsed() * SAMPLE_REST)).await;
        }
    }
}

fn routes(console: Arc<Console>) -> Router {
    let file = |kind, text| get(async move || ([(CONTENT_TYPE, kind)], text));
    let home = async |State(it): State<Arc<Console>>| Redirect::to(&format!("/{}/", it.token));
    Router::new()
        .route("/{token}", get(home))
        .route("/{token}/", get(pages::overview))
        .route("/{token}/causes", get(pages::causes))
        .route("/{token}/letters", get(pages::letters))
        .route("/{token}/letter", get(pages::letter))
        .route("/{token}/parked", get(pages::parked))
        .route("/{token}/changes", get(pages::changes))
        .route("/{token}/change", get(pages::change))
        .route("/{token}/plan", post(changes::plan))
        .route("/{token}/force", post(changes::force))
        .route("/{token}/start", post(changes::start))
        .route("/{token}/stop", post(changes::stop))
        .route("/{token}/style.css", file("text/css", include_str!("style.css")))
        .route("/{token}/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
        .fallback(pages::not_found)
        // Base64, percent-encoding and CRLF each make a body longer on its way here.
        .layer(DefaultBodyLimit::max(8 * Verb::MAX_BODY))
        .layer(from_fn_with_state(Arc::clone(&console), pages::frame))
        .layer(from_fn_with_state(Arc::clone(&console), guard::guard))
        .with_state(console)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
