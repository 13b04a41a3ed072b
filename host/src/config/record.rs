//! `[record]`: where failures are written down, and how much of them.

use std::path::PathBuf;

use super::field::{Field, Result};
use super::schema::tables;
use super::units::parse_size;
use super::{BrokerConfig, Config, Destination, Secret, rabbitmq, source};

const MAX_SIZE: usize = 64 << 20;
const KEEP: usize = 3;

#[derive(Debug, Clone, PartialEq)]
pub struct RecordConfig {
    pub to: RecordTo,
    pub bodies: bool,
    /// `Some` if keys are hashed; it may be empty.
    pub key_salt: Option<Secret>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RecordTo {
    /// Renamed before it would pass `max_size`; `keep` older files stay.
    File {
        path: PathBuf,
        max_size: u64,
        keep: usize,
    },
    Stdout,
    Broker(Destination),
}

/// `config` has all but its `record`.
pub(super) fn read(table: &Field<'_>, config: &Config) -> Result<RecordConfig> {
    let is_rabbit = matches!(config.source.broker, BrokerConfig::RabbitMq(_));
    let place = if is_rabbit { "queue" } else { "topic" };
    table.only(if is_rabbit { tables::QUEUE_RECORD } else { tables::TOPIC_RECORD })?;
    let to = match (table.get("path"), table.get(place)) {
        (Some(path), None) if path.text()? == "-" => RecordTo::Stdout,
        (Some(path), None) => file(table, &path, config)?,
        (None, Some(field)) => {
            let name = if is_rabbit { rabbitmq::name(&field)? } else { source::name(&field)? };
            if names_in_use(config).contains(&name) {
                return Err(field.refuse(format!("{name} is a source, a ledger or a route")));
            }
            RecordTo::Broker(Destination::Named(name))
        }
        _ => {
            let error = table.refuse(format!("expected either `path` or `{place}`"));
            return Err(error.hint("write path = \"failures.jsonl\", or path = \"-\" for stdout"));
        }
    };
    if let Some(limit) = table.get("max_size").or(table.get("keep"))
        && !matches!(to, RecordTo::File { .. })
    {
        return Err(limit.refuse("it applies only to a file"));
    }

    let salt = table.optional("key_salt", |field| Ok(Secret::from(&*field.text()?)))?;
    let hashed = table.optional("hash_keys", Field::flag)?.unwrap_or(salt.is_some());
    Ok(RecordConfig {
        to,
        bodies: table.optional("bodies", Field::flag)?.unwrap_or(false),
        key_salt: hashed.then(|| salt.unwrap_or("".into())),
    })
}

fn file(table: &Field<'_>, field: &Field<'_>, config: &Config) -> Result<RecordTo> {
    let path = field.path()?;
    // Rotation would end by deleting it.
    let is_ours = |name: &String| match &config.source.broker {
        BrokerConfig::Local { dir } => {
            let theirs = std::path::absolute(dir.join(format!("{name}.jsonl")));
            theirs.ok() == std::path::absolute(&path).ok()
        }
        _ => false,
    };
    if names_in_use(config).iter().any(is_ours) {
        return Err(field.refuse("that file is a source or a route"));
    }
    let size = |text: &str| {
        Some(parse_size(text)?).filter(|&size| size >= 1000).ok_or("expected at least 1kB")
    };
    Ok(RecordTo::File {
        path,
        max_size: table.optional("max_size", |it| it.parsed(size))?.unwrap_or(MAX_SIZE) as u64,
        keep: table.optional("keep", |it| it.number(0..=1_000))?.unwrap_or(KEEP),
    })
}

fn names_in_use(config: &Config) -> Vec<String> {
    let sources = config.source.names.iter();
    let ledgers = sources.clone().map(|source| config.ledger_name(source));
    let routes = config.destinations().into_iter().filter_map(|to| to.name().cloned());
    sources.cloned().chain(ledgers).chain(routes).collect()
}
