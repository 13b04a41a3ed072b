//! `retake status`.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::output::{ago, inert, stdout};
use crate::triage::{HostStatus, SourceStatus, Triage};

#[derive(Args)]
pub struct Status {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Line<'a> {
    Source(&'a SourceStatus),
    Host(&'a HostStatus),
}

impl Status {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let (overview, mut out) = (triage.status().await?, stdout());
        let (sources, hosts) = (overview.sources.iter(), overview.hosts.iter());
        if self.json {
            let mut lines = sources.map(Line::Source).chain(hosts.map(Line::Host));
            lines.try_for_each(|line| out.json(&line))?;
            return Ok(out.flush()?);
        }

        let head = [
            "SOURCE",
            "BACKLOG",
            "WAITING",
            "PARKED",
            "DEAD",
            "PARKED KEYS",
            "OLDEST DEAD",
            "STATE",
        ];
        let row = |source: &SourceStatus| {
            [
                source.source.clone(),
                source.backlog.map_or("?".to_owned(), |backlog| backlog.to_string()),
                source.ledger.waiting.to_string(),
                source.ledger.parked.to_string(),
                source.ledger.dead.to_string(),
                source.parked_keys.to_string(),
                source.oldest_dead_at.map_or("-".to_owned(), ago),
                state(source),
            ]
        };
        out.table(head, sources.clone().map(row))?;
        for source in sources {
            for (partition, reason) in &source.broken {
                writeln!(out, "{}", inert(&format!("{}/{partition}: {reason}", source.source)))?;
            }
        }
        if !overview.hosts.is_empty() {
            let row = |host: &HostStatus| {
                let HostStatus { host, policy, seen_at, partitions } = host.clone();
                [host, policy, ago(seen_at), partitions.join(" ")]
            };
            writeln!(out)?;
            out.table(["HOST", "POLICY", "SEEN", "PARTITIONS"], hosts.map(row))?;
        }
        Ok(out.flush()?)
    }
}

fn state(source: &SourceStatus) -> String {
    let conditions = [
        ("no host", source.unowned.len()),
        ("broken", source.broken.len()),
        ("ledger full", source.full.len()),
        ("halted", source.halted.len()),
        (
            &format!("paused {}", source.paused_at.map_or_else(String::new, ago)),
            source.paused.len(),
        ),
    ];
    let present = conditions.into_iter().filter(|(_, count)| *count > 0);
    let mut words: Vec<_> = present
        .map(|(what, count)| match source.partitions {
            all if all == count => what.to_owned(),
            all => format!("{what} ({count} of {all} partitions)"),
        })
        .collect();
    words.extend(source.outage_at.map(|at| format!("paused for an outage {}", ago(at))));
    if source.queued_commands > 0 {
        words.push(format!("commands queued: {}", source.queued_commands));
    }
    if words.is_empty() { "running".to_owned() } else { words.join(", ") }
}
