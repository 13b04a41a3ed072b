//! Reads any queue and leaves its messages there.
//!
//! AMQP cannot look without taking. So every message is held unacknowledged, and closing the
//! connection puts them all back in order. A quorum queue counts that as a delivery, and deletes a
//! message at its delivery limit. So a read is refused once half of that limit has been used.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::{Channel, Consumer};

use super::Site;
use super::connect::{Line, patiently};
use super::convert::{Content, Unpacker, as_first_published, to_json};
use super::topology::{count, delivery_limit, present};
use crate::model::{Message, Partition};

/// How long to wait for a message that another consumer may have taken.
const QUIET: Duration = Duration::from_secs(3);

type Visit<'a> = dyn FnMut(Message) -> Result<()> + Send + 'a;

pub async fn queue(site: &Site, queue: &str, visit: &mut Visit<'_>) -> Result<()> {
    let mut line = site.dialer.dial(&format!("reading {queue}")).await?;
    let result = read(site, &mut line, queue, visit).await;
    line.close().await;
    result
}

async fn read(site: &Site, line: &mut Line, queue: &str, visit: &mut Visit<'_>) -> Result<()> {
    let channel = patiently(line.channel()).await?;
    let Some(found) = patiently(async { present(count(&channel, queue).await) }).await? else {
        bail!("the queue {queue} does not exist");
    };
    let mut unpacker = Unpacker::new(&Partition::new(queue, 0), site.rabbit.key);
    let (total, mut offset) = (u64::from(found.message_count()), 0);
    // Asked for only when it matters, as asking can leave an error in the broker's log.
    let mut limit = None;
    while offset < total {
        // One consumer holds at most 65,535.
        let share = u16::try_from(total - offset).unwrap_or(u16::MAX);
        let mut consumer = patiently(line.subscribe(&channel, queue, Some(share))).await?;
        for _ in 0..share {
            let Some(mut delivery) = next(&channel, &mut consumer, queue).await? else {
                return Ok(());
            };
            let worn = deliveries(&delivery);
            if worn > 0 && limit.is_none() {
                let ask = async { anyhow::Ok(delivery_limit(site, line, queue).await) };
                limit = Some(patiently(ask).await?.unwrap_or(site.rabbit.assumed_delivery_limit));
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
            as_first_published(&mut delivery);
            visit(unpacker.message(Content::of(&delivery), offset))?;
            offset += 1;
        }
    }
    Ok(())
}

/// `None` if others have taken the rest.
async fn next(channel: &Channel, consumer: &mut Consumer, queue: &str) -> Result<Option<Delivery>> {
    for _ in 0..5 {
        if let Ok(delivery) = tokio::time::timeout(QUIET, consumer.next()).await {
            return Ok(Some(delivery.with_context(|| format!("{queue} was deleted"))??));
        }
        if patiently(count(channel, queue)).await?.message_count() == 0 {
            // The last ones may have been on their way.
            let last = tokio::time::timeout(QUIET, consumer.next()).await;
            return Ok(last.ok().flatten().transpose()?);
        }
    }
    bail!("{queue} sends nothing: it may be a stream, or have a single active consumer")
}

/// On a first delivery, the header is one that a framework copied from another queue.
fn deliveries(delivery: &Delivery) -> u64 {
    let headers = delivery.properties.headers().as_ref().filter(|_| delivery.redelivered);
    let count = headers.and_then(|it| it.inner().get("x-delivery-count"));
    count.and_then(|count| to_json(count).as_u64()).unwrap_or(0)
}
