//! `retake eject`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};

use super::Usage;
use super::confirm::Confirm;
use super::control::entries;
use super::output::{count, note, stdout};
use crate::broker::local::write_line;
use crate::triage::{Ejection, Triage};

#[derive(Args)]
#[command(group = ArgGroup::new("destination").required(true))]
pub struct Eject {
    /// The topic or queue that takes the messages; it must exist
    #[arg(long, value_name = "NAME", group = "destination")]
    to: Option<String>,
    /// A new file that takes them, as JSON Lines
    #[arg(long, group = "destination")]
    file: Option<PathBuf>,
    /// Go on although a host was heard from in the last minute
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    confirm: Confirm,
}

impl Eject {
    pub async fn run(self, triage: Triage) -> Result<()> {
        let to = self.to.as_deref().map(|name| triage.eject_destination(name)).transpose();
        let to = to.map_err(|error| Usage(error.to_string()))?;
        let mut ejection = triage.plan_eject(self.force).await?;
        let total = ejection.entries.total();
        note(entries(ejection.entries));
        if self.confirm.dry_run || total == 0 {
            return Ok(());
        }
        self.confirm.ask("Hand them over, and close them here?")?;
        if let Some(to) = &to {
            triage.eject_to(&mut ejection, to).await?;
        }
        if let Some(path) = &self.file {
            write_file(&mut ejection, path).with_context(|| {
                format!("cannot eject to {}; the ledger is unchanged", path.display())
            })?;
        }
        let closed = triage.close_ejected(ejection).await;
        closed.context("every message was handed over, but some are still in the ledger too")?;
        let mut out = stdout();
        writeln!(out, "ejected {}", count(total, "message"))?;
        Ok(out.flush()?)
    }
}

/// The file appears whole and durable, or not at all, and never replaces an earlier ejection.
fn write_file(ejection: &mut Ejection, path: &Path) -> Result<()> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().context("it is not a file's name")?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    loop {
        let (letters, mut text) = (ejection.next_batch()?, Vec::new());
        if letters.is_empty() {
            break;
        }
        for letter in &letters {
            write_line(letter, &mut text).with_context(|| letter.message.id())?;
        }
        file.write_all(&text)?;
    }
    file.as_file().sync_all()?;
    file.persist_noclobber(&path).map_err(|failed| failed.error)?;
    Ok(File::open(dir)?.sync_all()?)
}
