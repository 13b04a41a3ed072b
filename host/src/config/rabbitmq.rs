//! The parts of `[source]` and `[routes]` that only RabbitMQ has.

use std::path::PathBuf;
use std::time::Duration;

use super::field::{Field, Result};
use super::schema::tables;
use super::{BrokerConfig, Destination, Secret};
use crate::model::{KeySource, Ordering};

const KEY_HINT: &str = "write key = { header = \"customer\" }, { json = \"/customer/id\" }, \
                        { property = \"correlation_id\" } or \"routing-key\"";

#[derive(Debug, Clone, PartialEq)]
pub struct RabbitConfig {
    /// Nodes of one cluster, tried in turn.
    pub urls: Vec<Secret>,
    /// What becomes the record's key.
    pub key: Option<AmqpKey>,
    /// A PEM file of certificate authorities, trusted besides the system's.
    pub ca: Option<PathBuf>,
    /// PEM files of a client certificate and its private key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub prefetch: usize,
    /// The longest that a message stays unacknowledged before it moves to the ledger.
    pub hold_limit: Duration,
    /// Of a queue that is exported or imported, where AMQP does not reveal it.
    pub assumed_delivery_limit: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AmqpKey {
    RoutingKey,
    MessageId,
    CorrelationId,
    ReplyTo,
    Type,
    AppId,
    UserId,
}

const PROPERTIES: &[(&str, AmqpKey)] = &[
    ("message_id", AmqpKey::MessageId),
    ("correlation_id", AmqpKey::CorrelationId),
    ("reply_to", AmqpKey::ReplyTo),
    ("type", AmqpKey::Type),
    ("app_id", AmqpKey::AppId),
    ("user_id", AmqpKey::UserId),
    ("routing_key", AmqpKey::RoutingKey),
];

#[cfg(feature = "rabbitmq")]
pub(super) fn read(table: &Field<'_>) -> Result<BrokerConfig> {
    use lapin::uri::{AMQPScheme, AMQPUri};

    let list = table.require("url", "url = \"amqp://guest:guest@localhost:5672\"")?;
    let tls = table.get("tls");
    let mut urls = Vec::new();
    for item in list.items() {
        let text = super::load::url_text(&item)?;
        // The parser's own message can quote the URL.
        let uri: AMQPUri = text.parse().map_err(|_| {
            item.refuse("expected amqp:// or amqps://, then user:password@host:port/vhost")
                .hint("percent-encode any / ? # or @ in the password")
        })?;
        if tls.is_some() && uri.scheme != AMQPScheme::AMQPS {
            return Err(item.refuse("`tls` is set, so it must start with amqps://"));
        }
        urls.push(Secret::from(text.as_str()));
    }
    if urls.is_empty() {
        return Err(list.refuse("the list is empty"));
    }

    let (mut ca, mut identity) = (None, None);
    if let Some(tls) = &tls {
        tls.only(tables::TLS)?;
        ca = tls.optional("ca", Field::path)?;
        if tls.get("cert").or(tls.get("key")).is_some() {
            let cert = tls.require("cert", "cert = \"client.pem\"")?.path()?;
            identity = Some((cert, tls.require("key", "key = \"client.key\"")?.path()?));
        }
    }
    let hold = Duration::from_millis(100)..=Duration::from_secs(600);
    let hold_limit = table.optional("hold_limit", |field| field.duration(hold))?;
    let limit =
        table.optional("assumed_delivery_limit", |field| field.number(1..=1_000_000_000))?;
    Ok(BrokerConfig::RabbitMq(RabbitConfig {
        urls,
        key: table.optional("key", record_key)?.flatten(),
        ca,
        identity,
        prefetch: table.optional("prefetch", |field| field.number(1..=2_000))?.unwrap_or(1_000),
        hold_limit: hold_limit.unwrap_or(Duration::from_secs(60)),
        assumed_delivery_limit: limit.unwrap_or(20) as u64,
    }))
}

/// `None` for the sources of a key that every broker has.
fn record_key(key: &Field<'_>) -> Result<Option<AmqpKey>> {
    if key.entries().is_err() {
        let words = [("routing-key", AmqpKey::RoutingKey), ("routing_key", AmqpKey::RoutingKey)];
        return key.choice(&words).map(Some).map_err(|error| error.hint(KEY_HINT));
    }
    key.only(tables::AMQP_KEY)?;
    if key.entries()?.len() != 1 {
        return Err(key.refuse("expected one of `header`, `json` and `property`").hint(KEY_HINT));
    }
    key.optional("property", |field| field.choice(PROPERTIES))
}

/// Where the engine finds the key. A queue's messages have none of their own.
pub(super) fn key_source(
    table: &Field<'_>,
    rabbit: &RabbitConfig,
    ordering: Ordering,
) -> Result<KeySource> {
    match table.get("key") {
        Some(key) if rabbit.key.is_none() => super::source::key(&key),
        None if ordering == Ordering::Key => {
            let problem = "a RabbitMQ message has no key of its own, so give `key` or `ordering`";
            Err(table.refuse(problem).hint(format!("{KEY_HINT}; or ordering = \"none\"")))
        }
        _ => Ok(KeySource::Record),
    }
}

pub(super) fn destination(route: &Field<'_>) -> Result<Destination> {
    route.only(tables::QUEUE_ROUTE)?;
    match (route.get("queue"), route.get("exchange"), route.get("routing_key")) {
        (Some(queue), None, None) => Ok(Destination::Named(name(&queue)?)),
        (None, Some(exchange), key) => Ok(Destination::Exchange {
            exchange: name(&exchange)?,
            routing_key: key.as_ref().map(short_text).transpose()?,
        }),
        _ => Err(route
            .refuse("expected either `queue` or `exchange`")
            .hint("write queue = \"review\", or exchange = \"errors\" and perhaps a routing_key")),
    }
}

/// A queue's or an exchange's.
pub(super) fn name(field: &Field<'_>) -> Result<String> {
    match short_text(field)? {
        name if name.is_empty() => Err(field.refuse("the name is empty")),
        name => Ok(name),
    }
}

fn short_text(field: &Field<'_>) -> Result<String> {
    match field.text()? {
        text if text.len() > 255 => Err(field.refuse("it may be at most 255 bytes long")),
        text if text.contains(char::is_control) => {
            Err(field.refuse("it holds a control character"))
        }
        text => Ok(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    fn parse(rest: &str) -> std::result::Result<Config, String> {
        let text = format!("name = \"billing\"\n[source]\nkind = \"rabbitmq\"\n{rest}");
        Config::parse(&text, std::path::Path::new("/etc/retake")).map_err(|e| e.to_string())
    }

    const BASE: &str = "url = \"amqps://app:hunter2@mq\"\nqueues = [\"Shop.Orders, v2\"]\n";

    #[test]
    fn the_key_comes_from_a_header_a_pointer_the_routing_key_or_a_property() {
        let cases = [
            ("key = { header = \"c\" }", KeySource::Header("c".into()), None),
            ("key = { json = \"/c\" }", KeySource::Json("/c".into()), None),
            ("key = \"routing-key\"", KeySource::Record, Some(AmqpKey::RoutingKey)),
            ("key = { property = \"app_id\" }", KeySource::Record, Some(AmqpKey::AppId)),
            ("ordering = \"none\"", KeySource::Record, None),
        ];
        for (line, source, record) in cases {
            let config = parse(&format!("{BASE}{line}")).unwrap();
            let BrokerConfig::RabbitMq(rabbit) = &config.source.broker else { panic!("{line}") };
            assert_eq!((&config.source.key, rabbit.key), (&source, record), "{line}");
        }
    }

    #[test]
    fn a_route_is_a_queue_or_an_exchange() {
        let routes = "[routes.a]\nqueue = \"review\"\n[routes.b]\nexchange = \"errors\"";
        let config = parse(&format!("{BASE}ordering = \"none\"\n{routes}")).unwrap();
        assert_eq!(config.routes["a"].to, Destination::Named("review".into()));
        let exchange = Destination::Exchange { exchange: "errors".into(), routing_key: None };
        assert_eq!(config.routes["b"].to, exchange);
    }

    #[test]
    fn mistakes_are_named_without_the_password() {
        let unordered = format!("{BASE}ordering = \"none\"\n");
        let cases = [
            (BASE.to_owned(), "no key of its own"),
            (format!("{BASE}key = {{ property = \"colour\" }}"), "correlation_id"),
            (format!("{BASE}key = {{ property = \"type\", header = \"c\" }}"), "one of"),
            (format!("{unordered}tls = {{ cert = \"c.pem\" }}"), "client.key"),
            (format!("{}tls = {{ ca = \"c.pem\" }}", unordered.replace("amqps", "amqp")), "amqps"),
            (unordered.replace("amqps", "http"), "expected amqp://"),
            (format!("{unordered}[routes.a]\nqueue = \"q\"\nexchange = \"e\""), "either"),
            (format!("{unordered}[routes.a]\nqueue = \"Shop.Orders, v2\""), "is a source"),
        ];
        for (text, expected) in cases {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
