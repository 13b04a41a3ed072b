//! How a subscription to the source ends, and the order of what it gives back.

use futures_util::StreamExt;

use super::rig;
use crate::support::load::{Progress, judge, traffic};
use crate::support::rabbitmq::{Rabbit, keyed, table, text};
use crate::support::{Reply, Rig, Site, block_on, wait_for, wait_until};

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
    rig.configure("source.prefetch = 10");
    let host = rig.start();
    wait_until(|| rig.site.relay.counts().1 > 0);
    host.stop();
    rig.configure("source.prefetch = 1000");
    rig.drain();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}

/// RabbitMQ cancels the subscription and leaves its channel open, as 4.3 does at a consumer timeout.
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
fn a_malformed_message_is_named_and_those_before_it_are_handled() {
    let rig = rig();
    rig.site.relay.tamper(|frame| {
        if let Some(at) = frame.windows(4).position(|found| found == b"badS") {
            frame[at + 3] = b'?';
        }
    });
    rig.produce("A1 A2");
    rig.site.enqueue(keyed("A", [("bad", text("x"))]).with_message_id("m-3".into()), "A3");
    rig.produce("A4");
    let exit = rig.retake("run --drain");
    assert!(exit.code == Some(1) && exit.stderr.contains("m-3"), "{exit:?}");
    assert_eq!(rig.service.story("A"), "A1 A2");
    wait_for(2, || rig.site.lag(&rig.name));
}
