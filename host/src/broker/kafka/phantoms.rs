//! Offsets that stay pending though no transaction is open.
//!
//! A coordinator that has loaded its groups badly keeps them until it is restarted, and a
//! `read_committed` consumer waits for them. It is safe not to: a checkpoint's records precede its
//! offset, so the ledger shows any transaction that could change the ledger. One that only moves the
//! offset moves it to the voucher's cut.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Clients, Reporter, TIMEOUT, create};

/// One member's way past them.
pub(super) struct Phantoms {
    clients: Arc<Clients>,
    /// Whether any member of this host has met one.
    met: Arc<AtomicBool>,
    /// One had been met before this member joined.
    placing: bool,
}

impl Phantoms {
    pub fn new(clients: &Arc<Clients>, met: &Arc<AtomicBool>) -> Self {
        Self { clients: Arc::clone(clients), met: Arc::clone(met), placing: met.load(Relaxed) }
    }

    /// The committed offsets, whatever is pending.
    pub fn look_past(&self, partitions: TopicPartitionList) -> Result<TopicPartitionList> {
        let config = self.clients.uncommitted_reader();
        let consumer: BaseConsumer<Reporter> = create(&config, Reporter::default())?;
        Ok(consumer.committed_offsets(partitions, TIMEOUT)?)
    }

    /// Notes one, and says whether this member waits for it.
    pub fn meet(&self) -> bool {
        self.met.store(true, Relaxed);
        !self.placing
    }

    /// Once one has been met, gives an assignment its offsets, or librdkafka would wait for them.
    /// The engine passes over whatever lies below the cut that it restores.
    pub fn place(&self, assigned: &TopicPartitionList) -> Result<()> {
        if !self.placing || assigned.count() == 0 {
            return Ok(());
        }
        for found in self.look_past(assigned.clone())?.elements() {
            found.error()?;
            let start = Some(found.offset()).filter(|offset| *offset != Offset::Invalid);
            if let Some(mut partition) = assigned.find_partition(found.topic(), found.partition()) {
                partition.set_offset(start.unwrap_or(Offset::Beginning))?;
            }
        }
        Ok(())
    }
}
