//! The handler for services in any language: one POST for each attempt.

mod client;
mod connection;
mod headers;
mod reply;
mod socket;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;

pub use client::Client;

use super::Handler;
use crate::config::HttpConfig;
use crate::model::{Error, Message};

pub struct HttpHandler(Client);

impl HttpHandler {
    /// `timeout` is the one that the runtime applies to each call.
    pub fn new(config: &HttpConfig, timeout: Duration) -> Result<Self> {
        Client::new(config, timeout).map(Self)
    }

    /// Host and port, without any credential.
    pub fn address(&self) -> &str {
        self.0.address()
    }

    /// Connects and sends nothing.
    pub async fn probe(&self) -> Result<&str, Error> {
        self.0.probe().await.map(|()| self.address())
    }
}

impl Handler for HttpHandler {
    async fn handle(&self, message: Message) -> Result<(), Error> {
        self.0.post(|headers| headers::describe(&message, headers), || message.body_bytes()).await
    }
}
