//! The limit: a client's own loop, which orders nothing and retries nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{CONTENT_TYPE, HOST};
use http::{Request, Uri};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use lapin::Connection;
use lapin::options::BasicAckOptions;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use retake::internals::broker::{Clients, Queue};
use retake::internals::config::KafkaConfig;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::Job;
use crate::data::Data;
use crate::meter::{Mark, Sample};
use crate::row::{PREFETCH, Row};
use crate::tally::Tally;

const COMMIT_EVERY: Duration = Duration::from_millis(200);

/// The settings of retake's own reader.
fn reader(job: &Job) -> ClientConfig {
    let properties = job.properties.iter().map(|(name, value)| (name.clone(), (&**value).into()));
    let (brokers, properties) = (job.address.clone(), properties.collect());
    Clients::new(&job.name, &KafkaConfig { brokers, start_at_latest: false, properties }).reader()
}

/// Fetches in batches as retake does, which is faster than the crate's own poll.
pub fn kafka(job: &Job, row: &Row) -> Result<Sample> {
    let (tally, consumer) = (Tally::new(row), Arc::new(reader(job).create::<BaseConsumer>()?));
    let queue = Queue::new(Arc::clone(&consumer))?;
    (0..row.data.partitions).for_each(|index| queue.attach(&job.source, index as i32));
    consumer.subscribe(&[&job.source])?;
    while consumer.assignment()?.count() == 0 {
        consumer.poll(COMMIT_EVERY).transpose()?;
    }
    let mut positions = vec![0; row.data.partitions as usize];
    let mut committed = Instant::now();
    while !tally.is_complete() {
        queue.take::<512>(COMMIT_EVERY, |record| {
            if record.code().is_none() {
                tally.handle(record.body().unwrap_or_default());
                positions[record.origin().1 as usize] = record.offset() as i64 + 1;
            }
        });
        if committed.elapsed() > COMMIT_EVERY {
            let mut offsets = TopicPartitionList::new();
            for (index, &next) in (0..).zip(&positions).filter(|(_, next)| **next > 0) {
                offsets.add_partition_offset(&job.source, index, Offset::Offset(next))?;
            }
            if offsets.count() > 0 {
                consumer.commit(&offsets, CommitMode::Async)?;
            }
            committed = Instant::now();
        }
    }
    tally.sample()
}

/// Reads a ledger topic to its end, and looks at none of it.
pub fn ledger(job: &Job, held: Data) -> Result<Sample> {
    let start = Mark::now(0);
    // A partition's end shows only in an empty fetch, which must not be waited for.
    let consumer: BaseConsumer = reader(job).set("fetch.wait.max.ms", "5").create()?;
    let (topic, mut all) =
        (format!("{}.{}.ledger", job.source, job.name), TopicPartitionList::new());
    for index in 0..held.partitions {
        all.add_partition_offset(&topic, index as i32, Offset::Beginning)?;
    }
    consumer.assign(&all)?;
    let (mut records, mut ended) = (0, 0);
    while ended < held.partitions {
        match consumer.poll(Duration::ZERO).or_else(|| consumer.poll(COMMIT_EVERY)) {
            Some(Err(KafkaError::PartitionEOF(_))) => ended += 1,
            polled => records += u32::from(polled.transpose()?.is_some()),
        }
    }
    ensure!(records >= held.messages, "{topic} holds only {records} records");
    start.until(Mark::now(held.messages.into()))
}

pub async fn rabbitmq(job: &Job, row: &Row) -> Result<Sample> {
    let tally = Tally::new(row);
    let connection = Connection::connect(&job.address, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(PREFETCH, Default::default()).await?;
    let queue = job.source.as_str().into();
    let consuming = channel.basic_consume(queue, "".into(), Default::default(), Default::default());
    let mut deliveries = consuming.await?;
    while !tally.is_complete() {
        let delivery = deliveries.next().await.context("the subscription ended")??;
        tally.handle(&delivery.data);
        if delivery.delivery_tag.is_multiple_of(u64::from(PREFETCH) / 4) {
            channel.basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true }).await?;
        }
    }
    tally.sample()
}

/// Runs the row's number of workers, each on its share of the bodies, with no broker behind them.
async fn workers<F>(row: &Row, work: impl Fn(Vec<Bytes>, Arc<Tally>) -> F) -> Result<Sample>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (tally, mut shares) = (Tally::new(row), vec![Vec::new(); row.concurrency]);
    for stamp in row.data.stamps() {
        shares[stamp.number as usize % row.concurrency].push(row.data.body(stamp).into());
    }
    let tasks: JoinSet<_> = shares.into_iter().map(|all| work(all, Arc::clone(&tally))).collect();
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(Sample { out_of_order: None, ..tally.sample()? })
}

/// Calls the slow handler back to back, which shows how much longer its sleep really is.
pub async fn sleepers(row: &Row) -> Result<Sample> {
    let delay = row.delay;
    workers(row, |bodies, tally| async move {
        for body in bodies {
            tokio::time::sleep(delay).await;
            tally.handle(&body);
        }
        Ok(())
    })
    .await
}

/// Gives each worker a connection of its own, so there is not even a pool.
pub async fn http(job: &Job, row: &Row) -> Result<Sample> {
    let host: &str = job.server.clone().leak();
    workers(row, |bodies, tally| async move {
        let stream = TcpStream::connect(host).await?;
        stream.set_nodelay(true)?;
        let (mut sender, driver) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        let mut head = Request::post(Uri::from_static("/")).body(())?.into_parts().0;
        head.headers.insert(HOST, host.parse()?);
        head.headers.insert(CONTENT_TYPE, "application/octet-stream".parse()?);
        for body in bodies {
            sender.ready().await?;
            let request = Request::from_parts(head.clone(), Full::new(body.clone()));
            let status = sender.send_request(request).await?.status();
            ensure!(status.is_success(), "the server answered {status}");
            tally.handle(&body);
        }
        Ok(())
    })
    .await
}
