//! `retake dlq import`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::filters::Filters;
use crate::cli::confirm::Confirm;
use crate::cli::output::{count, inert, note, stdout};
use crate::cli::progress::bar;
use crate::triage::{self, Triage};

#[derive(Args)]
pub struct Import {
    /// The topic or queue that holds them. They stay there too
    #[arg(long, value_name = "TOPIC_OR_QUEUE")]
    from: String,
    /// Adopt all of them for this source, whichever one their headers name
    #[arg(long, value_name = "SOURCE")]
    into: Option<String>,
    /// Also adopt the letters that failed in this consumer group; may be repeated
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// Also adopt letters that have been redriven or discarded. The handler may see them twice
    #[arg(long)]
    again: bool,
    /// Print the counts as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    filters: Filters,
}

impl Import {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let filter = self.filters.into_filter()?;
        let into = self.into.as_deref();
        let plan = triage.plan_import(&self.from, into, &self.group, self.again, &filter).await?;
        describe(&plan, &self.from);
        let (letters, running, dry_run) = (plan.letters, plan.running, self.confirm.dry_run);
        let counts = json!({
            "imported": letters, "known": plan.known, "resolved": plan.resolved,
            "remaining": plan.remaining, "other_sources": plan.strangers,
            "other_groups": plan.other_groups, "dry_run": dry_run,
        });
        if letters > 0 && !dry_run {
            self.confirm.ask(&format!("Import {}?", count(letters, "dead letter")))?;
            let bar = bar(Some(letters as u64), "{pos} of {len}");
            triage.import(plan, |sent| bar.inc(sent as u64)).await?;
        }

        let (mut out, letters) = (stdout(), count(letters, "dead letter"));
        match (self.json, dry_run, running) {
            (true, ..) => out.json(&counts)?,
            (_, true, _) => writeln!(out, "would import {letters}")?,
            (.., true) => writeln!(out, "imported {letters}")?,
            _ => {
                writeln!(out, "imported {letters}; they are listed once `retake run` has started")?
            }
        }
        Ok(out.flush()?)
    }
}

fn describe(plan: &triage::Import, from: &str) {
    if plan.letters > 0 {
        let letters = count(plan.letters, "dead letter");
        note(format!("{} has {letters} to adopt: {}", inert(from), listed(&plan.systems)));
    }
    if plan.known > 0 {
        note(format!("left out, as already open here or listed twice: {}", plan.known));
    }
    if plan.resolved > 0 {
        note(format!(
            "left out, as already redriven or discarded (see --again): {}",
            plan.resolved
        ));
    }
    if plan.remaining > 0 {
        note(format!("left for the next import by --limit: {}", plan.remaining));
    }
    if !plan.other_groups.is_empty() {
        let groups = listed(&plan.other_groups);
        note(format!("left out, as they failed in another consumer group (see --group): {groups}"));
    }
    if !plan.strangers.is_empty() {
        let strangers = listed(&plan.strangers);
        note(format!("left out, as not from a source of this consumer (see --into): {strangers}"));
    }
}

fn listed(counts: &BTreeMap<impl Display, usize>) -> String {
    let each = counts.iter().take(10).map(|(name, count)| format!("{count} from {name}"));
    inert(&each.collect::<Vec<_>>().join(", ")).into_owned()
}
