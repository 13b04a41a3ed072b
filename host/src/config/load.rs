//! From a document to a [`Config`]: the top level, and the tables that every broker shares.

use std::path::Path;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};

use super::document::{Document, Environment};
use super::field::{Field, Result};
use super::schema::tables;
use super::units::{parse_rate, parse_size};
use super::{
    Config, ConfigError, HandlerConfig, HttpConfig, LedgerConfig, PolicyConfig, Secret, operations,
    record, source,
};

const DAY: Duration = Duration::from_secs(86_400);

pub(super) fn process_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl Config {
    /// Reads a config file. Its relative paths start at its own folder.
    pub fn load(path: impl AsRef<Path>) -> std::result::Result<Self, ConfigError> {
        let config = Self::read(Document::read(path.as_ref())?, &process_environment)?;
        Ok(Self { path: Some(path.as_ref().to_owned()), ..config })
    }

    /// Reads a config's text. Its relative paths start at `base_dir`.
    pub fn parse(text: &str, base_dir: impl AsRef<Path>) -> std::result::Result<Self, ConfigError> {
        let document = Document::new("config".to_owned(), base_dir.as_ref(), text.as_bytes())?;
        Self::read(document, &process_environment)
    }

    pub(super) fn read(document: Document, environment: Environment<'_>) -> Result<Self> {
        document.with_root(environment, |root| {
            root.only(tables::TOP)?;
            let name =
                source::name(&root.require("name", "name = \"billing\" as the first line")?)?;
            let source = source::read(&root.require("source", "a [source] table")?)?;
            let config = Self {
                path: None,
                name,
                handler: root.optional("handler", handler)?.unwrap_or_default(),
                policy: root.optional("policy", policy)?.unwrap_or_default(),
                routes: root
                    .optional("routes", |table| source::routes(table, &source))?
                    .unwrap_or_default(),
                source,
                ledger: root.optional("ledger", ledger)?.unwrap_or_default(),
                admin: root.optional("admin", operations::admin)?,
                webhook: root.optional("webhook", operations::webhook)?,
                record: None,
                document: document.clone(),
            };
            source::check_apart(&config, &root)?;
            let record = root.optional("record", |table| record::read(table, &config))?;
            Ok(Self { record, ..config })
        })
    }
}

impl PolicyConfig {
    /// Reads only `[policy]` of a config file, so the broker's variables need not be set. The
    /// document can place a mistake in the settings.
    pub fn load(path: &Path) -> std::result::Result<(Self, Document), ConfigError> {
        let document = Document::read(path)?;
        let policy = document.with_root(&process_environment, |root| {
            root.only(tables::TOP)?;
            root.optional("policy", policy)
        })?;
        Ok((policy.unwrap_or_default(), document))
    }
}

fn handler(table: &Field<'_>) -> Result<HandlerConfig> {
    table.only(tables::HANDLER)?;
    let default = HandlerConfig::default();
    let timeout = table.optional("timeout", |f| f.duration(Duration::from_millis(1)..=DAY))?;
    let drain_timeout = table.optional("drain_timeout", |f| f.duration(Duration::ZERO..=DAY))?;
    let concurrency = table.optional("concurrency", |field| field.number(1..=100_000))?;
    let uses_http = ["url", "headers", "ca"].iter().any(|name| table.get(name).is_some());
    let timeout = timeout.unwrap_or(default.timeout);
    Ok(HandlerConfig {
        http: uses_http.then(|| http(table)).transpose()?,
        timeout,
        concurrency: concurrency.unwrap_or(default.concurrency),
        rate: table.optional("rate", |field| field.parsed(parse_rate))?,
        drain_timeout: drain_timeout.unwrap_or(HandlerConfig::outlasting(timeout)),
    })
}

pub(super) fn http(table: &Field<'_>) -> Result<HttpConfig> {
    let headers = table.optional("headers", |field| field.secrets(refuse_header))?;
    let sent = ["url", "headers"].into_iter().filter_map(|name| table.get(name));
    Ok(HttpConfig {
        url: url(&table.require("url", "url = \"http://localhost:8080/orders\"")?)?,
        headers: headers.unwrap_or_default(),
        ca: table.optional("ca", Field::path)?,
        variables: sent.flat_map(|field| field.variables()).collect(),
    })
}

