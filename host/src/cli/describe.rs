//! `retake completions` and `retake schema`: what shells and editors need to know.

use std::io::Write;

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;
use super::output::stdout;
use crate::config::json_schema;

#[derive(Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics if it cannot write, as on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "retake", &mut script);
        let mut out = stdout();
        out.write_all(&script)?;
        Ok(out.flush()?)
    }
}

pub fn schema() -> Result<()> {
    let mut out = stdout();
    writeln!(out, "{:#}", json_schema())?;
    Ok(out.flush()?)
}
