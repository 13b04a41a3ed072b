//! Three nodes, of which one dies.

use std::time::Instant;

use crate::support::load::{Progress, judge, traffic};
use crate::support::rabbitmq::{Node, Rabbit};
use crate::support::{Doubt, Msg, Reply, Rig, Site, wait_until};

/// The host reads through the node that dies. That node also leads the queues, so their election
/// races with the takeover.
#[test]
#[ignore = "needs RabbitMQ"]
fn a_single_active_queue_goes_on_without_a_lost_node_and_a_plain_one_waits_for_it() {
    let first = Node::start();
    let (_second, doomed) = (first.peer(), first.peer());
    let rig = Rig::on(Box::new(Rabbit::of(&doomed.url, 2, ["single", "quorum"])));
    rig.configure(&format!("[source]\nprefetch = 10\nurl = {:?}", [&doomed.url, &first.url]));

    let checked = rig.retake("check").stdout;
    let warned = |queue| checked.contains(&format!("{queue} lacks x-single-active-consumer"));
    assert!(!warned(&rig.site.queues[0]) && warned(&rig.site.queues[1]), "{checked}");

    let produced = traffic("k", 200, 4);
    let (single, plain): (Vec<_>, Vec<_>) = produced.iter().partition(|it| it.stream(2) == 0);
    assert!(!single.is_empty() && !plain.is_empty());
    let called =
        |all: &[&Msg]| all.iter().filter(|it| !rig.service.calls(&it.text()).is_empty()).count();
    rig.service.answer(|_| Reply::held(200));
    rig.site.produce(&produced);
    let mut host = rig.start();
    wait_until(|| called(&single) > 0 && called(&plain) > 0);

    let from = Instant::now();
    doomed.run("kill", &[]);
    host.wait_for_logs("reconnecting", 2);
    rig.service.heal();
    rig.service.release();
    wait_until(|| called(&single) == single.len());
    host.wait_for_log("until that node is back");
    assert!(called(&plain) <= 10, "it read beside the dead consumer");

    doomed.run("start", &[]);
    let doubt = Doubt { host: host.name.clone(), from, until: Instant::now() };
    Progress::default().reach(&rig, produced.len());
    host.stop();
    judge(&rig, &produced, &[doubt]);
}
