//! The librdkafka properties that a config may not set.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

/// Starts every client id, which is how hosts recognise each other in the group.
pub const CLIENT_ID: &str = "retake";

/// Why a property may not be set, if it may not.
pub(super) fn refuse_property(name: &str, value: &str) -> Option<&'static str> {
    let is = |wanted: &str| value.eq_ignore_ascii_case(wanted);
    // librdkafka takes a topic property under this prefix as well.
    Some(match name.strip_prefix("topic.").unwrap_or(name) {
        "bootstrap.servers" | "metadata.broker.list" => "set `brokers` instead",
        "group.id" => "the group is the config's `name`",
        "auto.offset.reset" => "it would skip messages; for a new group, set `start` instead",
        "enable.auto.commit" | "auto.commit.enable" | "enable.auto.offset.store"
            if !is("false") =>
        {
            "an automatic commit passes unfinished messages"
        }
        "enable.idempotence" if !is("true") => "a resent write could be reordered",
        "acks" | "request.required.acks" if !is("all") && !is("-1") => {
            "a confirmed write could be lost"
        }
        "retries" | "message.send.max.retries" if is("0") => "idempotent writes need retries",
        "isolation.level" if !is("read_committed") => "aborted writes would be read",
        "allow.auto.create.topics" if !is("false") => "topics would be made with unsafe settings",
        "transactional.id" => "each host makes its own",
        "enable.partition.eof" | "delivery.report.only.error" => "retake relies on its own value",
        "client.id" if !value.starts_with(CLIENT_ID) => {
            "it must start with \"retake\", so that hosts can tell other consumers in the group"
        }
        _ => return misfit(name, value),
    })
}

fn misfit(name: &str, value: &str) -> Option<&'static str> {
    match ClientConfig::new().set(name, value).create_native_config().err()? {
        KafkaError::ClientConfig(result, ..) if result as i32 == -2 => {
            Some("librdkafka has no such property")
        }
        _ => Some("this build of librdkafka does not accept the value"),
    }
}

#[cfg(test)]
mod tests {
    use super::refuse_property;

    #[test]
    fn properties_that_would_break_a_guarantee_are_refused() {
        for (name, value) in [
            ("enable.auto.commit", "true"),
            ("enable.auto.commit", "1"),
            ("auto.commit.enable", "true"),
            ("enable.idempotence", "false"),
            ("acks", "1"),
            ("topic.request.required.acks", "0"),
            ("isolation.level", "read_uncommitted"),
            ("auto.offset.reset", "latest"),
            ("group.id", "other"),
            ("transactional.id", "shared"),
            ("sasl.pasword", "misspelt"),
            ("security.protocol", "carrier-pigeon"),
        ] {
            assert!(refuse_property(name, value).is_some(), "{name} = {value}");
        }
    }

    #[test]
    fn other_properties_pass() {
        for (name, value) in [
            ("enable.auto.commit", "false"),
            ("acks", "all"),
            ("security.protocol", "SASL_SSL"),
            ("sasl.mechanism", "SCRAM-SHA-512"),
            ("compression.type", "zstd"),
            ("group.protocol", "consumer"),
            ("topic.metadata.refresh.interval.ms", "1000"),
        ] {
            assert_eq!(refuse_property(name, value), None, "{name} = {value}");
        }
    }
}
