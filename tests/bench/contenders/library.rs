//! retake, as a user of the library runs it.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use retake::{Config, Consumer, Error, Handler, Message};

use super::Job;
use crate::meter::Sample;
use crate::rows::{BACKOFF, Faults, Row};
use crate::tally::{Answer, Tally};

struct Counting {
    tally: Arc<Tally>,
    delay: Duration,
}

impl Handler for Counting {
    async fn handle(&self, message: Message) -> Result<(), Error> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        match self.tally.handle(message.body()) {
            Answer::Done => Ok(()),
            Answer::Transient => Err(Error::from("busy").with_status(503)),
            Answer::Poison => Err(Error::from("malformed").with_status(422)),
        }
    }
}

fn config(job: &Job, row: &Row) -> Result<Config> {
    let Job { name, address, source, .. } = job;
    let mut text = format!("name = {name:?}\n[source]\n{}\n", row.source);
    writeln!(text, "kind = \"kafka\"\nbrokers = {address:?}\ntopics = [{source:?}]")?;
    for (name, value) in &job.properties {
        writeln!(text, "properties.{name:?} = {value:?}")?;
    }
    writeln!(text, "[handler]\nconcurrency = {}\n[policy.settings]", row.concurrency)?;
    if let Faults::Messages { park } = row.faults {
        let (wait, then) = (BACKOFF.as_millis(), if park { "park" } else { "continue" });
        writeln!(text, "backoff = {{ initial = \"{wait}ms\", factor = 1, jitter = \"none\" }}")?;
        writeln!(text, "then = {then:?}")?;
    }
    Ok(Config::parse(&text, ".")?)
}

pub async fn consume(job: &Job, row: &Row) -> Result<Sample> {
    let tally = Tally::new(row);
    let consumer = Consumer::new(config(job, row)?).stop_on(Arc::clone(&tally).completion());
    let summary = consumer.run(Counting { tally: Arc::clone(&tally), delay: row.delay }).await?;
    let sample = tally.sample()?;
    let (dead, poisoned) = (summary.dead_lettered, sample.poisoned);
    ensure!(dead == poisoned, "{poisoned} messages were poison, but {dead} were dead-lettered");
    Ok(sample)
}
