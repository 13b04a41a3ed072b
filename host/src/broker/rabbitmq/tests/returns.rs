//! A quorum queue that has more returned messages than one prefetch.

use std::time::Duration;

use super::live::{DEADLINE, Host, Rig, entry};
use crate::broker::rabbitmq::topology::route_arguments;
use crate::ledger::{Entry, Key, Record, Status};
use crate::model::Message;

/// The prefetch is 50.
const RETURNED: u16 = 220;
const TOTAL: usize = 400;

async fn rig(more_config: &str) -> Rig {
    let rig = Rig::with(route_arguments(), more_config).await;
    for number in 0..TOTAL {
        rig.publish(&rig.partition.source, number.to_string()).await;
    }
    rig.take_and_return(RETURNED).await;
    rig
}

fn cut(seen: &[Message]) -> u64 {
    seen.last().map_or(0, |last| last.offset() + 1)
}

/// Reads the rest, and checks the order of all.
async fn finish(rig: Rig, mut host: Host, mut seen: Vec<Message>) {
    host.flow(true);
    while seen.len() < TOTAL {
        seen.extend(host.messages(DEADLINE).await.unwrap());
        host.save(Vec::new(), cut(&seen)).await;
    }
    let numbers: Vec<usize> = seen.iter().map(|message| message.json().unwrap()).collect();
    assert_eq!(numbers, Vec::from_iter(0..TOTAL));
    host.stop().await;
    rig.remove().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn returned_messages_come_in_order_though_intake_stops() {
    let (rig, mut seen) = (rig("").await, Vec::new());
    let mut host = rig.start();
    host.restore().await;
    let mut wait = DEADLINE;
    while let Some(messages) = host.messages(wait).await {
        seen.extend(messages);
        host.flow(false);
        host.save(Vec::new(), cut(&seen)).await;
        wait =
            if seen.len() < usize::from(RETURNED) { DEADLINE } else { Duration::from_millis(300) };
    }
    assert_eq!(seen.len(), usize::from(RETURNED), "only returned messages come unwanted");
    finish(rig, host, seen).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn returned_messages_wait_in_order_for_room_in_the_ledger() {
    let (rig, mut seen) = (rig("[ledger]\nmax_entries = 100").await, Vec::new());
    let mut host = rig.start();
    host.restore().await;
    seen.extend(host.messages(DEADLINE).await.unwrap());
    host.save((0..100).map(|seq| entry(seq, "filling")).collect(), cut(&seen)).await;
    while let Some(messages) = host.messages(Duration::from_millis(500)).await {
        seen.extend(messages);
        host.save(Vec::new(), cut(&seen)).await;
    }
    assert!(seen.len() <= 50, "{} came to a full ledger", seen.len());
    let removals = (0..100).map(|seq| Record { key: Key::Entry(seq), value: None });
    host.save(removals.collect(), cut(&seen)).await;
    finish(rig, host, seen).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_stop_stores_the_returned_messages_that_the_engine_has_not() {
    let rig = rig("").await;
    let mut host = rig.start();
    host.restore().await;
    let mut seen = host.messages(DEADLINE).await.unwrap();
    seen.truncate(3);
    host.checkpoint(Vec::new(), cut(&seen), true).await;
    host.stop().await;

    let mut host = rig.start();
    for Record { value, .. } in host.restore().await {
        seen.push(Entry::decode(&rig.partition, &value.unwrap()).unwrap().message);
    }
    finish(rig, host, seen).await;
}

/// Imports, or an earlier owner whose clock ran ahead, leave the numbers ahead of the offsets.
#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn no_number_of_a_removed_entry_is_used_again_at_a_stop_or_after_it() {
    let rig = rig("").await;
    let mut host = rig.start();
    host.restore().await;
    let next_seq = cut(&host.messages(DEADLINE).await.unwrap()) + (1 << 40);
    let status = Status { next_seq, ..Status::default() }.encode();
    host.checkpoint(vec![Record { key: Key::Status, value: Some(status) }], 0, true).await;
    host.stop().await;

    let mut host = rig.start();
    let keys = host.restore().await.into_iter().map(|record| record.key);
    let keys: Vec<_> = keys.filter(|&key| key != Key::Status).collect();
    assert_eq!(keys[0], Key::Entry(next_seq));
    host.save(keys.into_iter().map(|key| Record { key, value: None }).collect(), 0).await;
    host.stop().await;

    let mut host = rig.start();
    host.restore().await;
    host.flow(true);
    assert!(host.messages(DEADLINE).await.unwrap()[0].offset() >= next_seq);
    host.stop().await;
    rig.remove().await;
}
