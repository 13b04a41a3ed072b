//! Ends transactions that Kafka has left open for good.
//!
//! Kafka 4.3 and 4.4 write no commit or abort marker to a partition that has no leader at that moment
//! (KAFKA-20734). The same producer's next marker there ends the transaction, so this takes up the
//! producer's id, and aborts. Vouchers make that safe, whichever way the first was meant to end.

use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset};
use tracing::{debug, warn};

use super::admin::{Admin, list};
use super::client::Clients;
use super::ledger::{Reader, name_of, to_the_end};
use super::pieces::Name;
use super::transaction::Transactor;
use super::voucher::Voucher;

/// How many of a partition's latest writers may have left an offset pending: an owner, and the
/// former owners that wrote after it.
const LATEST: usize = 3;

/// Ends what is open in these partitions of a ledger, which this host must own. If nothing is, it
/// ends what their latest writers have left open among the group's offsets.
pub(super) fn end(clients: &Clients, admin: &Admin, ledger: &str, indexes: &[u32]) -> Result<()> {
    let reader = Reader::new(&clients.uncommitted_reader(), ledger.to_owned())?;
    let open = admin.open_transactions(ledger, indexes, Duration::ZERO)?;
    let in_ledger = !open.is_empty();
    let starts = if !in_ledger {
        indexes.iter().map(|&index| (index, Offset::Beginning)).collect()
    } else {
        open.into_iter().map(|(index, at)| (index, Offset::Offset(at as i64))).collect()
    };

    let mut writers = foldhash::HashMap::<u32, Vec<String>>::default();
    let note = |index, record: &BorrowedMessage<'_>| {
        let voucher = record.payload().filter(|_| name_of(record) == Ok(Name::Voucher));
        if let Some(Voucher { transactional_id, .. }) = voucher.and_then(Voucher::parse) {
            let all = writers.entry(index).or_default();
            if !in_ledger || all.is_empty() {
                all.retain(|other| *other != transactional_id);
                all.push(transactional_id);
            }
        }
        Ok(None::<()>)
    };
    to_the_end(&reader, starts, note, |_| true)?;
    let latest = writers.into_values().flat_map(|all| all.into_iter().rev().take(LATEST));
    let mut culprits: Vec<_> = latest.collect();
    culprits.retain(|id| id.starts_with(&clients.transactional_prefix()));
    culprits.sort();
    culprits.dedup();

    for id in culprits {
        warn!(ledger, id, "aborting whatever Kafka has left open of this producer's transactions");
        let producer = Transactor::start(clients, &id)?;
        producer.begin()?;
        for &index in indexes {
            producer.write(ledger, index, &Voucher::new(0, &id), &[])?;
        }
        // Any offset brings the group's partition in, even one that the group then refuses, as it
        // does a stranger's on the newer protocol. Nothing reads those of a ledger.
        let group = reader.consumer.group_metadata().context("the consumer has no group")?;
        if let Err(error) =
            producer.add_offsets(list(ledger, indexes, Offset::Offset(0)), &group.into())
        {
            debug!(error = format!("{error:#}"), "the offset that is to be aborted was refused");
        }
        producer.abort()?;
    }
    Ok(())
}
