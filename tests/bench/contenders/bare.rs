//! The limit: a client's own loop, which orders nothing and retries nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{Request, Uri};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use lapin::options::BasicAckOptions;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use retake::internals::broker::{Clients, Dialer, Queue, REST_PER_PREFETCH, Siphon, Unpacker};
use retake::internals::config::{KafkaConfig, RabbitConfig};
use retake::internals::model::Partition;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::Job;
use super::delay::Delay;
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

/// Unpacks deliveries in batches as retake does, which is faster than lapin's own consumer.
pub async fn rabbitmq(job: &Job, row: &Row) -> Result<Sample> {
    let config = RabbitConfig {
        urls: vec![job.address.as_str().into()],
        key: None,
        ca: None,
        identity: None,
        prefetch: PREFETCH.into(),
        hold_limit: Duration::MAX,
        assumed_delivery_limit: u64::MAX,
    };
    let fit = || {
        // From 1, so that a message's offset is its delivery tag.
        let unpacker = Unpacker::new(&Partition::new(&job.source, 0), None);
        let (siphon, arrivals) = Siphon::new(unpacker, 1, REST_PER_PREFETCH * PREFETCH.into());
        (Some(siphon), arrivals)
    };
    let tally = Tally::new(row);
    let (mut line, mut arrivals) = Dialer::new(&job.name, &config)?.dial_with("bare", fit).await?;
    let channel = line.channel().await?;
    line.subscribe(&channel, &job.source, Some(PREFETCH)).await?;
    let (mut handled, mut acknowledged) = (0, 0);
    while !tally.is_complete() {
        for arrival in arrivals.recv().await.context("the subscription ended")?? {
            tally.handle(arrival.message.body());
            handled = arrival.message.offset();
        }
        if handled - acknowledged >= u64::from(PREFETCH) / 4 {
            channel.basic_ack(handled, BasicAckOptions { multiple: true }).await?;
            acknowledged = handled;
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

/// Calls the slow handler back to back, which shows what the wait itself allows.
pub async fn sleepers(row: &Row) -> Result<Sample> {
    let delay = &*Box::leak(Box::new(Delay::new(row.delay)));
    workers(row, |bodies, tally| async move {
        for body in bodies {
            delay.wait().await;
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
