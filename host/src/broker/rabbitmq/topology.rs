//! The queues that retake needs: their definitions, creation and checks.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::AMQPSoftError::{ACCESSREFUSED, NOTFOUND, PRECONDITIONFAILED};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, ExchangeKind, Queue};
use serde_json::json;

use super::connect::{Line, patiently, refusal, short};
use super::convert::to_json;
use super::{Site, sweep};
use crate::broker::{Finding, Severity};
use crate::config::{Config, Destination, RecordTo};
use crate::model::Ordering;

/// In effect none. With no limit at all, a quorum queue puts returned messages at the back.
const DELIVERY_LIMIT: i64 = 1_000_000_000;
/// Milliseconds. Records are renewed long before this.
const CONSUMER_TIMEOUT: i64 = 86_400_000;
/// Nothing consumes a recording, so its oldest lines give way before the broker's disk fills.
const RECORDING_BYTES: i64 = 256 << 20;
/// Well under the 250 ms after which a quorum queue gives up counting.
const PROMPT: Duration = Duration::from_millis(150);
/// The prompt answers in a row that show a queue to be empty and unread.
const ZEROS: u32 = 3;
pub const SINGLE: &str = "x-single-active-consumer";

fn of_type(kind: &str) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
    arguments
}

pub fn route_arguments() -> FieldTable {
    let mut arguments = of_type("quorum");
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(DELIVERY_LIMIT));
    arguments
}

fn is_recording(config: &Config, queue: &str) -> bool {
    let to = config.record.as_ref().map(|record| &record.to);
    matches!(to, Some(RecordTo::Broker(Destination::Named(name))) if name == queue)
}

/// For a route's queue, or the recording's.
pub fn arguments_of(config: &Config, queue: &str) -> FieldTable {
    let mut arguments = route_arguments();
    if is_recording(config, queue) {
        arguments.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(RECORDING_BYTES));
        arguments.insert("x-overflow".into(), AMQPValue::LongString("drop-head".into()));
    }
    arguments
}

fn ledger_arguments() -> FieldTable {
    let mut arguments = route_arguments();
    arguments.insert(SINGLE.into(), AMQPValue::Boolean(true));
    arguments.insert("x-consumer-timeout".into(), AMQPValue::LongLongInt(CONSUMER_TIMEOUT));
    // A length limit from a policy then refuses new records, and does not drop old ones.
    arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    arguments
}

/// The queue's counts. If it is missing, the broker closes the channel.
pub async fn look(channel: &Channel, queue: &str) -> lapin::Result<Queue> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    channel.queue_declare(ShortString::truncated(queue), passive, FieldTable::default()).await
}

/// A quorum queue that is too busy to count says that it has no messages and no consumers, so that
/// answer must come promptly and repeatedly. One that is electing a leader gives it even so.
pub async fn count(channel: &Channel, queue: &str) -> lapin::Result<Queue> {
    let (mut zeros, mut round_trip) = (0, Duration::MAX);
    loop {
        let asked = Instant::now();
        let counts = look(channel, queue).await?;
        let mut took = asked.elapsed();
        if counts.message_count() > 0 || counts.consumer_count() > 0 {
            return Ok(counts);
        }
        if took >= PROMPT {
            // A distant broker is never prompt, so time a call that involves no queue.
            let asked = Instant::now();
            channel.basic_qos(0, Default::default()).await?;
            round_trip = round_trip.min(asked.elapsed());
            took = took.saturating_sub(round_trip);
        }
        zeros = if took < PROMPT { zeros + 1 } else { 0 };
        if zeros == ZEROS {
            return Ok(counts);
        }
        tokio::time::sleep(PROMPT / 2).await;
    }
}

/// An existing queue's delivery limit, if declaring the queue reveals it. Policies do not show.
pub async fn delivery_limit(site: &Site, line: &Line, queue: &str) -> Option<u64> {
    let Err(error) = declare(line, queue, arguments_of(&site.config, queue)).await else {
        return Some(u64::MAX);
    };
    // The broker names the first argument that differs, and its value.
    let why = refusal(&error, PRECONDITIONFAILED)?;
    if why.contains("arg 'x-queue-type'") {
        return Some(u64::MAX);
    }
    let (_, current) = why.split_once("arg 'x-delivery-limit'")?.1.rsplit_once("current is")?;
    let limit: i64 = current.split('\'').nth(1)?.parse().ok()?;
    Some(limit.try_into().unwrap_or(u64::MAX))
}

