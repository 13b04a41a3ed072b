//! Typed access to a config's values, where each refusal knows its line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use toml::Spanned;
use toml::de::DeValue;

use super::document::{Document, Environment};
use super::mistake::{closest, shown_name};
use super::schema::Spec;
use super::{ConfigError, Secret, variables};
use crate::model::credential::MASK;
use crate::model::time::{format_duration, millis, parse_duration};

pub(super) type Result<T> = std::result::Result<T, ConfigError>;

/// Whether the values at and under `path` are kept out of errors.
pub(super) fn is_secret(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    [
        "url",
        "header",
        "properties",
        "webhook",
        "pass",
        "secret",
        "token",
        "auth",
        "credential",
        "salt",
        MASK,
    ]
    .iter()
    .any(|word| path.contains(word))
}

/// One value of the file: a table, a list or a scalar.
#[derive(Clone)]
pub(super) struct Field<'a> {
    document: &'a Document,
    environment: Environment<'a>,
    /// As errors show it, such as `source.topics`; empty at the top level.
    path: String,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Field<'a> {
    pub fn root(
        document: &'a Document,
        environment: Environment<'a>,
        value: &'a Spanned<DeValue<'a>>,
    ) -> Self {
        Self { document, environment, path: String::new(), value }
    }

    /// A mistake in this value. `problem` follows the field's name.
    pub fn refuse(&self, problem: impl Display) -> ConfigError {
        let open = !is_secret(&self.path) && !self.value.get_ref().is_table();
        self.mistake(open, format!("{}: {problem}", self.path.escape_debug()))
    }

    fn mistake(&self, open: bool, message: String) -> ConfigError {
        let span = self.value.span();
        let at = (!self.path.is_empty()).then_some(span.start);
        self.document.mistake(at, if open { span } else { 0..0 }, message)
    }

    fn expected(&self, what: &str) -> ConfigError {
        self.refuse(format!("expected {what}, found {}", self.value.get_ref().type_str()))
    }

    fn path_to(&self, name: &str) -> String {
        let name = shown_name(name);
        if self.path.is_empty() { name } else { format!("{}.{name}", self.path) }
    }

    /// A table's names and values, in the file's order.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        let mut entries: Vec<_> = table
            .iter()
            .map(|(name, value)| (name.get_ref().as_ref(), value))
            .map(|(name, value)| (name, Self { path: self.path_to(name), value, ..*self }))
            .collect();
        entries.sort_by_key(|(_, field)| field.value.span().start);
        Ok(entries)
    }

    /// Checks that this is a table with no field but the `known` ones.
    pub fn only(&self, known: &[Spec]) -> Result<()> {
        let known: Vec<_> = known.iter().map(|field| field.name).collect();
        let unknown = self.entries()?.into_iter().find(|(name, _)| !known.contains(name));
        let Some((name, field)) = unknown else { return Ok(()) };
        let meant = closest(name, &known);
        let open = meant.is_some_and(|meant| !is_secret(&self.path_to(meant)))
            && !field.value.get_ref().is_table();
        let error = field.mistake(open, format!("unknown field `{}`", field.path.escape_debug()));
        Err(error.hint(match meant {
            Some(meant) => format!("did you mean `{meant}`?"),
            None if self.path == "policy" => format!(
                "a policy's own settings go under [policy.settings], and rules under \
                 [[policy.settings.rules]]; the fields here are {}",
                known.join(", ")
            ),
            None => format!("the fields here are {}", known.join(", ")),
        }))
    }

    pub fn get(&self, name: &str) -> Option<Self> {
        let value = self.value.get_ref().get(name)?;
        Some(Self { path: self.path_to(name), value, ..*self })
    }

    /// Reads the field `name`, if this table has it.
    pub fn optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(name).as_ref().map(read).transpose()
    }

    /// The field `name`. `example` is a line that would supply it.
    pub fn require(&self, name: &str, example: &str) -> Result<Self> {
        self.get(name).ok_or_else(|| {
            let message = format!("`{}` is missing", self.path_to(name).escape_debug());
            self.mistake(false, message).hint(format!("add {example}"))
        })
    }

    /// A list's items. A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        match self.value.get_ref() {
            DeValue::Array(items) => {
                items.iter().map(|value| Self { value, ..self.clone() }).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// A string, with its `${VAR}`s filled in.
    pub fn text(&self) -> Result<String> {
        let text = self.value.get_ref().as_str().ok_or_else(|| self.expected("text in quotes"))?;
        variables::expand(text, self.environment, |_, _| ())
            .map_err(|error| self.refuse(&error).hint(error.hint()))
    }

    /// The name and value of each `${VAR}` in a string or a table that has been read.
    pub fn variables(&self) -> Vec<(String, Secret)> {
        let Some(text) = self.value.get_ref().as_str() else {
            return self.entries().iter().flatten().flat_map(|(_, it)| it.variables()).collect();
        };
        let mut found = Vec::new();
        let used = |name: &str, value: &str| found.push((name.to_owned(), value.into()));
        let _ = variables::expand(text, self.environment, used);
        found
    }

    /// Any scalar as text, so that a number can also come from a `${VAR}`.
    pub fn scalar(&self) -> Result<String> {
        match self.value.get_ref() {
            DeValue::Array(_) | DeValue::Table(_) => Err(self.expected("a single value")),
            _ => Ok(match self.json()? {
                Value::String(text) => text,
                other => other.to_string(),
            }),
        }
    }

    /// A scalar, read by `parse`, whose error must not repeat its input.
    pub fn parsed<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        parse(self.scalar()?.trim()).map_err(|error| self.refuse(error))
    }

    pub fn flag(&self) -> Result<bool> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub fn number(&self, range: RangeInclusive<usize>) -> Result<usize> {
        self.parsed(|text| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                format!("expected a whole number from {} to {}", range.start(), range.end())
            })
        })
    }

    pub fn duration(&self, range: RangeInclusive<Duration>) -> Result<Duration> {
        let duration = self.parsed(parse_duration)?;
        if range.contains(&duration) {
            return Ok(duration);
        }
        let [least, most] = [range.start(), range.end()].map(|end| format_duration(millis(*end)));
        Err(self.refuse(format!("expected a duration from {least} to {most}")))
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.scalar()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
        chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let error = self.refuse(format!("expected one of {}", names.join(", ")));
            match closest(&word, &names) {
                Some(meant) => error.hint(format!("did you mean \"{meant}\"?")),
                None => error,
            }
        })
    }

    /// A path, which starts at the config's folder if it is relative.
    pub fn path(&self) -> Result<PathBuf> {
        match self.text()? {
            text if text.is_empty() => Err(self.refuse("the path is empty")),
            text => Ok(self.document.dir.join(text)),
        }
    }

    /// A table of secrets, each passed by `check`. Nested names are joined by dots, which is
    /// what `sasl.password = ".."` means without quotes around the name.
    pub fn secrets(
        &self,
        check: impl Fn(&str, &str) -> Option<&'static str>,
    ) -> Result<BTreeMap<String, Secret>> {
        let (mut found, mut tables) = (BTreeMap::new(), vec![(String::new(), self.clone())]);
        while let Some((prefix, table)) = tables.pop() {
            for (name, field) in table.entries()? {
                let name = format!("{prefix}{name}");
                if field.value.get_ref().is_table() {
                    tables.push((name + ".", field));
                    continue;
                }
                let value = field.scalar()?;
                if let Some(problem) = check(&name, &value) {
                    return Err(field.refuse(problem));
                }
                if found.insert(name, value.as_str().into()).is_some() {
                    return Err(field.refuse("it is set twice"));
                }
            }
        }
        Ok(found)
    }

    pub fn json(&self) -> Result<Value> {
        let number = match self.value.get_ref() {
            DeValue::String(_) => return self.text().map(Value::String),
            DeValue::Boolean(flag) => return Ok(Value::Bool(*flag)),
            DeValue::Datetime(moment) => return Ok(Value::String(moment.to_string())),
            DeValue::Array(_) => return self.items().iter().map(Self::json).collect(),
            DeValue::Table(_) => {
                let entries = self.entries()?.into_iter();
                return entries.map(|(name, field)| Ok((name, field.json()?))).collect();
            }
            DeValue::Integer(n) => i64::from_str_radix(n.as_str(), n.radix()).ok().map(Into::into),
            DeValue::Float(n) => n.as_str().parse().ok().and_then(serde_json::Number::from_f64),
        };
        number.map(Value::Number).ok_or_else(|| self.refuse("the number is out of range"))
    }
}
