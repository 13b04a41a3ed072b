//! Pause, resume, retry-now and purge: commands that take effect as soon as an owner reads them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::apply::POLL;
use super::filter::has_key;
use super::survey::{Ledger, Stage};
use super::{Counts, Triage, now};
use crate::ledger::{Command, Glance, Key, Order, Record};
use crate::model::Partition;

/// How long a live owner gets to confirm a command.
const CONFIRM_WAIT: Duration = Duration::from_secs(15);
/// The most entries that one command names.
const MAX_SEQS: usize = 10_000;

/// The orders for each of some partitions, which are sorted.
type Orders = Vec<(Arc<Partition>, Vec<Order>)>;

/// Where a command stands. Either way it is durable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Delivery {
    /// Partitions whose owner has carried it out.
    pub applied: usize,
    /// Partitions whose next owner will, before it calls the handler.
    pub queued: usize,
}

/// A purge that has not been sent.
#[derive(Debug, Clone, Serialize)]
pub struct Purge {
    #[serde(flatten)]
    pub entries: Counts,
    /// Where the key's data may still be afterwards.
    pub copies: Vec<String>,
    #[serde(skip)]
    orders: Orders,
}

impl Triage {
    /// Stops all calls for `source`, or for every source, until a resume.
    pub async fn pause(&self, source: Option<&str>) -> Result<Delivery> {
        self.broadcast(source, Order::Pause).await
    }

    pub async fn resume(&self, source: Option<&str>) -> Result<Delivery> {
        self.broadcast(source, Order::Resume).await
    }

    /// Ends the wait of every retry and outage probe, or only of the retries of `key`. Also gives
    /// the number of messages that were waiting.
    pub async fn retry_now(
        &self,
        source: Option<&str>,
        key: Option<&str>,
    ) -> Result<(usize, Delivery)> {
        let pick = |entry: &Glance<'_>| {
            Ok(key.is_none_or(|key| has_key(&entry.message, key)).then_some(()))
        };
        let ledgers = self.survey(&self.scope(source).await?, pick).await?;
        let (mut waiting, mut orders) = (0, Orders::new());
        for ledger in ledgers {
            let rows =
                ledger.picked().filter(|(row, ())| matches!(row.stage, Stage::Waiting { .. }));
            let seqs: Vec<_> = rows.map(|(row, ())| row.seq).collect();
            waiting += seqs.len();
            let named =
                seqs.chunks(MAX_SEQS).map(|seqs| Order::RetryNow { seqs: Some(seqs.into()) });
            let all = vec![Order::RetryNow { seqs: None }];
            orders.push((ledger.partition, if key.is_some() { named.collect() } else { all }));
        }
        Ok((waiting, self.deliver(orders).await?))
    }

    pub async fn plan_purge(&self, key: &str, source: Option<&str>) -> Result<Purge> {
        let config = &self.config;
        // Any entry that has ever been dead may have been copied, whatever it is now.
        let (scope, mut routes) = (self.scope(source).await?, BTreeSet::new());
        let pick = |entry: &Glance<'_>| {
            let ours = has_key(&entry.message, key);
            if ours && (entry.death().is_some() || entry.redrives > 0) {
                let route = entry.death().and_then(|death| death.route);
                routes.insert(config.route(entry.message.source(), route).to.to_string());
            }
            Ok(ours.then_some(()))
        };
        let mut ledgers = self.survey(&scope, pick).await?;
        ledgers.retain(|ledger| ledger.picked().next().is_some());

        let mut copies: Vec<_> = routes
            .into_iter()
            .map(|route| format!("{route}: copies of its dead letters"))
            .collect();
        let sources: BTreeSet<_> = scope.iter().map(|partition| &partition.source).collect();
        for source in sources {
            copies.push(format!(
                "{source}: what the source retains; unread messages will be handled"
            ));
            let ledger = config.ledger_name(source);
            copies
                .push(format!("{ledger}: removed records, until the broker reclaims their space"));
        }
        copies.push("recordings, exports and logs that name the key".to_owned());

        let rows = ledgers.iter().flat_map(Ledger::picked).map(|(row, ())| row);
        let orders = ledgers.iter().map(|ledger| {
            let seqs: Vec<_> = ledger.picked().map(|(row, ())| row.seq).collect();
            // Newest first: whatever blocks the key goes last, so nothing behind it gets to run.
            let orders = seqs.rchunks(MAX_SEQS).map(|seqs| Order::Purge { seqs: seqs.into() });
            (Arc::clone(&ledger.partition), orders.collect())
        });
        Ok(Purge { entries: Counts::of(rows), copies, orders: orders.collect() })
    }

    pub async fn purge(&self, purge: &Purge) -> Result<Delivery> {
        self.deliver(purge.orders.clone()).await
    }

    async fn broadcast(&self, source: Option<&str>, order: Order) -> Result<Delivery> {
        let scope = self.scope(source).await?.into_iter();
        self.deliver(scope.map(|partition| (partition, vec![order.clone()])).collect()).await
    }

    /// Sends orders, and waits a while for those partitions that have a live owner.
    async fn deliver(&self, mut orders: Orders) -> Result<Delivery> {
        orders.retain(|(_, orders)| !orders.is_empty());
        let (scope, orders): (Vec<_>, Vec<_>) = orders.into_iter().unzip();
        let mut sends = Vec::new();
        for (partition, orders) in scope.iter().zip(orders) {
            sends.push(self.send(partition, orders));
        }
        let sent: BTreeSet<_> = try_join_all(sends).await?.into_iter().flatten().collect();
        let deadline = Instant::now() + CONFIRM_WAIT;
        loop {
            let mut pending = self.outline(&scope).await?;
            pending.retain(|ledger| ledger.commands.iter().any(|(id, _)| sent.contains(id)));
            if pending.iter().all(|ledger| ledger.owner().is_none()) || Instant::now() >= deadline {
                return Ok(Delivery {
                    applied: scope.len() - pending.len(),
                    queued: pending.len(),
                });
            }
            sleep(POLL).await;
        }
    }

    /// Appends orders to a ledger, and gives the ids of their commands.
    pub(super) async fn send(&self, partition: &Partition, orders: Vec<Order>) -> Result<Vec<u64>> {
        let ids: Vec<_> = orders.iter().map(|_| fastrand::u64(..)).collect();
        let records = ids.iter().zip(orders).map(|(&id, order)| Record {
            key: Key::Command(id),
            value: Some(Command { at: now(), order }.encode()),
        });
        self.broker.append(partition, records.collect()).await?;
        Ok(ids)
    }
}