/// The queue's counts, if it exists.
pub async fn inspect(line: &Line, queue: &str) -> lapin::Result<Option<Queue>> {
    present(look(&line.channel().await?, queue).await)
}

/// The broker has one code for what does not exist and for a queue whose node or process is down.
pub fn present<T>(result: lapin::Result<T>) -> lapin::Result<Option<T>> {
    let is_missing = |why: &str| why.starts_with("NOT_FOUND - no ");
    match result {
        Err(error) if refusal(&error, NOTFOUND).is_some_and(is_missing) => Ok(None),
        other => other.map(Some),
    }
}

/// Creates a durable queue. For one that exists, this is the only way to check its arguments.
pub async fn declare(line: &Line, queue: &str, arguments: FieldTable) -> lapin::Result<Queue> {
    let (queue, durable) = (ShortString::truncated(queue), QueueDeclareOptions::durable());
    line.channel().await?.queue_declare(queue, durable, arguments).await
}

/// Says whether it was missing. A queue that exists needs no permission to configure it.
pub async fn create_if_missing(line: &Line, queue: &str, arguments: FieldTable) -> Result<bool> {
    let missing = inspect(line, queue).await?.is_none();
    if missing {
        declare(line, queue, arguments).await.with_context(|| format!("cannot create {queue}"))?;
    }
    Ok(missing)
}

pub async fn ensure_ledger(line: &Line, ledger: &str) -> Result<()> {
    create_if_missing(line, ledger, ledger_arguments()).await.map(drop)
}

pub async fn prepare(site: &Site, create: bool) -> Result<Vec<Finding>> {
    let config = &site.config;
    let mut line = site.dialer.dial("checking").await?;
    let mut findings = Vec::new();
    for source in &config.source.names {
        let ledger = config.ledger_name(source);
        let (found, exists) = patiently(check_source(site, &line, source, &ledger)).await?;
        findings.push(found);
        let wanted = Wanted {
            role: "ledger",
            queue: &ledger,
            arguments: ledger_arguments(),
            if_different: Some((Severity::Error, "it would not keep entries safe")),
            if_refused: Severity::Error,
        };
        // A misspelt source should leave nothing behind.
        findings.push(patiently(wanted.check(&line, create && exists)).await?);
    }
    let create = create && findings.iter().all(|finding| finding.severity < Severity::Error);
    for to in config.destinations() {
        findings.push(match &to {
            Destination::Named(queue) => {
                let stays = (Severity::Warning, "copies of resolved dead letters will stay in it");
                let is_swept = sweep::is_swept(config, &to) && !is_recording(config, queue);
                let wanted = Wanted {
                    role: "dead-letter queue",
                    queue,
                    arguments: arguments_of(config, queue),
                    if_different: is_swept.then_some(stays),
                    if_refused: Severity::Warning,
                };
                patiently(wanted.check(&line, create)).await?
            }
            Destination::Exchange { exchange, .. } => {
                patiently(check_exchange(&line, exchange)).await?
            }
        });
    }
    line.close().await;
    Ok(findings)
}

/// The finding, and whether the queue can be a source.
async fn check_source(
    site: &Site,
    line: &Line,
    queue: &str,
    ledger: &str,
) -> Result<(Finding, bool)> {
    let ordered = site.config.source.ordering != Ordering::None;
    let wanted = || {
        let mut arguments = of_type("quorum");
        if ordered {
            arguments.insert(SINGLE.into(), AMQPValue::Boolean(true));
        }
        definition(queue, arguments)
    };
    let Some(counts) = inspect(line, queue).await? else {
        let finding = Finding::new(Severity::Error, format!("the queue {queue} does not exist"));
        return Ok((finding.defined_by(wanted()), false));
    };
    let ledger = inspect(line, ledger).await?;
    // The test leaves an error in the broker's log, so it is made only before the first start.
    let kind = if ledger.is_none() { kind_of(line, queue).await } else { None };
    if kind == Some(Kind::Stream) {
        let text = format!("{queue} is a stream: use a classic or quorum queue");
        return Ok((Finding::new(Severity::Error, text), false));
    }
    let hosts = ledger.map_or(0, |ledger| ledger.consumer_count());
    let contested = counts.consumer_count() > 0 && hosts == 0;
    let finding = if contested && ordered {
        let text = format!("the queue {queue} has another consumer: retake waits until it goes");
        Finding::new(Severity::Warning, text)
    } else if kind == Some(Kind::SharedQuorum) && ordered && site.rabbit.urls.len() > 1 {
        let text = format!(
            "the queue {queue} lacks {SINGLE}: if the node that it is read through dies, it waits \
             for that node"
        );
        Finding::new(Severity::Warning, text).defined_by(wanted())
    } else {
        let ready = counts.message_count();
        Finding::new(Severity::Ok, format!("the queue {queue} has {ready} messages ready"))
    };
    Ok((finding, true))
}

