//! Keys, broker history and odd bytes on incoming messages.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use lapin::types::AMQPValue;
use lapin::{BasicProperties, Connection, ExchangeKind};
use retake::internals::broker;
use retake::{Config, Consumer, Message};

use super::rig;
use crate::support::rabbitmq::{Rabbit, keyed, shared_url, table, text};
use crate::support::{Rig, block_on, wait_for};

#[test]
#[ignore = "needs RabbitMQ"]
fn the_key_comes_from_a_header_a_pointer_the_routing_key_or_a_property() {
    let rig = rig();
    let (queue, shop) = (&rig.site.queues[0], rig.site.exchange(ExchangeKind::Fanout));
    rig.site.bind(queue, &shop, "");
    for (setting, key) in [
        ("{ header = 'customer' }", "17"),
        ("{ json = '/id' }", "from-body"),
        ("'routing-key'", "eu.paid"),
        ("{ property = 'correlation_id' }", "c-1"),
    ] {
        let headers = table([("customer", AMQPValue::LongInt(17))]);
        let properties = BasicProperties::default().with_headers(headers);
        let properties = properties.with_correlation_id("c-1".into());
        rig.site.publish(&shop, "eu.paid", properties, r#"{"id": "from-body"}"#);

        let (name, url) = (&rig.name, &rig.site.relay.url);
        let config = format!(
            "name = '{name}'\n[source]\nkind = 'rabbitmq'\nurl = '{url}'\nqueues = ['{queue}']\nkey = {setting}"
        );
        let keys = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&keys);
        let note = move |message: Message| {
            seen.lock().unwrap().push(message.key().map(<[u8]>::to_vec));
            async { Ok(()) }
        };
        let consumer = Consumer::new(Config::parse(&config, rig.dir()).unwrap());
        block_on(consumer.drain(true).stop_on(std::future::pending()).run(note)).unwrap();
        assert_eq!(*keys.lock().unwrap(), [Some(key.as_bytes().to_vec())], "{setting}");
    }
}

/// The history is the broker's own: the message expires through two queues on its way.
#[test]
#[ignore = "needs RabbitMQ"]
fn the_policy_sees_x_death_and_attempts_still_count_from_one_across_restarts() {
    let rig = rig();
    let mut next = rig.site.queues[0].clone();
    for step in ["late", "early"] {
        let delay = format!("{}.{step}", rig.site.queues[0]);
        let onward = [
            ("x-message-ttl", AMQPValue::LongInt(0)),
            ("x-dead-letter-exchange", text("")),
            ("x-dead-letter-routing-key", text(&next)),
        ];
        rig.site.declare(&delay, table(onward));
        next = delay;
    }
    rig.configure(
        r#"[policy.settings]
        max_attempts = 3
        backoff = { initial = '1h', max = '1h' }
        rules = [{ class = 'came-back', when.header.x-death = '*"reason":"expired"*', action = 'retry' }]"#,
    );
    rig.service.answer(|_| 400);
    rig.site.publish("", &next, keyed("A", []), "A1");
    let spent = || Some(rig.ledger().ok()?.first()?.history.as_ref()?.attempts);
    for attempt in 1..=3 {
        let host = rig.start();
        if attempt > 1 {
            rig.retake("retry-now").ok();
        }
        wait_for(Some(attempt), spent);
        host.stop();
    }
    rig.drain();
    assert_eq!(rig.service.attempts("A1"), [1, 2, 3]);
    let [letter] = &rig.dead_letters()[..] else { panic!("there is not one dead letter") };
    assert_eq!(
        [letter.header("retake-class"), letter.header("retake-attempts")],
        ["came-back", "3"]
    );
    assert!(letter.headers.iter().any(|(name, _)| name == "x-death"));
}

