//! How a subscription to the source ends, and the order of what it gives back.

use futures_util::StreamExt;

use super::rig;
use crate::support::load::{Progress, judge, traffic};
use crate::support::rabbitmq::{Rabbit, keyed, table, text};
use crate::support::{Reply, Rig, Site, block_on, msgs, wait_for, wait_until};

const ORIGINAL: &str = "retake-undecodable-bytes";

/// An earlier consumer leaves with `count` messages unacknowledged.
fn abandon(rig: &Rig<Rabbit>, count: u16) {
    let (channel, queue) = (rig.site.channel(), rig.site.queues[0].as_str());
    block_on(async {
        channel.basic_qos(count, Default::default()).await?;
        let (options, arguments) = Default::default();
        let consumer = channel.basic_consume(queue.into(), "".into(), options, arguments).await?;
        consumer.clone().take(count.into()).count().await;
        channel.close(200, "OK".into()).await
    })
    .unwrap();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_old_consumers_messages_keep_their_order_though_they_overfill_the_window() {
    let (rig, mut produced) = (rig(), traffic("k", 700, 10));
    produced.iter_mut().flat_map(|it| &mut it.body).for_each(|body| body.resize(100_000, b' '));
    rig.site.produce(&produced);
    abandon(&rig, 650);
    rig.configure("source.prefetch = 50\nhandler.timeout = '1h'");
    rig.service.answer(|_| Reply::held(200));
    let host = rig.start();
    // It subscribes, fills its window, and lets the queue go.
    let consumers = || rig.site.look(&rig.site.queues[0]).unwrap().consumer_count();
    wait_until(|| rig.site.relay.counts().1 > 300 && consumers() == 0);
    rig.service.heal();
    rig.service.release();
    Progress::default().reach(&rig, produced.len());
    host.stop();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_clean_stop_keeps_the_order_of_more_returned_messages_than_the_prefetch() {
    let (rig, produced) = (rig(), traffic("k", 1_200, 3));
    rig.site.produce(&produced);
    abandon(&rig, 1_000);
    rig.configure("source.prefetch = 25");
    let host = rig.start();
    wait_until(|| rig.site.relay.counts().1 > 0);
    host.stop();
    rig.configure("source.prefetch = 1000");
    rig.drain();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_cancellation_that_leaves_messages_unacknowledged_resumes_in_order() {
    let rig = rig();
    rig.service.answer(|_| Reply::held(200));
    rig.produce("A1 A2");
    let mut host = rig.start();
    wait_until(|| rig.site.relay.counts().0 == 2 && rig.service.inspect(<[_]>::len) == 1);
    rig.site.relay.cancel_next();
    rig.produce("A3 B1 A4");
    host.wait_for_log("RabbitMQ cancelled the subscription");
    rig.service.heal();
    rig.service.release();
    let all = msgs("A1 A2 A3 B1 A4");
    Progress::default().reach(&rig, all.len());
    rig.settle("");
    host.stop();
    judge(&rig, &all, &[]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_subscription_that_the_broker_cancels_is_made_again() {
    let rig = rig();
    rig.service.fail("A1", 400);
    rig.produce("A1 A2 B1");
    let mut host = rig.start();
    rig.settle("A1:dead A2:parked");
    rig.site.delete(&rig.site.queues[0]);
    host.wait_for_log("RabbitMQ cancelled the subscription");
    rig.site.declare(&rig.site.queues[0], table([("x-queue-type", text("quorum"))]));
    rig.produce("A3 B2");
    rig.service.wait_for("B", "B1 B2");
    rig.settle("A1:dead A2:parked A3:parked");
    host.stop();
}

/// Spoils the end of the frame that holds the body `A3`, so many times.
fn garble(rig: &Rig<Rabbit>, mut times: usize) {
    rig.site.relay.tamper(move |frame| {
        if frame == b"A3\xce" && times > 0 {
            (frame[2], times) = (0, times - 1);
        }
    });
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_garbled_frame_costs_a_new_connection_and_no_message() {
    let rig = rig();
    garble(&rig, 2);
    rig.produce("A1 A2 A3 A4");
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1 A2 A3 A4");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_frame_that_is_always_garbled_stops_the_queue_short_of_its_delivery_limit() {
    let rig = rig();
    garble(&rig, usize::MAX);
    rig.produce("A1 A2 A3 A4");
    let exit = rig.retake("run --drain");
    assert!(exit.code == Some(1) && exit.stderr.contains("keep arriving garbled"), "{exit:?}");
    garble(&rig, 0);
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1 A2 A3 A4");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_malformed_message_is_a_dead_letter_that_holds_only_its_key() {
    let rig = rig();
    // RabbitMQ refuses these from a publisher, so the damage is done on the way out.
    rig.site.relay.tamper(|frame| {
        if let Some(at) = frame.windows(4).position(|found| found == b"badS") {
            frame[at + 3] = b'?';
        }
    });
    // Headers are sent in the order of their names: `bad` hides the key, and `too-bad` does not.
    rig.produce("A1");
    rig.site.enqueue(keyed("A", [("too-bad", text("x"))]).with_message_id("m-2".into()), "A2");
    rig.site.enqueue(keyed("B", [("bad", text("x"))]).with_message_id("m-3".into()), "B1");
    rig.produce("A3 B2");
    rig.drain();
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1", "B2"]);
    assert_eq!(rig.held(), "A2:dead B1:dead A3:parked");
    wait_for(0, || rig.site.lag(&rig.name));

    let queue = &rig.site.queues[0];
    let reason = format!("queue {queue}, id \"m-2\": the properties are not valid AMQP: header 2");
    let shown = rig.retake(&format!("dlq show {queue}/m-2")).ok();
    assert!(shown.contains(&reason) && shown.contains(ORIGINAL), "{shown}");
    let original = rig.ledger().unwrap()[0].message.header(ORIGINAL).unwrap().to_vec();
    assert!(original.windows(13).any(|found| found == b"too-bad?\0\0\0\x01x"));
    let copy = rig.dead_letters().into_iter().find(|copy| copy.text() == "A2").unwrap();
    assert!(copy.headers.contains(&(ORIGINAL.into(), Some(original))));

    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    assert_eq!(rig.held(), "A2:dead B1:dead A3:parked");
    assert_eq!(rig.service.inspect(<[_]>::len), 2);

    std::fs::write(rig.dir().join("body"), "A2").unwrap();
    rig.retake(&format!("dlq redrive {queue}/m-2 --body body --yes")).ok();
    rig.drain();
    assert_eq!((rig.service.story("A"), rig.held()), ("A1 A2 A3".into(), "B1:dead".into()));
}
