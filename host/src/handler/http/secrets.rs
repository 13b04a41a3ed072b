//! Error pages often echo the request, and their text goes on to logs and dead letters.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;

use crate::model::Error;

/// A header or query value shorter than this is no credential, and would match ordinary text.
const SHORTEST: usize = 6;
const PUBLIC_HEADERS: [&str; 4] = ["host", "user-agent", "content-type", "accept"];

/// What the config puts into each request, longest first.
pub(super) struct Secrets(Vec<String>);

/// A URL's `user:password`, as the `Basic` scheme spells it.
pub(super) fn basic_credentials(user: &str) -> String {
    let pair = if user.contains(':') { user.to_owned() } else { format!("{user}:") };
    BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>())
}

impl Secrets {
    pub fn new(user: &str, url: &Uri, headers: &HeaderMap) -> Self {
        let private = headers.iter().filter(|(name, _)| !PUBLIC_HEADERS.contains(&name.as_str()));
        let values = private.filter_map(|(_, value)| std::str::from_utf8(value.as_bytes()).ok());
        // A value's last word is the token of `Bearer token`.
        let values = values.flat_map(|value| [value, value.rsplit(' ').next().unwrap_or(value)]);
        let query = url.query().unwrap_or_default().split('&');
        let query = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let password = user.split_once(':').map_or(user, |(_, password)| password);

        let mut all: Vec<String> = values
            .chain(query)
            .filter(|text| text.len() >= SHORTEST)
            .chain(Some(password).filter(|password| !password.is_empty()))
            .flat_map(|text| [text.into(), percent_decode_str(text).decode_utf8_lossy().into()])
            .collect();
        all.sort_by_key(|text| std::cmp::Reverse(text.len()));
        all.dedup();
        Self(all)
    }

    pub fn remove_from(&self, mut error: Error) -> Error {
        let details = &mut *error;
        for text in [&mut details.message, &mut details.type_name, &mut details.trace] {
            for secret in &self.0 {
                if text.contains(secret) {
                    *text = text.replace(secret, "***");
                }
            }
        }
        error
    }
}
