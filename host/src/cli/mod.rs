//! The command line. Each command parses, calls the library, and prints.

mod logging;
pub mod output;
mod policy;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::config::ConfigError;

const AFTER_HELP: &str = "Start with:\n  retake demo\n\n\
    Exit status: 0 for success, 1 for a failed check or run, 2 for bad usage or config.";

/// Retries and dead-letters Kafka and RabbitMQ messages by a WebAssembly policy, each key in order.
#[derive(Parser)]
#[command(name = "retake", version, after_help = AFTER_HELP)]
struct Cli {
    /// The config file
    #[arg(short, long, global = true, value_name = "FILE", help_heading = "Global options")]
    #[arg(env = "RETAKE_CONFIG", default_value = "retake.toml")]
    config: PathBuf,
    #[command(flatten)]
    logs: logging::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write, build and inspect policies
    #[command(subcommand, after_help = "Example:\n  retake policy new payments")]
    Policy(policy::Command),
}

/// A request that makes no sense as given. Like a mistake in the config, it exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logs.install();
    let format = cli.logs.format;
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli));
        // A name lookup or a prompt may still block a thread, and must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) if output::reader_has_left() => ExitCode::SUCCESS,
        Err(error) => {
            format.report(&error);
            let misuse = error.is::<ConfigError>()
                || error.is::<Usage>()
                || error.chain().any(|cause| cause.is::<ConfigError>());
            ExitCode::from(if misuse { 2 } else { 1 })
        }
    }
}

async fn dispatch(Cli { config, command, .. }: Cli) -> Result<()> {
    let _ = config;
    match command {
        Command::Policy(command) => policy::run(command),
    }
}
