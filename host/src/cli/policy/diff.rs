//! `retake policy diff`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::output::{Out, count, inert, stdout};
use crate::cli::progress::{Reading, warn_of_gaps};
use crate::offline::Subject;
use crate::offline::diff::{self, Group};

/// The groups that are printed of one kind of change.
const SHOWN: usize = 15;

#[derive(clap::Args)]
pub struct Args {
    /// A shipped policy's name, a module's path, or a config file
    old: String,
    /// The same for the policy to compare it with
    new: String,
    /// Recordings, or files of cases; - is standard input
    #[arg(required = true)]
    recording: Vec<PathBuf>,
    /// Settings for both policies, as TOML or JSON
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Settings for the new policy only
    #[arg(long, value_name = "FILE")]
    new_settings: Option<PathBuf>,
    /// Print JSON Lines, one for each group
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let settings = args.settings.as_deref();
    let old = Subject::load(&args.old, settings)?;
    let new = Subject::load(&args.new, args.new_settings.as_deref().or(settings))?;
    let diff = diff::run([&old, &new], &Reading::new(&args.recording).inputs())?;
    ensure!(diff.failures > 0, "the recording has no failures");
    [&old, &new].into_iter().zip(diff.lacking).for_each(|(it, gaps)| warn_of_gaps(it, gaps));

    let (mut out, decisions) = (stdout(), count(diff.failures as usize, "decision"));
    if args.json {
        diff.groups.iter().try_for_each(|group| out.json(group))?;
    } else if diff.groups.is_empty() {
        writeln!(out, "no change in {decisions}")?;
    } else {
        let kinds = diff.groups.chunk_by(|a, b| a.kind.change == b.kind.change);
        kinds.into_iter().try_for_each(|groups| print_kind(&mut out, groups))?;
    }
    out.flush()?;
    let (changed, old, new) = (total(&diff.groups), old.policy.label(), new.policy.label());
    ensure!(changed == 0, "{changed} of {decisions} changed from {old} to {new}");
    Ok(())
}

fn total(groups: &[Group]) -> u64 {
    groups.iter().map(|group| group.count).sum()
}

fn print_kind(out: &mut Out, groups: &[Group]) -> io::Result<()> {
    writeln!(out, "{} ({})", groups[0].kind.change.title(), total(groups))?;
    let (shown, rest) = groups.split_at(groups.len().min(SHOWN));
    for Group { kind, count, example } in shown {
        writeln!(out, "{count:>7}  {}", inert(&kind.error))?;
        let id = example.id.as_ref().map(|id| format!("{id}, ")).unwrap_or_default();
        for line in [
            format!("{} -> {}", kind.old, kind.new),
            format!("as at {}:{} ({id}attempt {})", example.file, example.line, example.attempt),
            format!("  old {}", example.old),
            format!("  new {}", example.new),
        ] {
            writeln!(out, "         {}", inert(&line))?;
        }
    }
    if !rest.is_empty() {
        writeln!(out, "{:>7}  in {} more groups; --json lists them all", total(rest), rest.len())?;
    }
    writeln!(out)
}
