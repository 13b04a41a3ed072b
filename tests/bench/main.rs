//! Benchmarks retake beside its peers and beside a bare client. Start it with `tests/bench/run`.

mod contenders;
mod data;
mod meter;
mod report;
mod row;
mod rows;
mod stage;
mod tally;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tracing::level_filters::LevelFilter;

use crate::contenders::Job;
use crate::report::Series;
use crate::row::{Broker, Contender, Row, Work};
use crate::stage::{Kafka, Stage};

/// Benchmarks retake beside its peers and beside a bare client.
#[derive(Parser)]
#[command(bin_name = "tests/bench/run")]
struct Options {
    /// The rows to run, all by default. A name may end in *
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
    /// Another line for retake's config, such as "ledger.memory = '16MB'"
    #[arg(long, value_name = "LINE")]
    config: Vec<String>,
    /// The most seconds that a peer is warmed up
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    warm_up: u64,
    /// The most seconds that a peer is measured
    #[arg(long, value_name = "SECONDS", default_value_t = 4)]
    patience: u64,
    /// The time after which a run has failed
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u64,
    /// Writes the results to docs/performance.md and its chart
    #[arg(long, conflicts_with_all = ["rows", "only", "wrap", "set", "config"])]
    publish: bool,
    /// Lists the rows and their contenders
    #[arg(long)]
    list: bool,
    /// Deletes the Kafka topics that runs have kept for reuse
    #[arg(long)]
    clean: bool,
    /// Prints which of kafka, rabbitmq and java the other arguments need.
    #[arg(long, hide = true)]
    needs: bool,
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

fn is_named(row: &str, name: &str) -> bool {
    name.strip_suffix('*').map_or(row == name, |start| row.starts_with(start))
}

impl Options {
    fn selection(&self) -> Result<Vec<Series>> {
        let mut rows = rows::all(self.scale);
        for name in &self.rows {
            ensure!(
                rows.iter().any(|row| is_named(row.name, name)),
                "no row is {name}; see --list"
            );
        }
        rows.retain(|row| self.rows.is_empty() || self.rows.iter().any(|n| is_named(row.name, n)));
        let mut all = Vec::new();
        for row in rows {
            let chosen = |who: &&Contender| self.only.is_empty() || self.only.contains(who);
            for &contender in row.contenders.iter().filter(chosen) {
                all.push(Series { row: row.as_run_by(contender), contender, rounds: Vec::new() });
            }
        }
        ensure!(!all.is_empty(), "those rows have no such contender; see --list");
        Ok(all)
    }

    fn print_needs(&self) -> Result<()> {
        let all = if self.list || self.clean { Vec::new() } else { self.selection()? };
        let needs = [
            ("kafka", self.clean || all.iter().any(|one| one.row.broker == Broker::Kafka)),
            ("rabbitmq", all.iter().any(|one| matches!(one.row.broker, Broker::RabbitMq { .. }))),
            ("java", all.iter().any(|one| one.contender.is_peer())),
        ];
        needs.iter().filter(|(_, needed)| *needed).for_each(|(name, _)| println!("{name}"));
        Ok(())
    }
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let options = Options::parse();
    if let Some(job) = &options.job {
        if let Ok(level) = std::env::var("RETAKE_LOG_LEVEL") {
            let logs = tracing_subscriber::fmt().with_max_level(level.parse::<LevelFilter>()?);
            logs.with_writer(std::io::stderr).init();
        }
        println!("{}", serde_json::to_string(&serde_json::from_str::<Job>(job)?.run()?)?);
    } else if options.needs {
        options.print_needs()?;
    } else if options.list {
        for row in rows::all(options.scale) {
            let contenders: Vec<_> = row.contenders.iter().map(ToString::to_string).collect();
            println!("{:18}{:48}{}", row.name, row.about, contenders.join(", "));
        }
    } else {
        measure(&options)?;
    }
    Ok(())
}

#[tokio::main]
async fn measure(options: &Options) -> Result<()> {
    if options.clean {
        return Kafka::connect()?.delete(|topic| topic.starts_with("bench-")).await;
    }
    let (stage, mut all) = (Stage::new(options).await?, options.selection()?);
    for _ in 0..options.rounds {
        for Series { row, contender, rounds } in &mut all {
            if reads_first(row, *contender)
                && let Err(error) = stage.run(row, Contender::Bare).await
            {
                eprintln!("{:17}the unmeasured read FAILED: {error:#}", row.name);
            }
            let started = Instant::now();
            let outcome = stage.run(row, *contender).await;
            eprint!("{:17}{contender:20}{:5.1} s ", row.name, started.elapsed().as_secs_f64());
            match &outcome {
                Ok(sample) => eprintln!("{}", report::progress(sample)),
                Err(error) => eprintln!("FAILED: {error:#}"),
            }
            rounds.push(outcome.ok());
        }
    }
    let tables = report::tables(&all).map(|(_, table)| table);
    for text in tables.iter().chain([&report::gaps(&all)]).filter(|text| !text.is_empty()) {
        print!("\n{text}");
    }
    if options.publish {
        report::publish(&all, options.rounds)?;
    }
    // A peer that fails only misses the round.
    let own = all.iter().filter(|one| !one.contender.is_peer());
    let failures: usize = own.map(Series::missed).sum();
    ensure!(failures == 0, "{failures} of the runs failed");
    Ok(())
}

/// Whoever reads a topic first may find it on disk, so the bare loop goes before, unmeasured.
fn reads_first(row: &Row, contender: Contender) -> bool {
    let is_first = contender == Contender::Bare || matches!(row.work, Work::Beside(_));
    is_first && row.broker == Broker::Kafka && row.delay.is_zero()
}
