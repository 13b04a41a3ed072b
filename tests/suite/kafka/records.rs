//! Odd records, and the topics that retake writes them to.

use std::os::unix::fs::FileExt;
use std::time::{SystemTime, UNIX_EPOCH};

use rdkafka::Message;
use rdkafka::producer::FutureRecord;

use super::{ledger, rig};
use crate::support::kafka::{Kafka, Node};
use crate::support::{Msg, PATIENCE, Rig, Site, block_on, msgs, wait_until};

/// Too random to compress. It shows as `word` in a ledger.
fn large(word: &str, size: usize) -> Msg {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..size).map(|_| random.alphanumeric()).collect();
    Msg::new(&word[..1], format!("{word:20}{noise}"))
}

#[test]
#[ignore = "needs Kafka"]
fn a_copy_of_an_old_record_is_stamped_with_the_present() {
    let rig = rig(1);
    let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let old = jiff::Timestamp::from_millisecond(began - 30 * 86_400_000).unwrap();
    rig.site.alter(&rig.site.topic, &[("retention.ms", "-1")]);
    rig.site.create(&rig.dlq(), 1, &[("retention.ms", "604800000")]);
    let record = FutureRecord::to(&rig.site.topic).key("A").payload("A1");
    block_on(rig.site.producer.send(record.timestamp(old.as_millisecond()), PATIENCE)).unwrap();
    rig.service.fail("A1", 400);
    rig.drain();
    let stamps = rig.site.scan(&rig.dlq(), |copy| copy.timestamp().to_millis().unwrap());
    assert!(matches!(stamps[..], [stamp] if stamp >= began), "{stamps:?}");
    assert_eq!(rig.dead_letters()[0].header("retake-timestamp"), old.to_string());
}

#[test]
#[ignore = "needs Kafka"]
fn null_and_empty_stay_distinct_through_the_ledger_and_the_route() {
    let rig = rig(1);
    let mut odd =
        Msg::new("C", "C1").with_header("a", "1").with_header("", "").with_header("a", [255]);
    odd.headers.insert(1, ("a".into(), None));
    let sent = [
        Msg { body: None, ..Msg::new("A", "") },
        Msg::new("B", ""),
        odd,
        Msg::new("", "D1"),
        Msg::default(),
    ];
    rig.service.answer(|_| 400);
    rig.site.produce(&sent);
    // The copies are made from what the second host restores.
    rig.site.break_route(&rig.dlq());
    let host = rig.start();
    wait_until(|| rig.held().matches(":dead").count() == sent.len());
    host.stop();
    rig.site.mend_route(&rig.dlq());
    let host = rig.start();
    wait_until(|| rig.dead_letters().len() >= sent.len());
    host.stop();
    let copies: Vec<_> = rig.dead_letters().iter().map(Msg::original).collect();
    assert!(
        copies.len() == sent.len() && sent.iter().all(|each| copies.contains(each)),
        "{copies:?}"
    );
}

#[test]
#[ignore = "needs Kafka"]
fn the_largest_record_of_the_source_fits_the_ledger_and_the_route() {
    let (rig, sent) = (rig(1), large("A1", 1_048_400));
    rig.service.answer(|_| 400);
    rig.site.produce(std::slice::from_ref(&sent));
    rig.drain();
    assert_eq!(rig.held(), "A1:dead");
    assert!(rig.dead_letters().iter().map(Msg::original).eq([sent]));
}

