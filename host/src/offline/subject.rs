//! The policy that a command names, and what it wanted that a line did not hold.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::simulate::Options;
use crate::config::{Config, PolicyConfig, SettingsFile};
use crate::model::credential::MASK;
use crate::policy::{Module, Policy, Reads, SettingsError};
use crate::recording::{HASHED, Line};

pub struct Subject {
    /// As the user wrote it.
    pub name: String,
    pub policy: Policy,
    /// For a line that names none: a config's first source.
    pub(super) source: String,
    /// What a config says of `source.ordering` and `handler.rate`.
    pub(super) options: Options,
}

impl Subject {
    /// `name` is a shipped policy's name, a module's path or a config file. `settings` replaces a
    /// config's own.
    pub fn load(name: &str, settings: Option<&Path>) -> Result<Self> {
        let configured = is_config(name).then(|| PolicyConfig::load(name.as_ref())).transpose()?;
        let module = configured.as_ref().map_or(name, |(config, _)| &config.module);
        let policy = match (settings, &configured) {
            (Some(path), _) => {
                let file = SettingsFile::load(path)?;
                Policy::load(module, &file.settings).map_err(|error| {
                    match error.downcast_ref::<SettingsError>() {
                        Some(it) => file.mistake(&it.place(file.root), &it.message).into(),
                        None => error,
                    }
                })?
            }
            (None, Some((config, document))) => Policy::of(config, document)?,
            (None, None) => Policy::new(Module::load(name)?, &PolicyConfig::default().settings)?,
        };
        // Only `[policy]` has to be there, and the broker's variables need not be set.
        let whole = configured.and_then(|_| Config::load(name).ok());
        let ordering = whole.as_ref().map(|config| config.source.ordering);
        let options = Options { ordering, rate: whole.as_ref().and_then(|it| it.handler.rate) };
        let source = whole.and_then(|config| config.source.names.into_iter().next());
        Ok(Self { name: name.to_owned(), policy, source: source.unwrap_or_default(), options })
    }

    /// The files that `load` would read.
    pub fn files(name: &str) -> Vec<PathBuf> {
        let configured = is_config(name).then(|| PolicyConfig::load(name.as_ref()).ok()).flatten();
        configured
            .map(|(config, _)| config.module.into())
            .into_iter()
            .chain([name.into()])
            .collect()
    }
}

fn is_config(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"))
}

/// How many decisions read something that their line lacks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Gaps {
    pub body: u64,
    pub headers: u64,
    pub masked_headers: u64,
    pub hashed_key: u64,
}

impl Gaps {
    /// What `line` lacks. A case written by hand has no version, and is all there is to know.
    pub(super) fn in_line(line: &Line) -> Self {
        let (message, recorded) = (&line.message, line.v.is_some());
        let values = message.headers.iter().flat_map(|all| &all.0).flat_map(|(_, value)| value);
        let key = message.key.as_ref().map_or(&[][..], |key| &key.0);
        Self {
            body: (recorded && !message.has_body()).into(),
            headers: (recorded && message.headers.is_none()).into(),
            masked_headers: values.into_iter().any(|value| value.0 == MASK.as_bytes()).into(),
            hashed_key: key.starts_with(HASHED.as_bytes()).into(),
        }
    }

    /// Those that a decision ran into.
    pub(super) fn met_by(self, reads: Reads) -> Self {
        Self {
            body: self.body * u64::from(reads.body),
            headers: self.headers * u64::from(reads.headers),
            masked_headers: self.masked_headers * u64::from(reads.headers),
            hashed_key: self.hashed_key * u64::from(reads.key),
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.body += other.body;
        self.headers += other.headers;
        self.masked_headers += other.masked_headers;
        self.hashed_key += other.hashed_key;
    }

    /// Each kind that occurred: what the policy read, and how often.
    pub fn list(self) -> impl Iterator<Item = (&'static str, u64)> {
        let all = [
            ("the body, which was not recorded (set `bodies = true` in [record])", self.body),
            ("the headers, which were not recorded", self.headers),
            ("the headers, of which a credential is masked", self.masked_headers),
            ("the key, which was recorded as a hash", self.hashed_key),
        ];
        all.into_iter().filter(|&(_, count)| count > 0)
    }
}
