//! The pages, and the frame around them.

mod causes;
mod change;
mod chart;
mod letter;
mod letters;
mod overview;
mod parts;

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{self, IntoResponse, Response};

pub(super) use self::causes::causes;
pub(super) use self::change::{change, changes};
pub(super) use self::letter::letter;
pub(super) use self::letters::{letters, parked};
pub(super) use self::overview::overview;

use super::Console;
use super::html::{Html, html};

type Shared = State<Arc<Console>>;

const TABS: [(&str, &str); 5] = [
    ("./", "Overview"),
    ("causes", "Causes"),
    ("letters", "Dead letters"),
    ("parked", "Parked keys"),
    ("changes", "Changes"),
];

/// What goes in the frame.
#[derive(Clone)]
pub(super) struct Page {
    /// One of [`TABS`].
    tab: &'static str,
    title: String,
    main: Html,
    /// Seconds after which the browser loads it again.
    refresh: Option<u32>,
}

impl Page {
    fn new(tab: &'static str, title: impl Into<String>, main: Html) -> Self {
        Self { tab, title: title.into(), main, refresh: None }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// A request that could not be met, whether for its own fault or the broker's.
pub(super) struct Failure(anyhow::Error);

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let main = html!(
            r#"<h1>That did not work</h1>{error}
            <p class="muted">Nothing was changed. Go back to try again.</p>"#,
            error = parts::notice("bad", format!("{:#}", self.0)),
        );
        (StatusCode::UNPROCESSABLE_ENTITY, Page::new("", "Error", main)).into_response()
    }
}

pub(super) async fn not_found() -> impl IntoResponse {
    (StatusCode::NOT_FOUND, "there is no such page\n")
}

/// Turns a handler's [`Page`] into a whole document.
pub(super) async fn frame(State(console): Shared, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let Some(Page { tab, title, main, refresh }) = response.extensions_mut().remove() else {
        return response;
    };
    let tabs = TABS.into_iter().map(|(href, name)| {
        let current = if href == tab { "page" } else { "false" };
        html!(r#"<a href="{href}" aria-current="{current}">{name}</a>"#, href, current, name)
    });
    let document = html!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">{refresh}
<title>{title} · {consumer} · retake</title>
<link rel="stylesheet" href="style.css"><link rel="icon" href="icon.svg"></head>
<body><header><a class="brand" href="./"><img src="icon.svg" alt="">retake <b>{consumer}</b></a>
<nav>{tabs}</nav></header>
<main>{main}</main></body></html>"#,
        refresh = refresh.map(|s| html!(r#"<meta http-equiv="refresh" content="{s}">"#, s)),
        consumer = console.triage.consumer(),
        tabs = tabs.collect::<Html>(),
        title,
        main,
    );
    (response.status(), response::Html(document.into_string())).into_response()
}
