//! Logs on stderr, as text or JSON.

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use super::output::{inert, inert_lines, note};

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// How logs are written to stderr
    #[arg(long = "log-format", id = "log_format", value_name = "FORMAT", default_value = "text")]
    #[arg(global = true, env = "RETAKE_LOG_FORMAT", help_heading = "Global options")]
    pub format: Format,
    /// The least that is logged: off, error, warn, info (the default), debug or trace
    #[arg(long = "log-level", id = "log_level", value_name = "LEVEL")]
    #[arg(global = true, env = "RETAKE_LOG_LEVEL", help_heading = "Global options")]
    level: Option<LevelFilter>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Options {
    pub fn install(&self, usual: LevelFilter) {
        let level = self.level.unwrap_or(usual);
        // Below warnings, client libraries log whole frames, credentials included.
        // lapin also logs expected refusals as errors, and retake reports the real ones itself.
        let filter = Targets::new()
            .with_default(level.min(LevelFilter::WARN))
            .with_target("lapin", LevelFilter::OFF)
            .with_target("retake", level);
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        // Fields hold keys and error texts, which must not forge a line or steer the terminal.
        let fields = debug_fn(|out, field, value| {
            let value = format!("{value:?}");
            match field.name() {
                "message" => write!(out, "{}", inert(&value)),
                name => write!(out, "{name}={}", inert(&value)),
            }
        });
        let layer = match self.format {
            Format::Text => layer.with_ansi(colour).fmt_fields(fields.delimited(" ")).boxed(),
            Format::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(filter).init();
    }
}

impl Format {
    /// Shows the error that ends a command.
    pub fn report(self, error: &anyhow::Error) {
        if self == Self::Json && tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{error:#}");
        } else {
            note(format_args!("error: {}", inert_lines(&format!("{error:#}"))));
        }
    }
}
