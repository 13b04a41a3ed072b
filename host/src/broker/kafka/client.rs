//! librdkafka's settings for each of our clients, and what becomes of their errors.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};
use tracing::{debug, warn};

use crate::config::{CLIENT_ID, KafkaConfig};

/// The limit on one request.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Any other consumer would check one of these against librdkafka's default for the other.
const OF_MEMBERS: [&str; 2] = ["session.timeout.ms", "max.poll.interval.ms"];

/// How long a revoke waits for the last checkpoint.
pub(super) fn revoke_patience(drain_timeout: Duration) -> Duration {
    drain_timeout + 2 * TIMEOUT
}

pub struct Clients {
    pub group: String,
    pub config: KafkaConfig,
}

impl Clients {
    pub fn new(group: &str, config: &KafkaConfig) -> Self {
        Self { group: group.to_owned(), config: config.clone() }
    }

    /// Starts each host's transactional id.
    pub fn transactional_prefix(&self) -> String {
        format!("retake.{}.", self.group)
    }

    pub fn is_classic(&self) -> bool {
        let protocol = self.config.properties.get("group.protocol");
        protocol.is_none_or(|protocol| protocol.expose().eq_ignore_ascii_case("classic"))
    }

    /// A member of the group.
    pub fn member(&self, drain_timeout: Duration) -> ClientConfig {
        let defaults = [
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
        ];
        let mut config = self.reader();
        for (name, value) in self.own().filter(|(name, _)| OF_MEMBERS.contains(name)) {
            config.set(name, value);
        }
        for (name, value) in defaults {
            if self.is_classic() && config.get(name).is_none() {
                config.set(name, value);
            }
        }
        if config.get("max.poll.interval.ms").is_none() {
            // A revoke does not poll while it waits for calls. But this is also how long the group
            // waits for a member that never answers, so it is no longer than that needs.
            let session = config.get("session.timeout.ms").and_then(|text| text.parse().ok());
            let interval = (revoke_patience(drain_timeout) + TIMEOUT)
                .max(Duration::from_millis(session.unwrap_or(0)))
                .min(Duration::from_hours(24));
            config.set("max.poll.interval.ms", interval.as_millis().to_string());
        }
        config
    }

    /// A consumer that is given its partitions, and can ask for the group's offsets.
    pub fn reader(&self) -> ClientConfig {
        let defaults = [
            // A pause throws the prefetch away, and a full one sleeps for the backoff.
            ("queued.max.messages.kbytes", "4096"),
            ("queued.min.messages", "20000"),
            ("fetch.queue.backoff.ms", "5"),
            // A partition that is resumed or assigned waits for the fetch under way.
            ("fetch.wait.max.ms", "250"),
            ("topic.metadata.refresh.interval.ms", "30000"),
            ("receive.message.max.bytes", "1073741824"),
            ("check.crcs", "true"),
        ];
        let fixed = [
            ("group.id", &*self.group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
        ];
        self.build(&defaults, &fixed)
    }

    /// A ledger is compressed, and the limit counts a fetch before it is unpacked.
    pub fn ledger_reader(&self) -> ClientConfig {
        let mut config = self.reader();
        config.set("queued.max.messages.kbytes", "2048");
        config
    }

    /// It also sees what open transactions have written, and waits for none.
    pub fn uncommitted_reader(&self) -> ClientConfig {
        let mut config = self.reader();
        config.set("isolation.level", "read_uncommitted");
        config
    }

    pub fn producer(&self) -> ClientConfig {
        let defaults = [
            ("compression.type", "lz4"),
            ("linger.ms", "2"),
            // A batch counts against a topic's limit as a whole, and a route's may be low.
            ("batch.size", "65536"),
            ("partitioner", "murmur2_random"),
            // Whatever was consumed must be writable; the topic's own limit decides.
            ("message.max.bytes", "1000000000"),
            ("message.timeout.ms", "10000"),
            ("queue.buffering.max.messages", "0"),
            ("topic.metadata.propagation.max.ms", "3000"),
            ("retry.backoff.ms", "20"),
        ];
        self.build(&defaults, &[("enable.idempotence", "true"), ("acks", "all")])
    }

    pub fn admin(&self) -> ClientConfig {
        self.build(&[], &[])
    }

    fn own(&self) -> impl Iterator<Item = (&str, &str)> {
        self.config.properties.iter().map(|(name, value)| (&**name, value.expose()))
    }

    fn build(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let client_id = format!("{CLIENT_ID}-{}", self.group);
        let common = [
            ("bootstrap.servers", &*self.config.brokers),
            ("client.id", &client_id),
            ("allow.auto.create.topics", "false"),
            ("socket.keepalive.enable", "true"),
            // Half of it passes between a new client's first connection and its second.
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "2000"),
            ("enable.metrics.push", "false"),
        ];
        let own = self.own().filter(|(name, _)| !OF_MEMBERS.contains(name));
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning);
        for (name, value) in common.iter().chain(defaults).copied().chain(own) {
            config.set(name, value);
        }
        for (name, value) in fixed {
            config.set(*name, *value);
        }
        config
    }
}

