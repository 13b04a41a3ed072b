//! A message's identity and headers, as the headers of its request.

use std::borrow::Cow;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use crate::model::{Error, Message};

/// Far past what any server accepts, and within what a `HeaderMap` holds.
const MAX_HEADERS: usize = 1000;

/// `%` is encoded too, so that decoding gives back the exact bytes.
const VALUE: &AsciiSet = &CONTROLS.add(b'%');
const NAME: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'!')
    .remove(b'#')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'*')
    .remove(b'+')
    .remove(b'-')
    .remove(b'.')
    .remove(b'^')
    .remove(b'_')
    .remove(b'`')
    .remove(b'|')
    .remove(b'~');
/// What the CloudEvents HTTP binding encodes.
const ATTRIBUTE: &AsciiSet = &VALUE.add(b' ').add(b'"');
/// An attribute's prefix on Kafka, on AMQP (two spellings) and on HTTP.
const ATTRIBUTE_PREFIXES: [&str; 4] = ["ce_", "cloudevents_", "cloudevents:", "ce-"];

pub(super) fn describe(message: &Message) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::with_capacity(12);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    let mut set = |name, value| headers.insert(HeaderName::from_static(name), value);
    set("retake-id", encode(message.id().as_bytes(), VALUE));
    set("retake-source", encode(message.source().as_bytes(), VALUE));
    set("retake-sequence", message.offset().into());
    set("retake-attempt", message.attempt().into());
    if let Some(key) = message.key() {
        set("retake-key", encode(key, VALUE));
    }
    if message.is_tombstone() {
        set("retake-tombstone", HeaderValue::from_static("true"));
    }

    for (index, (name, value)) in message.headers().enumerate() {
        if index == MAX_HEADERS {
            return Err(Error::permanent(format!("the message has over {MAX_HEADERS} headers")));
        }
        let prefixed = format!("retake-header-{}", percent_encode(name, NAME));
        let prefixed = HeaderName::try_from(prefixed)
            .map_err(|_| Error::permanent("a header's name is too long for HTTP"))?;
        headers.append(prefixed, encode(value.unwrap_or_default(), VALUE));
        if let Some((name, value)) = value.and_then(|value| well_known(name, value)) {
            headers.insert(name, value);
        }
    }
    Ok(headers)
}

/// The few headers that also pass under their usual names.
fn well_known(name: &[u8], value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let usual = ["content-type", "traceparent", "tracestate"];
    if let Some(usual) = usual.iter().find(|usual| name.eq_ignore_ascii_case(usual.as_bytes())) {
        let value = HeaderValue::from_bytes(value.trim_ascii()).ok()?;
        return value.to_str().is_ok().then(|| (HeaderName::from_static(usual), value));
    }
    let attribute = ATTRIBUTE_PREFIXES.iter().find_map(|prefix| {
        let (start, rest) = name.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
    })?;
    if attribute.is_empty() || !attribute.iter().all(u8::is_ascii_alphanumeric) {
        return None;
    }
    Some((HeaderName::from_bytes(&[b"ce-", attribute].concat()).ok()?, encode(value, ATTRIBUTE)))
}

fn encode(value: &[u8], set: &'static AsciiSet) -> HeaderValue {
    let mut text: Cow<'_, str> = percent_encode(value, set).into();
    // HTTP drops the spaces around a value, which would merge two keys.
    if text.starts_with(' ') || text.ends_with(' ') {
        text = text.replace(' ', "%20").into();
    }
    HeaderValue::from_str(&text).expect("percent-encoded text is a legal value")
}
