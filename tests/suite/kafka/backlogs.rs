//! More to read than one fetch can hold.

use std::collections::BTreeMap;

use super::rig;
use crate::support::load::{judge, traffic};
use crate::support::{Call, Msg, Site, wait_until};

const PARTITIONS: usize = 10;
const EACH: usize = 5_000;

fn calls_by_partition(calls: &[Call]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for call in calls {
        *counts.entry(call.id.rsplit_once('/').unwrap().0.to_owned()).or_default() += 1;
    }
    counts
}

#[test]
#[ignore = "needs Kafka"]
fn every_partition_gets_a_turn_before_any_backlog_is_finished() {
    let (rig, produced) = (rig(PARTITIONS as _), traffic("k", PARTITIONS * EACH, 1_000));
    rig.configure("handler.rate = '1000/s'");
    // Each fetch now fills the queue, as one of small messages does by default.
    rig.configure("source.properties.'queued.min.messages' = '2000'");
    let padded = |message: &Msg| message.clone().with_header("padding", "x".repeat(1_000));
    rig.site.produce(&produced.iter().map(padded).collect::<Vec<_>>());
    let host = rig.start();
    wait_until(|| {
        let counts = rig.service.inspect(calls_by_partition);
        assert!(counts.values().all(|&count| count < EACH * 9 / 10), "{counts:?}");
        counts.len() == PARTITIONS
    });
    host.stop();
    rig.configure("handler.rate = '1000000/s'");
    rig.drain();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}
