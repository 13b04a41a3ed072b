//! Reads any queue and leaves its messages there.
//!
//! AMQP cannot look without taking. So every message is held unacknowledged, and closing the
//! connection puts them all back in order. A quorum queue counts that as a delivery, and deletes a
//! message at its delivery limit. So a read is refused once half of that limit has been used.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use lapin::{Channel, Consumer};

use super::Site;
use super::connect::{Line, patiently};
use super::convert::Unpacker;
use super::siphon::{Arrival, Arrivals, Siphon};
use super::topology::{count, delivery_limit, present};
use crate::model::{Message, Partition};

/// How long to wait for a message that another consumer may have taken.
const QUIET: Duration = Duration::from_secs(3);
/// RabbitMQ closes a connection that is unread for 30 s, or that misses 20 s of heartbeats.
const STALL: Duration = Duration::from_secs(20);

type Visit<'a> = dyn FnMut(Message) -> Result<()> + Send + 'a;

pub async fn queue(site: &Site, queue: &str, visit: &mut Visit<'_>) -> Result<()> {
    let fit = || {
        let unpacker = Unpacker::new(&Partition::new(queue, 0), site.rabbit.key);
        let (siphon, arrivals) = Siphon::new(unpacker.of_dead_letters(), 0, Duration::ZERO);
        (Some(siphon), arrivals)
    };
    let (mut line, arrivals) = site.dialer.dial_with(&format!("reading {queue}"), fit).await?;
    let result = read(site, &mut line, arrivals, queue, visit).await;
    let stall = line.budget.longest_stall();
    line.close().await;
    result.map_err(|error| explain(error, queue, stall))
}

/// `stall` is the longest that the socket went unread, waiting for the output.
fn explain(error: anyhow::Error, queue: &str, stall: Duration) -> anyhow::Error {
    match error.downcast_ref::<lapin::Error>() {
        None => error,
        Some(cause) if stall >= STALL => anyhow!(
            "cannot read {queue}: {cause}: the output held up the reading for {}s, which RabbitMQ \
             does not wait for; the messages are still there, so export to a file, and read that",
            stall.as_secs()
        ),
        // lapin's message already has that of its source.
        Some(cause) => anyhow!("cannot read {queue}: {cause}"),
    }
}

async fn read(
    site: &Site,
    line: &mut Line,
    mut arrivals: Arrivals,
    queue: &str,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let channel = patiently(line.channel()).await?;
    let Some(found) = patiently(async { present(count(&channel, queue).await) }).await? else {
        bail!("the queue {queue} does not exist");
    };
    let mut batch = Vec::new().into_iter();
    let (total, mut offset) = (u64::from(found.message_count()), 0);
    // Asked for only when it matters, as asking can leave an error in the broker's log.
    let mut limit = None;
    line.budget.enforce();
    while offset < total {
        // One consumer holds at most 65,535.
        let share = u16::try_from(total - offset).unwrap_or(u16::MAX);
        let mut consumer = patiently(line.subscribe(&channel, queue, Some(share))).await?;
        for _ in 0..share {
            if batch.as_slice().is_empty() {
                batch = next(&channel, &mut consumer, &mut arrivals, queue).await?.into_iter();
            }
            let Some(Arrival { message, worn, .. }) = batch.next() else { return Ok(()) };
            line.budget.release(message.size());
            if worn > 0 && limit.is_none() {
                limit = Some(ask_for_limit(site, queue).await?);
            }
            if let Some(limit) = limit {
                ensure!(
                    worn < limit.div_ceil(2),
                    "a message in {queue} has used {worn} of the {limit} deliveries after which \
                     RabbitMQ deletes it, and every read uses one, even this one: before you try \
                     again, raise the queue's delivery-limit by policy and set \
                     source.assumed_delivery_limit to match, or, if the limit is an argument of \
                     the queue, move the messages to a classic queue"
                );
            }
            visit(message)?;
            offset += 1;
        }
    }
    Ok(())
}

/// On a connection of its own, or the answer would wait behind the deliveries.
async fn ask_for_limit(site: &Site, queue: &str) -> Result<u64> {
    let mut line = site.dialer.dial(&format!("asking about {queue}")).await?;
    let limit = patiently(async { anyhow::Ok(delivery_limit(site, &line, queue).await) }).await;
    line.close().await;
    Ok(limit?.unwrap_or(site.rabbit.assumed_delivery_limit))
}

/// Empty if others have taken the rest.
async fn next(
    channel: &Channel,
    consumer: &mut Consumer,
    arrivals: &mut Arrivals,
    queue: &str,
) -> Result<Vec<Arrival>> {
    let mut is_empty = false;
    for _ in 0..6 {
        tokio::select! {
            biased;
            Some(batch) = arrivals.recv() => return batch,
            end = consumer.next() => {
                end.transpose()?;
                bail!("{queue} was deleted");
            }
            () = tokio::time::sleep(QUIET) => {}
        }
        // The last ones may have been on their way when it was counted.
        if is_empty {
            return Ok(Vec::new());
        }
        is_empty = patiently(count(channel, queue)).await?.message_count() == 0;
    }
    bail!("{queue} sends nothing: it may be a stream, or have a single active consumer")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_connection_is_explained_once() {
        let reset = || lapin::Error::from(std::io::Error::other("reset by peer")).into();
        let said = |error, stall| format!("{:#}", explain(error, "q", Duration::from_secs(stall)));
        let blocked = said(reset(), 45);
        let parts = ["reset by peer", "for 45s", "to a file"];
        assert!(parts.iter().all(|part| blocked.matches(part).count() == 1), "{blocked}");
        assert_eq!(said(reset(), 1).matches("reset by peer").count(), 1);
        assert_eq!(said(anyhow!("q was deleted"), 45), "q was deleted");
    }
}
