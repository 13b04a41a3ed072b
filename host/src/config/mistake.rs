//! A mistake in a config, shown with its place and without the file's secrets.

use std::fmt;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::model::clip;
use crate::model::credential::{MASK, looks_random};

/// The most bytes shown of a line.
const WIDTH: usize = 160;

/// Why a config was refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError {
    file: String,
    /// Its number, from 1, and what may be shown of it.
    line: Option<(usize, String)>,
    message: String,
    hint: Option<String>,
}

impl ConfigError {
    pub(crate) fn new(file: &str, message: impl Into<String>) -> Self {
        Self { file: file.to_owned(), line: None, message: message.into(), hint: None }
    }

    /// Points at byte `at` of `text`. The line's values are masked, but for those within `open`.
    pub(super) fn at(self, text: &str, at: usize, open: Range<usize>) -> Self {
        let before = clip(text, at);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let end = text[start..].find('\n').map_or(text.len(), |length| start + length);
        let shown = match DeTable::parse(text) {
            Ok(root) => masked(text, start..end, root.get_ref(), &open),
            Err(_) => without_value(&text[start..end]),
        };
        let shown = clip(shown.trim(), WIDTH).replace(char::is_control, " ");
        Self { line: Some((before.matches('\n').count() + 1, shown)), ..self }
    }

    #[must_use]
    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// The line of the mistake, from 1.
    pub fn line(&self) -> Option<usize> {
        self.line.as_ref().map(|(number, _)| *number)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, message, .. } = self;
        match &self.line {
            Some((number, text)) if text.is_empty() => write!(f, "{file}:{number}: {message}")?,
            Some((number, text)) => write!(f, "{file}:{number}: {message}\n{number:>5} | {text}")?,
            None => write!(f, "{file}: {message}")?,
        }
        self.hint.iter().try_for_each(|hint| write!(f, "\n hint: {hint}"))
    }
}

impl std::error::Error for ConfigError {}

/// The one of `known` that `word` most likely misspells.
pub(crate) fn closest<'k>(word: &str, known: &[&'k str]) -> Option<&'k str> {
    let word = clip(word, 64).to_lowercase().replace('-', "_");
    let scored = known.iter().map(|&name| (strsim::damerau_levenshtein(&word, name), name));
    scored.filter(|(distance, name)| *distance <= name.len().div_ceil(3)).min().map(|best| best.1)
}

/// What may be shown of a name, since `"sasl.password=X" = ""` has a secret in it.
pub(super) fn shown_name(name: &str) -> String {
    let (plain, rest) = name.split_at(name.find(|c| !is_plain(c)).unwrap_or(name.len()));
    match rest.chars().next() {
        _ if looks_random(plain) => MASK.to_owned(),
        None => name.to_owned(),
        Some(mark @ (':' | '=' | ' ')) => format!("{plain}{mark}{MASK}"),
        Some(_) => MASK.to_owned(),
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// A part of a line that has names and no values, up to any comment, which may hold an old password.
fn shown_names(mut rest: &str) -> String {
    let mut shown = String::new();
    while let Some(first) = rest.chars().next().filter(|&first| first != '#') {
        let mut length = first.len_utf8();
        if matches!(first, '"' | '\'') {
            let mut escaped = false;
            let end = rest[1..].find(|c| {
                let closes = c == first && !escaped;
                escaped = first == '"' && c == '\\' && !escaped;
                closes
            });
            length = end.map_or(rest.len(), |end| end + 2);
            shown += &format!("{first}{}{first}", shown_name(&rest[1..][..end.unwrap_or(0)]));
        } else if is_plain(first) {
            length = rest.find(|c| !is_plain(c)).unwrap_or(rest.len());
            shown += &shown_name(&rest[..length]);
        } else {
            shown.push(first);
        }
        rest = &rest[length..];
    }
    shown
}

/// Without a parse there is no telling where a value ends, so only a name is shown.
fn without_value(line: &str) -> String {
    let (name, rest) = line.split_once('=').map_or((line, ""), |(name, _)| (name, "= ***"));
    let plain = name.trim().chars().all(|c| is_plain(c) || "[]".contains(c));
    let named = !rest.is_empty() || name.trim_start().starts_with('[');
    if plain && named { shown_names(name) + rest } else { String::new() }
}

fn masked(text: &str, line: Range<usize>, root: &DeTable<'_>, open: &Range<usize>) -> String {
    let mut values = Vec::new();
    root.values().for_each(|value| scalars(value, &mut values));
    values.retain(|value| value.start < line.end && value.end > line.start);
    values.sort_by_key(|value| value.start);

    let (mut shown, mut next) = (String::new(), line.start);
    for value in values {
        let (start, end) = (value.start.max(line.start), value.end.min(line.end));
        shown += &shown_names(&text[next..start]);
        // An `@` marks credentials in an address, whichever field it was put in.
        let harmless = open.contains(&value.start) && !text[value].contains('@');
        shown += if harmless { &text[start..end] } else { "***" };
        next = end;
    }
    shown + &shown_names(&text[next..line.end])
}

fn scalars(value: &Spanned<DeValue<'_>>, found: &mut Vec<Range<usize>>) {
    match value.get_ref() {
        DeValue::Table(table) => table.values().for_each(|value| scalars(value, found)),
        DeValue::Array(items) => items.iter().for_each(|value| scalars(value, found)),
        _ => found.push(value.span()),
    }
}
