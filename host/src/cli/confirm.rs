//! Asks before a change.

use std::io::{self, Write};

use anyhow::{Result, bail};
use clap::Args;

use super::Usage;
use super::output::note;

#[derive(Args)]
pub struct Confirm {
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Confirm {
    /// `Ok` only if the operator agrees.
    pub fn ask(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            note("");
            bail!(Usage("there was no answer, and nothing was changed: pass --yes".into()));
        }
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was changed");
        }
        Ok(())
    }
}
