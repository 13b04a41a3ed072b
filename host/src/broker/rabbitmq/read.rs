//! Reads a ledger for an operator.
//!
//! The reader takes a seat behind any hosts and asks the owner for one page after another. With no
//! host, its seat is the active one: it restores the ledger as a host would, and leaves.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use super::Site;
use super::connect::{PATIENCE, patiently};
use super::holdings::parse;
use super::seat::{BEAT, News, Seat};
use super::topology::inspect;
use super::wire::Note;
use crate::ledger::{Key, Record};
use crate::model::Partition;

type Visit<'a> = dyn FnMut(Record) -> Result<()> + Send + 'a;

/// The ready messages of each queue. AMQP does not count those that a host has been sent.
pub async fn backlog(site: &Site, queues: &[Arc<Partition>]) -> Result<Vec<Option<u64>>> {
    let mut line = site.dialer.dial("counting messages").await?;
    let mut counts = Vec::new();
    for queue in queues {
        let found = patiently(inspect(&line, &queue.source)).await?;
        counts.push(found.map(|queue| queue.message_count().into()));
    }
    line.close().await;
    Ok(counts)
}

pub async fn ledger(site: &Site, source: &str, visit: &mut Visit<'_>) -> Result<()> {
    let ledger = site.config.ledger_name(source);
    let mut line = site.dialer.dial(&format!("reading {ledger}")).await?;
    if patiently(inspect(&line, &ledger)).await?.is_none() {
        line.close().await;
        return Ok(());
    }
    let size_limit = patiently(site.size_limit.ask(&line)).await?;
    let mut seat = Seat::take(line, &ledger, site.shelf(), size_limit).await?;
    let result = read(&mut seat, &ledger, visit).await;
    seat.leave().await;
    result
}

async fn read(seat: &mut Seat, ledger: &str, visit: &mut Visit<'_>) -> Result<()> {
    let mut cursor: Option<String> = None;
    let mut answered = Instant::now();
    let mut beat = tokio::time::interval(BEAT);
    beat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            news = seat.next() => match news? {
                News::Reply(Note::Page { after, records, last }) if after == cursor => {
                    for (key, value) in records {
                        visit(Record { key: parse(&key)?, value: Some(value) })?;
                        cursor = Some(key);
                    }
                    if last {
                        return Ok(());
                    }
                    answered = Instant::now();
                    beat.reset();
                    seat.write(&Note::Ask { after: cursor.clone() });
                }
                News::Reply(Note::Broken { reason }) => {
                    bail!("the host that owns {ledger} has stopped serving it: {reason}");
                }
                News::Restored => {
                    return read_own(seat, cursor.as_deref().map(parse).transpose()?, visit).await;
                }
                _ => {}
            },
            _ = beat.tick() => {
                seat.beat()?;
                if !seat.is_active() {
                    let why = match seat.is_blocked() {
                        true => "RabbitMQ has a memory or disk alarm",
                        false => "the host that owns it does not answer",
                    };
                    ensure!(answered.elapsed() < PATIENCE, "cannot read {ledger}: {why}");
                    seat.write(&Note::Ask { after: cursor.clone() });
                }
            }
        }
    }
}

async fn read_own(seat: &mut Seat, after: Option<Key>, visit: &mut Visit<'_>) -> Result<()> {
    // Each reading counts as a delivery, so readers too renew what is worn.
    let renew = async {
        loop {
            seat.save().await?;
            if !seat.beat()? {
                return anyhow::Ok(());
            }
        }
    };
    if let Ok(renewed) = tokio::time::timeout(PATIENCE, renew).await {
        renewed?;
    }
    let mut cursor = Some(after);
    while let Some(records) = seat.holdings.turn(&mut cursor)? {
        records.into_iter().try_for_each(&mut *visit)?;
    }
    Ok(())
}
