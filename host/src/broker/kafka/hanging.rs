//! Ends transactions that Kafka has left open for good.
//!
//! Kafka 4.3 and 4.4 write no commit or abort marker to a partition that has no leader at that moment
//! (KAFKA-20734). The same producer's next marker there ends the transaction, so this takes up the
//! producer's id, and aborts. Receipts make that safe, whichever way the first was meant to end.

use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset};
use tracing::warn;

use super::admin::{Admin, list};
use super::client::Clients;
use super::ledger::{Reader, name_of, to_the_end};
use super::pieces::Name;
use super::receipt::Receipt;
use super::transaction::Transactor;

/// How many of a partition's latest writers may have left an offset pending: an owner, and the
/// former owners that wrote after it.
const SUSPECTS: usize = 3;

/// Ends what is open in these partitions of a ledger, which this host must own. If nothing is, it
/// ends what their latest writers have left open among the group's offsets.
pub(super) fn end(clients: &Clients, admin: &Admin, ledger: &str, indexes: &[u32]) -> Result<()> {
    let mut config = clients.reader();
    config.set("isolation.level", "read_uncommitted");
    let reader = Reader::new(&config, ledger.to_owned())?;
    let open = admin.open_transactions(ledger, indexes, Duration::ZERO)?;
    let starts = if open.is_empty() {
        indexes.iter().map(|&index| (index, Offset::Beginning)).collect()
    } else {
        open.into_iter().map(|(index, at)| (index, Offset::Offset(at as i64))).collect()
    };

    let mut writers = foldhash::HashMap::<u32, Vec<String>>::default();
    let mut culprits = Vec::new();
    let note = |index, record: &BorrowedMessage<'_>| {
        let receipt = record.payload().filter(|_| name_of(record) == Ok(Name::Receipt));
        if let Some(Receipt { transactional_id, .. }) = receipt.and_then(Receipt::parse) {
            let latest = writers.entry(index).or_default();
            if latest.is_empty() {
                culprits.push(transactional_id.clone());
            }
            latest.retain(|other| *other != transactional_id);
            latest.push(transactional_id);
        }
        Ok(None::<()>)
    };
    to_the_end(&reader, starts, note, |_| true)?;
    culprits.extend(writers.into_values().flat_map(|all| all.into_iter().rev().take(SUSPECTS)));
    culprits.retain(|id| id.starts_with(&clients.transactional_prefix()));
    culprits.sort();
    culprits.dedup();

    for id in culprits {
        warn!(ledger, id, "aborting whatever Kafka has left open of this producer's transactions");
        let producer = Transactor::start(clients, &id)?;
        producer.begin()?;
        for &index in indexes {
            producer.write(ledger, index, &Receipt::new(0, &id), &[])?;
        }
        // Any offset brings the group's partition in. Nothing reads those of a ledger.
        let group = reader.consumer.group_metadata().context("the consumer has no group")?;
        producer.add_offsets(list(ledger, indexes, Offset::Offset(0)), group)?;
        producer.abort()?;
    }
    Ok(())
}
