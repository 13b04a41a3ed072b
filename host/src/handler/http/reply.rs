//! A response other than 2xx, as the error that a policy sees.

use std::time::{Duration, SystemTime};

use http::header::{CONTENT_TYPE, DATE, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderMap, HeaderName};
use serde_json::Value;

use crate::model::time::millis;
use crate::model::{Error, ErrorKind, without_bom};

pub(super) fn error(head: &Parts, body: &[u8]) -> Error {
    let text = String::from_utf8_lossy(body);
    let text = without_bom(&text).trim();
    let mut error = Error::new(ErrorKind::Http, text).with_status(head.status.as_u16());
    error.retry_after = retry_after(&head.headers).map(millis);
    let media = header(&head.headers, CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
    if let Some(problem) = media.contains("json").then(|| text.parse().ok()).flatten() {
        read_problem(&problem, &mut error);
    }
    if error.message.is_empty() {
        head.status.canonical_reason().unwrap_or_default().clone_into(&mut error.message);
    }
    error
}

/// RFC 9457 has a member of the wrong type ignored.
fn read_problem(problem: &Value, error: &mut Error) {
    let member = |name| problem[name].as_str().filter(|text| !text.is_empty());
    let summary: Vec<_> = [member("title"), member("detail")].into_iter().flatten().collect();
    if !summary.is_empty() {
        error.message = summary.join(": ");
    }
    error.type_name = member("type").filter(|&name| name != "about:blank").unwrap_or("").into();
    error.trace = match &problem["trace"] {
        Value::Array(lines) => {
            lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
        }
        _ => member("trace").unwrap_or_default().to_owned(),
    };
}

/// A date is measured against the response's own `Date`, so that clock skew does not count.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = header(headers, RETRY_AFTER)?;
    if let Ok(seconds) = value.parse::<f64>() {
        return (seconds >= 0.0)
            .then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    let now = header(headers, DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    let until = httpdate::parse_http_date(value).ok()?;
    Some(until.duration_since(now.unwrap_or_else(SystemTime::now)).unwrap_or_default())
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
