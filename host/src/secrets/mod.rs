//! Keeps credentials out of text that is logged or stored.
//!
//! Handlers echo requests in their errors, and an error goes on to the policy, the log, the ledger,
//! dead letters and recordings. So it is masked once, before any of them sees it.

mod patterns;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{percent_decode, percent_decode_str};

use crate::config::{BrokerConfig, Config, HttpConfig};
use crate::model::credential::{
    Credential, LONGEST_WORD, MASK, SHORTEST_UNNAMED, looks_random, names_credential,
};
use crate::model::{Error, Header, Message};

/// A shorter secret is masked only as a whole word, or it would match ordinary text.
const SHORTEST_FRAGMENT: usize = 8;
/// The most of a text that is searched. It is well above what is kept of an error.
const SEARCHED: usize = 64 << 10;
/// With this many secrets, a search costs too much and every text is masked whole.
const MOST: usize = 500;
const ESCAPES: [char; 3] = ['%', '\\', '&'];
const PUBLIC_HEADERS: [&str; 4] = ["host", "user-agent", "content-type", "accept"];

/// Known credentials. Text that merely looks like one is masked too, so the default is of use.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Those for the broker, the handler and the webhook.
    pub fn of(config: &Config) -> Self {
        let mut secrets = Self::default();
        let webhook = config.webhook.iter().map(|webhook| &webhook.http);
        config.handler.http.iter().chain(webhook).for_each(|http| secrets.add_endpoint(http));
        match &config.source.broker {
            BrokerConfig::Kafka(kafka) => {
                for (name, value) in &kafka.properties {
                    if is_secret(name, value.expose()) || name.ends_with("key.pem") {
                        secrets.add(value.expose());
                    }
                }
            }
            BrokerConfig::RabbitMq(rabbit) => {
                rabbit.urls.iter().for_each(|url| secrets.add_user(url.expose()));
            }
            BrokerConfig::Local { .. } => {}
        }
        secrets
    }

    /// What a config puts into each request.
    #[cfg(test)]
    pub fn of_endpoint(http: &HttpConfig) -> Self {
        let mut secrets = Self::default();
        secrets.add_endpoint(http);
        secrets
    }

    /// These and the credentials in a message's headers.
    pub fn with<'a>(&self, headers: impl IntoIterator<Item = Header<'a>>) -> Cow<'_, Self> {
        let mut all = Cow::Borrowed(self);
        for (name, value) in headers {
            let [name, value] = [name, value.unwrap_or_default()].map(String::from_utf8_lossy);
            if is_secret(&name, &value) {
                all.to_mut().add_header(&name, &value);
            }
        }
        all
    }

    /// Masks these and the credentials of `message`, whose call gave `error`.
    pub fn mask_error(&self, error: &mut Error, message: &Message) {
        self.with(message.headers()).mask_details(error);
    }

    pub fn mask_details(&self, error: &mut Error) {
        error.clip_to([SEARCHED; 3]);
        let details = &mut **error;
        for text in [&mut details.type_name, &mut details.message, &mut details.trace] {
            self.mask(text);
        }
    }

    pub fn mask(&self, text: &mut String) {
        if self.0.len() >= MOST && !text.is_empty() {
            return MASK.clone_into(text);
        }
        let mut spans = Vec::new();
        patterns::find(text, &mut spans);
        self.find(text, &mut spans);
        // An echo may be escaped in any number of ways, so it is the text that is decoded.
        if !self.0.is_empty() && text.contains(ESCAPES) {
            let (plain, origins) = unescape(text);
            let from = spans.len();
            self.find(&plain, &mut spans);
            for span in &mut spans[from..] {
                *span = origins[span.start]..origins[span.end];
            }
        }
        if !spans.is_empty() {
            *text = replace(text, spans, MASK);
        }
    }

    fn find(&self, text: &str, spans: &mut Vec<Range<usize>>) {
        for secret in self.0.iter().filter(|secret| text.contains(secret.as_str())) {
            spans.extend(occurrences(text, secret));
        }
    }

    fn add(&mut self, secret: &str) {
        if self.0.len() >= MOST {
            return;
        }
        // An echo is searched without its escapes, which also undoes any that are the secret's own.
        let unescaped = secret.contains(ESCAPES).then(|| unescape(secret).0.into());
        let decoded = percent_decode_str(secret).decode_utf8_lossy();
        for form in [secret.into(), decoded].into_iter().chain(unescaped) {
            let form = form.trim();
            if !form.is_empty() && form != MASK && !self.0.iter().any(|known| known == form) {
                self.0.push(form.to_owned());
            }
        }
    }

    fn add_endpoint(&mut self, http: &HttpConfig) {
        let url = http.url.expose();
        self.add_user(url);
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let path = place.splitn(4, '/').nth(3).unwrap_or_default();
        let segments = path.split(['/', ':', ';', ',', '=']);
        segments.filter(|segment| looks_random(segment)).for_each(|segment| self.add(segment));

        let query = query.split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        let headers = http.headers.iter().map(|(name, value)| (&**name, value.expose()));
        let pairs: Vec<_> = query.chain(headers).collect();
        for &(name, value) in &pairs {
            let public = PUBLIC_HEADERS.iter().any(|public| public.eq_ignore_ascii_case(name));
            if is_secret(name, value) || (!public && !is_word(value)) {
                self.add_header(name, value);
            }
        }
        // A variable that only gives the address, which errors show, is left alone.
        for (name, value) in &http.variables {
            let value = value.expose().trim().trim_matches('/');
            let in_path = path.contains(value);
            let sent = in_path || pairs.iter().any(|(_, all)| all.contains(value));
            // A hook's path is often all that guards it.
            let hook = name.to_ascii_lowercase().ends_with("hook") && !is_word(value);
            let named = is_secret(name, value) || (names_credential(name) && !is_word(value));
            if (sent && named) || (in_path && (hook || looks_random(value))) {
                self.add(value);
            }
        }
    }

    /// The password of a URL, or the user's name where that is a token.
    fn add_user(&mut self, url: &str) {
        let authority = url.split_once("://").and_then(|(_, rest)| rest.split(['/', '?']).next());
        if let Some((user, _)) = authority.and_then(|authority| authority.rsplit_once('@')) {
            self.add(user.split_once(':').map_or(user, |(_, password)| password));
            self.add(&basic_credentials(user));
        }
    }

    /// A header's value, and the parts that a handler may quote alone.
    fn add_header(&mut self, name: &str, value: &str) {
        let value = value.trim();
        self.add(value);
        let last = value.rsplit(' ').next().unwrap_or(value);
        let cookies = value.split([';', ',']).filter_map(|pair| pair.split_once('='));
        let cookies = cookies.map(|(name, part)| (name, part.trim().trim_matches('"')));
        for (name, part) in cookies.chain([(name, last)]) {
            if part.len() >= SHORTEST_UNNAMED && (!is_word(part) || is_secret(name, part)) {
                self.add(part);
            }
        }
        if value.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("basic "))
            && let Ok(pair) = BASE64_STANDARD.decode(last)
            && let Some((_, password)) = String::from_utf8_lossy(&pair).split_once(':')
        {
            self.add(password);
        }
    }
}

