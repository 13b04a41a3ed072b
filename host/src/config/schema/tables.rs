//! Every table of `retake.toml`, one field a line.

use super::Shape::{Choice, Each, Either, Flag, Number, Open, Rate, Table, Text, Texts};
use super::{Shape, Spec};

const fn field(name: &'static str, shape: Shape, about: &'static str) -> Spec {
    Spec::new(name, shape, about)
}

pub const TOP: &[Spec] = &[
    field("name", Text, "The consumer group, and part of every name created.").required(),
    field("source", Either(SOURCES), "Where messages come from.").required(),
    field("handler", Table(HANDLER), "What is called with each message."),
    field("policy", Table(POLICY), "What decides each failure. Changes apply while running."),
    field("routes", Each(&Either(ROUTES)), "Where dead letters are copied, by name."),
    field("ledger", Table(LEDGER), "Limits on waiting, parked and dead messages."),
    field("record", Either(RECORDS), "Writes failures down, to test policies on."),
    field("admin", Table(ADMIN), "Serves /metrics, /healthz and /readyz."),
    field("webhook", Table(WEBHOOK), "Posts alerts about dead letters."),
];

const SOURCES: &[Shape] = &[Table(KAFKA), Table(RABBITMQ), Table(LOCAL)];
const ROUTES: &[Shape] = &[Table(TOPIC_ROUTE), Table(QUEUE_ROUTE)];
const RECORDS: &[Shape] = &[Table(TOPIC_RECORD), Table(QUEUE_RECORD)];

const TOPICS: Spec = field("topics", Texts, "The topics to read.").required();
const ORDERING: Spec =
    field("ordering", Choice(&["key", "partition", "none"]), "What is kept in order.")
        .or("\"key\"");
const SOURCE_KEY: Spec = field("key", Table(KEY), "The ordering key, if not the record's own.");

pub const KAFKA: &[Spec] = &[
    field("kind", Choice(&["kafka"]), "The broker.").required(),
    TOPICS,
    ORDERING,
    SOURCE_KEY,
    field("brokers", Texts, "host:port; several in a list or with commas.").required(),
    field("start", Choice(&["earliest", "latest"]), "Where a new group starts.").or("\"earliest\""),
    field("properties", Open, "librdkafka settings."),
];

pub const RABBITMQ: &[Spec] = &[
    field("kind", Choice(&["rabbitmq"]), "The broker.").required(),
    field("queues", Texts, "The queues to read.").required(),
    ORDERING,
    field(
        "key",
        Either(&[Table(AMQP_KEY), Choice(&["routing-key", "routing_key"])]),
        "The ordering key. Needed unless `ordering` is \"partition\" or \"none\".",
    ),
    field("url", Texts, "amqp:// or amqps://; a list for a cluster's nodes.").required(),
    field("tls", Table(TLS), "PEM files for amqps://."),
    field("prefetch", Number(1, 2_000), "Unacknowledged messages for each queue.").or("1000"),
    field("hold_limit", Text, "When an unfinished message moves to the ledger.").or("\"60s\""),
    field("assumed_delivery_limit", Number(1, 1_000_000_000), "Of a queue to export or import.")
        .or("20"),
];

pub const LOCAL: &[Spec] = &[
    field("kind", Choice(&["local"]), "The broker."),
    TOPICS,
    ORDERING,
    SOURCE_KEY,
    field("dir", Text, "The folder of the topics' files and their ledgers.").required(),
];

const KEY_HEADER: Spec = field("header", Text, "A header's name.");
const KEY_JSON: Spec = field("json", Text, "A JSON pointer into the body, as /customer/id.");
const PROPERTIES: &[&str] =
    &["message_id", "correlation_id", "reply_to", "type", "app_id", "user_id", "routing_key"];

pub const KEY: &[Spec] = &[KEY_HEADER, KEY_JSON];
pub const AMQP_KEY: &[Spec] =
    &[KEY_HEADER, KEY_JSON, field("property", Choice(PROPERTIES), "An AMQP property.")];

const CA: Spec = field("ca", Text, "A PEM file of authorities, trusted besides the system's.");
const HEADERS: Spec = field("headers", Open, "Sent with each request.");

pub const TLS: &[Spec] = &[
    CA,
    field("cert", Text, "A client certificate."),
    field("key", Text, "The client certificate's private key."),
];

pub const HANDLER: &[Spec] = &[
    field("url", Text, "The HTTP handler. A library consumer leaves it out."),
    field("timeout", Text, "The longest that one call may take.").or("\"30s\""),
    field("concurrency", Number(1, 100_000), "The most calls at once on this host.").or("64"),
    field("rate", Rate, "The most calls in a time on this host, as \"200/s\"."),
    HEADERS,
    CA,
    field("drain_timeout", Text, "How long a stop waits for calls; by default `timeout` + 2 s."),
];

pub const POLICY: &[Spec] = &[
    field("module", Text, "A shipped policy's name, or a module's path.").or("\"standard\""),
    field("settings", Open, "What the policy defines and checks."),
    field("shadow", Text, "Like `module`. It decides every failure too, with no effect."),
    field("shadow_settings", Open, "The shadow's own settings."),
    field("cases", Text, "A file of cases that the policy must pass to be loaded."),
];

const HANDOFF: Spec = field("handoff", Flag, "Another system owns these letters.").or("false");
const DIALECT: Spec =
    field("headers", Choice(&["spring", "connect"]), "Adds that system's failure headers.");

pub const TOPIC_ROUTE: &[Spec] =
    &[field("topic", Text, "The Kafka topic or local file.").required(), HANDOFF, DIALECT];

pub const QUEUE_ROUTE: &[Spec] = &[
    field("queue", Text, "The RabbitMQ queue."),
    field("exchange", Text, "The RabbitMQ exchange, in place of `queue`."),
    field("routing_key", Text, "For `exchange`. Without it, a copy keeps the original's."),
    HANDOFF,
    DIALECT,
];

pub const LEDGER: &[Spec] = &[
    field("max_entries", Number(1, 1_000_000_000), "Where a partition's intake stops.")
        .or("2000000"),
    field("memory", Text, "Bytes of entries kept in memory.").or("\"4MiB\""),
    field("cache_dir", Text, "Where the rest go, in a disposable file."),
];

pub const TOPIC_RECORD: &[Spec] = &record("topic");
pub const QUEUE_RECORD: &[Spec] = &record("queue");

const fn record(place: &'static str) -> [Spec; 7] {
    [
        field("path", Text, "A file, or \"-\" for stdout."),
        field(place, Text, "A place in the broker, instead of `path`."),
        field("max_size", Text, "The size at which the file is rotated.").or("\"64MiB\""),
        field("keep", Number(0, 1_000), "How many older files stay.").or("3"),
        field("bodies", Flag, "Records bodies too.").or("false"),
        field("hash_keys", Flag, "Records each key's hash in its place."),
        field("key_salt", Text, "Salts those hashes, and turns them on."),
    ]
}

pub const ADMIN: &[Spec] =
    &[field("listen", Text, "An address and a port, as 127.0.0.1:9464.").required()];

pub const WEBHOOK: &[Spec] = &[
    field("url", Text, "Where alerts are posted.").required(),
    HEADERS,
    CA,
    field("depth", Number(1, 1_000_000_000), "Alerts at this many ledger entries.").or("1000"),
    field("age", Text, "Alerts when a dead letter has been open this long.").or("\"1h\""),
    field("every", Text, "The least time between two posts.").or("\"1m\""),
    field("repeat", Text, "The least time before the same alert comes again.").or("\"4h\""),
];
