//! A message as one line of JSON.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde::de::{self};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::broker::Letter;
use crate::model::{self, Message, Packer, Pairs, Partition, Parts, content_type};

/// The `native` part of a message whose body was a JSON value.
const JSON: &[u8] = b"j";
/// The same, where the line named no content type and the first header was added to give one.
const JSON_TYPED_HERE: &[u8] = b"t";

/// An unknown field is refused: a misspelt `body` would otherwise make an empty message.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with key, headers and body")]
pub struct Line<'a> {
    #[serde(borrow)]
    pub key: Option<Text<'a>>,
    #[serde(borrow)]
    pub headers: Option<Pairs<Text<'a>>>,
    #[serde(borrow)]
    pub body: Option<&'a RawValue>,
    #[serde(borrow)]
    pub body_base64: Option<Text<'a>>,
}

impl Line<'_> {
    /// The body's bytes.
    pub fn content(&self) -> Result<Option<Text<'_>>, String> {
        Ok(Some(match (self.body, &self.body_base64) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return Err("give `body` or `body_base64`, not both".into()),
            (None, Some(encoded)) => {
                let decoded = STANDARD_PAD_INDIFFERENT.decode(encoded.bytes());
                Text(
                    decoded
                        .map_err(|error| format!("`body_base64` is not base64: {error}"))?
                        .into(),
                )
            }
            (Some(raw), None) if is_text(raw) => Text::of(raw)?,
            (Some(raw), None) => raw.get().as_bytes().into(),
        }))
    }

    pub fn pack(
        &self,
        packer: &mut Packer,
        partition: &Arc<Partition>,
        offset: u64,
    ) -> Result<Message, String> {
        let headers = self.headers.as_ref().map_or(&[][..], |pairs| &pairs.0);
        let content = self.content()?;
        let body = content.as_ref().map(Text::bytes);
        let native = self.body.filter(|raw| !is_text(raw)).map(|_| {
            let named = headers.iter().any(|(name, _)| content_type::is_named(name.bytes()));
            if named { JSON } else { JSON_TYPED_HERE }
        });
        let added = (native == Some(JSON_TYPED_HERE)).then_some(content_type::JSON);
        let own =
            headers.iter().map(|(name, value)| (name.bytes(), value.as_ref().map(Text::bytes)));
        let key = self.key.as_ref().map(Text::bytes);
        let parts = Parts { offset, key, body, native, ..Parts::default() };
        Ok(packer.pack(partition, parts, added.into_iter().chain(own)))
    }
}

fn is_text(raw: &RawValue) -> bool {
    raw.get().starts_with('"')
}

#[derive(Default, Serialize)]
struct Written<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<model::Text>,
    headers: Pairs<&'a str, model::Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Body<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Null,
    Text(&'a str),
    Json(&'a RawValue),
}

/// Adds a line to `out` that reads back as the same message, or leaves `out` as it was.
pub fn write(letter: &Letter, out: &mut Vec<u8>) -> Result<()> {
    let parts = letter.message.parts();
    let mut line = Written { key: parts.key.map(Into::into), ..Written::default() };
    match parts.body.map(|body| (body, str::from_utf8(body))) {
        None => line.body = Some(Body::Null),
        Some((_, Ok(body))) => {
            let json = parts.native.and_then(|_| as_json(body));
            line.body = Some(json.map_or(Body::Text(body), Body::Json));
        }
        Some((body, Err(_))) => line.body_base64 = Some(STANDARD.encode(body)),
    }
    let implied = parts.native == Some(JSON_TYPED_HERE) && matches!(line.body, Some(Body::Json(_)));
    let own = letter.message.headers().skip(implied.into());
    let kept =
        own.filter(|(name, _)| letter.headers.iter().all(|(ours, _)| ours.as_bytes() != *name));
    let ours = letter.headers.iter().map(|(name, value)| (name.as_bytes(), Some(&value[..])));
    for (name, value) in kept.chain(ours) {
        let name = str::from_utf8(name).context("a local header's name must be UTF-8 text")?;
        line.headers.0.push((name, value.map(Into::into)));
    }
    serde_json::to_writer(&mut *out, &line)?;
    out.push(b'\n');
    Ok(())
}

/// An operator may have edited the body since it was read as JSON.
fn as_json(body: &str) -> Option<&RawValue> {
    let raw: &RawValue = serde_json::from_str(body).ok()?;
    let same = raw.get() == body && body != "null" && !body.starts_with('"');
    (same && !body.contains('\n')).then_some(raw)
}

/// A string, a number or boolean as it is spelt, or bytes as `{"base64": ".."}`.
pub struct Text<'a>(Cow<'a, [u8]>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Encoded {
    base64: String,
}

impl<'a> Text<'a> {
    fn of(raw: &'a RawValue) -> Result<Self, String> {
        let raw = raw.get();
        Ok(Self(match raw.as_bytes()[0] {
            b'{' | b'[' => {
                let encoded =
                    serde_json::from_str::<Encoded>(raw).ok().filter(|_| raw.starts_with('{'));
                let bytes = encoded.and_then(|it| STANDARD_PAD_INDIFFERENT.decode(it.base64).ok());
                Cow::Owned(
                    bytes.ok_or(
                        r#"a key or a header must be text or a number, or {"base64": ".."}"#,
                    )?,
                )
            }
            b'"' if raw.contains('\\') => Cow::Owned(
                serde_json::from_str::<String>(raw).map_err(|error| reason(&error))?.into(),
            ),
            b'"' => Cow::Borrowed(&raw.as_bytes()[1..raw.len() - 1]),
            _ => Cow::Borrowed(raw.as_bytes()),
        }))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<'a> From<&'a [u8]> for Text<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Cow::Borrowed(bytes))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(Deserialize::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// The value at the start of `text`, and its length.
pub fn first<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<(T, usize), String> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, values.byte_offset())),
        Some(Err(error)) if !error.is_eof() => Err(reason(&error)),
        _ => Err("the message does not end on its line".into()),
    }
}

/// The error's text without its place, which counts from the message and not from the file.
fn reason(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    text.strip_suffix(&place).unwrap_or(&text).to_owned()
}
