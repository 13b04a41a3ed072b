//! `[admin]` and `[webhook]`.

use std::net::SocketAddr;
use std::time::Duration;

use super::HttpConfig;
use super::field::{Field, Result};
use super::load::http;
use super::schema::tables;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3_600);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug, Clone, PartialEq)]
pub struct WebhookConfig {
    pub http: HttpConfig,
    /// The ledger entries of one source, on one host, that are worth a post.
    pub depth: usize,
    /// The age of an open dead letter that is worth a post.
    pub age: Duration,
    /// The least time between two posts.
    pub every: Duration,
    /// The least time before the same alert is raised again.
    pub repeat: Duration,
}

pub(super) fn admin(table: &Field<'_>) -> Result<SocketAddr> {
    table.only(tables::ADMIN)?;
    table.require("listen", "listen = \"127.0.0.1:9464\"")?.parsed(|text| {
        let local = text.to_ascii_lowercase().replacen("localhost:", "127.0.0.1:", 1);
        local.parse().or(Err("expected an address and a port, as 127.0.0.1:9464 or 0.0.0.0:9464"))
    })
}

pub(super) fn webhook(table: &Field<'_>) -> Result<WebhookConfig> {
    table.only(tables::WEBHOOK)?;
    table.require("url", "url = \"${WEBHOOK_URL}\"")?;
    let duration = |name| table.optional(name, |field| field.duration(SECOND..=YEAR));
    Ok(WebhookConfig {
        http: http(table)?,
        depth: table.optional("depth", |field| field.number(1..=1_000_000_000))?.unwrap_or(1_000),
        age: duration("age")?.unwrap_or(HOUR),
        every: duration("every")?.unwrap_or(60 * SECOND),
        repeat: duration("repeat")?.unwrap_or(4 * HOUR),
    })
}