#[test]
#[ignore = "needs Kafka"]
fn a_message_larger_than_a_ledger_record_is_kept_whole_and_stops_no_other_key() {
    let (rig, sent) = (rig(1), large("A1", 1_900_000));
    let settings = [("cleanup.policy", "compact"), ("max.message.bytes", "1200000")];
    rig.site.create(&ledger(&rig), 1, &settings);
    rig.service.answer(|call| if call.body.starts_with("A1") { 400 } else { 200 });
    let mut host = rig.start();
    host.wait_for_log("took over");
    rig.site.alter(&rig.site.topic, &[("max.message.bytes", "2000000")]);
    wait_until(|| {
        let record =
            FutureRecord::to(&rig.site.topic).key("A").payload(sent.body.as_ref().unwrap());
        block_on(rig.site.producer.send(record, PATIENCE)).is_ok()
    });
    rig.produce("A2 B1");
    rig.settle("A1:dead A2:parked");
    host.stop();
    assert_eq!(rig.service.story("B"), "B1");

    rig.site.alter(&ledger(&rig), &[settings[0], ("max.message.bytes", "3000000")]);
    rig.service.answer(|_| 200);
    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    assert_eq!(rig.held(), "");
    let calls =
        rig.service.inspect(|calls| calls.iter().filter(|it| it.body == sent.text()).count());
    assert_eq!(calls, 2);
    let records = rig.site.scan(&ledger(&rig), |record| {
        (String::from_utf8_lossy(record.key().unwrap()).into_owned(), record.payload().is_some())
    });
    let mut live: std::collections::HashMap<_, _> = records.into_iter().collect();
    assert!(live.contains_key("entry/0/3"));
    live.retain(|key, has_value| *has_value && key.starts_with("entry/"));
    assert!(live.is_empty(), "{live:?}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_letter_too_large_for_its_route_is_held_and_stops_no_other_key() {
    let rig = rig(1);
    rig.site.create(&rig.dlq(), 1, &[("max.message.bytes", "10000")]);
    rig.service.answer(|call| match &call.body[..1] {
        "B" if call.attempt == 1 => 500,
        "B" => 200,
        _ => 400,
    });
    rig.site.produce(&[vec![large("A1", 50_000)], msgs("B1 C1")].concat());
    let mut host = rig.start();
    host.wait_for_log("did not reach its route");
    rig.service.wait_for("B", "B1! B1");
    rig.wait_for_dead_letters("C1");
    rig.settle("A1:dead C1:dead");
    host.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn when_a_keys_first_ledger_write_fails_its_later_ones_do_not_overtake() {
    let rig = rig(1);
    rig.service.answer(|_| 400);
    let mut host = rig.start();
    host.wait_for_log("took over");
    let limit = |bytes| {
        rig.site
            .alter(&ledger(&rig), &[("cleanup.policy", "compact"), ("max.message.bytes", bytes)]);
    };
    limit("10000");
    rig.site.produce(&[vec![large("A1", 50_000)], msgs("A2 A3")].concat());
    host.wait_for_log("a checkpoint failed");
    assert_eq!((rig.held(), rig.site.committed(&rig.name)), (String::new(), vec![0]));
    limit("33554432");
    rig.settle("A1:dead A2:parked A3:parked");
    host.stop();
    let mut keys = rig
        .site
        .scan(&ledger(&rig), |record| String::from_utf8_lossy(record.key().unwrap()).into_owned());
    keys.retain(|key| key.starts_with("entry/"));
    assert_eq!(keys[..3], ["entry/0", "entry/1", "entry/2"]);
}

#[test]
#[ignore = "needs Kafka"]
fn when_a_keys_first_copy_fails_its_later_ones_do_not_overtake() {
    let rig = rig(1);
    rig.configure("policy.settings.then = 'continue'");
    rig.site.create(&rig.dlq(), 1, &[("max.message.bytes", "10000")]);
    rig.service.answer(|_| 400);
    rig.site.produce(&[vec![large("A1", 50_000)], msgs("A2 A3")].concat());
    let mut host = rig.start();
    rig.settle("A1:dead A2:dead A3:dead");
    host.wait_for_logs("did not reach its route", 2);
    rig.site.mend_route(&rig.dlq());
    wait_until(|| rig.dead_letters().len() == 3);
    host.stop();
    let order: Vec<_> = rig.dead_letters().iter().map(|copy| copy.text()[..2].to_owned()).collect();
    assert_eq!(order, ["A1", "A2", "A3"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_route_may_have_fewer_partitions_than_the_source() {
    let rig = rig(6);
    rig.site.create(&rig.dlq(), 1, &[]);
    rig.service.fail("F1", 400);
    rig.produce("F1");
    rig.drain();
    assert_eq!(rig.dead_letters()[0].header("retake-partition"), "5");
}

#[test]
#[ignore = "needs Kafka"]
fn a_deleted_dead_letter_topic_is_created_again() {
    let rig = rig(1);
    rig.service.fail("A1", 400);
    let mut host = rig.start();
    host.wait_for_log("took over");
    rig.site.delete(&rig.dlq());
    rig.produce("A1 A2 B1");
    rig.service.wait_for("B", "B1");
    rig.wait_for_dead_letters("A1");
    rig.settle("A1:dead A2:parked");
    host.stop();
}

#[test]
#[ignore = "needs Kafka"]
fn another_group_sees_nothing_of_a_retry_or_a_redrive() {
    let (rig, other) = (rig(1), rig(1));
    other.configure(&rig.site.config());
    let audit = other.start();
    rig.service.fail("A1", 500);
    rig.produce("A1 A2");
    rig.drain();
    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1! A1! A1! A1! A1! A1 A2");
    rig.produce("A3");
    other.service.wait_for("A", "A1 A2 A3");
    audit.stop();
    assert_eq!(rig.site.read(&format!("{}.{}.dlq", rig.site.topic, other.name)), []);
}

#[test]
#[ignore = "needs Kafka"]
fn an_entry_of_a_newer_format_stops_only_its_partition() {
    let rig = rig(2);
    rig.drain();
    let topic = ledger(&rig);
    let newer = FutureRecord::to(&topic).partition(0).key("entry/0").payload(&[9_u8, 1, 2, 3]);
    block_on(rig.site.producer.send(newer, PATIENCE)).unwrap();
    rig.produce("A1 B1");
    let exit = rig.retake("run --drain");
    assert!(exit.code == Some(1) && exit.stderr.contains("format version 9"), "{exit:?}");
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["", "B1"]);
    assert_eq!(rig.site.committed(&rig.name), [0, 1]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_ledger_that_would_expire_its_entries_is_refused() {
    let rig = rig(1);
    rig.site.create(&ledger(&rig), 1, &[("cleanup.policy", "compact,delete")]);
    let refusal = rig.retake("run");
    assert!(refusal.code == Some(1) && refusal.stderr.contains("cleanup.policy"), "{refusal:?}");
}

#[test]
#[ignore = "needs Kafka"]
fn a_damaged_batch_stops_only_its_partition_and_is_not_skipped() {
    let node = Node::new();
    node.start();
    let rig = Rig::on(Box::new(Kafka::at(&node.address(), 2, 1)));
    rig.produce("A1 B1");
    rig.drain();
    ["A2-intact", "A3 B2"].into_iter().for_each(|words| rig.produce(words));
    let segment = format!("data/{}-0/{:020}.log", rig.site.topic, 0);
    let segment = node.dir.path().join(segment);
    let at = std::fs::read(&segment).unwrap().windows(6).position(|it| it == b"intact").unwrap();
    let file = std::fs::File::options().write(true).open(segment).unwrap();
    file.write_all_at(b"broken", at as u64).unwrap();

    let exit = rig.retake("run --drain");
    assert!(exit.code == Some(1) && exit.stderr.contains("offset 1 "), "{exit:?}");
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1", "B1 B2"]);
    assert_eq!(rig.site.committed(&rig.name), [1, 2]);
}