/// Publishes `A1`.
fn publish_through_relay(rig: &Rig<Rabbit>, properties: BasicProperties) {
    block_on(async {
        let connection = Connection::connect(&rig.site.relay.url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        let (queue, options) = (rig.site.queues[0].as_str().into(), Default::default());
        channel.basic_publish("".into(), queue, options, b"A1", properties).await?.await
    })
    .unwrap();
}

/// What a queue holds, read by retake because lapin could not.
fn browse(rig: &Rig<Rabbit>, queue: &str) -> Vec<Message> {
    let (broker, mut found) = (broker::open(&rig.config()).unwrap(), Vec::new());
    let mut visit = |message| {
        found.push(message);
        Ok(())
    };
    block_on(broker.browse(queue, &mut visit)).unwrap();
    found
}

/// Whether `bytes` are in the message's properties, as AMQP encodes them.
fn carries(message: &Message, bytes: &[u8]) -> bool {
    message.parts().native.unwrap().windows(bytes.len()).any(|found| found == bytes)
}

#[test]
#[ignore = "needs RabbitMQ"]
fn binary_ids_and_names_stay_distinct_and_reach_the_copy_unchanged() {
    let rig = rig();
    rig.site.relay.swap_in_headers(Some((b'~', 0xff)));
    for key in ["A", "B"] {
        let properties = keyed(key, [("na~me", text("x"))]).with_correlation_id("c~".into());
        let id = format!("{}{key}", "~".repeat(100));
        publish_through_relay(&rig, properties.with_message_id(id.into()));
    }
    rig.site.relay.swap_in_headers(None);
    rig.produce("C1");
    rig.service.fail("A1", 400);
    rig.drain();
    assert_eq!(rig.service.story("C"), "C1");
    let ids: HashSet<_> = rig.service.calls("A1").into_iter().map(|call| call.id).collect();
    assert_eq!(ids.len(), 2, "{ids:?}");

    let letters = browse(&rig, &rig.dlq());
    assert_eq!(letters.len(), 2);
    for letter in letters {
        let id = [&[101][..], &[0xff; 100], letter.header("key").unwrap()].concat();
        assert!(carries(&letter, &id) && carries(&letter, b"\x02c\xff"));
        assert!(carries(&letter, b"\x05na\xffmeS\0\0\0\x01x"));
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn headers_nested_thousands_deep_and_an_absurd_timestamp_block_nothing() {
    let rig = rig();
    let nested = (0..2_000).fold(b"V".to_vec(), |inner, _| {
        [b"A", &(inner.len() as u32).to_be_bytes()[..], &inner].concat()
    });
    // lapin will not send this, so it goes as bytes, and the relay makes an array of them.
    rig.site.relay.retype_header(Some(("deep", b'A')));
    let deep = ("deep", AMQPValue::ByteArray(nested.clone().into()));
    publish_through_relay(&rig, keyed("A", [deep]).with_timestamp(u64::MAX >> 1));
    rig.site.relay.retype_header(None);
    rig.produce("B1");
    let summary = rig.drain_with(|message: Message| async move {
        if message.body() == b"B1" { Ok(()) } else { Err(retake::Error::permanent("no")) }
    });
    assert_eq!((summary.open_dead_letters, summary.uncopied), (1, 0));
    assert_eq!(rig.held(), "A1:dead");

    let whole = [b"deepA", &(nested.len() as u32).to_be_bytes()[..], &nested].concat();
    assert!(carries(&browse(&rig, &rig.dlq())[0], &whole));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_missing_queue_or_a_wrong_password_is_named_and_creates_nothing() {
    let rig = rig();
    let missing = format!("{}-typo", rig.site.queues[0]);
    rig.configure(&format!("source.queues = ['{missing}']"));
    let exit = rig.retake("run");
    assert_eq!(exit.code, Some(1));
    assert!(exit.stderr.contains(&format!("the queue {missing} does not exist")), "{exit:?}");
    assert!(rig.site.look(&format!("{missing}.{}.ledger", rig.name)).is_none());

    let url = shared_url();
    let place = url.rsplit_once(['@']).map_or(&url["amqp://".len()..], |(_, place)| place);
    rig.configure(&format!("source.url = 'amqp://nobody:hunter2@{place}'"));
    let exit = rig.retake("run --log-level trace");
    assert_eq!(exit.code, Some(1));
    assert!(exit.stderr.contains("ACCESS") && !exit.stderr.contains("hunter2"), "{exit:?}");
}
