//! The WIT world's bindings, and the way between its types and the model's.

pub(super) use self::retake::policy::{host, types};
use super::{Fault, limits};
use crate::model::{Action, Decision, ErrorKind, Failure, Health, Then, clip};

wasmtime::component::bindgen!({ path: "embedded/sdk/wit", imports: { default: trappable } });

pub(super) fn kind(kind: ErrorKind) -> types::Kind {
    match kind {
        ErrorKind::Http => types::Kind::Http,
        ErrorKind::Grpc => types::Kind::Grpc,
        ErrorKind::Timeout => types::Kind::Timeout,
        ErrorKind::Connect => types::Kind::Connect,
        ErrorKind::Panic => types::Kind::Panic,
        ErrorKind::Crash => types::Kind::Crash,
        ErrorKind::Error => types::Kind::Error,
    }
}

pub(super) fn facts(failure: &Failure<'_>) -> types::Facts {
    let Health { calls, failures, failing_messages, failing_keys, paused_for } = failure.health;
    types::Facts {
        kind: kind(failure.error.kind),
        status: failure.error.status,
        permanent: failure.error.permanent,
        retry_after: failure.error.retry_after.unwrap_or(0),
        attempt: failure.attempt,
        previous_delay: failure.previous_delay,
        since_first_failure: failure.since_first_failure,
        age: failure.age,
        redrives: failure.redrives,
        health: types::Health { calls, failures, failing_messages, failing_keys, paused_for },
        seed: failure.seed,
    }
}

/// Checks everything in a policy's answer. `routes` are those that it may name.
#[inline(always)]
pub(super) fn decision(answer: types::Decision, routes: &[String]) -> Result<Decision, Fault> {
    let types::Decision { class, mut reason, action } = answer;
    label("class", &class)?;
    within("reason", &reason, limits::REASON)?;
    if reason.len() > limits::TEXT {
        reason = text(&reason);
    }
    let checked = |action, delay, limit| {
        if delay <= limit { Ok(delay) } else { Err(Fault::Delay { action, delay, limit }) }
    };
    let action = match action {
        types::Action::Retry(delay) => {
            Action::Retry { delay: checked("retry", delay, limits::RETRY_DELAY)? }
        }
        types::Action::Pause(delay) => {
            Action::Pause { delay: checked("pause", delay, limits::PAUSE_DELAY)? }
        }
        types::Action::DeadLetter(letter) => dead_letter(letter, routes)?,
        types::Action::Discard => Action::Discard,
    };
    Ok(Decision { class, reason, action })
}

fn dead_letter(letter: types::DeadLetter, routes: &[String]) -> Result<Action, Fault> {
    let route = letter.route.filter(|route| route != "default");
    if let Some(route) = route.as_ref().filter(|route| !routes.contains(route)) {
        label("route", route)?;
        return Err(Fault::Route(route.clone()));
    }
    let then = match letter.then {
        types::Then::Park => Then::Park,
        types::Then::Continue => Then::Continue,
        types::Then::Supersede => Then::Supersede,
        types::Then::Halt => Then::Halt,
    };
    Ok(Action::DeadLetter { route, then })
}

/// Checks a text that goes into metrics, headers and log lines as it is.
pub(super) fn label(what: &'static str, text: &str) -> Result<(), Fault> {
    within(what, text, limits::LABEL)?;
    if text.is_empty()
        || text.contains(|c: char| matches!(c, ..' ' | '"' | '\\' | '\x7f'..='\u{9f}'))
    {
        return Err(Fault::BadLabel(what));
    }
    Ok(())
}

fn within(what: &'static str, text: &str, limit: usize) -> Result<(), Fault> {
    if text.len() > limit { Err(Fault::TooLong { what, bytes: text.len(), limit }) } else { Ok(()) }
}

/// As much as is kept of a policy's free text.
pub(super) fn text(text: &str) -> String {
    clip(text, limits::TEXT).to_owned()
}
