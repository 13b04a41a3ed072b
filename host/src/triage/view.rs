//! Entries as people and their scripts see them. These are the shapes of `--json`.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Queued;
use crate::ledger::{Entry, State};
use crate::model::credential::{MASK, names_credential};
use crate::model::time::{format_duration, format_moment};
use crate::model::{Error, ErrorKind, Header, Message, Millis, Text, Then};

/// RFC 3339 in text formats.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Millis);

impl Moment {
    /// How long ago it was, to the second.
    pub fn age(self) -> String {
        format_duration(super::now().saturating_sub(self.0) / 1000 * 1000)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_moment(self.0))
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { out.serialize_u64(self.0) }
    }
}

/// Only the spool reads one back, in its binary form.
impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Millis::deserialize(input).map(Self)
    }
}

/// The key as it is, or percent-encoded if it is not UTF-8.
pub(super) fn key_text(message: &Message) -> Option<Cow<'_, str>> {
    let key = message.key()?;
    Some(
        std::str::from_utf8(key)
            .map_or_else(|_| percent_encode(key, NON_ALPHANUMERIC).into(), Into::into),
    )
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorView {
    pub kind: ErrorKind,
    pub status: Option<u16>,
    #[serde(rename = "type")]
    pub type_name: String,
    pub message: String,
}

impl From<&Error> for ErrorView {
    fn from(error: &Error) -> Self {
        let (type_name, message) = (error.type_name.clone(), error.message.clone());
        Self { kind: error.kind, status: error.status, type_name, message }
    }
}

impl fmt::Display for ErrorView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.as_str())?;
        self.status.iter().try_for_each(|status| write!(f, " {status}"))?;
        let texts = [&self.type_name, &self.message].into_iter();
        texts.filter(|text| !text.is_empty()).try_for_each(|text| write!(f, ": {text}"))
    }
}

/// One line of a listing. What only a dead letter has is `None` for other entries.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub source: String,
    pub partition: u32,
    pub offset: u64,
    pub key: Option<String>,
    /// `waiting`, `parked` or `dead`.
    pub state: String,
    pub failed_at: Option<Moment>,
    /// Since the last redrive.
    pub attempts: u32,
    pub redrives: u32,
    pub error: Option<ErrorView>,
    pub class: Option<String>,
    pub reason: Option<String>,
    pub policy: Option<String>,
    pub route: Option<String>,
    pub then: Option<Then>,
    /// The route has confirmed its copy.
    pub copied: Option<bool>,
    pub parked_behind: u32,
    pub queued: Option<Queued>,
}

pub(super) fn state_name(state: &State) -> &'static str {
    match state {
        State::Parked => "parked",
        State::Waiting { .. } => "waiting",
        State::Dead(_) => "dead",
    }
}

impl From<&Entry> for Summary {
    fn from(entry: &Entry) -> Self {
        let (message, death, failure) = (&entry.message, entry.death(), entry.last_failure());
        Self {
            id: message.id(),
            source: message.source().to_owned(),
            partition: message.partition(),
            offset: message.offset(),
            key: key_text(message).map(Cow::into_owned),
            state: state_name(&entry.state).to_owned(),
            failed_at: death.map(|death| death.at).or(failure.map(|last| last.at)).map(Moment),
            attempts: entry.history.as_ref().map_or(0, |history| history.attempts),
            redrives: entry.redrives(),
            error: failure.map(|failure| (&failure.error).into()),
            class: death.map(|death| death.class.clone()),
            reason: death.map(|death| death.reason.clone()),
            policy: death.map(|death| death.policy.to_string()),
            route: death.map(|death| death.route.as_deref().unwrap_or("default").to_owned()),
            then: death.map(|death| death.then),
            copied: death.map(|death| death.copied),
            parked_behind: 0,
            queued: None,
        }
    }
}

/// All that is known of one entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub summary: Summary,
    pub published_at: Option<Moment>,
    /// When a waiting message runs again.
    pub due_at: Option<Moment>,
    /// With credentials masked.
    pub headers: Vec<(Text, Option<Text>)>,
    /// As it was published; `None` for a tombstone.
    pub body: Option<Text>,
    /// An operator's fix, which the handler gets in its place.
    pub edited_body: Option<Text>,
    /// The latest failures, oldest first.
    pub failures: Vec<FailureView>,
    /// The ids of the first messages that it parks.
    pub behind: Vec<String>,
    /// The id of the message that it waits for.
    pub held_by: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FailureView {
    pub at: Moment,
    pub attempt: u32,
    pub error: ErrorView,
    pub trace: String,
}

fn header((name, value): Header<'_>) -> (Text, Option<Text>) {
    let is_secret = names_credential(&String::from_utf8_lossy(name));
    (name.into(), value.map(|value| if is_secret { MASK.as_bytes() } else { value }.into()))
}

impl From<&Entry> for Detail {
    fn from(entry: &Entry) -> Self {
        let (message, history) = (&entry.message, entry.history.as_deref());
        let failures = history.iter().flat_map(|history| &history.failures);
        let failures = failures.map(|failure| FailureView {
            at: Moment(failure.at),
            attempt: failure.number,
            error: (&failure.error).into(),
            trace: failure.error.trace.clone(),
        });
        Self {
            summary: entry.into(),
            published_at: message.timestamp().map(Moment),
            due_at: if let State::Waiting { due } = entry.state { Some(Moment(due)) } else { None },
            headers: message.headers().map(header).collect(),
            body: message.parts().body.map(Into::into),
            edited_body: history.and_then(|history| history.edited_body.as_deref()).map(Into::into),
            failures: failures.collect(),
            behind: Vec::new(),
            held_by: None,
        }
    }
}
