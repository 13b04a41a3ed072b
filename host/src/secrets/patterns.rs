//! Credentials that only their surroundings give away.
//!
//! Policies match on error text, so prose such as `invalid token: expired` has to stay as it is.

use std::ops::Range;

use crate::model::clip;
use crate::model::credential::Credential;

/// How much of a name's end, or of a value's start, is looked at.
const JUDGED: usize = 64;
/// A shorter word after `Bearer` is prose.
const SHORTEST_TOKEN: usize = 16;

/// Adds the places of `scheme://user:password@`, `password=..`, `"token": ".."` and `Bearer ..`.
pub(super) fn find(text: &str, spans: &mut Vec<Range<usize>>) {
    let mut next = 0;
    for (at, mark) in text.bytes().enumerate() {
        if at < next || !matches!(mark, b':' | b'=' | b' ') {
            continue;
        }
        let (before, after) = (&text[..at], &text[at + 1..]);
        let found = match mark {
            b':' if after.starts_with("//") => password_in_url(&after[2..]).map(|it| shift(it, 2)),
            b':' => json_value(before, after),
            b'=' => assigned_value(before, after),
            _ => bearer_token(before, after),
        };
        if let Some(span) = found.map(|span| shift(span, at + 1)) {
            next = span.end;
            spans.push(span);
        }
    }
}

fn shift(span: Range<usize>, by: usize) -> Range<usize> {
    span.start + by..span.end + by
}

/// The length of the start of `text` that has no white space and none of `ends`.
fn run(text: &str, ends: &str) -> usize {
    text.find(|c: char| c.is_whitespace() || ends.contains(c)).unwrap_or(text.len())
}

/// What the name at the end of `before` holds, unless it may as well be an identifier.
fn credential_named(before: &str) -> Option<Credential> {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let length = before.bytes().rev().take(JUDGED).take_while(in_name).count();
    Some(Credential::by_name(&before[before.len() - length..]))
        .filter(|it| *it >= Credential::Likely)
}

fn password_in_url(rest: &str) -> Option<Range<usize>> {
    let (user, _) = rest[..run(rest, "/\"")].rsplit_once('@')?;
    Some(user.find(':')? + 1..user.len())
}

fn assigned_value(before: &str, after: &str) -> Option<Range<usize>> {
    let credential = credential_named(before)?;
    let start = usize::from(after.starts_with(['"', '\'']));
    let value = &after[start..];
    // Judged by its start alone, or a chain of names would take quadratic time.
    let length = |text| run(text, "&;,\"'\\<)");
    let head = clip(value, JUDGED);
    credential.hides(&head[..length(head)]).then(|| start..start + length(value))
}

/// A value with a space in it is more likely a complaint about the field.
fn json_value(before: &str, after: &str) -> Option<Range<usize>> {
    let credential = credential_named(before.strip_suffix('"')?)?;
    let value = after.trim_start_matches(' ').strip_prefix('"')?;
    let (start, length) = (after.len() - value.len(), run(value, "\""));
    (value[length..].starts_with('"') && credential.hides(&value[..length]))
        .then_some(start..start + length)
}

fn bearer_token(before: &str, after: &str) -> Option<Range<usize>> {
    if !before.get(before.len().checked_sub(6)?..)?.eq_ignore_ascii_case("bearer") {
        return None;
    }
    let in_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~+/".contains(byte);
    let length = after.bytes().take_while(in_token).count();
    (length >= SHORTEST_TOKEN).then_some(0..length)
}
