//! The measuring side: prepares a run, starts its contender, checks it and tidies up.

mod kafka;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use self::kafka::Kafka;
use crate::Options;
use crate::contenders::Job;
use crate::meter::Sample;
use crate::rows::{Contender, Row, Work};

/// How long a steady load waits for its consumer to start.
const HEAD_START: Duration = Duration::from_millis(1500);

pub async fn run(options: &Options, row: &Row, contender: Contender) -> Result<Sample> {
    let kafka = Kafka::connect()?;
    let name = format!("run{:08x}", fastrand::u32(..));
    let source = match row.work {
        Work::Backlog => kafka.backlog(row.data).await?,
        Work::Steady { .. } => {
            let topic = format!("bench-{name}");
            kafka.create(&topic, row.data.partitions).await?;
            topic
        }
    };
    let job = Job {
        row: row.name.to_owned(),
        scale: options.scale,
        contender,
        address: kafka.address.clone(),
        source,
        name,
        properties: options.set.clone(),
    };
    let load = async {
        if let Work::Steady { per_second } = row.work {
            tokio::time::sleep(HEAD_START).await;
            kafka.send(&job.source, row.data, Some(per_second))?;
        }
        Ok(())
    };
    let outcome = tokio::try_join!(contend(options, &job), load);
    kafka.delete(|topic| topic.contains(&job.name)).await?;
    Ok(outcome?.0)
}

async fn contend(options: &Options, job: &Job) -> Result<Sample> {
    let program = std::env::current_exe()?.display().to_string();
    let line = [program, "--bench".into(), "--job".into(), serde_json::to_string(job)?];
    let mut line = options.wrap.split_whitespace().chain(line.iter().map(String::as_str));
    let mut command = Command::new(line.next().expect("it has a program"));
    let child = command.args(line).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let limit = Duration::from_secs(options.timeout);
    let output = tokio::time::timeout(limit, child.wait_with_output()).await;
    let output = output.with_context(|| format!("it did not finish within {limit:?}"))??;
    ensure!(output.status.success(), "it ended with {}", output.status);
    let text = String::from_utf8_lossy(&output.stdout);
    let last = text.lines().next_back().unwrap_or_default();
    let sample: Sample = serde_json::from_str(last).context("it printed no result")?;
    if job.contender == Contender::Retake {
        ensure!(sample.out_of_order == 0, "{} messages were out of order", sample.out_of_order);
        ensure!(sample.repeats == 0, "{} messages were handled twice", sample.repeats);
    }
    Ok(sample)
}
