//! A failure under another system's header names, for tools that know only those.

use crate::config::Dialect;
use crate::ledger::Entry;

/// `consumer` stands for the consumer group or the connector.
pub fn headers(dialect: Dialect, entry: &Entry, consumer: &str) -> Vec<(String, Vec<u8>)> {
    let message = &entry.message;
    let error = entry.last_failure().map(|failure| failure.error.clone()).unwrap_or_default();
    let class = if error.type_name.is_empty() { error.kind.as_str() } else { &error.type_name };
    let (text, partition, offset) = (error.to_string(), message.partition(), message.offset());
    let named = |prefix: &str, all: &[(&str, &[u8])]| {
        all.iter().map(|(name, value)| (format!("{prefix}{name}"), value.to_vec())).collect()
    };
    match dialect {
        Dialect::Spring => {
            let (timestamp, kind) =
                message.timestamp().map_or((-1, "NoTimestampType"), |at| (at as i64, "CreateTime"));
            let all: [(_, &[u8]); _] = [
                ("original-topic", message.source().as_bytes()),
                ("original-partition", &partition.to_be_bytes()),
                ("original-offset", &offset.to_be_bytes()),
                ("original-timestamp", &timestamp.to_be_bytes()),
                ("original-timestamp-type", kind.as_bytes()),
                ("original-consumer-group", consumer.as_bytes()),
                ("exception-fqcn", class.as_bytes()),
                ("exception-cause-fqcn", class.as_bytes()),
                ("exception-message", text.as_bytes()),
                ("exception-stacktrace", error.trace.as_bytes()),
            ];
            named("kafka_dlt-", &all)
        }
        Dialect::Connect => {
            let (partition, offset) = (partition.to_string(), offset.to_string());
            let all = [
                ("topic", message.source()),
                ("partition", &partition),
                ("offset", &offset),
                ("connector.name", consumer),
                ("task.id", "0"),
                ("stage", "TASK_PUT"),
                ("class.name", "retake"),
                ("exception.class.name", class),
                ("exception.message", &text),
                ("exception.stacktrace", &error.trace),
            ];
            named("__connect.errors.", &all.map(|(name, value)| (name, value.as_bytes())))
        }
    }
}
