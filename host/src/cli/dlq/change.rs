//! `retake dlq redrive` and `discard`.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use clap::Args;
use tokio::sync::watch;

use super::filters::Filters;
use super::read::print_groups;
use crate::cli::Usage;
use crate::cli::confirm::Confirm;
use crate::cli::output::{count, note, stdout};
use crate::cli::progress::bar;
use crate::config::units::parse_rate;
use crate::model::time::parse_duration;
use crate::triage::{Filter, Pacing, Plan, Progress, Selection, Stop, Triage, Verb};

/// How often progress is written where there is no terminal to draw a bar on.
const PROGRESS_LINE_EVERY: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Change {
    /// Dead letters' ids, in place of filters
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Every open dead letter
    #[arg(long)]
    all: bool,
    /// Include letters for which this could put their key out of order
    #[arg(long)]
    force: bool,
    /// The most letters in a time, as 200/s
    #[arg(long, value_parser = parse_rate)]
    rate: Option<f64>,
    /// Wait for the outcome of each letter
    #[arg(long)]
    wait: bool,
    /// Stop waiting when nothing has moved for this long
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    confirm: Confirm,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Args)]
pub struct Redrive {
    /// Give the handler this file in place of the body; the original is kept
    #[arg(long, value_name = "FILE", requires = "ids")]
    body: Option<PathBuf>,
    /// Do not stop when most letters die again
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    change: Change,
}

impl Redrive {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let body = self.body.as_deref().map(read_body).transpose()?;
        self.change.run(triage, Verb::Redrive { body }, self.keep_going).await
    }
}

fn read_body(path: &Path) -> Result<Bytes> {
    let (mut body, limit) = (Vec::new(), Verb::MAX_BODY as u64 + 1);
    let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut body));
    read.with_context(|| Usage(format!("cannot read {}", path.display())))?;
    Ok(body.into())
}

fn selection(ids: Vec<String>, all: bool, filter: Filter) -> Result<Selection> {
    match (!ids.is_empty(), all, filter != Filter::default()) {
        (true, false, false) => Ok(Selection::Ids(ids)),
        (false, true, _) | (false, _, true) => Ok(Selection::Filter(filter)),
        (false, ..) => bail!(Usage("say which dead letters: ids, filters or --all".into())),
        (true, ..) => bail!(Usage("ids do not combine with filters or --all".into())),
    }
}

/// A key is easily typed where an id belongs.
fn with_id_hint(error: anyhow::Error) -> anyhow::Error {
    if !error.to_string().ends_with("is not an open dead letter") {
        return error;
    }
    anyhow!("{error}\n hint: `retake dlq list` shows the ids; to name a key, use --key")
}

impl Change {
    pub async fn discard(self, triage: Triage) -> Result<()> {
        self.run(triage, Verb::Discard, false).await
    }

    async fn run(self, triage: Triage, verb: Verb, keep_going: bool) -> Result<()> {
        let Self { ids, all, force, rate, wait, timeout, confirm, json, filters } = self;
        let name = verb.name();
        let selection = selection(ids, all, filters.into_filter()?)?;
        let plan = triage.plan(verb, &selection, force).await.map_err(with_id_hint)?;
        let refusals = plan.refusals();
        ensure!(plan.letters > 0 || refusals.is_empty(), "{}", refusals.join("\n"));
        if plan.letters == 0 && !json {
            note(format_args!("nothing to {name}: no open dead letter matches"));
            return Ok(());
        }

        let mut out = stdout();
        if !json {
            print_groups(&mut out, &plan.causes)?;
            out.flush()?;
        }
        let (letters, behind) =
            (count(plan.letters, "dead letter"), count(plan.parked_behind, "message"));
        note(format_args!("{letters} to {name}, with {behind} parked behind"));
        refusals.iter().for_each(note);
        if confirm.dry_run {
            if json {
                out.json(&plan)?;
            }
            return Ok(out.flush()?);
        }
        if !plan.running {
            note("no host is at work on some of them: those wait until one starts or is resumed");
        }
        if plan.letters > 0 {
            confirm.ask(&format!("Go ahead with the {name}?"))?;
        }

        let end = with_bar(&triage, &plan, Pacing { rate, wait, keep_going, timeout }).await?;
        let printed = match (json, wait || end.stopped.is_some()) {
            (true, _) => out.json(&end),
            (false, true) => writeln!(out, "{}", describe(&end)),
            (false, false) => writeln!(out, "sent the {name} of {letters}"),
        };
        verdict(&end, wait)?;
        ensure!(refusals.is_empty(), "some letters were left out");
        Ok(printed.and_then(|()| out.flush())?)
    }
}

fn verdict(end: &Progress, waited: bool) -> Result<()> {
    let untouched = count(end.total - end.sent, "letter");
    match end.stopped {
        Some(Stop::MostlyFailing) => bail!(
            "stopped, because most letters died again; {untouched} not sent. See why with \
             `retake dlq stats`, or pass --keep-going"
        ),
        Some(Stop::Stalled) => bail!(
            "stopped, because nothing moved within --timeout; {untouched} not sent, and those \
             that were still take effect. See `retake status`"
        ),
        None if waited && end.dead_again > 0 => {
            bail!("{} died again", count(end.dead_again, "letter"))
        }
        None => Ok(()),
    }
}

fn describe(progress: &Progress) -> String {
    let Progress { total, sent, finished, retrying, dead_again, .. } = progress;
    format!(
        "sent {sent} of {total}: {finished} finished, {retrying} retrying, {dead_again} dead again"
    )
}

async fn with_bar(triage: &Triage, plan: &Plan, pacing: Pacing) -> Result<Progress> {
    let bar = bar(Some(plan.letters as u64), "{msg}, {eta} left");
    let progress = watch::Sender::new(Progress::default());
    let mut changes = progress.subscribe();
    let draw = async {
        let mut written = std::time::Instant::now();
        while changes.changed().await.is_ok() {
            let now = *changes.borrow();
            bar.set_position(if pacing.wait { now.settled() } else { now.sent } as u64);
            bar.set_message(describe(&now));
            if bar.is_hidden() && written.elapsed() >= PROGRESS_LINE_EVERY {
                note(describe(&now));
                written = std::time::Instant::now();
            }
        }
    };
    let apply = async move { triage.apply(plan, pacing, &progress).await };
    tokio::join!(apply, draw).0
}
