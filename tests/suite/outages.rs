//! A handler that is down or broken, under the default settings, on real brokers.
//!
//! An outage lasts seconds, or two minutes with `tests/run --long`. The sleeps are the outages.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::load::{Progress, judge, traffic};
use crate::support::{Call, Kind, Reply, Rig, Size, size, wait_for, wait_until};

on_brokers!(real:
    refused_connections_are_waited_out,
    a_flood_of_503s_is_waited_out,
    poison_that_answers_503_among_healthy_traffic_still_dies,
    refusing_everything_meets_the_dead_letter_budget,
);

const CONCURRENCY: usize = 64;

fn length() -> Duration {
    Duration::from_secs(if size() == Size::Long { 120 } else { 6 })
}

/// Calls take a moment, or there would be no concurrency to see.
fn healthy(_: &Call) -> Reply {
    Reply { delay: Duration::from_millis(20), ..200.into() }
}

fn refused_connections_are_waited_out(kind: Kind) {
    wait_out(kind, |rig| rig.service.close(), |rig| rig.service.listen());
}

fn a_flood_of_503s_is_waited_out(kind: Kind) {
    wait_out(kind, |rig| rig.service.answer(|_| 503), |rig| rig.service.answer(healthy));
}

fn wait_out(kind: Kind, fail: fn(&Rig), recover: fn(&Rig)) {
    let (rig, produced) = (Rig::with_defaults(kind.site(2)), traffic("k", 6_000, 300));
    let mut progress = Progress::default();
    rig.service.answer(healthy);
    let (before, during) = produced.split_at(5_000);
    rig.site.produce(before);
    let mut host = rig.start();
    progress.reach(&rig, 2_000);
    let healthy_rate =
        rig.service.inspect(|calls| calls.len() as f64 / calls[0].began.elapsed().as_secs_f64());

    fail(&rig);
    rig.site.produce(during);
    // Each source has a pause of its own, and the calls that were running have to end.
    let sources = rig.site.sources().len();
    host.wait_for_logs("paused: ", sources);
    sleep(Duration::from_millis(500));
    // A refused connection reaches no handler, so only the log can count it.
    let count = || (host.log().matches("holding off").count(), rig.service.inspect(<[_]>::len));
    let (before, began) = (count(), Instant::now());
    sleep(length());
    let (after, elapsed) = (count(), began.elapsed().as_secs_f64());
    let probes = (after.0 - before.0).max(after.1 - before.1);
    recover(&rig);

    progress.reach(&rig, produced.len());
    rig.settle("");
    assert!(!host.stop().contains("dead-lettered"));
    assert_eq!(rig.dead_letters(), []);
    judge(&rig, &produced, &[]);
    let peak = rig.service.inspect(most_at_once);
    println!("{probes} calls in {elapsed:.0} s, {healthy_rate:.0} a second before, {peak} at once");
    assert!(probes > 0 && probes as f64 <= (elapsed + 1.0) * sources as f64);
    // The healthy rate of a busy machine says little; the long run is made on a quiet one.
    assert!(size() != Size::Long || probes as f64 / elapsed < healthy_rate / 100.0);
    assert!(peak <= CONCURRENCY);
}

fn most_at_once(calls: &[Call]) -> usize {
    let mut running = Vec::new();
    let count = |call: &Call| {
        running.retain(|ended| *ended > call.began);
        running.push(call.ended.unwrap());
        running.len()
    };
    calls.iter().map(count).max().unwrap()
}

fn poison_that_answers_503_among_healthy_traffic_still_dies(kind: Kind) {
    let rig = Rig::with_defaults(kind.site(1));
    if size() != Size::Long {
        rig.configure("policy.settings.backoff.initial = '100ms'");
    }
    rig.service.fail("A1", 503);
    rig.produce("A1 A2");
    let (host, mut sent) = (rig.start(), 0);
    wait_until(|| {
        sent += 1;
        rig.produce(&format!("B{sent}"));
        host.log().contains("dead-lettered")
    });
    rig.settle("A1:dead A2:parked");
    host.stop();
    assert_eq!(rig.service.attempts("A1"), [1, 2, 3, 4, 5]);
    assert_eq!(rig.service.story("B").split(' ').count(), sent);
}

/// The budget is 1,000 at once and 10 a second. Calls that were running can overdraw it.
fn refusing_everything_meets_the_dead_letter_budget(kind: Kind) {
    let (rig, produced) = (Rig::with_defaults(kind.site(2)), traffic("k", 5_000, 5_000));
    rig.service.answer(|_| 400);
    rig.site.produce(&produced);
    let (mut host, began) = (rig.start(), Instant::now());
    host.wait_for_log("the dead-letter budget is spent");
    sleep(length());
    let refused = rig.service.inspect(<[_]>::len);
    let allowed = 1_000 + CONCURRENCY + (began.elapsed().as_millis() / 100) as usize;
    println!("{refused} dead letters in {} s", began.elapsed().as_secs());
    assert!((1_000..=allowed).contains(&refused), "{refused} refused, and {allowed} allowed");

    rig.service.heal();
    wait_for(0, || rig.site.lag(&rig.name));
    rig.retake("dlq redrive --all --yes").ok();
    rig.settle("");
    host.stop();
    assert_eq!(judge(&rig, &produced, &[]).duplicates, 0);
}
