//! Between a line and the failure that a policy is given.

use super::size::MAX_VALUES;
use super::values::{decode, encode};
use super::{
    Body, Bytes, Length, Line, Moment, PastFailure, RecordedError, RecordedHealth, RecordedMessage,
    Seed, VERSION,
};
use crate::ledger::Entry;
use crate::model::credential::MASK;
use crate::model::{
    Action, Attempt, Decision, Error, ErrorKind, Failure, Health, Message, Millis, Pairs,
    Partition, Parts, Verdict, undecodable,
};

/// The moment of a line without `at`. Any would do that leaves room for a history before it.
const SOME_MOMENT: Millis = 1_800_000_000_000;
/// A binary header is two values of a line, and the rest of the line needs some too.
const MAX_HEADERS: usize = MAX_VALUES * 2 / 5;

/// Owns what a line's [`Failure`] borrows.
pub struct Input<'a> {
    line: &'a Line,
    pub message: Message,
    pub error: Error,
    pub history: Vec<Attempt>,
}

impl Input<'_> {
    pub fn failure(&self) -> Failure<'_> {
        let Self { line, message, error, history } = self;
        let RecordedHealth { calls, failures, failing_messages, failing_keys, .. } = line.health;
        let paused_for = line.health.paused_for.0;
        Failure {
            at: line.moment(),
            message,
            error,
            attempt: line.attempt.unwrap_or(1),
            previous_delay: line.previous_delay.0,
            since_first_failure: line.since_first_failure.0,
            age: line.age.0,
            redrives: line.redrives,
            history,
            health: Health { calls, failures, failing_messages, failing_keys, paused_for },
            seed: line.seed.0,
        }
    }
}

impl Line {
    /// Everything that the policy was given, with nothing masked; the body only if asked.
    pub fn of(failure: &Failure<'_>, with_body: bool) -> Self {
        let Health { calls, failures, failing_messages, failing_keys, paused_for } = failure.health;
        let paused_for = Length(paused_for);
        let past = |past: &Attempt| PastFailure {
            ago: Length(failure.at.saturating_sub(past.at)),
            attempt: Some(past.number),
            error: RecordedError::of(&past.error),
        };
        Self {
            v: Some(VERSION),
            at: Some(Moment(failure.at)),
            message: RecordedMessage::of(failure.message, with_body),
            attempt: Some(failure.attempt),
            error: Some(RecordedError::of(failure.error)),
            previous_delay: Length(failure.previous_delay),
            since_first_failure: Length(failure.since_first_failure),
            age: Length(failure.age),
            redrives: failure.redrives,
            history: failure.history.iter().map(past).collect(),
            health: RecordedHealth { calls, failures, failing_messages, failing_keys, paused_for },
            seed: Seed(failure.seed),
            ..Self::default()
        }
    }

    /// Adds what a policy made of the failure.
    #[must_use]
    pub fn decided(self, verdict: &Verdict) -> Self {
        let (policy, decision) = (verdict.policy.to_string(), (&verdict.decision).into());
        Self { policy: Some(policy), decision: Some(decision), ..self }
    }

    /// A message that had failed was handled on this attempt.
    pub fn success(at: Millis, message: &Message, attempt: u32) -> Self {
        let message = RecordedMessage::naming(message);
        let (v, at, attempt) = (Some(VERSION), Some(Moment(at)), Some(attempt));
        Self { v, at, message, attempt, succeeded: true, ..Self::default() }
    }

    /// Holds only `healthy`, which the caller adds.
    pub fn traffic(at: Millis, source: &str) -> Self {
        let message = RecordedMessage { source: Some(source.into()), ..Default::default() };
        Self { v: Some(VERSION), at: Some(Moment(at)), message, ..Self::default() }
    }

    /// A dead letter's last failure and its decision. The ledger keeps no health and no seed.
    pub fn of_entry(entry: &Entry, with_body: bool) -> Option<Self> {
        let (history, death) = (entry.history.as_deref()?, entry.death()?);
        let (last, earlier) = history.failures.split_last()?;
        let unpaused = |from: Millis, paused| last.at.saturating_sub(from).saturating_sub(paused);
        let paused_while_failing = history.paused.saturating_sub(history.paused_before_failing);
        let edited = history.edited_body.as_ref().map(|body| entry.message.with_body(body));
        let failure = Failure {
            at: last.at,
            message: edited.as_ref().unwrap_or(&entry.message),
            error: &last.error,
            attempt: last.number.max(1),
            previous_delay: history.previous_delay,
            since_first_failure: unpaused(history.first_failed_at, paused_while_failing),
            age: entry.message.timestamp().map_or(0, |at| unpaused(at, history.paused)),
            redrives: history.redrives,
            history: earlier,
            health: Health::default(),
            seed: 0,
        };
        let line = Self { health: RecordedHealth::default(), ..Self::of(&failure, with_body) };
        let action = Action::DeadLetter { route: death.route.clone(), then: death.then };
        let decision =
            Decision { class: death.class.clone(), reason: death.reason.clone(), action };
        let verdict = Verdict { decision, policy: death.policy.clone() };
        Some(if death.is_imported() { line } else { line.decided(&verdict) })
    }

