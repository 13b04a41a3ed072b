//! `retake dlq export`.

use std::io::Write;

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use super::filters::Filters;
use crate::cli::output::{Out, count, note, stdout};
use crate::cli::progress::bar;
use crate::recording::{Line, Scrub};
use crate::triage::{Filter, Found, Triage};

#[derive(Args)]
pub struct Export {
    /// Read this topic or queue instead of the ledger, and leave its messages there
    #[arg(long, value_name = "TOPIC_OR_QUEUE")]
    from: Option<String>,
    /// Include the bodies
    #[arg(long)]
    bodies: bool,
    /// The output is JSON Lines with or without this
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

/// Ends a read at its `--limit`.
#[derive(Debug, thiserror::Error)]
#[error("the limit is reached")]
struct Enough;

impl Export {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let (filter, mut out) = (self.filters.into_filter()?, stdout());
        let exported = match &self.from {
            Some(from) => from_destination(&triage, from, &filter, self.bodies, &mut out).await?,
            None => from_ledger(&triage, &filter, self.bodies, &mut out).await?,
        };
        out.flush()?;
        note(format!("exported {}", count(exported, "line")));
        Ok(())
    }
}

async fn from_ledger(
    triage: &Triage,
    filter: &Filter,
    bodies: bool,
    out: &mut Out,
) -> Result<usize> {
    let (scrub, mut exported) = (Scrub::new(triage.secrets(), None), 0);
    for entry in triage.export(filter).await? {
        if let Some(mut line) = Line::of_entry(&entry?, bodies) {
            scrub.apply(&mut line);
            out.json(&line)?;
            exported += 1;
        }
    }
    Ok(exported)
}

async fn from_destination(
    triage: &Triage,
    from: &str,
    filter: &Filter,
    bodies: bool,
    out: &mut Out,
) -> Result<usize> {
    let (scrub, bar) = (Scrub::new(triage.secrets(), None), bar(None, "{pos} read"));
    let (mut exported, mut unexplained) = (0, 0);
    let read = triage.browse(from, filter, |found| {
        ensure!(filter.limit.is_none_or(|limit| exported < limit), Enough);
        match found {
            Found::Line(text) => {
                let line = Line::parse(&String::from_utf8_lossy(text));
                out.json(&line.map_err(|why| anyhow!("line {} of {from}: {why}", exported + 1))?)?;
            }
            Found::Letter(letter, report) => {
                let mut line = report.line(letter, bodies);
                scrub.apply(&mut line);
                out.json(&line)?;
                unexplained += usize::from(report.system.is_none());
            }
        }
        exported += 1;
        bar.inc(1);
        Ok(())
    });
    read.await.or_else(|error| error.downcast::<Enough>().map(drop))?;
    drop(bar);
    if unexplained > 0 {
        let letters = count(unexplained, "letter");
        note(format!(
            "warning: {letters} had no failure headers that retake knows, and so no error text"
        ));
    }
    Ok(exported)
}
