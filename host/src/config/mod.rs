//! `retake.toml`, checked and with its defaults filled in.

mod document;
mod field;
#[cfg(feature = "kafka")]
mod kafka;
mod load;
mod mistake;
mod operations;
mod rabbitmq;
mod record;
mod schema;
mod settings;
mod source;
#[cfg(test)]
mod tests;
pub(crate) mod units;
mod variables;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use document::Document;
#[cfg(feature = "kafka")]
pub use kafka::CLIENT_ID;
pub use mistake::ConfigError;
pub use operations::WebhookConfig;
pub use rabbitmq::{AmqpKey, RabbitConfig};
pub use record::{RecordConfig, RecordTo};
pub use schema::json_schema;
pub use settings::SettingsFile;

use crate::model::{KeySource, Ordering};

/// A consumer's whole configuration.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// The file that it came from, which is watched for changes to the policy.
    pub(crate) path: Option<PathBuf>,
    /// The consumer group, and part of every name that retake creates.
    pub(crate) name: String,
    pub(crate) source: Source,
    pub(crate) handler: HandlerConfig,
    pub(crate) policy: PolicyConfig,
    /// `[routes.X]`. `default`, if present, replaces the default route.
    pub(crate) routes: BTreeMap<String, Route>,
    pub(crate) ledger: LedgerConfig,
    /// Where metrics and health are served.
    pub(crate) admin: Option<SocketAddr>,
    pub(crate) webhook: Option<WebhookConfig>,
    pub(crate) record: Option<RecordConfig>,
    /// The text, for mistakes that are found later.
    pub(crate) document: Document,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Source {
    /// The topics or queues.
    pub names: Vec<String>,
    pub ordering: Ordering,
    pub key: KeySource,
    pub broker: BrokerConfig,
}

#[derive(Debug, Clone, PartialEq)]
pub enum BrokerConfig {
    Kafka(KafkaConfig),
    RabbitMq(RabbitConfig),
    Local { dir: PathBuf },
}

#[derive(Debug, Clone, PartialEq)]
pub struct KafkaConfig {
    pub brokers: String,
    /// `start = "latest"`: a new group skips what the topic already holds.
    pub start_at_latest: bool,
    /// Passed to librdkafka.
    pub properties: BTreeMap<String, Secret>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HandlerConfig {
    /// `None` for a library consumer.
    pub http: Option<HttpConfig>,
    pub timeout: Duration,
    pub concurrency: usize,
    /// Calls a second.
    pub rate: Option<f64>,
    /// How long a stop or a rebalance waits for running calls.
    pub drain_timeout: Duration,
}

impl HandlerConfig {
    /// The default wait for running calls. Handing a key over while its call may yet succeed would
    /// let that call land after newer ones.
    fn outlasting(timeout: Duration) -> Duration {
        timeout + Duration::from_secs(2)
    }
}

impl Default for HandlerConfig {
    fn default() -> Self {
        Self {
            http: None,
            timeout: Duration::from_secs(30),
            concurrency: 64,
            rate: None,
            drain_timeout: Self::outlasting(Duration::from_secs(30)),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct HttpConfig {
    pub url: Secret,
    pub headers: BTreeMap<String, Secret>,
    /// A PEM file of certificate authorities, trusted besides the system's.
    pub ca: Option<PathBuf>,
    /// The name and value of each `${VAR}` in `url` and `headers`, which tell what to mask.
    pub variables: Vec<(String, Secret)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PolicyConfig {
    /// A shipped policy's name, or a path.
    pub module: String,
    pub settings: serde_json::Value,
    /// Like `module`. It decides every failure too, with no effect.
    pub shadow: Option<String>,
    /// If not given, the shadow gets `settings`.
    pub shadow_settings: Option<serde_json::Value>,
    /// A file of cases that `module` must pass.
    pub cases: Option<PathBuf>,
}

impl Default for PolicyConfig {
    fn default() -> Self {
        Self {
            module: "standard".to_owned(),
            settings: serde_json::json!({}),
            shadow: None,
            shadow_settings: None,
            cases: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    pub to: Destination,
    /// Another system owns these dead letters once it has confirmed them.
    pub handoff: bool,
    /// Its copies have this system's failure headers too.
    pub headers: Option<Dialect>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Spring,
    Connect,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Destination {
    /// A topic, a queue or a local file.
    Named(String),
    /// RabbitMQ only. With no `routing_key`, a copy keeps the original's.
    Exchange { exchange: String, routing_key: Option<String> },
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Exchange { exchange, .. } => write!(f, "the exchange {exchange}"),
        }
    }
}

impl Destination {
    /// The topic, queue or file, if it is one.
    pub fn name(&self) -> Option<&String> {
        match self {
            Self::Named(name) => Some(name),
            Self::Exchange { .. } => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct LedgerConfig {
    /// Entries in one partition's ledger at which its intake stops; capped by the broker's own.
    pub max_entries: usize,
    /// Bytes of entries kept in memory; the rest go to the cache.
    pub memory: usize,
    /// Where the disposable cache file goes.
    pub cache_dir: PathBuf,
}

impl Default for LedgerConfig {
    fn default() -> Self {
        Self { max_entries: 2_000_000, memory: 4 << 20, cache_dir: std::env::temp_dir() }
    }
}

/// Text that must reach no log or error.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("***")
    }
}

impl Config {
    pub(crate) fn ledger_name(&self, source: &str) -> String {
        format!("{source}.{}.ledger", self.name)
    }

    /// Where a dead letter of `source` goes. A route that is no longer defined falls back to the
    /// default one.
    pub(crate) fn route(&self, source: &str, route: Option<&str>) -> Route {
        let defined = route.and_then(|name| self.routes.get(name)).or(self.routes.get("default"));
        defined.cloned().unwrap_or_else(|| Route {
            to: Destination::Named(format!("{source}.{}.dlq", self.name)),
            handoff: false,
            headers: None,
        })
    }

    /// Every place that a dead letter can go, and the recording's topic or queue.
    pub(crate) fn destinations(&self) -> Vec<Destination> {
        let defaults = self.source.names.iter().map(|source| self.route(source, None));
        let mut all = Vec::new();
        for Route { to, .. } in defaults.chain(self.routes.values().cloned()) {
            if !all.contains(&to) {
                all.push(to);
            }
        }
        if let Some(RecordConfig { to: RecordTo::Broker(to), .. }) = &self.record {
            all.push(to.clone());
        }
        all
    }
}
