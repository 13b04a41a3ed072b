//! Starts a contender's process and reads its result.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::contenders::Job;
use crate::meter::Sample;
use crate::row::{BACKOFF, Contender, Faults, PREFETCH, Row};
use crate::{Options, tally};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/bench/peers/target");
/// The throughput collector. A peer that runs out of heap fails at once, and not by the timeout.
const JVM: &str = "-XX:+UseParallelGC -XX:+ExitOnOutOfMemoryError";

pub async fn contend(options: &Options, row: &Row, job: &Job) -> Result<Sample> {
    let own = if job.contender.is_peer() {
        java(options, row, job)
    } else {
        let program = std::env::current_exe()?.display().to_string();
        vec![program, "--bench".into(), "--job".into(), serde_json::to_string(job)?]
    };
    let mut line = options.wrap.split_whitespace().chain(own.iter().map(String::as_str));
    let program = line.next().expect("it has a program");
    let child = Command::new(program).args(line).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let child = child.with_context(|| format!("cannot start {program}"))?;

    let limit = Duration::from_secs(options.timeout);
    let output = tokio::time::timeout(limit, child.wait_with_output()).await;
    let output = output.with_context(|| format!("it did not finish within {limit:?}"))??;
    ensure!(output.status.success(), "it ended with {}", output.status);
    let text = String::from_utf8_lossy(&output.stdout);
    let result = text.lines().rfind(|line| line.starts_with('{'));
    Ok(serde_json::from_str(result.context("it printed no result")?)?)
}

fn java(options: &Options, row: &Row, job: &Job) -> Vec<String> {
    let [start, end] = tally::span(row.data.messages.into());
    let properties: [(&str, &dyn ToString); 16] = [
        ("contender", &job.contender),
        ("address", &job.address),
        ("source", &job.source),
        ("name", &job.name),
        ("messages", &row.data.messages),
        ("keys", &row.data.key_count()),
        ("partitions", &row.data.partitions),
        ("concurrency", &row.concurrency),
        ("prefetch", &PREFETCH),
        ("spanStart", &start),
        ("spanEnd", &end),
        ("warmUp", &(options.warm_up * 1000)),
        ("patience", &(options.patience * 1000)),
        ("delay", &row.delay.as_millis()),
        ("backoff", &BACKOFF.as_millis()),
        ("faults", &(row.faults != Faults::None)),
    ];
    let client = match job.contender {
        Contender::ParallelConsumer => format!("{PEERS}/older-client/*:"),
        _ => String::new(),
    };
    // A JVM's peak memory follows its heap limit, and Parallel Consumer's is a compared figure.
    let heap = match job.contender {
        Contender::ParallelConsumer if row.delay.is_zero() && row.faults == Faults::None => 256,
        Contender::SpringRetryTopics => 3072,
        _ => 512,
    };
    let jvm = std::env::var("BENCH_JVM_OPTS").unwrap_or_else(|_| format!("{JVM} -Xmx{heap}m"));
    let mut line = vec!["java".into(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=error".into()];
    line.extend(jvm.split_whitespace().map(String::from));
    line.extend(properties.map(|(name, value)| format!("-D{name}={}", value.to_string())));
    line.extend(["-cp".into(), format!("{client}{PEERS}/classes:{PEERS}/dependency/*")]);
    line.push("peers.Main".into());
    line
}
