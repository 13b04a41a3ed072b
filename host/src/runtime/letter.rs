//! A dead letter's copy: the original message, with the failure beside it as readable headers.

use std::sync::LazyLock;

use crate::broker::Letter;
use crate::config::{Config, Dialect};
use crate::foreign;
use crate::ledger::Entry;
use crate::model::time::format_moment;

/// Names this process among a consumer's hosts.
pub(crate) static INSTANCE: LazyLock<String> = LazyLock::new(|| {
    format!("{}:{}", hostname::get().unwrap_or_default().to_string_lossy(), std::process::id())
});

/// Every header is always written, empty if unknown, so none survives from an earlier death.
pub(super) fn of(entry: &Entry, config: &Config, dialect: Option<Dialect>) -> Letter {
    let (message, history) = (&entry.message, entry.history.as_deref());
    let (death, failure) = (entry.death(), entry.last_failure());
    let error = failure.map(|failure| &failure.error);
    let headers = [
        ("id", Some(message.id())),
        ("class", death.map(|death| death.class.clone())),
        ("consumer", Some(config.name.clone())),
        ("source", Some(message.source().to_owned())),
        ("partition", Some(message.partition().to_string())),
        ("offset", Some(message.offset().to_string())),
        ("timestamp", message.timestamp().map(format_moment)),
        ("instance", Some(INSTANCE.clone())),
        ("policy", death.map(|death| death.policy.to_string())),
        ("attempts", history.map(|history| history.attempts.to_string())),
        ("first-failed-at", history.map(|history| format_moment(history.first_failed_at))),
        ("failed-at", failure.map(|failure| format_moment(failure.at))),
        ("error-kind", error.map(|error| error.kind.as_str().to_owned())),
        ("error-status", error.and_then(|error| error.status).map(|status| status.to_string())),
        ("error-type", error.map(|error| error.type_name.clone())),
        ("reason", death.map(|death| death.reason.clone())),
        ("error-message", error.map(|error| error.message.clone())),
        ("error-trace", error.map(|error| error.trace.clone())),
    ];
    let headers =
        headers.map(|(name, value)| (format!("retake-{name}"), value.unwrap_or_default().into()));
    let foreign = dialect.into_iter().flat_map(|it| foreign::headers(it, entry, &config.name));
    let headers = headers.into_iter().chain(foreign).collect();
    Letter { message: message.clone(), headers, seq: Some(entry.seq) }
}
