//! The host's place in the group. A member has a thread that polls, one that commits, and one for
//! each ledger. When its share is in doubt a new one takes its place, as if the host had restarted.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rdkafka::consumer::Consumer;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::client::create;
use super::group::{Group, Member};
use super::phantoms::Phantoms;
use super::poller::Poller;
use super::restore::Restorer;
use super::standing::CALM;
use super::writer::Writer;
use super::{Kafka, start};
use crate::broker::{Broker, Event, Link, Request};

/// How long a member gets to leave the group. If it cannot, the session's timeout does the same.
const LEAVE: Duration = Duration::from_secs(5);

/// A host that is cut off may hear of its loss only after its successor has begun, so its calls stop
/// when a commit has gone unanswered for this long, well within any session timeout.
const SILENCE: Duration = Duration::from_secs(2);

pub(super) async fn run(kafka: &Kafka, mut link: Link) -> Result<()> {
    if kafka.clients.config.start_at_latest {
        start::skip_backlog(kafka).await?;
    }
    let mut partitions = kafka.partitions().await.map_or(0, |all| all.len());
    let met_phantom = Arc::default();
    loop {
        let (ended_in, mut ended) = unbounded_channel();
        let phantoms = Phantoms::new(&kafka.clients, &met_phantom);
        let outcome =
            serve(kafka, &mut link, &mut partitions, phantoms, ended_in, &mut ended).await;
        let left = tokio::time::timeout(LEAVE, async { while ended.recv().await.is_some() {} });
        if outcome.is_err() || link.requests.is_closed() {
            drop(link);
            let _ = left.await;
            return outcome;
        }
        let _ = left.await;
    }
}

/// Runs one member until it is spent or the host stops. Each of its threads reports its end.
async fn serve(
    kafka: &Kafka,
    Link { events, intake, requests }: &mut Link,
    partitions: &mut usize,
    phantoms: Phantoms,
    ended_in: UnboundedSender<Result<()>>,
    ended: &mut UnboundedReceiver<Result<()>>,
) -> Result<()> {
    let drain_timeout = kafka.config.handler.drain_timeout;
    let group = Group::new(events, drain_timeout, kafka.clients.is_classic(), phantoms);
    let member: Arc<Member> = Arc::new(create(&kafka.clients.member(drain_timeout), group)?);
    let stopper = Stopper(Arc::clone(member.context()));
    let (checkpoints, checkpoints_out) = mpsc::channel();

    for source in &kafka.config.source.names {
        let restorer = Restorer::new(kafka, source, Arc::clone(member.context()))?;
        spawn("retake-ledger", &ended_in, move || restorer.run())?;
    }
    let writer = Writer::new(kafka, Arc::clone(&member));
    spawn("retake-commit", &ended_in, move || writer.run(&checkpoints_out))?;
    let poller = Poller::new(member, intake.clone());
    let topics = kafka.config.source.names.clone();
    spawn("retake-poll", &ended_in, move || poller.run(&topics))?;

    let mut watch = tokio::time::interval(SILENCE / 8);
    let mut growth = pin!(watch_growth(kafka, &stopper.0, partitions));
    loop {
        tokio::select! {
            never = &mut growth => return never,
            _ = watch.tick() => {
                stopper.0.warn_if_shut_out();
                let since = stopper.0.standing().unanswered;
                if since.is_some_and(|since| since.elapsed() > SILENCE) {
                    drop(events.send(Event::Silent).await);
                }
            }
            request = requests.recv() => match request {
                Some(Request::Save(batch)) => drop(checkpoints.send(batch)),
                Some(Request::Flow { lease, open }) => stopper.0.set_flow(lease, open),
                None => return Ok(()),
            },
            Some(outcome) = ended.recv() => return outcome,
        }
    }
}

/// A classic member that hears of a new partition joins again, whatever it was doing. That can leave
/// librdkafka deaf to rebalances, which stalls the whole group, and not every such case can be seen.
async fn watch_growth(kafka: &Kafka, group: &Group, partitions: &mut usize) -> Result<()> {
    let mut due = false;
    loop {
        tokio::time::sleep(CALM / 5).await;
        due |= group.standing().has_calmed();
        if due && let Ok(all) = kafka.partitions().await {
            due = false;
            if std::mem::replace(partitions, all.len()) != all.len() {
                group.standing().spend_in(Duration::ZERO);
            }
        }
    }
}

/// Ends the threads, also when the session's future is dropped.
struct Stopper(Arc<Group>);

impl Drop for Stopper {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn spawn(
    name: &'static str,
    ended: &UnboundedSender<Result<()>>,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let (ended, runtime) = (ended.clone(), tokio::runtime::Handle::current());
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
        let _runtime = runtime.enter();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let _ = ended.send(outcome.unwrap_or_else(|_| Err(anyhow!("the {name} thread panicked"))));
    });
    thread.map(drop).context("cannot start a thread")
}
