//! A prefetch of large messages, which would not fit in memory.

#![cfg(target_os = "linux")]

use super::rig;
use crate::support::load::{Progress, judge, traffic};
use crate::support::rabbitmq::Rabbit;
use crate::support::{Host, Msg, Reply, Rig, Site, wait_for, wait_until};

/// Messages of 1 MiB. No host may take as many MiB.
const COUNT: usize = 200;

fn fill(rig: &Rig<Rabbit>) -> Vec<Msg> {
    let mut produced = traffic("k", COUNT, 10);
    produced.iter_mut().flat_map(|it| &mut it.body).for_each(|body| body.resize(1 << 20, b' '));
    produced.chunks(20).for_each(|chunk| rig.site.produce(chunk));
    rig.service.answer(|_| Reply::held(200));
    rig.configure("handler.timeout = '1h'");
    produced
}

/// In MiB, while the process lives.
fn peak(host: &Host) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", host.pid())).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(peak.trim().parse::<usize>().unwrap() >> 10)
}

#[track_caller]
fn assert_small(host: &Host) {
    let peak = peak(host).unwrap();
    eprintln!("{} peaked at {peak} MiB", host.name);
    assert!(peak < COUNT);
}

/// The socket stays unread for longer than lapin would bear, and is then read to its end.
#[test]
#[ignore = "needs RabbitMQ"]
fn large_messages_wait_at_the_broker_while_the_handler_is_stuck() {
    let rig = rig();
    rig.configure(&format!("source.url = '{}?heartbeat=3'", rig.site.relay.url));
    let produced = fill(&rig);
    let host = rig.start();
    wait_for(COUNT as u64, || rig.site.relay.counts().0);
    rig.service.heal();
    rig.service.release();
    Progress::default().reach(&rig, COUNT);
    assert_small(&host);
    assert!(!host.stop().contains("reconnecting"));
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn large_messages_that_come_again_move_to_the_ledger_and_back_in_little_memory() {
    let rig = rig();
    fill(&rig);
    let host = rig.start();
    wait_until(|| rig.service.inspect(<[_]>::len) > 0);
    host.kill();

    let host = rig.start();
    wait_for(0, || rig.site.lag(&rig.name));
    assert_small(&host);
    host.kill();

    rig.service.heal();
    let host = rig.start();
    Progress::default().reach(&rig, COUNT);
    assert_small(&host);
    host.stop();
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_export_reads_large_messages_no_faster_than_it_writes_them() {
    let (other, rig) = (rig(), rig());
    fill(&other);
    let from = format!("dlq export --bodies --from {}", other.site.queues[0]);
    // The second read has to ask for the delivery limit, behind deliveries that it has not read.
    for _ in 0..2 {
        let (mut export, mut most) = (rig.spawn(rig.command(&from)), 0);
        wait_until(|| {
            most = peak(&export).unwrap_or(most);
            !export.is_running()
        });
        assert_eq!(export.exit().ok().lines().count(), COUNT);
        assert!(most < COUNT / 2, "{most} MiB");
    }
}
