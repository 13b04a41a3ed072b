//! The embedded broker: a topic is a JSON Lines file, and its ledger a SQLite database beside it.

mod damage;
mod line;
mod owner;
mod route;
mod salvage;
mod store;
#[cfg(test)]
mod tests;
mod topic;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

pub use self::line::write as write_line;

use self::store::Store;
use self::topic::{Mark, Stop, Topic};
use super::{Broker, Finding, Letter, Link, Pace, Severity};
use crate::config::{BrokerConfig, Config, Destination};
use crate::ledger::Record;
use crate::model::{Message, Partition};

pub struct Local {
    dir: PathBuf,
    sources: Vec<Files>,
    routes: Vec<PathBuf>,
}

/// Where one topic and this consumer's state for it are kept.
#[derive(Clone)]
struct Files {
    partition: Arc<Partition>,
    topic: PathBuf,
    ledger: PathBuf,
    /// Whoever holds a lock on this file owns the topic.
    lock: PathBuf,
}

impl Local {
    /// Touches no file.
    pub fn open(config: &Config) -> Result<Self> {
        let BrokerConfig::Local { dir } = &config.source.broker else {
            bail!("the source is not a local one");
        };
        let files = |source: &String| {
            let ledger = config.ledger_name(source);
            Ok(Files {
                partition: Partition::new(source, 0),
                topic: file_in(dir, source, "jsonl")?,
                ledger: file_in(dir, &ledger, "db")?,
                lock: file_in(dir, &ledger, "lock")?,
            })
        };
        let routes = config.destinations().into_iter().map(|to| route_file(dir, &to));
        Ok(Self {
            dir: dir.clone(),
            sources: config.source.names.iter().map(files).collect::<Result<_>>()?,
            routes: routes.collect::<Result<_>>()?,
        })
    }

    fn files(&self, partition: &Partition) -> Result<&Files> {
        let found = self.sources.iter().find(|files| *files.partition == *partition);
        found.with_context(|| format!("{partition} is not one of the configured topics"))
    }
}

impl Broker for Local {
    fn pace(&self) -> Pace {
        Pace {
            checkpoint_every: 100,
            checkpoint_after: 20_000,
            hold_limit: None,
            ledger_capacity: usize::MAX,
        }
    }

    fn prepare(&self, create: bool) -> BoxFuture<'_, Result<Vec<Finding>>> {
        let (dir, sources, routes) = (self.dir.clone(), self.sources.clone(), self.routes.clone());
        let check = move || {
            if create {
                create_dir(&dir)?;
            }
            let sources = sources.iter().flat_map(|files| check_source(files, create));
            Ok(sources.chain(routes.iter().map(|path| route::check(path))).collect())
        };
        Box::pin(async { blocking(check).await })
    }

    fn consume(&self, link: Link) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            create_dir(&self.dir)?;
            owner::consume(&self.sources, link).await
        })
    }

    fn publish<'a>(
        &'a self,
        to: &'a Destination,
        letters: &'a [Letter],
    ) -> BoxFuture<'a, Vec<Result<()>>> {
        Box::pin(async move {
            let mut text = Vec::new();
            let encoded: Vec<_> =
                letters.iter().map(|letter| line::write(letter, &mut text)).collect();
            let path = route_file(&self.dir, to);
            let written = blocking(move || route::append(&path?, &text)).await;
            let written = || written.as_ref().copied().map_err(|error| anyhow!("{error:#}"));
            encoded.into_iter().map(|result| result.and_then(|()| written())).collect()
        })
    }

    fn partitions(&self) -> BoxFuture<'_, Result<Vec<Arc<Partition>>>> {
        let partitions = self.sources.iter().map(|files| Arc::clone(&files.partition));
        Box::pin(async { Ok(partitions.collect()) })
    }

    fn backlog<'a>(
        &'a self,
        partitions: &'a [Arc<Partition>],
    ) -> BoxFuture<'a, Result<Vec<Option<u64>>>> {
        Box::pin(async move {
            let files = partitions.iter().map(|partition| self.files(partition).cloned());
            let files = files.collect::<Result<Vec<_>>>()?;
            blocking(move || files.iter().map(count_unread).collect()).await
        })
    }

    fn read_ledgers<'a>(
        &'a self,
        partitions: &'a [Arc<Partition>],
        visit: &'a mut (dyn FnMut(&Arc<Partition>, Record) -> Result<()> + Send),
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            for partition in partitions {
                let path = self.files(partition)?.ledger.clone();
                let (pages, mut read) = mpsc::channel(2);
                let scan = blocking(move || match Store::existing(&path)? {
                    Some(mut store) => store.scan(|page| pages.blocking_send(page).is_ok()),
                    None => Ok(()),
                });
                while let Some(page) = read.recv().await {
                    page.into_iter().try_for_each(|record| visit(partition, record))?;
                }
                scan.await?;
            }
            Ok(())
        })
    }

    fn browse<'a>(
        &'a self,
        name: &'a str,
        visit: &'a mut (dyn FnMut(Message) -> Result<()> + Send),
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (partition, topic) = (Partition::new(name, 0), file_in(&self.dir, name, "jsonl")?);
            ensure!(topic.exists(), "{} does not exist", topic.display());
            let files = Files { partition, topic, ledger: PathBuf::new(), lock: PathBuf::new() };
            let mut topic = Topic::new(&files, Mark::default());
            loop {
                let batch;
                (batch, topic) = blocking(move || Ok((topic.read(), topic))).await?;
                for message in batch.messages {
                    // Nothing is consumed here, so the file can be mended and read again.
                    match batch.flaws.first() {
                        Some((offset, reason)) if *offset == message.offset() => bail!("{reason}"),
                        _ => visit(message)?,
                    }
                }
                match batch.stop {
                    None => {}
                    Some(Stop::End) => return Ok(()),
                    Some(Stop::Stuck(reason)) => bail!(reason),
                    Some(Stop::Unfinished(reason)) => {
                        tracing::warn!("{reason}");
                        return Ok(());
                    }
                }
            }
        })
    }

    fn append<'a>(
        &'a self,
        partition: &'a Partition,
        records: Vec<Record>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (dir, path) = (self.dir.clone(), self.files(partition)?.ledger.clone());
            blocking(move || {
                create_dir(&dir)?;
                Store::open(&path)?.save(&records, None)
            })
            .await
        })
    }
}

