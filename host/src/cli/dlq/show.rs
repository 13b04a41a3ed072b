//! `retake dlq show`.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;

use crate::cli::output::{Out, count, inert, inert_lines, stdout};
use crate::model::Text;
use crate::triage::{Detail, Triage};

#[derive(Args)]
pub struct Show {
    /// From `dlq list`, a log line or a Retake-Id header
    id: String,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

impl Show {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let (details, mut out) = (triage.show(&self.id).await?, stdout());
        ensure!(!details.is_empty(), "{} is not in the ledger", self.id);
        for detail in &details {
            if self.json { out.json(detail)? } else { print(&mut out, detail)? }
        }
        Ok(out.flush()?)
    }
}

fn field(out: &mut Out, name: &str, value: Option<impl Display>) -> io::Result<()> {
    let value = value.map(|value| value.to_string()).filter(|value| !value.is_empty());
    value.map_or(Ok(()), |value| writeln!(out, "{name:10} {}", inert(&value)))
}

/// Indented, so that no line of a message can pose as one of ours.
fn indented(out: &mut Out, indent: usize, text: &str) -> io::Result<()> {
    inert_lines(text).lines().try_for_each(|line| writeln!(out, "{:indent$}{line}", ""))
}

fn print(out: &mut Out, detail: &Detail) -> io::Result<()> {
    let summary = &detail.summary;
    let copy = if summary.copied == Some(true) { "copied" } else { "not yet copied" };
    field(out, "id", Some(&summary.id))?;
    field(out, "key", summary.key.as_ref())?;
    field(out, "state", Some(&summary.state))?;
    field(out, "queued", summary.queued.map(|queued| queued.as_str()))?;
    field(out, "held by", detail.held_by.as_ref())?;
    field(out, "published", detail.published_at)?;
    field(out, "failed", summary.failed_at)?;
    field(out, "due", detail.due_at)?;
    field(out, "class", summary.class.as_ref())?;
    field(out, "reason", summary.reason.as_ref())?;
    field(out, "then", summary.then.map(|then| then.as_str()))?;
    field(out, "policy", summary.policy.as_ref())?;
    field(out, "route", summary.route.as_ref().map(|route| format!("{route}, {copy}")))?;
    field(out, "attempts", Some(summary.attempts))?;
    field(out, "redrives", Some(summary.redrives).filter(|&redrives| redrives > 0))?;

    if !detail.failures.is_empty() {
        writeln!(out, "\nfailures")?;
    }
    for failure in &detail.failures {
        let line = format!("{}  attempt {}  {}", failure.at, failure.attempt, failure.error);
        writeln!(out, "  {}", inert(&line))?;
        indented(out, 4, &failure.trace)?;
    }
    if !detail.headers.is_empty() {
        writeln!(out, "\nheaders")?;
    }
    for (name, value) in &detail.headers {
        let value = value.as_ref().map_or("(null)".to_owned(), Text::to_string);
        writeln!(out, "  {}", inert(&format!("{name}: {value}")))?;
    }
    writeln!(out, "\nbody")?;
    indented(out, 2, &detail.body.as_ref().map_or("(null)".to_owned(), Text::to_string))?;
    if let Some(edited) = &detail.edited_body {
        writeln!(out, "\nedited body, which the handler gets")?;
        indented(out, 2, &edited.to_string())?;
    }

    let behind = summary.parked_behind as usize;
    if behind > 0 {
        writeln!(out, "\n{} parked behind it", count(behind, "message"))?;
        detail.behind.iter().try_for_each(|id| writeln!(out, "  {}", inert(id)))?;
    }
    if behind > detail.behind.len() {
        writeln!(out, "  and {} more", behind - detail.behind.len())?;
    }
    Ok(())
}
