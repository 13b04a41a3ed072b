//! A message's identity and headers, as the headers of its request.

use std::borrow::Cow;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use crate::model::{Error, Message};

/// Far past what any server accepts, and within what a `HeaderMap` holds.
const MAX_HEADERS: usize = 1000;
/// Of the key and the headers together.
const MAX_BYTES: usize = 1 << 20;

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

/// Constants, so that no call has to check their spelling.
const ID: HeaderName = HeaderName::from_static("retake-id");
const SOURCE: HeaderName = HeaderName::from_static("retake-source");
const SEQUENCE: HeaderName = HeaderName::from_static("retake-sequence");
const ATTEMPT: HeaderName = HeaderName::from_static("retake-attempt");
const KEY: HeaderName = HeaderName::from_static("retake-key");
const FIRST: HeaderValue = HeaderValue::from_static("1");
const BYTES: HeaderValue = HeaderValue::from_static("application/octet-stream");

pub(super) fn describe(message: &Message, headers: &mut HeaderMap) -> Result<(), Error> {
    fits(message)?;
    headers.reserve(12);
    headers.insert(CONTENT_TYPE, BYTES);
    headers.insert(ID, encode(message.id().as_bytes(), VALUE));
    headers.insert(SOURCE, encode(message.source().as_bytes(), VALUE));
    headers.insert(SEQUENCE, message.offset().into());
    headers.insert(ATTEMPT, if message.attempt() == 1 { FIRST } else { message.attempt().into() });
    if let Some(key) = message.key() {
        headers.insert(KEY, encode(key, VALUE));
    }
    if message.is_tombstone() {
        headers.insert("retake-tombstone", HeaderValue::from_static("true"));
    }

    for (name, value) in message.headers() {
        let prefixed = format!("retake-header-{}", percent_encode(name, NAME));
        let prefixed = HeaderName::try_from(prefixed)
            .map_err(|_| Error::oversized("a header's name is too long for HTTP".into()))?;
        headers.append(prefixed, encode(value.unwrap_or_default(), VALUE));
        if let Some((name, value)) = value.and_then(|value| well_known(name, value)) {
            headers.insert(name, value);
        }
    }
    Ok(())
}

/// A server would hang up on more, which would read as a failure of the connection.
fn fits(message: &Message) -> Result<(), Error> {
    let mut bytes = message.key().map_or(0, <[u8]>::len);
    for (index, (name, value)) in message.headers().enumerate() {
        if index == MAX_HEADERS {
            return Err(Error::oversized(format!("the message has over {MAX_HEADERS} headers")));
        }
        bytes += name.len() + value.map_or(0, <[u8]>::len);
    }
    if bytes > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(Error::oversized(format!(
            "the message's key and headers are over {limit} MiB"
        )));
    }
    Ok(())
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
