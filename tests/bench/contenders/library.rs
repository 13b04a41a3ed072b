//! retake, as a user of the library runs it.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use retake::internals::config::HttpConfig;
use retake::internals::handler::HttpHandler;
use retake::{Config, Consumer, Error, Handler, Message, Summary};
use tokio::sync::{Semaphore, oneshot};

use super::Job;
use super::delay::Delay;
use crate::data::{Data, Stamp};
use crate::meter::{Mark, Sample};
use crate::row::{BACKOFF, Broker, Faults, Row, Work};
use crate::tally::{Answer, Tally};

const SETTLE: Duration = Duration::from_millis(1500);
const CRAWL: Duration = Duration::from_millis(1);
const LONGEST_CRAWL: Duration = Duration::from_secs(20);
const IDLE: Duration = Duration::from_secs(3);

struct Counting {
    tally: Arc<Tally>,
    delay: Option<Delay>,
}

impl Handler for Counting {
    async fn handle(&self, message: Message) -> Result<(), Error> {
        if let Some(delay) = &self.delay {
            delay.wait().await;
        }
        match self.tally.handle(message.body()) {
            Answer::Done => Ok(()),
            Answer::Transient => Err(Error::from("busy").with_status(503)),
            Answer::Poison => Err(poison()),
        }
    }
}

struct Posting(HttpHandler, Counting);

impl Handler for Posting {
    async fn handle(&self, message: Message) -> Result<(), Error> {
        self.0.handle(message.clone()).await?;
        self.1.handle(message).await
    }
}

/// Crawls until every partition has been restored, so that the measured span comes after that. To
/// stop altogether would fill every slot, and the last partitions could not show themselves.
struct AfterRestore {
    data: Data,
    /// A bit for each partition that has yet to hand over a message.
    unseen: AtomicU64,
    crawl: Delay,
    started: Instant,
    counting: Counting,
}

impl Handler for AfterRestore {
    async fn handle(&self, message: Message) -> Result<(), Error> {
        if self.unseen.load(Relaxed) != 0 {
            self.unseen
                .fetch_and(!(1 << self.data.partition(Stamp::read(message.body()))), Relaxed);
            self.crawl.wait().await;
            if self.started.elapsed() > LONGEST_CRAWL {
                let unseen = self.unseen.swap(0, Relaxed).count_ones();
                if unseen > 0 {
                    eprintln!("{unseen} partitions gave no message within {LONGEST_CRAWL:?}");
                }
            }
        }
        self.counting.handle(message).await
    }
}

fn poison() -> Error {
    Error::from("malformed").with_status(422)
}

fn consumer(job: &Job, row: &Row) -> Result<Consumer> {
    let Job { name, address, source, .. } = job;
    let mut text = format!("name = {name:?}\nhandler.concurrency = {}\n", row.concurrency);
    let fields = match row.broker {
        Broker::Kafka => format!("kind = 'kafka'\nbrokers = {address:?}\ntopics = [{source:?}]"),
        Broker::RabbitMq { .. } => format!(
            "kind = 'rabbitmq'\nurl = {address:?}\nqueues = [{source:?}]\n\
             key.property = 'correlation_id'"
        ),
        Broker::Local | Broker::None => format!("dir = '.'\ntopics = [{source:?}]"),
    };
    for field in fields.lines() {
        writeln!(text, "source.{field}")?;
    }
    for (name, value) in job.properties.iter().filter(|_| row.broker == Broker::Kafka) {
        writeln!(text, "source.properties.{name:?} = {value:?}")?;
    }
    if let Faults::Messages { park } = row.faults {
        let (wait, then) = (BACKOFF.as_millis(), if park { "park" } else { "continue" });
        let backoff = format!("{{ initial = '{wait}ms', factor = 1, jitter = 'none' }}");
        writeln!(text, "policy.settings.backoff = {backoff}\npolicy.settings.then = {then:?}")?;
    }
    writeln!(text, "{}\n{}", row.config, job.config.join("\n"))?;
    Ok(Consumer::new(Config::parse(&text, &job.dir)?))
}

pub async fn consume(job: &Job, row: &Row) -> Result<Sample> {
    let tally = Tally::new(row);
    let consumer = match row.faults {
        // Unlike a stop, a drain waits for the dead letters' copies.
        Faults::Messages { .. } => consumer(job, row)?.drain(true),
        _ => consumer(job, row)?.stop_on(Arc::clone(&tally).completion()),
    };
    let delay = (!row.delay.is_zero()).then(|| Delay::new(row.delay));
    let counting = Counting { tally: Arc::clone(&tally), delay };
    let summary = if row.work == Work::Http {
        let url = format!("http://{}/", job.server).as_str().into();
        let config = HttpConfig { url, headers: Default::default(), ca: None, variables: vec![] };
        let http = HttpHandler::new(&config, Duration::from_secs(30))?;
        consumer.run(Posting(http, counting)).await?
    } else if let Work::Beside(held) = row.work {
        let (unseen, crawl) = (AtomicU64::new((1 << row.data.partitions) - 1), Delay::new(CRAWL));
        let summary = consumer
            .run(AfterRestore { data: row.data, unseen, crawl, started: Instant::now(), counting })
            .await?;
        check_ledger(summary, held)?;
        summary
    } else {
        consumer.run(counting).await?
    };
    let sample = tally.sample()?;
    let (dead, poisoned) = (summary.dead_lettered, sample.poisoned);
    ensure!(dead == poisoned, "{poisoned} messages were poison, but {dead} were dead-lettered");
    Ok(sample)
}

pub async fn idle(job: &Job, row: &Row) -> Result<Sample> {
    let (tally, (measured, result)) = (Tally::new(row), oneshot::channel());
    let completion = Arc::clone(&tally).completion();
    let wait = async {
        completion.await;
        tokio::time::sleep(SETTLE).await;
        let start = Mark::now(0);
        tokio::time::sleep(IDLE).await;
        _ = measured.send(start.until(Mark::now(0)));
    };
    consumer(job, row)?.stop_on(wait).run(Counting { tally, delay: None }).await?;
    result.await.context("the consumer stopped early")?
}

/// From the start until all of `held` is saved in the ledger.
pub async fn park(job: &Job, row: &Row, held: Data) -> Result<Sample> {
    let start = Mark::now(0);
    let summary = consumer(job, row)?.drain(true).run(|_| async { Err(poison()) }).await?;
    check_ledger(summary, held)?;
    start.until(Mark::now(held.messages.into()))
}

/// From the start until each partition has handed over its one new message, which follows its
/// restore.
pub async fn restore(job: &Job, row: &Row, held: Data) -> Result<Sample> {
    let (start, (measured, result)) = (Mark::now(0), oneshot::channel());
    let handled = Arc::new(Semaphore::new(0));
    let all = Arc::clone(&handled).acquire_many_owned(held.partitions);
    let wait = async move {
        _ = all.await;
        _ = measured.send(start.until(Mark::now(held.messages.into())));
    };
    let count = move |_| {
        handled.add_permits(1);
        async { Ok(()) }
    };
    check_ledger(consumer(job, row)?.stop_on(wait).run(count).await?, held)?;
    result.await.context("the consumer stopped early")?
}

fn check_ledger(summary: Summary, held: Data) -> Result<()> {
    let (found, wanted) = (summary.held + summary.open_dead_letters, held.messages as usize);
    ensure!(found == wanted, "the ledger holds {found} messages, not {wanted}");
    Ok(())
}
