//! `retake dlq`.

mod change;
mod export;
mod filters;
mod import;
mod read;
mod show;

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;

pub use read::print_letters;

use super::triage;

#[derive(Subcommand)]
pub enum Dlq {
    /// List open dead letters, oldest first
    #[command(after_help = "Example:\n  retake dlq list --status 5xx --since 2h")]
    List(read::Query),
    /// Count open dead letters by cause
    #[command(after_help = "Example:\n  retake dlq stats --since 2027-01-02T10:00:00Z")]
    Stats(read::Query),
    /// Show one message, its attempts, and what is parked behind it
    #[command(after_help = "Example:\n  retake dlq show orders/3/1207")]
    Show(show::Show),
    /// Give dead letters a fresh set of attempts
    #[command(after_help = "Examples:\n  retake dlq redrive orders/3/1207 --body fixed.json\n  \
        retake dlq redrive --error 'unknown currency' --since 2h --rate 200/s --wait")]
    Redrive(change::Redrive),
    /// Close dead letters without handling them, which releases their keys
    #[command(after_help = "Example:\n  retake dlq discard --class declined --dry-run")]
    Discard(change::Change),
    /// Print dead letters as a recording, to try policies on
    #[command(after_help = "Examples:\n  retake dlq export --since 7d > dead.jsonl\n  \
        retake dlq export --from orders-dlt > dead.jsonl")]
    Export(export::Export),
    /// Adopt another system's dead letters, to redrive them; they park no key
    #[command(after_help = "Example:\n  retake dlq import --from orders-dlt --dry-run")]
    Import(import::Import),
}

impl Dlq {
    pub async fn run(self, config: &Path) -> Result<()> {
        match self {
            Self::List(query) => query.list(triage(config)?).await,
            Self::Stats(query) => query.stats(triage(config)?).await,
            Self::Export(export) => export.run(triage(config)?).await,
            Self::Import(import) => import.run(triage(config)?).await,
            Self::Show(show) => show.run(triage(config)?).await,
            Self::Redrive(redrive) => redrive.run(triage(config)?).await,
            Self::Discard(change) => change.discard(triage(config)?).await,
        }
    }
}
