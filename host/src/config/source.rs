//! `[source]` and `[routes]`: everything that is spelled differently for each broker.

use std::collections::BTreeMap;

use super::field::{Field, Result};
use super::mistake::shown_name;
use super::schema::{Spec, tables};
use super::{BrokerConfig, Config, Destination, Dialect, KafkaConfig, Route, Source, rabbitmq};
use crate::model::credential::Credential;
use crate::model::{KeySource, Ordering};

/// Kafka's limit, which is also below that of a queue's or a file's name.
const MAX_NAME: usize = 249;

/// What one `kind` adds to `[source]`.
#[derive(Clone, Copy)]
struct Kind {
    /// The field that lists the sources.
    names: &'static str,
    fields: &'static [Spec],
    read: fn(&Field<'_>) -> Result<BrokerConfig>,
}

const KAFKA: Kind = Kind {
    names: "topics",
    fields: tables::KAFKA,
    read: cfg_select! { feature = "kafka" => kafka, _ => |table| left_out(table, "kafka"), },
};
const LOCAL: Kind = Kind {
    names: "topics",
    fields: tables::LOCAL,
    read: cfg_select! { feature = "local" => local, _ => |table| left_out(table, "local"), },
};
const RABBITMQ: Kind = Kind {
    names: "queues",
    fields: tables::RABBITMQ,
    read: cfg_select! {
        feature = "rabbitmq" => rabbitmq::read,
        _ => |table| left_out(table, "rabbitmq"),
    },
};
const KINDS: &[(&str, Kind)] = &[("kafka", KAFKA), ("rabbitmq", RABBITMQ), ("local", LOCAL)];

pub(super) fn read(table: &Field<'_>) -> Result<Source> {
    let kind = kind(table)?;
    table.only(kind.fields)?;
    let broker = (kind.read)(table)?;

    let list = table.require(kind.names, &format!("{} = [\"orders\"]", kind.names))?;
    let mut names = Vec::new();
    for item in list.items() {
        let name = match broker {
            BrokerConfig::RabbitMq(_) => rabbitmq::name(&item)?,
            _ => name(&item)?,
        };
        if names.contains(&name) {
            return Err(item.refuse(format!("{name} is listed twice")));
        }
        names.push(name);
    }
    if names.is_empty() {
        return Err(list.refuse("the list is empty"));
    }

    let orderings =
        [("key", Ordering::Key), ("partition", Ordering::Partition), ("none", Ordering::None)];
    let ordering = table.optional("ordering", |field| field.choice(&orderings))?;
    let ordering = ordering.unwrap_or_default();
    let key = match &broker {
        BrokerConfig::RabbitMq(rabbit) => rabbitmq::key_source(table, rabbit, ordering)?,
        _ => table.optional("key", key)?.unwrap_or_default(),
    };
    Ok(Source { names, ordering, key, broker })
}

fn kind(table: &Field<'_>) -> Result<Kind> {
    if table.get("kind").is_none() {
        let mut known: Vec<_> = KINDS.iter().flat_map(|(_, kind)| kind.fields).copied().collect();
        known.sort_unstable_by_key(|field| field.name);
        known.dedup_by_key(|field| field.name);
        table.only(&known)?;
        if table.get("dir").is_some() {
            return Ok(LOCAL);
        }
    }
    table.require("kind", "kind = \"kafka\"")?.choice(KINDS)
}

#[cfg(not(all(feature = "kafka", feature = "rabbitmq", feature = "local")))]
fn left_out(table: &Field<'_>, feature: &str) -> Result<BrokerConfig> {
    let place = table.get("kind").unwrap_or(table.clone());
    let error = place.refuse(format!("this build of retake leaves out the {feature} broker"));
    Err(error.hint(format!("build it with the Cargo feature `{feature}`")))
}

fn local(table: &Field<'_>) -> Result<BrokerConfig> {
    Ok(BrokerConfig::Local { dir: table.require("dir", "dir = \"data\"")?.path()? })
}

#[cfg(feature = "kafka")]
fn kafka(table: &Field<'_>) -> Result<BrokerConfig> {
    use super::kafka::refuse_property;

    let list = table.require("brokers", "brokers = \"localhost:9092\"")?;
    let brokers = list.items().iter().map(Field::text).collect::<Result<Vec<_>>>()?.join(",");
    if brokers.trim().is_empty() || brokers.contains('@') {
        let error = list.refuse("expected host:port, or several with commas between");
        return Err(error.hint("credentials go in `properties`"));
    }
    let start = table.optional("start", |f| f.choice(&[("earliest", false), ("latest", true)]))?;
    let properties = table.optional("properties", |field| field.secrets(refuse_property))?;
    Ok(BrokerConfig::Kafka(KafkaConfig {
        brokers,
        start_at_latest: start.unwrap_or(false),
        properties: properties.unwrap_or_default(),
    }))
}

pub(super) fn key(table: &Field<'_>) -> Result<KeySource> {
    let hint = "write key = { header = \"customer\" } or key = { json = \"/customer/id\" }";
    table.entries().map_err(|error| error.hint(hint))?;
    table.only(tables::KEY)?;
    match (table.get("header"), table.get("json")) {
        (Some(header), None) => match header.text()? {
            name if name.is_empty() => Err(header.refuse("the name is empty")),
            name if Credential::by_name(&name) == Credential::Surely => Err(header
                .refuse(format!(
                    "`{}` names a credential, and keys are shown in logs and recordings",
                    shown_name(&name)
                ))
                .hint("order by another header, such as one that holds an id or a hash of it")),
            name => Ok(KeySource::Header(name)),
        },
        (None, Some(json)) => match json.text()? {
            pointer if pointer.starts_with('/') => Ok(KeySource::Json(pointer)),
            _ => Err(json.refuse("a JSON pointer starts with a slash").hint(hint)),
        },
        _ => Err(table.refuse("expected either `header` or `json`").hint(hint)),
    }
}

pub(super) fn routes(table: &Field<'_>, source: &Source) -> Result<BTreeMap<String, Route>> {
    let route = |(label, route): (&str, Field<'_>)| {
        legal(label).map_err(|problem| route.refuse(problem))?;
        let to = if let BrokerConfig::RabbitMq(_) = source.broker {
            rabbitmq::destination(&route)?
        } else {
            route.only(tables::TOPIC_ROUTE)?;
            Destination::Named(name(&route.require("topic", "topic = \"orders.review\"")?)?)
        };
        let handoff = route.optional("handoff", Field::flag)?.unwrap_or(false);
        let headers = route.optional("headers", |field| dialect(field, source))?;
        Ok((label.to_owned(), Route { to, handoff, headers }))
    };
    table.entries()?.into_iter().map(route).collect()
}

fn dialect(field: &Field<'_>, source: &Source) -> Result<Dialect> {
    let dialect = field.choice(&[("spring", Dialect::Spring), ("connect", Dialect::Connect)])?;
    if dialect == Dialect::Spring && matches!(source.broker, BrokerConfig::Local { .. }) {
        return Err(field.refuse("Spring's headers are binary, and a local route holds only text"));
    }
    Ok(dialect)
}

/// A name that is legal for a topic, a queue and a file alike.
pub(super) fn name(field: &Field<'_>) -> Result<String> {
    let name = field.text()?;
    legal(&name).map_err(|problem| field.refuse(problem))?;
    Ok(name)
}

fn legal(name: &str) -> std::result::Result<(), &'static str> {
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        Err("a name may hold only ASCII letters, digits, `.`, `_` and `-`")
    } else if name.len() > MAX_NAME {
        Err("a name may be at most 249 characters long")
    } else if matches!(name, "" | "." | "..") {
        Err("a name cannot be empty, `.` or `..`")
    } else {
        Ok(())
    }
}

