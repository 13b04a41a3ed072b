//! The fields of a query or a form, and the filter that they spell.

use std::fmt::Display;

use anyhow::{Result, anyhow, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::model::time::parse_moment_or_age;
use crate::triage::{self, Filter};

/// The fields that make a filter, named as on the command line.
const FILTERS: [&str; 10] =
    ["cause", "key", "class", "status", "error", "source", "policy", "since", "until", "limit"];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Params(Vec<(String, String)>);

impl Params {
    /// The field as it was sent, even if it is blank.
    pub fn raw(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
    }

    /// A field that was left blank counts as missing.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| !value.trim().is_empty())
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(other, _)| other == name).map(|(_, value)| value.clone()).collect()
    }

    pub fn parsed<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let parsed = self.get(name).map(|text| parse(text.trim())).transpose();
        parsed.map_err(|error| anyhow!("{name}: {error}"))
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>> {
        self.parsed(name, |text| text.parse().or(Err("expected a whole number")))
    }

    /// The conditions that are given.
    pub fn conditions(&self) -> impl Iterator<Item = (&'static str, &str)> {
        FILTERS.into_iter().filter_map(|name| Some((name, self.get(name)?)))
    }

    pub fn filter(&self) -> Result<Filter> {
        // A misspelt condition would otherwise widen a redrive.
        let known = |name: &str| name == "page" || FILTERS.contains(&name);
        if let Some((name, _)) = self.0.iter().find(|(name, _)| !known(name)) {
            return Err(anyhow!("there is no filter `{name}`"));
        }
        let text = |name| self.get(name).map(|text| text.trim().to_owned());
        let moment = |name| self.parsed(name, |text| parse_moment_or_age(text, triage::now()));
        let statuses = |text: &str| text.split(',').map(str::parse).collect::<Result<_, _>>();
        let filter = Filter {
            key: self.get("key").map(str::to_owned),
            class: text("class"),
            status: self.parsed("status", statuses)?.unwrap_or_default(),
            error: text("error"),
            cause: text("cause"),
            source: text("source"),
            policy: text("policy"),
            limit: self.number("limit")?,
            since: moment("since")?,
            until: moment("until")?,
        };
        ensure!(!filter.is_backwards(), "since must be earlier than until");
        Ok(filter)
    }

    /// A link to `page` with these conditions, where `changes` replace or, if blank, drop some.
    pub fn link(&self, page: &str, changes: &[(&str, &str)]) -> String {
        let kept = self.conditions().filter(|(name, _)| changes.iter().all(|it| it.0 != *name));
        let mut fields: Vec<(&str, &str)> = kept.collect();
        fields.extend(changes.iter().filter(|(_, value)| !value.is_empty()));
        link(page, &fields)
    }
}

/// Relative, so that it keeps the token.
pub(super) fn link(page: &str, fields: &[(&str, &str)]) -> String {
    let field = |(name, value): &(&str, &str)| {
        format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
    };
    let query = fields.iter().map(field).collect::<Vec<_>>().join("&");
    if query.is_empty() { page.to_owned() } else { format!("{page}?{query}") }
}
