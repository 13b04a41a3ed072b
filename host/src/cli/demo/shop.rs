//! The demo's HTTP service: it takes orders, and fails in a few everyday ways.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

/// One call, as the service saw it.
pub struct Call {
    pub line: String,
    pub accepted: bool,
}

pub struct Shop {
    /// The bug that the demo fixes before its redrive.
    pub knows_francs: AtomicBool,
    calls: mpsc::UnboundedSender<Call>,
}

impl Shop {
    /// Serves until the process ends.
    pub fn open(listener: TcpListener) -> (Arc<Self>, mpsc::UnboundedReceiver<Call>) {
        let (calls, seen) = mpsc::unbounded_channel();
        let shop = Arc::new(Self { knows_francs: AtomicBool::new(false), calls });
        let router = Router::new().fallback(take_order).with_state(Arc::clone(&shop));
        tokio::spawn(axum::serve(listener, router).into_future());
        (shop, seen)
    }
}

async fn take_order(
    State(shop): State<Arc<Shop>>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, &'static str) {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("-");
    let (key, attempt) = (header("retake-key"), header("retake-attempt"));
    let order: Value = serde_json::from_slice(&body).unwrap_or_default();
    let (status, text) = match (order["card"].as_str(), order["currency"].as_str()) {
        _ if !order.is_object() => (StatusCode::BAD_REQUEST, "an order is a JSON object"),
        (Some("busy"), _) if matches!(attempt, "1" | "2") => {
            (StatusCode::SERVICE_UNAVAILABLE, "the bank is busy")
        }
        (Some("declined"), _) => (StatusCode::PAYMENT_REQUIRED, "card declined"),
        (_, Some("CHF")) if !shop.knows_francs.load(Ordering::Relaxed) => {
            (StatusCode::UNPROCESSABLE_ENTITY, "unknown currency CHF")
        }
        _ => (StatusCode::OK, "paid"),
    };
    let (number, code) = (&order["order"], status.as_u16());
    let line = format!("{key:6} order {number}  attempt {attempt}  ->  {code} {text}");
    let _ = shop.calls.send(Call { line, accepted: status.is_success() });
    (status, text)
}
