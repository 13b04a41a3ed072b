//! Tells one URL about dead letters, for those who run no Prometheus.

mod alerts;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use self::alerts::Alerts;
use super::{Event, Observer};
use crate::config::{Config, WebhookConfig};
use crate::handler::http::Client;
use crate::model::{Action, Error, ErrorKind};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Webhook {
    consumer: String,
    client: Client,
    every: Duration,
    alerts: Mutex<Alerts>,
    raised: Notify,
}

impl Webhook {
    pub fn new(config: &Config, webhook: &WebhookConfig) -> Result<Self> {
        Ok(Self {
            consumer: config.name.clone(),
            client: Client::new(&webhook.http, TIMEOUT).context("the webhook cannot be used")?,
            every: webhook.every,
            alerts: Mutex::new(Alerts::new(webhook)),
            raised: Notify::new(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, Alerts> {
        self.alerts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn record(&self, event: Event<'_>) {
        match event {
            Event::Decided { failure, verdict }
                if matches!(verdict.decision.action, Action::DeadLetter { .. }) =>
            {
                self.lock().dead_letter(failure, &verdict.decision.class);
            }
            // Posts start at ticks, so that the first of a burst does not go alone.
            Event::Tick(stats) => {
                let mut alerts = self.lock();
                alerts.tick(stats);
                if !alerts.is_empty() {
                    self.raised.notify_one();
                }
            }
            _ => {}
        }
    }

    /// Posts at the configured pace until `running` closes, and then what is left, once.
    pub async fn serve(&self, host: &str, observer: &Observer, mut running: watch::Receiver<()>) {
        let mut rest = Duration::ZERO;
        loop {
            let due = async {
                sleep(rest).await;
                self.raised.notified().await;
            };
            let last = tokio::select! {
                () = due => false,
                _ = running.changed() => true,
            };
            rest = if self.post(host, observer).await { self.every } else { Duration::ZERO };
            if last {
                return;
            }
        }
    }

    /// Says whether there was anything to post. What fails goes out with the next post.
    async fn post(&self, host: &str, observer: &Observer) -> bool {
        let alerts = self.lock().pending();
        if alerts.is_empty() {
            return false;
        }
        let lines: String = alerts.iter().map(|alert| format!("\n- {alert}")).collect();
        let text = format!("retake {} on {host}{lines}", self.consumer);
        let body = json!({"text": text, "consumer": self.consumer, "host": host, "alerts": alerts});
        let describe = |headers: &mut HeaderMap| {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            Ok(())
        };
        let post = self.client.post(describe, || body.to_string().into());
        let result = match timeout(TIMEOUT, post).await {
            // A webhook's secret is often its path, which an answer may repeat.
            Ok(Err(error)) if let Some(status) = error.status => {
                Err(Error::new(error.kind, "the post was refused").with_status(status))
            }
            Ok(result) => result,
            Err(_) => Err(Error::new(ErrorKind::Timeout, "no answer")),
        };
        if result.is_ok() {
            self.lock().posted(alerts);
        }
        observer.emit(Event::Posted(result.as_ref().copied()));
        true
    }
}
