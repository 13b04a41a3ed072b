//! What only Kafka can do to a consumer.

mod access;
mod backlogs;
mod crashes;
mod growth;
mod offsets;
mod rebalances;
mod records;
mod transactions;

use crate::support::Rig;
use crate::support::kafka::Kafka;

fn rig(partitions: usize) -> Rig<Kafka> {
    Rig::on(Box::new(Kafka::shared(partitions)))
}

fn ledger(rig: &Rig<Kafka>) -> String {
    format!("{}.{}.ledger", rig.site.topic, rig.name)
}