/// Makes a client. The crate's own error would print the value, which may be a secret.
pub(super) fn create<T, C>(config: &ClientConfig, context: C) -> Result<T>
where
    T: FromClientConfigAndContext<C>,
    C: ClientContext,
{
    // Left to start by itself, OpenSSL frees its state at exit, under threads that still use it.
    openssl_sys::init();
    config.create_with_context(context).map_err(|error| match error {
        KafkaError::ClientConfig(_, _, name, _) => {
            anyhow!("the Kafka property {name} is not valid")
        }
        other => anyhow!("the Kafka properties do not work together: {other}"),
    })
}

pub(super) fn code_of(error: &anyhow::Error) -> Option<Code> {
    match error.downcast_ref()? {
        KafkaError::Transaction(error) => Some(error.code()),
        other => other.rdkafka_error_code(),
    }
}

/// Whether only an operator can cure an error.
pub(super) fn is_denied(code: Option<Code>) -> bool {
    matches!(
        code,
        Some(
            Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
                | Code::InconsistentGroupProtocol
                | Code::InvalidSessionTimeout
                | Code::InvalidTransactionTimeout
        )
    )
}

/// Whether a fetched batch could not be decoded.
pub(super) fn is_damage(code: Option<Code>) -> bool {
    matches!(code, Some(Code::BadMessage | Code::BadCompression | Code::NotImplemented))
}

/// Passes librdkafka's complaints to the log, and remembers why a connection last failed.
#[derive(Default)]
pub(super) struct Reporter {
    last: Mutex<Option<(Instant, String)>>,
}

impl Reporter {
    /// It retries for ever, and says so each time.
    const QUIET: Duration = Duration::from_secs(10);

    /// Logs a reason, unless it is not `urgent` and another was logged lately.
    pub fn report(&self, reason: &str, urgent: bool) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if urgent || last.as_ref().is_none_or(|(at, _)| at.elapsed() > Self::QUIET) {
            warn!(reason, "Kafka reports an error");
            *last = Some((Instant::now(), reason.to_owned()));
        }
    }

    pub fn last_error(&self) -> Option<String> {
        let last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.as_ref().map(|(_, reason)| reason.clone())
    }
}

impl ClientContext for Reporter {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        match facility {
            // Each client gets all the user's properties, and failures come as errors too.
            "CONFWARN" | "FAIL" | "ERROR" | "COMMITFAIL" | "TXNERR" | "GETPID" => {
                debug!(facility, text, "librdkafka");
            }
            _ => warn!(facility, text, "librdkafka"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(Code::PartitionEOF | Code::AllBrokersDown)) {
            self.report(reason, is_damage(code));
        }
    }
}

impl ConsumerContext for Reporter {}