/// Policies match on error text, so masking a word such as a service's name would change their
/// decisions.
fn is_word(value: &str) -> bool {
    let letters = value.bytes().all(|byte| byte.is_ascii_lowercase());
    value.len() < SHORTEST_UNNAMED || (letters && value.len() <= LONGEST_WORD)
}

fn is_secret(name: &str, value: &str) -> bool {
    Credential::by_name(name).hides(value)
}

/// A URL's `user:password`, as the `Basic` scheme spells it.
pub(crate) fn basic_credentials(user: &str) -> String {
    let pair = if user.contains(':') { user.to_owned() } else { format!("{user}:") };
    BASE64_STANDARD.encode(percent_decode(pair.as_bytes()).collect::<Vec<u8>>())
}

/// Where `secret` stands in `text`.
pub(crate) fn occurrences<'a>(
    text: &'a str,
    secret: &'a str,
) -> impl Iterator<Item = Range<usize>> + 'a {
    let spans = text.match_indices(secret).map(|(at, found)| at..at + found.len());
    spans.filter(|span| {
        let joined = text[..span.start].ends_with(char::is_alphanumeric)
            || text[span.end..].starts_with(char::is_alphanumeric);
        span.len() >= SHORTEST_FRAGMENT || !joined
    })
}

/// Puts `by` in place of each run of spans that overlap.
pub(crate) fn replace(text: &str, mut spans: Vec<Range<usize>>, by: &str) -> String {
    spans.sort_unstable_by_key(|span| span.start);
    let (mut out, mut done) = (String::with_capacity(text.len()), 0);
    for span in spans.into_iter().filter(|span| !span.is_empty()) {
        if span.start >= done {
            out.extend([&text[done..span.start], by]);
        }
        done = done.max(span.end);
    }
    out + &text[done..]
}

/// `text` without the escapes of URLs, JSON and HTML, and where each of its bytes came from.
fn unescape(text: &str) -> (String, Vec<usize>) {
    let (mut plain, mut origins, mut at) = (String::new(), Vec::new(), 0);
    while let Some(first) = text[at..].chars().next() {
        let (meant, length) = escape_at(&text[at..]).unwrap_or((first, first.len_utf8()));
        plain.push(meant);
        origins.resize(plain.len(), at);
        at += length;
    }
    origins.push(at);
    (plain, origins)
}

/// The character that an escape at the start of `text` stands for, and the escape's length.
fn escape_at(text: &str) -> Option<(char, usize)> {
    let code = |digits: &str, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?);
    match text.as_bytes() {
        [b'%', ..] => (1..=4).find_map(|bytes| {
            let decoded = percent_decode_str(text.get(..3 * bytes)?).decode_utf8().ok()?;
            Some((decoded.parse().ok()?, 3 * bytes))
        }),
        [b'\\', b'u', ..] => Some((code(text.get(2..6)?, 16)?, 6)),
        [b'\\', b'n', ..] => Some(('\n', 2)),
        [b'\\', b'r', ..] => Some(('\r', 2)),
        [b'\\', b't', ..] => Some(('\t', 2)),
        [b'\\', quoted @ (b'\\' | b'/' | b'"' | b'\''), ..] => Some((char::from(*quoted), 2)),
        [b'&', rest @ ..] => {
            let name = &text[1..=rest.iter().take(9).position(|&byte| byte == b';')?];
            let meant = match name {
                "amp" => '&',
                "lt" => '<',
                "gt" => '>',
                "quot" => '"',
                _ => match name.strip_prefix("#x") {
                    Some(hex) => code(hex, 16)?,
                    None => code(name.strip_prefix('#')?, 10)?,
                },
            };
            Some((meant, name.len() + 2))
        }
        _ => None,
    }
}
