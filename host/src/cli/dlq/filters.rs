//! The options that choose dead letters.

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser as NotEmpty;

use crate::cli::Usage;
use crate::model::Millis;
use crate::model::time::{TimeError, parse_moment_or_age};
use crate::triage::{self, Filter, StatusRange};

// An empty `--error "$UNSET"` would match every letter, so such values are refused.
#[derive(Args)]
#[command(next_help_heading = "Filters, which combine")]
pub struct Filters {
    /// The message's key
    #[arg(long)]
    key: Option<String>,
    /// The class that the policy gave it
    #[arg(long, value_parser = NotEmpty::new())]
    class: Option<String>,
    /// The last error's status, as 503 or 5xx; several with commas
    #[arg(long, value_delimiter = ',')]
    status: Vec<StatusRange>,
    /// Part of the last error's text or type, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = NotEmpty::new())]
    error: Option<String>,
    /// A cause's id from `dlq stats`
    #[arg(long, value_name = "ID", value_parser = NotEmpty::new())]
    cause: Option<String>,
    /// The topic or queue
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// The name or digest of the policy that decided
    #[arg(long, value_parser = NotEmpty::new())]
    policy: Option<String>,
    /// Died at or after this: a moment (2027-01-02T10:00:00Z) or an age (2h)
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Millis>,
    /// Died before this
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<Millis>,
    /// Only the N oldest
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn moment(text: &str) -> Result<Millis, TimeError> {
    parse_moment_or_age(text, triage::now())
}

impl Filters {
    pub fn into_filter(self) -> Result<Filter> {
        let Self { key, class, status, error, cause, source, policy, since, until, limit } = self;
        let filter =
            Filter { key, class, status, error, cause, source, policy, since, until, limit };
        ensure!(!filter.is_backwards(), Usage("--since must be earlier than --until".into()));
        Ok(filter)
    }
}
