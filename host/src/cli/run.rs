//! `retake run`.

use anyhow::Result;
use clap::Args;

use crate::config::Config;
use crate::handler::http::HttpHandler;
use crate::runtime::Consumer;

#[derive(Args)]
pub struct Run {
    /// Exit once nothing is left to try
    #[arg(long)]
    drain: bool,
}

impl Run {
    pub async fn run(self, config: Config) -> Result<()> {
        let handler = http_handler(&config)?;
        Consumer::new(config).drain(self.drain).run(handler).await.map(drop)
    }
}

/// The config's HTTP handler. Whatever is wrong with it is a mistake in the config.
pub fn http_handler(config: &Config) -> Result<HttpHandler> {
    let http = config.handler.http.as_ref().ok_or_else(|| {
        let error = config.document.mistake_at("handler", "`handler.url` is missing");
        error.hint("add url = \"http://localhost:8080/orders\" under [handler]")
    })?;
    let place = if http.ca.is_some() { "handler.ca" } else { "handler.url" };
    HttpHandler::new(http, config.handler.timeout)
        .map_err(|error| config.document.mistake_at(place, format!("{error:#}")).into())
}