    /// `None` for a line without an error. What the line does not say is empty, and the source is `source`.
    pub fn input(&self, source: &str) -> Option<Input<'_>> {
        let error = self.error.as_ref()?.to_error();
        let history = self.history.iter().zip(1..).map(|(past, position)| Attempt {
            at: self.moment().saturating_sub(past.ago.0),
            number: past.attempt.unwrap_or(position),
            error: past.error.to_error(),
        });
        let message = self.message.to_message(source);
        Some(Input { line: self, message, error, history: history.collect() })
    }

    fn moment(&self) -> Millis {
        self.at.map_or(SOME_MOMENT, |at| at.0)
    }
}

impl RecordedMessage {
    fn naming(message: &Message) -> Self {
        Self {
            id: Some(message.id()),
            source: Some(message.source().to_owned()),
            key: message.key().map(|key| Bytes(key.to_vec())),
            ..Self::default()
        }
    }

    pub fn of(message: &Message, with_body: bool) -> Self {
        if message.headers().nth(MAX_HEADERS).is_some() {
            // Without the headers, there is no telling what to mask in the body.
            return Self::naming(message);
        }
        let headers = message.headers().map(|(name, value)| {
            // These bytes may hold the body, and credentials under names that cannot be read.
            let withheld = name == undecodable::BYTES.as_bytes();
            let value = if withheld { Some(MASK.as_bytes()) } else { value };
            (String::from_utf8_lossy(name).into_owned(), value.map(|value| Bytes(value.to_vec())))
        });
        let mut recorded =
            Self { headers: Some(Pairs(headers.collect())), ..Self::naming(message) };
        match with_body.then(|| str::from_utf8(message.body())) {
            Some(Ok(text)) => recorded.body = Some(Body::text(text)),
            Some(Err(_)) => recorded.body_base64 = Some(encode(message.body())),
            None => {}
        }
        recorded
    }

    pub fn has_body(&self) -> bool {
        self.body.is_some() || self.body_base64.is_some()
    }

    pub(crate) fn body(&self) -> Result<Option<Vec<u8>>, String> {
        match (&self.body, &self.body_base64) {
            (Some(_), Some(_)) => Err("give `body` or `body_base64`, not both".into()),
            (_, Some(encoded)) => {
                decode(encoded).map(Some).map_err(|why| format!("`body_base64` is {why}"))
            }
            (body, None) => Ok(body.as_ref().map(Body::bytes)),
        }
    }

    fn to_message(&self, source: &str) -> Message {
        let body = self.body().unwrap_or_default();
        let key = self.key.as_ref().map(|key| &key.0[..]);
        let headers = self.headers.iter().flat_map(|headers| &headers.0);
        Message::new(
            &Partition::new(self.source.as_deref().unwrap_or(source), 0),
            Parts { key, body: body.as_deref(), ..Parts::default() },
            headers.map(|(name, value)| (name.as_bytes(), value.as_ref().map(|it| &it.0[..]))),
        )
    }
}

impl RecordedError {
    pub fn of(error: &Error) -> Self {
        Self {
            kind: Some(error.kind),
            status: error.status,
            type_name: error.type_name.clone(),
            message: error.message.clone(),
            trace: String::new(),
            retry_after: error.retry_after.map(Length),
            permanent: error.permanent,
        }
    }

    /// Cut to the lengths that a host would pass on.
    pub fn to_error(&self) -> Error {
        let implied = if self.status.is_some() { ErrorKind::Http } else { ErrorKind::Error };
        let mut error = Error::new(self.kind.unwrap_or(implied), &self.message);
        error.status = self.status;
        error.type_name.clone_from(&self.type_name);
        error.retry_after = self.retry_after.map(|delay| delay.0);
        error.permanent = self.permanent;
        error.clipped()
    }
}
