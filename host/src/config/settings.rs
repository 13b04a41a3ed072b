//! A policy's settings in a file of their own.

use std::path::Path;

use serde_json::Value;

use super::load::process_environment;
use super::{ConfigError, Document};

/// TOML with the settings at its top or under `[policy.settings]`, or JSON.
pub struct SettingsFile {
    pub settings: Value,
    /// The table that holds them; empty for the top.
    pub root: &'static str,
    document: Document,
}

impl SettingsFile {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        if !path.exists() {
            return Err(ConfigError::new(&name, "no such settings file"));
        }
        let document = Document::read(path)?;
        // No TOML document starts with a brace.
        let (settings, root) = if document.text().trim_start().starts_with('{') {
            let invalid = |error| ConfigError::new(&name, format!("not valid JSON: {error}"));
            (serde_json::from_str(document.text()).map_err(invalid)?, "")
        } else {
            document.with_root(&process_environment, |top| {
                match top.get("policy").and_then(|policy| policy.get("settings")) {
                    Some(table) => Ok((table.json()?, "policy.settings")),
                    None => Ok((top.json()?, "")),
                }
            })?
        };
        Ok(Self { settings, root, document })
    }

    /// A mistake at `place`, which starts with `root`.
    pub fn mistake(&self, place: &str, problem: &str) -> ConfigError {
        let place = place.trim_start_matches('.');
        let separator = if place.is_empty() { "" } else { ": " };
        self.document.mistake_at(place, format!("{place}{separator}{problem}"))
    }
}
