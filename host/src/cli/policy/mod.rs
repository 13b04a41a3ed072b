//! `retake policy`.

mod build;
mod diff;
mod inspect;
mod new;
mod simulate;
mod test;
mod vendor;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Subcommand;

use super::Usage;

#[derive(Subcommand)]
pub enum Command {
    /// Make a crate with a small policy, a test and a cases file
    #[command(after_help = "Example:\n  retake policy new payments")]
    New(new::Args),
    /// Build a policy's crate into a small module
    #[command(after_help = "Example:\n  retake policy build payments")]
    Build(build::Args),
    /// Show a module's name, version, contract, routes, size and digest
    #[command(after_help = "Example:\n  retake policy inspect payments/payments.wasm")]
    Inspect(inspect::Args),
    /// Check a policy's decisions against cases or a recording
    #[command(after_help = "Example:\n  retake policy test retake.toml cases.jsonl")]
    Test(test::Args),
    /// Show the decisions that change between two policies; exits with 1 if any does
    #[command(after_help = "Example:\n  retake policy diff retake.toml next.toml failures.jsonl")]
    Diff(diff::Args),
    /// Play a recording through the engine in virtual time, for one policy or several
    #[command(after_help = "Example:\n  \
        retake policy simulate failures.jsonl --policy retake.toml next.toml --html report.html")]
    Simulate(simulate::Args),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::New(args) => new::run(&args),
        Command::Build(args) => build::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Test(args) => test::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Simulate(args) => simulate::run(&args),
    }
}

/// Refuses to write a report over one of the files that it is about.
fn spare_inputs(report: Option<&Path>, inputs: &[PathBuf]) -> Result<()> {
    let Some(report) = report.and_then(|report| report.canonicalize().ok()) else { return Ok(()) };
    let is_input = inputs.iter().any(|input| input.canonicalize().is_ok_and(|it| it == report));
    ensure!(!is_input, Usage(format!("{} is an input: name another file", report.display())));
    Ok(())
}
