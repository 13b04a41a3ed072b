//! Who may use the console, and what its pages may do.
//!
//! The token is the first part of every path, and there is no cookie: a browser would hand one to
//! every other server on this machine, and add it to requests that another page makes.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use super::Console;

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
    ),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) fn new_token() -> Result<String> {
    let mut bytes = [0; 24];
    let read = File::open("/dev/urandom").and_then(|mut random| random.read_exact(&mut bytes));
    read.context("cannot make a token from /dev/urandom")?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

pub(super) async fn guard(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match refusal(&request, &console.token) {
        Some(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(request: &Request, token: &str) -> Option<&'static str> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // Any port will do, as a tunnel may change it.
    let host = header("host").unwrap_or_default();
    let is_local = |host: Authority| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host());
    if !host.parse().is_ok_and(is_local) {
        return Some("the console answers only as 127.0.0.1 or localhost\n");
    }
    // Comparing digests takes a time that says nothing about the token.
    let given = request.uri().path().split('/').nth(1).unwrap_or_default();
    if Sha256::digest(given) != Sha256::digest(token) {
        return Some("open the URL that `retake console` printed; it changes at each start\n");
    }
    let own_page = header("origin")
        .is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
        && header("sec-fetch-site").is_none_or(|site| site == "same-origin");
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    (!only_reads && !own_page).then_some("only the console's own pages may make changes\n")
}
