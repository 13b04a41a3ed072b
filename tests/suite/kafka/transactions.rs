//! Transactions that a host left behind, and those that Kafka never ended.

use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::{ledger, rig};
use crate::support::kafka::{Kafka, Node, client};
use crate::support::{PATIENCE, Rig, wait_until};

/// A host that has begun a checkpoint, from offset 0 to `cut`.
struct Former<'a> {
    rig: &'a Rig<Kafka>,
    producer: BaseProducer,
    voucher: String,
}

impl<'a> Former<'a> {
    fn begin(rig: &'a Rig<Kafka>, cut: u64) -> Self {
        let former = Self::unnamed(rig, cut);
        let topic = ledger(rig);
        let record = BaseRecord::to(&topic).partition(0).key("voucher").payload(&former.voucher);
        former.producer.send(record).unwrap();
        former.producer.flush(PATIENCE).unwrap();
        former
    }

    /// One that the ledger does not name, as after compaction.
    fn unnamed(rig: &'a Rig<Kafka>, cut: u64) -> Self {
        let id = format!("retake.{}.{}", rig.name, fastrand::u64(..));
        let mut config = client(&rig.site.address);
        config.set("transactional.id", &id).set("transaction.timeout.ms", "900000");
        let producer: BaseProducer = config.create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        Self { rig, producer, voucher: format!("retake/1 {cut} 7 {id}") }
    }

    fn add_offset(&self) {
        let mut offsets = TopicPartitionList::new();
        let mut offset = offsets.add_partition(&self.rig.site.topic, 0);
        offset.set_offset(Offset::Offset(0)).unwrap();
        offset.set_metadata(&self.voucher);
        let group = self.rig.site.consumer(&self.rig.name).group_metadata().unwrap();
        self.producer.send_offsets_to_transaction(&offsets, &group, PATIENCE).unwrap();
    }

    fn commit(&self) {
        self.producer.commit_transaction(PATIENCE).unwrap();
    }
}

fn on_both_protocols(test: fn(&Rig<Kafka>)) {
    std::thread::scope(|scope| {
        for protocol in ["classic", "consumer"] {
            scope.spawn(move || {
                let rig = rig(1);
                rig.configure(&format!("source.properties.'group.protocol' = '{protocol}'"));
                test(&rig);
            });
        }
    });
}

#[test]
#[ignore = "needs Kafka"]
fn a_crash_before_the_offset_follows_its_transaction_repeats_nothing() {
    let rig = rig(1);
    rig.drain();
    rig.produce("A1 A2 A3");
    let former = Former::begin(&rig, 2);
    former.add_offset();
    former.commit();
    rig.drain();
    assert_eq!((rig.service.story("A"), rig.site.committed(&rig.name)), ("A3".into(), vec![3]));
}

#[test]
#[ignore = "needs Kafka"]
fn an_offset_that_stays_pending_is_aborted() {
    on_both_protocols(|rig| {
        rig.drain();
        rig.produce("A1 A2 A3");
        let former = Former::begin(rig, 2);
        former.commit();
        former.producer.begin_transaction().unwrap();
        former.add_offset();
        let run = rig.retake("run --drain");
        assert!(run.code == Some(0) && !run.stderr.contains("keeps pending"), "{run:?}");
        assert_eq!(rig.service.story("A"), "A1 A2 A3");
    });
}

/// A coordinator that has loaded badly keeps such an offset until it is restarted.
#[test]
#[ignore = "needs Kafka"]
fn an_offset_that_nobody_can_abort_stalls_and_repeats_nothing() {
    on_both_protocols(|rig| {
        rig.service.fail("B1", 400);
        rig.produce("A1 B1");
        rig.drain();
        let former = Former::unnamed(rig, 1);
        former.add_offset();
        rig.produce("A2 B2");
        // This asks for the offsets too, before it joins.
        rig.configure("source.start = 'latest'");
        let mut host = rig.start();
        host.wait_for_log("Kafka keeps pending");
        rig.service.wait_for("A", "A1 A2");
        wait_until(|| rig.held() == "B1:dead B2:parked");
        rig.retake("status").ok();
        host.stop();

        former.commit();
        rig.drain();
        assert_eq!([rig.service.story("A"), rig.held()], ["A1 A2", "B1:dead B2:parked"]);
    });
}

fn with_ledger_on_a_second_node() -> ([Node; 2], Rig<Kafka>) {
    let first = Node::new();
    first.start();
    let site = || Box::new(Kafka::at(&first.address(), 1, 1));
    // Kafka's own topics come into being on the first node alone.
    Rig::on(site()).drain();
    let rig = Rig::on(site());
    rig.site.create(&rig.dlq(), 1, &[]);
    let second = first.add_broker();
    let settings = [("cleanup.policy", "compact"), ("max.message.bytes", "2000000")];
    rig.site.create_on(2, &ledger(&rig), &settings);
    ([first, second], rig)
}

/// A successor would not see this transaction in the ledger, and may look past its offset.
#[test]
#[ignore = "needs Kafka"]
fn no_offset_goes_ahead_of_records_that_are_still_on_their_way() {
    let ([_first, second], rig) = with_ledger_on_a_second_node();
    rig.configure(
        "[source.properties]\n'message.timeout.ms' = '60000'\n'transaction.timeout.ms' = '60000'",
    );
    rig.produce("A1");
    let mut host = rig.spawn(rig.command("run --log-level debug"));
    rig.settle("");
    wait_until(|| rig.site.committed(&rig.name) == [1]);
    second.end("stop");
    rig.service.fail("B1", 400);
    rig.produce("B1");
    host.wait_for_log("did not take the ledger's records");
    second.start();
    rig.settle("B1:dead");
    host.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn a_commit_that_kafka_never_wrote_to_the_ledger_loses_and_stalls_nothing() {
    let ([_first, second], rig) = with_ledger_on_a_second_node();
    let commit_without_a_leader = |former: Former<'_>| {
        second.end("stop");
        former.commit();
        // The coordinator takes the next transaction once it is done with this one.
        former.producer.begin_transaction().unwrap();
        former.producer.send(BaseRecord::<(), _>::to(&rig.dlq()).payload("")).unwrap();
        former.commit();
        second.start();
    };

    // Before a restore: the group has the checkpoint, and the ledger does not.
    rig.produce("A1 A2 A3");
    let former = Former::begin(&rig, 2);
    former.add_offset();
    commit_without_a_leader(former);
    let mut host = rig.start();
    host.wait_for_log("Kafka has left open");
    rig.service.wait_for("A", "A1 A2 A3");

    // Under an owner.
    commit_without_a_leader(Former::begin(&rig, 2));
    rig.service.fail("B1", 400);
    rig.produce("B1 B2");
    host.wait_for_logs("Kafka has left open", 2);
    rig.settle("B1:dead B2:parked");
    wait_until(|| rig.site.committed(&rig.name) == [5]);
    host.stop();
}
