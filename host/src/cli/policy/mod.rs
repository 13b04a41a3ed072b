//! `retake policy`.

mod build;
mod inspect;
mod new;
mod vendor;

use anyhow::Result;
use clap::Subcommand;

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
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::New(args) => new::run(&args),
        Command::Build(args) => build::run(&args),
        Command::Inspect(args) => inspect::run(&args),
    }
}
