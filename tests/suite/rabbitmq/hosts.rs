//! Several hosts, and none.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use futures_util::StreamExt;

use super::rig;
use crate::support::load::{Progress, flaky, judge, traffic};
use crate::support::rabbitmq::{Node, Rabbit};
use crate::support::{Msg, Rig, Site, block_on, repository, wait_for};

/// How many of the keys each host serves now, fewest first. `send` publishes one message for each.
fn shares(rig: &Rig<Rabbit>, send: impl FnOnce() -> Vec<Msg>) -> Vec<usize> {
    let mut counts = HashMap::<String, usize>::new();
    for message in send() {
        crate::support::wait_until(|| !rig.service.calls(&message.text()).is_empty());
        *counts.entry(rig.service.calls(&message.text()).remove(0).host).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_values().collect();
    counts.sort_unstable();
    counts
}

#[test]
#[ignore = "needs RabbitMQ"]
fn queues_spread_over_the_hosts_as_they_come_and_go() {
    let rig = Rig::on(Box::new(Rabbit::shared(6)));
    let (mut produced, mut round) = (Vec::new(), 0);
    // These keys go to one queue each.
    let mut expect = |wanted: &[usize]| {
        wait_for(wanted, || {
            shares(&rig, || {
                round += 1;
                let probe = ["A", "B", "C", "D", "E", "F"]
                    .map(|key| Msg::new(key, format!("{key}{round}")));
                rig.site.produce(&probe);
                produced.extend(probe.clone());
                probe.into()
            })
        });
    };
    let first = rig.start();
    expect(&[6]);
    let others = [rig.start(), rig.start()];
    expect(&[2, 2, 2]);
    first.stop();
    expect(&[3, 3]);
    others.into_iter().for_each(|host| drop(host.stop()));
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn dlq_commands_work_with_no_host_running() {
    let rig = rig();
    assert_eq!(rig.retake("dlq list --json").ok(), "", "before there is a ledger");
    rig.service.fail("A1 B1", 400);
    rig.produce("A1 A2 B1 B2");
    rig.drain();

    assert_eq!(rig.retake("dlq list --json").ok().lines().count(), 2);
    assert!(rig.retake("dlq stats").ok().contains("permanent"));
    let id = &rig.service.calls("A1")[0].id;
    assert!(rig.retake(&format!("dlq show {id}")).ok().contains("A1"));
    rig.retake(&format!("dlq redrive {id} --yes")).ok();
    rig.retake("dlq discard --key B --yes").ok();
    rig.service.heal();
    rig.drain();
    assert_eq!([rig.service.story("A"), rig.service.story("B")], ["A1! A1 A2", "B1! B2"]);
    assert_eq!(rig.held(), "");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_host_waits_for_the_consumer_that_it_replaces() {
    let rig = rig();
    rig.produce("A1 A2");
    let old = rig.site.channel();
    let consumer = block_on(async {
        old.basic_qos(1, Default::default()).await.unwrap();
        let (queue, (options, arguments)) =
            (rig.site.queues[0].as_str().into(), Default::default());
        let mut consumer = old.basic_consume(queue, "".into(), options, arguments).await.unwrap();
        assert_eq!(consumer.next().await.unwrap().unwrap().data, b"A1");
        consumer
    });
    let mut host = rig.start();
    host.wait_for_log("waiting for the queue's other consumer");
    block_on(old.close(200, "OK".into())).unwrap();
    drop(consumer);
    rig.service.wait_for("A", "A1 A2");
    host.stop();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_hash_exchange_example_spreads_one_stream_over_two_hosts_in_order() {
    let node = Node::start();
    let example = |file| repository("examples/hash-exchange").join(file);
    node.ctl(&["import_definitions", example("definitions.json").to_str().unwrap()]);
    let rig = Rig::with_defaults(node.site(1));
    crate::support::wait_until(|| rig.site.look("orders-4").is_some());
    fs::copy(example("retake.toml"), rig.dir().join("retake.toml")).unwrap();
    let start = |name: &str| {
        let mut command = rig.command("run");
        command.env("RABBITMQ_URL", &node.url);
        command.env("HANDLER_URL", format!("{}/{name}", rig.service.url()));
        rig.spawn(command)
    };
    let mut hosts = [start("first"), start("second")];
    hosts.iter_mut().for_each(|host| host.wait_for_logs("took over", 2));

    // The example has the default backoff, which is too slow for many failures.
    let mut sometimes = flaky(3);
    rig.service
        .answer(move |call| if call.body.ends_with("-3") { sometimes(call) } else { 200.into() });
    let produced = traffic("customer-", 400, 40);
    for message in &produced {
        rig.site.publish(
            "orders",
            message.key.as_ref().unwrap(),
            Default::default(),
            &message.text(),
        );
    }
    Progress::default().reach(&rig, produced.len());
    hosts.into_iter().for_each(|host| drop(host.stop()));

    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
    rig.service.inspect(|calls| {
        let queues: BTreeSet<_> = calls.iter().map(|call| call.id.split('/').next()).collect();
        let hosts: BTreeSet<_> = calls.iter().map(|call| &call.host).collect();
        assert!(queues.len() > 2 && hosts.len() == 2, "{queues:?} {hosts:?}");
    });
}