/// Sources, ledgers and routes must be different places, or messages would go round for ever.
pub(super) fn check_apart(config: &Config, root: &Field<'_>) -> Result<()> {
    let sources = &config.source.names;
    let ledgers: Vec<_> = sources.iter().map(|source| config.ledger_name(source)).collect();
    let taken = |name: &String| match (sources.contains(name), ledgers.contains(name)) {
        (true, _) => Some(format!("{name} is a source, so its dead letters would be read again")),
        (_, true) => Some(format!("{name} is a ledger, which only retake may write")),
        _ => None,
    };
    for (label, route) in &config.routes {
        if let Some(problem) = route.to.name().and_then(taken) {
            let field = root.get("routes").and_then(|routes| routes.get(label));
            let field = field.as_ref().unwrap_or(root);
            return Err(field
                .get("topic")
                .or(field.get("queue"))
                .as_ref()
                .unwrap_or(field)
                .refuse(problem));
        }
    }

    let table = root.require("source", "[source]")?;
    let list = table.get(kind(&table)?.names).unwrap_or(table);
    for (source, ledger) in sources.iter().zip(&ledgers) {
        if ledger.len() > MAX_NAME {
            let problem = format!("the ledger's name, {ledger}, is over {MAX_NAME} characters");
            return Err(list.refuse(problem).hint("shorten `name`"));
        }
        if sources.contains(ledger) {
            return Err(list.refuse(format!("{ledger} is the ledger of {source}")));
        }
        if let Some(problem) = config.route(source, None).to.name().and_then(taken) {
            return Err(list.refuse(problem).hint("read it with a consumer of another `name`"));
        }
    }
    Ok(())
}
