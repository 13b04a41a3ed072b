//! `retake pause`, `resume`, `retry-now` and `purge`.

use std::io::Write;

use anyhow::Result;
use clap::Args;

use super::confirm::Confirm;
use super::output::{count, inert, note, stdout};
use crate::triage::{Counts, Delivery, Triage};

#[derive(Args)]
pub struct Sources {
    /// Only this topic or queue
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
}

impl Sources {
    pub async fn pause(self, triage: Triage) -> Result<()> {
        report("paused", triage.pause(self.source.as_deref()).await?)
    }

    pub async fn resume(self, triage: Triage) -> Result<()> {
        report("resumed", triage.resume(self.source.as_deref()).await?)
    }
}

#[derive(Args)]
pub struct RetryNow {
    #[command(flatten)]
    sources: Sources,
    /// Only this key
    #[arg(long)]
    key: Option<String>,
}

impl RetryNow {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let (source, key) = (self.sources.source.as_deref(), self.key.as_deref());
        let (waiting, delivery) = triage.retry_now(source, key).await?;
        report(&format!("{} due now", count(waiting, "waiting message")), delivery)
    }
}

#[derive(Args)]
pub struct Purge {
    /// The key to erase
    #[arg(long)]
    key: String,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    confirm: Confirm,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

impl Purge {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let purge = triage.plan_purge(&self.key, self.sources.source.as_deref()).await?;
        note(format_args!("key {} has {}", inert(&self.key), entries(purge.entries)));
        let mut delivery = None;
        if !self.confirm.dry_run && purge.entries.total() > 0 {
            self.confirm.ask("Erase them without handling any?")?;
            delivery = Some(triage.purge(&purge).await?);
        }
        let mut out = stdout();
        if self.json {
            let mut line = serde_json::to_value(&purge)?;
            line["delivery"] = serde_json::to_value(delivery)?;
            out.json(&line)?;
        } else {
            let done = format!("purged {}", count(purge.entries.total(), "message"));
            delivery.into_iter().try_for_each(|delivery| report(&done, delivery))?;
            writeln!(out, "Copies may remain in:")?;
            purge.copies.iter().try_for_each(|place| writeln!(out, "  {}", inert(place)))?;
        }
        Ok(out.flush()?)
    }
}

/// As "3 messages in the ledger: 1 dead, 0 waiting, 2 parked".
pub fn entries(counts: Counts) -> String {
    let Counts { dead, waiting, parked } = counts;
    let total = count(counts.total(), "message");
    format!("{total} in the ledger: {dead} dead, {waiting} waiting, {parked} parked")
}

fn report(done: &str, Delivery { applied, queued }: Delivery) -> Result<()> {
    let mut out = stdout();
    if queued == 0 {
        writeln!(out, "{done}")?;
    } else {
        let all = count(applied + queued, "partition");
        writeln!(out, "{done} once a host takes this up: it is queued for {queued} of {all}")?;
    }
    Ok(out.flush()?)
}
