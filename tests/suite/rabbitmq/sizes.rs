//! Messages at and over the broker's size limits.

use std::fs;
use std::sync::{Arc, Mutex};

use lapin::types::AMQPValue;
use retake::{Error, Message};

use super::{bodies, rig};
use crate::support::rabbitmq::{Node, Rabbit, keyed, table, text};
use crate::support::{Msg, Rig, Site, wait_for};

/// The first letter and length of each entry's body.
fn held(rig: &Rig<Rabbit>) -> Vec<(u8, usize)> {
    let entries = rig.ledger().unwrap_or_default();
    entries.iter().map(|entry| (entry.message.body()[0], entry.message.body().len())).collect()
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_at_or_over_a_low_size_limit_is_held_and_stops_no_other_key() {
    let node = Node::start();
    let rig = Rig::on(node.site(1));
    rig.configure("handler.concurrency = 1");
    rig.site.produce(&[Msg::new("O", [b'o'; 8192])]);
    fs::write(node.dir().join("extra.conf"), "max_message_size = 4096\n").unwrap();
    node.run("restart", &[]);

    rig.service.answer(|call| if call.body == "C1" { 200 } else { 400 });
    rig.site.produce(&[Msg::new("A", [b'a'; 4096])]);
    rig.produce("A2 B1 C1");
    let mut host = rig.start();
    rig.service.wait_for("C", "C1");
    let all = [(b'o', 8192), (b'a', 4096), (b'A', 2), (b'B', 2)];
    wait_for(all.to_vec(), || held(&rig));
    // The oldest is now too large for a copy, which keeps no other letter from getting one.
    host.wait_for_log("message size 8192");
    rig.wait_for_dead_letters(&format!("{} B1", "a".repeat(4096)));
    assert!(!host.log().contains("reconnecting"), "{}", host.log());
    host.kill();
    assert_eq!(held(&rig), all, "with no owner");

    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    assert_eq!(rig.held(), "");
    assert_eq!(rig.service.attempts(&"o".repeat(8192)).len(), 2);
    assert_eq!(rig.service.calls("A2").len(), 1);
}

/// The broker adds `x-death` to headers that already fill a frame.
#[test]
#[ignore = "needs RabbitMQ"]
fn headers_over_the_frame_size_are_held_without_a_copy_and_stop_no_other_key() {
    let rig = rig();
    let delay = format!("{}.delay", rig.site.queues[0]);
    let onward = [
        ("x-message-ttl", AMQPValue::LongInt(0)),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(&rig.site.queues[0])),
    ];
    rig.site.declare(&delay, table(onward));
    let pad = "p".repeat(131_000);
    rig.site.publish("", &delay, keyed("A", [("pad", text(&pad))]), "A1");
    wait_for(1, || rig.site.look(&rig.site.queues[0]).unwrap().message_count());
    rig.produce("B1 C1");

    let summary = rig.drain_with(|message: Message| async move {
        if message.body() == b"C1" { Ok(()) } else { Err(Error::permanent("no")) }
    });
    assert_eq!((summary.open_dead_letters, summary.uncopied), (2, 1));
    assert_eq!(bodies(&rig, &rig.dlq()), "B1");
    let kept = rig.ledger().unwrap().remove(0).message;
    assert!(kept.headers().any(|header| header == (b"pad", Some(pad.as_bytes()))));
}

/// lapin would close the connection on such a frame.
#[test]
#[ignore = "needs RabbitMQ"]
fn headers_over_16_mib_block_nothing() {
    let node = Node::start_with(|dir, _| {
        fs::write(dir.join("extra.conf"), "frame_max = 20000000\n").unwrap();
    });
    let roomy = format!("{}?frame_max=20000000", node.url);
    let rig = Rig::on(Box::new(Rabbit::at(&roomy, 1)));
    rig.site.enqueue(keyed("A", [("pad", text(vec![b'p'; 17 << 20]))]), "A1");
    rig.produce("B1");
    rig.configure(&format!("source.url = '{}'", node.url));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&seen);
    rig.drain_with(move |message: Message| {
        noted.lock().unwrap().push(message.body().to_vec());
        async { Ok(()) }
    });
    seen.lock().unwrap().sort();
    assert_eq!(*seen.lock().unwrap(), [b"A1", b"B1"]);
}
