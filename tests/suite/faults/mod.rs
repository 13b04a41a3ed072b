//! Three real hosts on a real broker, under a seeded schedule of faults, judged by the checker.
//!
//! `RETAKE_TEST_SEED` picks another schedule. Timing is real, so a seed repeats the faults and the
//! traffic, but not every race.

mod attempts;
mod brokers;
mod copies;
mod inject;
mod logs;
mod run;

use self::brokers::{Brokers, KafkaNodes, RabbitNodes};
use self::inject::{Fault, fill_disk, with_own_disk};
use self::run::Run;
use crate::support::load::{judge, traffic};
use crate::support::{Kind, Rig, Size, size};

#[test]
#[ignore = "needs Kafka"]
fn kafka_with_the_classic_protocol_keeps_the_guarantees() {
    endure(|nodes| KafkaNodes::start(nodes, "classic"));
}

#[test]
#[ignore = "needs Kafka"]
fn kafka_with_the_consumer_protocol_keeps_the_guarantees() {
    endure(|nodes| KafkaNodes::start(nodes, "consumer"));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn rabbitmq_keeps_the_guarantees() {
    endure(RabbitNodes::start);
}

fn endure<B: Brokers>(start: impl FnOnce(usize) -> B) {
    let seed = std::env::var("RETAKE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut kinds = [Fault::COMMON, B::OWN_FAULTS].concat();
    let (nodes, faults, slice) = match size() {
        Size::Short => (1, kinds.len(), 600),
        Size::Long => (1, 200, 5_000),
        Size::Cluster => {
            kinds.extend([Fault::LoseNode; 3]);
            (3, 2 * kinds.len(), 2_500)
        }
    };
    if let Ok(wanted) = std::env::var("RETAKE_TEST_FAULTS") {
        kinds.retain(|kind| wanted.split(',').any(|name| name == format!("{kind:?}")));
        assert!(!kinds.is_empty(), "RETAKE_TEST_FAULTS names no fault of this run");
    }
    // Every kind comes up once in each round.
    let rounds = std::iter::repeat_with(|| {
        random.shuffle(&mut kinds);
        kinds.clone()
    });
    let schedule: Vec<_> = rounds.flatten().take(faults).collect();

    let mut run = Run::start(start(nodes), random, slice);
    for (number, fault) in schedule.iter().enumerate() {
        println!("seed {seed}, fault {} of {faults}: {fault:?}, {}", number + 1, run.standing());
        run.inject(*fault);
    }
    println!("seed {seed}, {nodes} nodes, {faults} faults: {}", run.finish());
}

on_brokers!(real: a_full_disk_is_reported_and_loses_nothing);

fn a_full_disk_is_reported_and_loses_nothing(kind: Kind) {
    let (rig, produced) = (Rig::new(kind), traffic("k", 300, 1));
    rig.configure("ledger.memory = '1kB'\nrecord.path = 'failures.jsonl'");
    rig.service.fail("k0-0", 400);
    let mut host = rig.spawn(with_own_disk(&rig.command("run")));
    host.wait_for_log("started");
    fill_disk(&host, true);
    rig.site.produce(&produced);
    host.wait_for_log("the cache cannot be written");
    host.wait_for_log("the recording is dropping lines");
    rig.wait_for_dead_letters("k0-0");
    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.settle("");
    host.stop();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}