#[derive(PartialEq, Eq)]
enum Kind {
    Stream,
    /// A quorum queue that serves all its consumers at once.
    SharedQuorum,
}

/// Only a stream accepts a stream's definition, or differs from it in a stream's own arguments.
/// The broker names the first difference, and it compares the type after `SINGLE`.
async fn kind_of(line: &Line, queue: &str) -> Option<Kind> {
    let Err(error) = declare(line, queue, of_type("stream")).await else {
        return Some(Kind::Stream);
    };
    let why = refusal(&error, PRECONDITIONFAILED)?;
    if why.contains("arg 'x-max-age") || why.contains("arg 'x-stream-") {
        return Some(Kind::Stream);
    }
    let (_, current) = why.split_once("arg 'x-queue-type'")?.1.rsplit_once("current is")?;
    current.contains("quorum").then_some(Kind::SharedQuorum)
}

async fn check_exchange(line: &Line, exchange: &str) -> Result<Finding> {
    let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
    let (channel, name) = (line.channel().await?, short(exchange)?);
    let found = channel.exchange_declare(name, ExchangeKind::Direct, passive, Default::default());
    Ok(match present(found.await)? {
        Some(()) => Finding::new(Severity::Ok, format!("the exchange {exchange} exists")),
        None => Finding::new(
            Severity::Warning,
            format!("the exchange {exchange} does not exist: its dead letters wait in the ledger"),
        ),
    })
}

/// A queue that retake creates.
struct Wanted<'a> {
    role: &'static str,
    queue: &'a str,
    arguments: FieldTable,
    /// What follows if it has other arguments, where they matter.
    if_different: Option<(Severity, &'static str)>,
    /// If it is missing and cannot be created.
    if_refused: Severity,
}

impl Wanted<'_> {
    async fn check(self, line: &Line, create: bool) -> Result<Finding> {
        let Self { role, queue, arguments, if_different, if_refused } = self;
        let say = |severity, state: &str| {
            let finding = Finding::new(severity, format!("the {role} {queue} {state}"));
            match severity {
                Severity::Ok => finding,
                _ => finding.defined_by(definition(queue, arguments.clone())),
            }
        };
        let exists = inspect(line, queue).await?.is_some();
        let difference = match (exists, if_different) {
            (false, _) if !create => return Ok(say(Severity::Missing, "does not exist yet")),
            (true, None) => return Ok(say(Severity::Ok, "exists")),
            (_, difference) => difference.unwrap_or((if_refused, "it cannot be used")),
        };
        let Err(error) = declare(line, queue, arguments.clone()).await else {
            return Ok(say(Severity::Ok, if exists { "exists" } else { "has been created" }));
        };
        Ok(match (refusal(&error, PRECONDITIONFAILED), refusal(&error, ACCESSREFUSED)) {
            (Some(why), _) => {
                say(difference.0, &format!("is defined otherwise, so {}: {why}", difference.1))
            }
            (_, Some(_)) if exists => {
                say(Severity::Warning, "exists, but this user may not check its arguments")
            }
            (_, Some(why)) => say(if_refused, &format!("cannot be created: {why}")),
            _ => return Err(error).with_context(|| format!("cannot declare {queue}")),
        })
    }
}

/// An item for the `queues` list of a definitions file, short of its `vhost`.
fn definition(queue: &str, arguments: FieldTable) -> String {
    let arguments = to_json(&AMQPValue::FieldTable(arguments));
    json!({ "name": queue, "durable": true, "auto_delete": false, "arguments": arguments })
        .to_string()
}
