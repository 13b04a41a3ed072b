//! Routes, and the copies that they get.

use lapin::ExchangeKind;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};

use super::{bodies, rig};
use crate::support::rabbitmq::{keyed, table, text};
use crate::support::{Reply, Site, wait_for};

#[test]
#[ignore = "needs RabbitMQ"]
fn a_copy_is_persistent_and_keeps_its_properties_and_typed_headers() {
    let rig = rig();
    let nested = table([("at", AMQPValue::Timestamp(1_800_000_000))]);
    let headers = [
        ("flag", AMQPValue::Boolean(true)),
        ("small", AMQPValue::ShortShortInt(-3)),
        ("large", AMQPValue::LongLongInt(i64::MAX)),
        ("ratio", AMQPValue::Double(0.1)),
        ("price", AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 150 })),
        ("raw", AMQPValue::ByteArray(vec![0, 255].into())),
        ("list", AMQPValue::FieldArray(vec![text("a"), AMQPValue::FieldTable(nested)].into())),
        ("none", AMQPValue::Void),
    ];
    let sent = keyed("A", headers)
        .with_delivery_mode(1)
        .with_message_id("m-1".into())
        .with_correlation_id("c-1".into())
        .with_content_type("text/x-order".into())
        .with_content_encoding("identity".into())
        .with_reply_to("answers".into())
        .with_type("order.paid".into())
        .with_app_id("shop".into())
        .with_priority(3)
        .with_timestamp(1_800_000_000);
    rig.site.enqueue(sent.clone(), "A1");
    // The copy is made from what the ledger gave back, after a restart.
    rig.site.break_route(&rig.dlq());
    rig.service.fail("A1", 400);
    rig.drain();
    rig.site.mend_route(&rig.dlq());
    rig.drain();

    let [copy] = &rig.site.deliveries(&rig.dlq())[..] else { panic!("there is not one copy") };
    let mut headers = copy.properties.headers().clone().unwrap().inner().clone();
    headers.retain(|name, _| {
        !name.as_str().starts_with("retake-") && !name.as_str().starts_with("x-")
    });
    assert_eq!(copy.properties.clone().with_headers(headers.into()), sent.with_delivery_mode(2));
    assert_eq!(rig.service.calls("A1")[0].id, format!("{}/m-1", rig.site.queues[0]));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_copy_that_an_exchange_cannot_route_waits_and_spares_the_others() {
    let rig = rig();
    let [shop, errors] =
        [ExchangeKind::Fanout, ExchangeKind::Direct].map(|kind| rig.site.exchange(kind));
    let review = format!("{}.review", rig.site.queues[0]);
    rig.site.declare(&review, FieldTable::default());
    rig.site.bind(&rig.site.queues[0], &shop, "");
    rig.site.bind(&review, &errors, "eu");
    rig.configure(&format!(
        "routes.default = {{ exchange = '{errors}', handoff = true }}\npolicy.settings.then = 'continue'"
    ));
    rig.service.answer(|_| 400);
    for (key, region) in [("A", "eu"), ("B", "us"), ("C", "eu")] {
        rig.site.publish(&shop, region, keyed(key, []), &format!("{key}1"));
    }
    let mut host = rig.start();
    host.wait_for_logs("no queue took", 2);
    rig.settle("B1:dead");
    assert_eq!(bodies(&rig, &review).len(), "A1 C1".len());

    rig.site.bind(&review, &errors, "us");
    rig.settle("");
    host.stop();
    let copies = rig.site.read(&review);
    assert_eq!((copies.len(), copies[2].text().as_str()), (3, "B1"));
    assert_eq!(copies[2].header("retake-exchange"), shop);
    assert_eq!(copies[2].header("retake-routing-key"), "us");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn resolving_a_dead_letter_removes_its_copy_and_nothing_else() {
    let rig = rig();
    rig.configure("handler.concurrency = 1");
    rig.service.answer(|_| 400);
    rig.produce("A1 B1 C1 D1");
    let host = rig.start();
    rig.wait_for_dead_letters("A1 B1 C1 D1");
    rig.site.publish("", &rig.dlq(), keyed("X", []), "foreign");

    rig.retake("dlq discard --key B --yes").ok();
    rig.wait_for_dead_letters("A1 C1 D1 foreign");
    // It dies again, and its new copy replaces the old one.
    rig.retake("dlq redrive --key A --yes").ok();
    rig.wait_for_dead_letters("C1 D1 foreign A1");
    rig.service.heal();
    rig.retake("dlq redrive --key C --yes").ok();
    rig.wait_for_dead_letters("D1 foreign A1");
    host.kill();

    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    assert_eq!(bodies(&rig, &rig.dlq()), "foreign");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn copies_outlive_a_ledger_that_was_deleted() {
    let rig = rig();
    rig.service.answer(|_| 400);
    rig.produce("A1");
    let host = rig.start();
    rig.wait_for_dead_letters("A1");
    rig.site.delete(&format!("{}.{}.ledger", rig.site.queues[0], rig.name));
    rig.produce("B1");
    rig.wait_for_dead_letters("A1 B1");
    rig.retake("dlq discard --all --yes").ok();
    rig.wait_for_dead_letters("A1");
    host.stop();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_deleted_dead_letter_queue_is_created_again() {
    let rig = rig();
    rig.service.fail("A1 B1", 400);
    rig.produce("A1 A2");
    let host = rig.start();
    rig.wait_for_dead_letters("A1");
    rig.site.delete(&rig.dlq());
    rig.produce("B1 C1");
    rig.service.wait_for("C", "C1");
    wait_for(true, || bodies(&rig, &rig.dlq()).contains("B1"));
    rig.settle("A1:dead A2:parked B1:dead");

    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.service.wait_for("A", "A1! A1 A2");
    rig.wait_for_dead_letters("");
    host.stop();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_ejection_creates_no_queue_and_a_recordings_queue_is_bounded() {
    let rig = rig();
    let [typo, recording] = ["typo", "record"].map(|it| format!("{}.{it}", rig.site.queues[0]));
    rig.configure(&format!("record.queue = '{recording}'"));
    rig.service.fail("A1", 400);
    rig.produce("A1");
    rig.drain();
    let exit = rig.retake(&format!("eject --to {typo} --yes"));
    assert!(exit.code == Some(1) && exit.stderr.contains("no queue took"), "{exit:?}");
    assert!(rig.site.look(&typo).is_none());
    assert_eq!(rig.held(), "A1:dead");

    // The broker refuses a declaration that differs from the queue's.
    assert!(rig.site.look(&recording).is_some());
    let bounded = [
        ("x-queue-type", text("quorum")),
        ("x-delivery-limit", AMQPValue::LongLongInt(1_000_000_000)),
        ("x-max-length-bytes", AMQPValue::LongLongInt(256 << 20)),
        ("x-overflow", text("drop-head")),
    ];
    rig.site.declare(&recording, table(bounded));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn huge_errors_and_full_headers_neither_break_the_connection_nor_lose_a_letter() {
    let rig = rig();
    rig.configure("handler.concurrency = 1");
    // Headers of this size would be too much for an HTTP service.
    let fail = |_: retake::Message| async { Err(retake::Error::permanent("€".repeat(350_000))) };
    let pad = "p".repeat(130_700);
    rig.produce("A1");
    rig.site.enqueue(keyed("B", [("pad", text(&pad))]), "B1");
    rig.produce("C1");
    let summary = rig.drain_with(fail);
    assert_eq!((summary.open_dead_letters, summary.uncopied), (3, 0));

    let letters = rig.dead_letters();
    assert_eq!(bodies(&rig, &rig.dlq()), "A1 B1 C1");
    let error = letters[0].header("retake-error-message");
    assert!(error.starts_with("€€") && error.len() < 16 << 10, "{} bytes", error.len());
    assert!(letters[1].header("pad") == pad);
    assert_eq!(letters[1].header("retake-class"), "permanent");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn retries_and_redrives_never_reach_another_queue_of_the_exchange() {
    let rig = rig();
    let (shop, audit) =
        (rig.site.exchange(ExchangeKind::Fanout), format!("{}.audit", rig.site.queues[0]));
    rig.site.declare(&audit, FieldTable::default());
    rig.site.bind(&audit, &shop, "");
    rig.site.bind(&rig.site.queues[0], &shop, "");
    rig.configure("policy.settings.max_attempts = 2");
    rig.service.fail("A1", Reply::from(500));
    rig.site.publish(&shop, "", keyed("A", []), "A1");
    rig.drain();
    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1! A1! A1");
    assert_eq!(bodies(&rig, &audit), "A1");
}
