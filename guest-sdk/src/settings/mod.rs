//! Reads `[policy.settings]` into a policy's own type.
//!
//! An unknown field is a mistake, and every mistake carries its path, so that the host can show
//! its line in `retake.toml`.
//!
//! ```
//! use retake_sdk::{Delay, settings};
//!
//! #[derive(Debug, serde::Deserialize)]
//! struct Settings {
//!     waits: Vec<Delay>,
//! }
//!
//! let error = settings::from_json::<Settings>(r#"{"waits": ["1s", "soon"]}"#).unwrap_err();
//! assert_eq!(error.path, ["waits", "1"]);
//! ```

mod reader;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::fmt;

use serde::de::{self, DeserializeOwned, Expected, Unexpected};
use serde::{Deserialize, Deserializer};

/// Reads settings as the host passes them. Use it to test a policy's settings.
pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    let value = serde_json::from_str(json).map_err(|_| Error::new("the settings are not JSON"))?;
    T::deserialize(reader::Reader(&value))
}

/// A mistake in the settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// The keys and list positions that lead to it.
    pub path: Vec<String>,
    /// What is wrong. It does not quote a text value, which may be a secret.
    pub message: String,
}

impl Error {
    pub(crate) fn new(message: &str) -> Self {
        Self { path: Vec::new(), message: message.into() }
    }

    pub(crate) fn under(mut self, key: &str) -> Self {
        self.path.insert(0, key.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_slice() {
            [] => f.write_str(&self.message),
            path => write!(f, "{}: {}", path.join("."), self.message),
        }
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(&message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) => "a whole number",
            Unexpected::Float(_) => "a fraction",
            Unexpected::Str(_) | Unexpected::Char(_) => "text",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a table",
            _ => "something else",
        };
        Self::custom(format_args!("expected {}, found {found}", in_words(expected)))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("out of range: expected {}", in_words(expected)))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("expected one of: {}", expected.join(", ")))
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let known = expected.join(", ");
        Self::custom(format_args!("unknown field `{field}`, expected one of: {known}"))
    }
}

/// serde names Rust types, but whoever edits the file sees TOML.
fn in_words(expected: &dyn Expected) -> String {
    let name = expected.to_string();
    let words = match name.as_str() {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number from 0",
        "i8" | "i16" | "i32" | "i64" | "isize" => "a whole number",
        "f32" | "f64" => "a number",
        "a sequence" => "a list",
        "a string" => "text",
        name if name.starts_with("a nonzero u") => "a whole number from 1",
        name if name.starts_with("struct ") || name == "a map" => "a table",
        name => name,
    };
    words.into()
}

/// A setting that names a route. The host refuses the settings if that route is not defined.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Settings {
///     rejects: Route,
/// }
///
/// fn decide(_: &Failure, settings: &Settings) -> Decision {
///     dead_letter("rejected").to(&settings.rejects)
/// }
///
/// let settings = retake_sdk::settings::from_json(r#"{"rejects": "audit"}"#).unwrap();
/// assert_eq!(decide(&Failure::http(400), &settings), dead_letter("rejected").to("audit"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route(String);

thread_local! {
    /// Collected while reading, so that a route is found however deep in the author's type it is.
    static ROUTES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn take_routes() -> Vec<String> {
    ROUTES.take()
}

impl<'de> Deserialize<'de> for Route {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        ROUTES.with_borrow_mut(|routes| routes.push(name.clone()));
        Ok(Self(name))
    }
}

impl From<&Route> for String {
    fn from(route: &Route) -> Self {
        route.0.clone()
    }
}