/// A URL of any scheme. A `/`, `?` or `#` in its password would end the address early, and
/// `user:123/rest@host` would then name the host `user`, with the password for port and path.
pub(super) fn url_text(field: &Field<'_>) -> Result<String> {
    let text = field.text()?;
    let rest = text.split_once("://").map_or("", |(_, rest)| rest);
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let Some((before, _)) = target.split_once('@') else { return Ok(text) };
    let host = authority.rsplit('@').next().and_then(|it| it.split(':').next()).unwrap_or_default();
    // No user has such a name, though `first.last` may be one.
    let is_host = host == "localhost" || host.starts_with('[') || host.matches('.').count() > 1;
    let in_parameter = before.split_once('?').is_some_and(|(_, query)| query.contains('='));
    if is_host || in_parameter || !authority.contains(':') {
        return Ok(text);
    }
    let error = field.refuse("an @ follows the address, so a password may have been cut short");
    Err(error.hint("percent-encode any / ? # or @ in the password, and write a path's @ as %40"))
}

pub(super) fn url(field: &Field<'_>) -> Result<Secret> {
    let text = url_text(field)?;
    let usable = text.trim().parse::<Uri>().is_ok_and(|url| {
        let address = url.authority().and_then(|all| all.as_str().rsplit('@').next());
        let host = url.host().unwrap_or_default();
        // A port that does not parse would otherwise be taken for the default one.
        matches!(url.scheme_str(), Some("http" | "https"))
            && !host.is_empty()
            && (address == Some(host) || url.port_u16().is_some())
    });
    if usable {
        return Ok(text.trim().into());
    }
    let error = field.refuse("expected a URL such as http://localhost:8080/orders");
    Err(error.hint("start with http:// or https://, and percent-encode spaces and passwords"))
}

fn refuse_header(name: &str, value: &str) -> Option<&'static str> {
    let framing = ["content-length", "transfer-encoding", "connection", "upgrade", "expect"];
    match HeaderName::try_from(name) {
        Err(_) => Some("not a legal HTTP header name"),
        Ok(name) if framing.contains(&name.as_str()) || name.as_str().starts_with("retake-") => {
            Some("retake controls this header")
        }
        // A secret that was read from a file often ends in a newline, which is trimmed.
        Ok(_) => HeaderValue::try_from(value.trim())
            .is_err()
            .then_some("a header's value cannot hold a line break or a control character"),
    }
}

fn policy(table: &Field<'_>) -> Result<PolicyConfig> {
    table.only(tables::POLICY)?;
    let default = PolicyConfig::default();
    let settings = |name| table.optional(name, |field| field.entries().and_then(|_| field.json()));
    Ok(PolicyConfig {
        module: table.optional("module", module)?.unwrap_or(default.module),
        settings: settings("settings")?.unwrap_or(default.settings),
        shadow: table.optional("shadow", module)?,
        shadow_settings: settings("shadow_settings")?,
        cases: table.optional("cases", Field::path)?,
    })
}

/// A shipped policy's name as it is, or a path from the config's folder.
fn module(field: &Field<'_>) -> Result<String> {
    let (text, path) = (field.text()?, field.path()?);
    Ok(if text.contains(['/', '\\', '.']) { path.display().to_string() } else { text })
}

fn ledger(table: &Field<'_>) -> Result<LedgerConfig> {
    table.only(tables::LEDGER)?;
    let default = LedgerConfig::default();
    let max_entries = table.optional("max_entries", |field| field.number(1..=1_000_000_000))?;
    Ok(LedgerConfig {
        max_entries: max_entries.unwrap_or(default.max_entries),
        memory: table.optional("memory", |f| f.parsed(parse_size))?.unwrap_or(default.memory),
        cache_dir: table.optional("cache_dir", Field::path)?.unwrap_or(default.cache_dir),
    })
}
