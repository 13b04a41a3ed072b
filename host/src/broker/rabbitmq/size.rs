//! The broker's `max_message_size`, which AMQP reveals only by refusing a message.
//!
//! A refusal closes the channel. On a ledger's channel it would end the lease, and count against
//! the delivery limit of every prefetched message, so a host first provokes one where it is harmless.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use lapin::protocol::AMQPSoftError::PRECONDITIONFAILED;
use tokio::sync::OnceCell;

use super::connect::{Line, refusal, start};

/// Under a higher limit, three parts hold any entry that is made from one of the broker's messages.
const PROBE: usize = 1 << 20;

pub struct SizeLimit {
    probed: OnceCell<()>,
    lowest: AtomicUsize,
}

impl SizeLimit {
    pub fn new() -> Self {
        Self { probed: OnceCell::new(), lowest: AtomicUsize::new(usize::MAX) }
    }

    /// The limit, or `usize::MAX` if the broker has refused nothing. It waits out an alarm.
    pub async fn ask(&self, line: &Line) -> Result<usize> {
        let learn = |error| self.learn(&error).map(drop).ok_or(error);
        self.probed.get_or_try_init(|| async { probe(line).await.or_else(learn) }).await?;
        Ok(self.lowest.load(Relaxed))
    }

    /// The largest body that the broker is known to take.
    pub async fn sure(&self, line: &Line) -> Result<usize> {
        Ok(self.ask(line).await?.min(PROBE))
    }

    /// Takes note if `error` refuses a message for its size, and gives the limit that it names.
    pub fn learn(&self, error: &anyhow::Error) -> Option<usize> {
        // "message size 4200 is larger than configured max size 4096"
        let why = refusal(error.downcast_ref()?, PRECONDITIONFAILED)?;
        let limit = why.split_once("message size")?.1.rsplit_once("max size ")?.1.parse().ok()?;
        self.lowest.fetch_min(limit, Relaxed);
        Some(limit)
    }
}

/// The size is checked on arrival, so a transaction that is rolled back routes and counts nothing.
async fn probe(line: &Line) -> Result<()> {
    let channel = line.channel().await?;
    channel.tx_select().await?;
    let (body, (options, properties)) = (vec![0; PROBE], Default::default());
    // lapin gives the broker's reason only to a call that was made before the channel closed.
    let sent = start(channel.basic_publish("".into(), "".into(), options, &body, properties));
    start(channel.tx_rollback()).await?;
    sent.await?;
    Ok(())
}
