//! The measuring side: prepares a run, starts its contender, checks it and tidies up.

mod kafka;
mod local;
mod process;
mod rabbitmq;

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::serve::ListenerExt;
use bytes::Bytes;
use tempfile::TempDir;
use tokio::net::TcpListener;

pub use self::kafka::Kafka;
use self::process::contend;
use self::rabbitmq::RabbitMq;
use crate::Options;
use crate::contenders::Job;
use crate::data::Data;
use crate::meter::Sample;
use crate::row::{Broker, Contender, Faults, Row, Work};

/// How long a steady load waits for its consumer to start.
const HEAD_START: Duration = Duration::from_millis(1500);

pub struct Stage<'a> {
    options: &'a Options,
    server: String,
    folders: TempDir,
}

impl<'a> Stage<'a> {
    pub async fn new(options: &'a Options) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let server = listener.local_addr()?.to_string();
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        let accept = axum::routing::post(async |_: Bytes| http::StatusCode::NO_CONTENT);
        tokio::spawn(axum::serve(listener, accept).into_future());
        Ok(Self { options, server, folders: TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))? })
    }

    pub async fn run(&self, row: &Row, contender: Contender) -> Result<Sample> {
        let (name, dir) =
            (format!("run{:08x}", fastrand::u32(..)), TempDir::new_in(&self.folders)?);
        let job = Job {
            row: row.name.to_owned(),
            scale: self.options.scale,
            contender,
            address: String::new(),
            server: self.server.clone(),
            source: format!("bench-{name}"),
            name,
            dir: dir.path().to_owned(),
            properties: self.options.set.clone(),
            config: self.options.config.clone(),
        };
        let sample = match row.broker {
            Broker::Kafka => self.on_kafka(row, job).await?,
            Broker::RabbitMq { queue_type } => self.on_rabbitmq(row, job, queue_type).await?,
            Broker::Local => self.on_local(row, job).await?,
            Broker::None => contend(self.options, row, &job).await?,
        };
        if contender == Contender::Retake {
            let late = sample.out_of_order.unwrap_or(0);
            ensure!(late == 0, "{late} messages were out of order");
            ensure!(sample.repeats == 0, "{} messages were handled twice", sample.repeats);
        }
        Ok(sample)
    }

    async fn on_kafka(&self, row: &Row, job: Job) -> Result<Sample> {
        let (kafka, run) = (Kafka::connect()?, job.name.clone());
        let mut job = Job { address: kafka.address.clone(), ..job };
        match row.work {
            Work::Steady { .. } => kafka.create(&job.source, row.data.partitions).await?,
            Work::Park(held) => job.source = kafka.backlog(held).await?,
            Work::Restore(held) | Work::Beside(held) => {
                self.rewind(&kafka, row, held, &mut job).await?
            }
            _ => job.source = kafka.backlog(row.data).await?,
        }
        let added = |kind| format!("{}.{}.{kind}", job.source, job.name);
        if job.contender.is_peer() && row.faults != Faults::None {
            kafka.create(&added("retry"), row.data.partitions).await?;
            kafka.create(&added("dlq"), row.data.partitions).await?;
        }

        let load = async {
            if let Work::Steady { per_second } = row.work {
                tokio::time::sleep(HEAD_START).await;
                kafka.send(&job.source, row.data, Some(per_second))?;
            }
            Ok(())
        };
        let outcome = tokio::try_join!(contend(self.options, row, &job), load);
        let copies = kafka.count(&added("dlq"))?;
        kafka.delete(|topic| topic.contains(&run)).await?;
        let (sample, ()) = outcome?;
        let poisoned = sample.poisoned;
        ensure!(copies >= poisoned, "{copies} of {poisoned} dead letters reached their topic");
        Ok(sample)
    }

    /// Points the job at a group whose ledger holds `held`, and whose topic goes on with the row's
    /// messages: all of them, or for a restore one in each partition.
    async fn rewind(&self, kafka: &Kafka, row: &Row, held: Data, job: &mut Job) -> Result<()> {
        let topic = format!("{}-then-{}", held.name(), row.data.messages);
        (job.source, job.name) = (topic.clone(), topic.replace("bench-", "parked-"));
        if kafka.count(&topic)? != u64::from(held.messages + row.data.messages) {
            eprintln!("filling {topic}");
            kafka.delete(|name| name.split('.').next() == Some(&topic)).await?;
            kafka.create(&topic, held.partitions).await?;
            kafka.send(&topic, held, None)?;
            let parking = Job { row: "park".into(), contender: Contender::Retake, ..job.clone() };
            contend(self.options, row, &parking).await?;
            kafka.send(&topic, row.data, None)?;
        }
        let offsets = held.spread().into_iter().zip(row.data.spread());
        let offsets = offsets.map(|(held, later)| match row.work {
            Work::Restore(_) => held + later - 1,
            _ => held,
        });
        kafka.seek(&job.name, &topic, offsets)
    }

    async fn on_rabbitmq(&self, row: &Row, job: Job, queue_type: &str) -> Result<Sample> {
        let rabbit = RabbitMq::connect().await?;
        let job = Job { address: rabbit.url.clone(), ..job };
        rabbit.fill(&job.source, queue_type, row.data).await?;
        let outcome = contend(self.options, row, &job).await;
        rabbit.remove(&job.source, &job.name).await?;
        outcome
    }

    async fn on_local(&self, row: &Row, job: Job) -> Result<Sample> {
        if let Work::Command(_) = row.work {
            let times = if job.contender == Contender::Tenfold { 10 } else { 1 };
            let count = row.data.messages * times;
            let original = self.folders.path().join(format!("incident-{count}"));
            local::copy(&original, &job.dir, async |dir| local::incident(dir, count).await).await?;
        } else {
            let original = self.folders.path().join(row.data.name());
            local::copy(&original, &job.dir, async |dir| local::backlog(dir, row.data)).await?;
        }
        contend(self.options, row, &Job { source: local::TOPIC.into(), ..job }).await
    }
}
