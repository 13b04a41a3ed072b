//! A config's text, and where it came from.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::field::{Field, is_secret};
use super::mistake::shown_name;
use super::{ConfigError, Secret};
use crate::model::credential::MASK;
use crate::model::without_bom;

const MAX_BYTES: usize = 1 << 20;

/// Looks up an environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, Clone, PartialEq)]
pub struct Document {
    /// What errors call it.
    name: String,
    /// Where relative paths start.
    pub(super) dir: PathBuf,
    text: Secret,
}

impl Document {
    pub(super) fn new(name: String, dir: &Path, text: &[u8]) -> Result<Self, ConfigError> {
        if text.len() > MAX_BYTES {
            return Err(ConfigError::new(&name, "a config may hold at most 1 MiB"));
        }
        let text = std::str::from_utf8(text).map_err(|error| {
            let line = text[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            ConfigError::new(&name, format!("line {line} is not UTF-8")).hint("save it as UTF-8")
        })?;
        Ok(Self { name, dir: dir.to_owned(), text: without_bom(text).into() })
    }

    pub(super) fn read(path: &Path) -> Result<Self, ConfigError> {
        let (name, mut text) = (path.display().to_string(), Vec::new());
        match File::open(path).and_then(|f| f.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)) {
            Ok(_) => Self::new(name, path.parent().unwrap_or(Path::new("")), &text),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // As when a command is typed in a policy's folder.
                let above = Path::new("..").join(path);
                Err(ConfigError::new(&name, "no such config file").hint(if above.is_file() {
                    format!("the folder above has one: --config {}", above.display())
                } else {
                    "name one with --config; `retake demo` writes one to start from".to_owned()
                }))
            }
            Err(error) => Err(ConfigError::new(&name, format!("cannot read the config: {error}"))),
        }
    }

    pub(super) fn text(&self) -> &str {
        self.text.expose()
    }

    /// Parses the text, and hands its top level to `read`.
    pub(super) fn with_root<T>(
        &self,
        environment: Environment<'_>,
        read: impl FnOnce(Field<'_>) -> Result<T, ConfigError>,
    ) -> Result<T, ConfigError> {
        let root = DeTable::parse(self.text.expose()).map_err(|error| {
            let message = format!("not valid TOML: {}", error.message());
            self.mistake(error.span().map(|span| span.start), 0..0, message)
        })?;
        let root = toml::Spanned::new(root.span(), DeValue::Table(root.into_inner()));
        read(Field::root(self, environment, &root))
    }

    pub(super) fn mistake(
        &self,
        at: Option<usize>,
        open: Range<usize>,
        message: String,
    ) -> ConfigError {
        let error = ConfigError::new(&self.name, message);
        match at {
            Some(at) => error.at(self.text.expose(), at, open),
            None => error,
        }
    }

    /// The top-level names whose values differ from those in `earlier`.
    pub(crate) fn changed_since(&self, earlier: &Self) -> Vec<String> {
        let [now, then] =
            [self, earlier].map(|it| it.text.expose().parse::<toml::Table>().unwrap_or_default());
        let names = now.keys().chain(then.keys().filter(|name| !now.contains_key(*name)));
        names.filter(|name| now.get(*name) != then.get(*name)).cloned().collect()
    }

    /// A mistake at a path such as `policy.settings.rules[0].when` or `policy.settings.rules.0`,
    /// or at as much of the path as the file has.
    pub fn mistake_at(&self, path: &str, message: impl Into<String>) -> ConfigError {
        let (mut at, mut open, mut message) = (None, 0..0, message.into());
        if let Ok(root) = DeTable::parse(self.text.expose()) {
            let root = DeValue::Table(root.into_inner());
            let mut value = &root;
            hide_names(value, &mut message);
            for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
                let item = step.parse::<usize>().ok().and_then(|index| value.get(index));
                let Some(next) = item.or_else(|| value.get(step)) else { break };
                (at, value) = (Some(next.span().start), next.get_ref());
                hide_names(value, &mut message);
                open = if value.is_table() || is_secret(path) { 0..0 } else { next.span() };
            }
        }
        self.mistake(at, open, message)
    }
}

/// A policy's message may quote any name of a table that it refuses.
fn hide_names(table: &DeValue<'_>, message: &mut String) {
    for name in table.as_table().into_iter().flat_map(|table| table.keys()) {
        let (name, shown) = (&**name.get_ref(), shown_name(name.get_ref()));
        if name != shown && name.len() > MASK.len() {
            *message = message.replace(name, &shown);
        }
    }
}