/// The findings for one topic and its ledger.
fn check_source(files: &Files, create: bool) -> [Finding; 2] {
    let store =
        if create { Store::open(&files.ledger).map(Some) } else { Store::existing(&files.ledger) };
    let mark = store.and_then(|store| store.map(|store| store.mark()).transpose());
    let ledger = match &mark {
        Ok(Some(_)) => Finding::new(Severity::Ok, format!("ledger {}", files.ledger.display())),
        Ok(None) => Finding::new(Severity::Missing, format!("ledger {}", files.ledger.display())),
        Err(error) => Finding::new(Severity::Error, format!("{error:#}")),
    };
    let name = files.topic.display();
    let topic = if !files.topic.exists() {
        let text = format!("topic {name} does not exist: it is read as soon as it does");
        Finding::new(Severity::Warning, text)
    } else if create {
        // A run reports a bad line when it gets there.
        Finding::new(Severity::Ok, format!("topic {name}"))
    } else {
        check_lines(files, mark.ok().flatten().unwrap_or_default())
    };
    [topic, ledger]
}

/// Unknown if the file cannot be read to its end.
fn count_unread(files: &Files) -> Result<Option<u64>> {
    let from = Store::existing(&files.ledger)?.map(|store| store.mark()).transpose()?;
    let Unread { stop, messages, .. } = read_to_end(files, from.unwrap_or_default());
    Ok((!matches!(stop, Some(Stop::Stuck(_)))).then_some(messages))
}

#[derive(Default)]
struct Unread {
    stop: Option<Stop>,
    messages: u64,
    undecodable: usize,
    first_flaw: Option<String>,
}

fn read_to_end(files: &Files, from: Mark) -> Unread {
    let (mut topic, mut unread) = (Topic::new(files, from), Unread::default());
    while unread.stop.is_none() {
        let batch = topic.read();
        unread.stop = batch.stop;
        unread.messages += batch.messages.len() as u64;
        unread.undecodable += batch.flaws.len();
        let flaw = batch.flaws.into_iter().next().map(|(_, reason)| reason);
        unread.first_flaw = unread.first_flaw.or(flaw);
    }
    unread
}

fn check_lines(files: &Files, from: Mark) -> Finding {
    let Unread { stop, messages, undecodable, first_flaw } = read_to_end(files, from);
    match (stop, first_flaw) {
        (Some(Stop::Stuck(reason)), _) => Finding::new(Severity::Error, reason),
        (_, Some(reason)) => {
            let text = format!("{reason} ({undecodable} of {messages} unread cannot be decoded)");
            Finding::new(Severity::Warning, text)
        }
        (Some(Stop::Unfinished(reason)), None) => Finding::new(Severity::Warning, reason),
        (Some(Stop::End) | None, None) => {
            let name = files.topic.display();
            Finding::new(Severity::Ok, format!("topic {name}: {messages} unread"))
        }
    }
}

fn route_file(dir: &Path, to: &Destination) -> Result<PathBuf> {
    file_in(dir, to.name().context("a local route is a file, not an exchange")?, "jsonl")
}

fn file_in(dir: &Path, name: &str, extension: &str) -> Result<PathBuf> {
    ensure!(
        !name.is_empty() && !name.contains(['/', '\\', '\0']),
        "{name:?} cannot name a local topic: it must be a file's name, without a folder"
    );
    Ok(dir.join(format!("{name}.{extension}")))
}

fn create_dir(dir: &Path) -> Result<()> {
    std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))
}

/// Starts `work` at once, on a thread that may block.
fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await? }
}
