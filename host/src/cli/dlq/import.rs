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
    /// Pass over the letters before these places, which an import with --limit prints
    #[arg(long, value_name = "PARTITION:OFFSET", value_delimiter = ',', value_parser = place)]
    skip: Vec<(u32, u64)>,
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
        let (into, skip) = (self.into.as_deref(), BTreeMap::from_iter(self.skip));
        let plan = triage.plan_import(&self.from, into, &self.group, &skip, &filter).await?;
        let next = plan.next.as_ref().map(|places| {
            let each = places.iter().map(|(partition, offset)| format!("{partition}:{offset}"));
            each.collect::<Vec<_>>().join(",")
        });
        describe(&plan, &self.from);
        let (letters, running, dry_run) = (plan.letters, plan.running, self.confirm.dry_run);
        let counts = json!({
            "imported": letters, "known": plan.known, "other_sources": plan.strangers,
            "other_groups": plan.other_groups, "next_skip": next, "dry_run": dry_run,
        });
        if letters > 0 && !dry_run {
            note("a letter that was imported before and has since been redriven is adopted again");
            self.confirm.ask(&format!("Import {}?", count(letters, "dead letter")))?;
            let bar = bar(Some(letters as u64), "{pos} of {len}");
            triage.import(plan, |sent| bar.inc(sent as u64)).await?;
        }
        if let Some(next) = next.filter(|_| letters > 0 && !dry_run) {
            note(format!(
                "more remain: for the next part, run this command with --skip {next}, or these \
                 letters are adopted again once they are resolved"
            ));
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

fn place(text: &str) -> Result<(u32, u64), &'static str> {
    let parts = text.split_once(':');
    let place =
        parts.and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()));
    place.ok_or("expected a partition and an offset, as 0:120")
}

fn describe(plan: &triage::Import, from: &str) {
    if plan.letters > 0 {
        let letters = count(plan.letters, "dead letter");
        note(format!("{} has {letters} to adopt: {}", inert(from), listed(&plan.systems)));
    }
    if plan.known > 0 {
        note(format!("left out, as already open here or listed twice: {}", plan.known));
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
