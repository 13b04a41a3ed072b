//! The command line. Each command parses, calls the library, and prints.

mod check;
mod confirm;
mod console;
mod control;
mod demo;
mod describe;
mod dlq;
mod eject;
mod logging;
mod output;
mod policy;
mod progress;
mod run;
mod status;
mod tips;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::broker;
use crate::config::{Config, ConfigError};
use crate::triage::Triage;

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
    /// Watch a retry, a dead letter, a policy swap and a redrive, with no broker to set up
    #[command(after_help = "Example:\n  retake demo")]
    Demo(demo::Demo),
    /// Consume the sources and call the HTTP handler, until SIGTERM or SIGINT
    #[command(after_help = "Example:\n  retake run -c billing.toml --log-format json")]
    Run(run::Run),
    /// Check the config, the policy, the handler's address and the broker, and change nothing
    #[command(after_help = "Example:\n  retake check -c billing.toml")]
    Check(check::Check),
    /// Show each source's backlog, ledger and pause, and each host's policy
    #[command(after_help = "Example:\n  retake status --json")]
    Status(status::Status),
    /// Look into dead letters, and redrive or discard them
    #[command(subcommand, after_help = "Example:\n  retake dlq stats")]
    Dlq(Box<dlq::Dlq>),
    /// Serve a web page for looking into dead letters, and redriving, editing or discarding them
    #[command(after_help = "Example:\n  retake console --port 9465")]
    Console(console::Console),
    /// Stop calling the handler, on every host and across restarts
    #[command(after_help = "Example:\n  retake pause --source orders")]
    Pause(control::Sources),
    /// End a pause
    #[command(after_help = "Example:\n  retake resume")]
    Resume(control::Sources),
    /// Run waiting retries without their delay
    #[command(after_help = "Example:\n  retake retry-now --key customer-17")]
    RetryNow(control::RetryNow),
    /// Erase a key's waiting, parked and dead messages without handling any
    #[command(after_help = "Example:\n  retake purge --key customer-17")]
    Purge(control::Purge),
    /// Hand every message in the ledger to another system, to stop using retake
    #[command(after_help = "Example:\n  retake eject --to orders.leftover")]
    Eject(eject::Eject),

    /// Write, build and inspect policies
    #[command(subcommand, after_help = "Example:\n  retake policy new payments")]
    Policy(policy::Command),

    /// Print a shell's completion script
    #[command(after_help = "Example:\n  retake completions bash > /etc/bash_completion.d/retake")]
    Completions(describe::Completions),
    /// Print the JSON Schema of retake.toml, for editors and linters
    #[command(after_help = "Example:\n  retake schema > retake.schema.json")]
    Schema,
}

/// A request that makes no sense as given. Like a mistake in the config, it exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| tips::add(error, &Cli::command()).exit());
    // The demo tells its own story.
    let quiet = matches!(cli.command, Command::Demo(_));
    cli.logs.install(if quiet { LevelFilter::ERROR } else { LevelFilter::INFO });
    let format = cli.logs.format;
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli));
        // A name lookup or a prompt may still block a thread, and must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::reader_has_left(&error) => ExitCode::SUCCESS,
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
    match command {
        Command::Demo(demo) => demo.run(&config).await,
        Command::Run(run) => run.run(Config::load(config)?).await,
        Command::Check(check) => check.run(Config::load(config)?).await,
        Command::Status(status) => status.run(triage(&config)?).await,
        Command::Dlq(dlq) => dlq.run(&config).await,
        Command::Console(console) => console.run(triage(&config)?).await,
        Command::Pause(sources) => sources.pause(triage(&config)?).await,
        Command::Resume(sources) => sources.resume(triage(&config)?).await,
        Command::RetryNow(retry) => retry.run(triage(&config)?).await,
        Command::Purge(purge) => purge.run(triage(&config)?).await,
        Command::Eject(eject) => eject.run(triage(&config)?).await,

        Command::Policy(command) => policy::run(command),

        Command::Completions(completions) => completions.run(),
        Command::Schema => describe::schema(),
    }
}

fn triage(config: &Path) -> Result<Triage> {
    let config = Config::load(config)?;
    let broker = broker::open(&config)?;
    Ok(Triage::new(config, broker))
}
