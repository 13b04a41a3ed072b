//! Reads any queue and leaves its messages there.
//!
//! AMQP cannot look without taking. So every message is held unacknowledged, and closing the
//! connection puts them all back in order. A quorum queue counts that as a delivery, and deletes a
//! message at its delivery limit, which no client can ask for. So a message that has been read a
//! few times is published to the queue again, with its count at zero, in place of being put back.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::message::Delivery;
use lapin::{Channel, Consumer};

use super::Site;
use super::connect::{Line, patiently, send, short, stored};
use super::convert::{self, Unpacker, to_json};
use super::topology::inspect;
use crate::model::{Message, Partition};

/// The earlier deliveries from which a message is renewed, which is safe for any limit from 2.
const WORN: u64 = 2;
/// Renewals that may wait for their confirmation.
const BATCH: usize = 256;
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
    let Some(found) = patiently(inspect(line, queue)).await? else {
        bail!("the queue {queue} does not exist");
    };
    let channel = patiently(line.confirming_channel()).await?;
    let mut unpacker = Unpacker::new(&Partition::new(queue, 0), site.rabbit.key);
    // retake's own queues have no limit to speak of.
    let is_ours =
        site.config.destinations().iter().any(|to| to.name().is_some_and(|it| it == queue));
    let (total, mut offset) = (u64::from(found.message_count()), 0);
    let (mut renewing, mut worn, mut visited) = (false, Vec::new(), Ok(()));
    'all: while offset < total {
        // One consumer holds at most 65,535.
        let share = u16::try_from(total - offset).unwrap_or(u16::MAX);
        let mut consumer = patiently(line.subscribe(&channel, queue, Some(share))).await?;
        // Acknowledgements make room, so a consumer that renews needs no successor.
        let mut held = 0;
        while offset < total && (renewing || held < share) {
            let Some(delivery) = next(line, &mut consumer, queue).await? else { break 'all };
            let message = unpacker.message(&delivery, offset);
            offset += 1;
            // From the first that is worn, all are renewed, which keeps their order.
            renewing |= !is_ours && deliveries(&delivery) >= WORN;
            if renewing {
                worn.push((delivery, message.clone()));
            } else {
                held += 1;
            }
            // What has been sent must still be renewed when the caller wants no more.
            visited = visited.and_then(|()| visit(message));
            if visited.is_err() && !renewing {
                return visited;
            }
            if worn.len() >= BATCH.min(usize::from(share - held)).max(1) {
                renew(line, &channel, queue, &mut worn).await?;
            }
        }
    }
    renew(line, &channel, queue, &mut worn).await?;
    visited
}

/// `None` if others have taken the rest.
async fn next(line: &Line, consumer: &mut Consumer, queue: &str) -> Result<Option<Delivery>> {
    for _ in 0..5 {
        if let Ok(delivery) = tokio::time::timeout(QUIET, consumer.next()).await {
            return Ok(Some(delivery.with_context(|| format!("{queue} was deleted"))??));
        }
        if patiently(inspect(line, queue)).await?.is_none_or(|it| it.message_count() == 0) {
            return Ok(None);
        }
    }
    bail!("{queue} sends nothing: it may be a stream, or have a single active consumer")
}

fn deliveries(delivery: &Delivery) -> u64 {
    let count =
        delivery.properties.headers().as_ref().and_then(|it| it.inner().get("x-delivery-count"));
    count.and_then(|count| to_json(count).as_u64()).unwrap_or(0)
}

/// Each is acknowledged only once its copy is confirmed.
async fn renew(
    line: &Line,
    channel: &Channel,
    queue: &str,
    worn: &mut Vec<(Delivery, Message)>,
) -> Result<()> {
    let mut sent = Vec::new();
    for (_, message) in &*worn {
        // An earlier renewal has moved the original route to these.
        let route = ["retake-exchange", "retake-routing-key"];
        let route = route.into_iter().filter_map(|name| Some((name, message.header(name)?)));
        let (_, properties) = convert::copy(message, route, line.frame_max())?;
        sent.push(send(channel, ("".into(), short(queue)?), properties, message.body_bytes()));
    }
    let failed = || format!("cannot keep the messages of {queue} from its delivery limit");
    let confirmed = patiently(try_join_all(sent)).await.with_context(failed)?;
    confirmed.iter().try_for_each(|it| stored(it, queue)).with_context(failed)?;
    for (delivery, _) in worn.drain(..) {
        patiently(delivery.ack(Default::default())).await?;
    }
    Ok(())
}
