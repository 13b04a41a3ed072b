//! Benchmarks retake beside its peers and beside a bare client. Start it with `tests/bench/run`.

mod contenders;
mod data;
mod meter;
mod rows;
mod stage;
mod tally;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::contenders::Job;
use crate::rows::{Contender, Row};

/// Benchmarks retake beside its peers and beside a bare client.
#[derive(Parser)]
#[command(bin_name = "tests/bench/run")]
struct Options {
    /// The rows to run; all by default
    rows: Vec<String>,
    /// Only these contenders
    #[arg(short, long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// How many times each contender runs each row
    #[arg(short, long, default_value_t = 3)]
    rounds: usize,
    /// Multiplies the number of messages
    #[arg(short, long, default_value_t = 1.0)]
    scale: f64,
    /// Runs each contender under this command, such as "perf record -g"
    #[arg(long, value_name = "COMMAND", default_value = "", hide_default_value = true)]
    wrap: String,
    /// A librdkafka setting for retake and the bare loop
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// The seconds after which a run has failed
    #[arg(long, default_value_t = 180)]
    timeout: u64,
    /// Lists the rows
    #[arg(long)]
    list: bool,
    /// Makes this process a contender.
    #[arg(long, hide = true)]
    job: Option<String>,
    /// `cargo bench` passes it, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn setting(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Options {
    fn runs(&self) -> Result<Vec<(Row, Contender)>> {
        let mut rows = rows::all(self.scale);
        for name in &self.rows {
            ensure!(rows.iter().any(|row| row.name == name), "there is no row {name}; see --list");
        }
        rows.retain(|row| self.rows.is_empty() || self.rows.iter().any(|name| name == row.name));
        let runs = rows.iter().flat_map(|row| row.contenders.iter().map(|&who| (row.clone(), who)));
        Ok(runs.filter(|(_, who)| self.only.is_empty() || self.only.contains(who)).collect())
    }
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let options = Options::parse();
    if let Some(job) = &options.job {
        let sample = serde_json::from_str::<Job>(job)?.run()?;
        println!("{}", serde_json::to_string(&sample)?);
    } else if options.list {
        for row in rows::all(options.scale) {
            println!("{:18}{}", row.name, row.about);
        }
    } else {
        measure(&options)?;
    }
    Ok(())
}

#[tokio::main]
async fn measure(options: &Options) -> Result<()> {
    let runs = options.runs()?;
    for _ in 0..options.rounds {
        for (row, contender) in &runs {
            let sample = stage::run(options, row, *contender).await;
            let sample = sample.with_context(|| format!("{contender} failed {}", row.name))?;
            let count = sample.count as f64;
            println!(
                "{:18}{contender:10}{:>10.0} /s {:>8.2} µs CPU {:>6} MB  p99 {:?} µs",
                row.name,
                count / sample.seconds,
                sample.cpu_seconds * 1e6 / count,
                sample.peak_bytes / 1_000_000,
                sample.p99_micros,
            );
        }
    }
    Ok(())
}
