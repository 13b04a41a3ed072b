//! The main job at size: 100,000 messages over 1,000 keys and 6 partitions, 5% transient failures
//! and 20 poison messages.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use retake::{Config, Consumer, Message};

use crate::support::load::{Progress, flaky, judge, traffic};
use crate::support::{Doubt, Host, Kind, Msg, Rig, block_on, wait_for};

on_brokers!(real:
    poison_parks_only_its_keys_and_a_redrive_finishes_them,
    killing_one_of_two_hosts_loses_and_reorders_nothing,
    clean_stops_and_rebalances_repeat_nothing,
);

#[test]
#[ignore = "takes a minute"]
fn on_local_files_killing_one_of_two_hosts_loses_and_reorders_nothing() {
    killing_one_of_two_hosts_loses_and_reorders_nothing(Kind::Local);
}

const MESSAGES: usize = 100_000;
const KEYS: usize = 1_000;
const POISON: usize = 20;
/// How often one of two hosts is replaced.
const TURNS: usize = 6;

struct Run {
    rig: Rig,
    produced: Vec<Msg>,
    poison: Vec<Msg>,
    /// The poison messages, and their keys' later ones.
    blocked: usize,
    progress: Progress,
    /// Each run takes both cores of a small machine.
    _alone: MutexGuard<'static, ()>,
}

impl Run {
    fn new(kind: Kind) -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        let (rig, mut produced) = (Rig::on(kind.site(6)), traffic("k", MESSAGES, KEYS));
        // Each is at another depth, in another key.
        let places: Vec<_> = (0..POISON).map(|number| number * (5 * KEYS + 37)).collect();
        for &place in &places {
            produced[place] = produced[place].clone().with_header("tenant", "acme");
        }
        let poison: Vec<_> = places.iter().map(|&place| produced[place].clone()).collect();
        let blocked = places.iter().map(|place| (MESSAGES - place).div_ceil(KEYS)).sum();
        let (bodies, mut otherwise) =
            (poison.iter().map(Msg::text).collect::<HashSet<_>>(), flaky(1));
        rig.service.answer(
            move |call| {
                if bodies.contains(&call.body) { 422.into() } else { otherwise(call) }
            },
        );
        rig.site.produce(&produced);
        Self { rig, produced, poison, blocked, progress: Progress::default(), _alone: alone }
    }

    /// Runs two hosts, and ends and replaces the older one at even steps through the messages.
    fn take_turns(&mut self, mut end: impl FnMut(Host)) -> Vec<Host> {
        let mut hosts = vec![self.rig.start(), self.rig.start()];
        for turn in 1..=TURNS {
            self.progress.reach(&self.rig, turn * MESSAGES / (TURNS + 2));
            end(hosts.remove(0));
            hosts.push(self.rig.start());
        }
        hosts
    }

    /// Checks that only the poisoned keys are held up, and gives the number of copies.
    fn expect_parked(&mut self, repeats: bool) -> usize {
        let rig = &self.rig;
        self.progress.reach(rig, MESSAGES - self.blocked);
        wait_for(0, || rig.site.lag(&rig.name));
        let most = if repeats { self.blocked } else { usize::MAX };
        wait_for(Some(self.blocked), || Some(rig.ledger().ok()?.len().min(most)));
        assert_eq!(self.progress.of(rig), MESSAGES - self.blocked);
        let texts = |all: &[Msg]| all.iter().map(Msg::text).collect::<BTreeSet<_>>();
        wait_for(texts(&self.poison), || texts(&rig.dead_letters()));
        let letters = rig.dead_letters();
        assert!(letters.iter().all(|letter| self.poison.contains(&letter.original())));
        assert_eq!(rig.retake("dlq list --json").ok().lines().count(), POISON);
        letters.len()
    }

    /// Fixes the handler, redrives, and gives the duplicates of the whole run.
    fn finish(&mut self, hosts: Vec<Host>, doubts: &[Doubt]) -> usize {
        self.rig.service.answer(flaky(2));
        self.rig.retake("dlq redrive --all --yes").ok();
        self.progress.reach(&self.rig, MESSAGES);
        self.rig.settle("");
        hosts.into_iter().for_each(|host| drop(host.stop()));
        let duplicates = judge(&self.rig, &self.produced, doubts).duplicates;
        println!("{MESSAGES} messages, {} kills, {duplicates} duplicates", doubts.len());
        duplicates
    }
}

fn poison_parks_only_its_keys_and_a_redrive_finishes_them(kind: Kind) {
    let mut run = Run::new(kind);
    let host = run.rig.start();
    assert_eq!(run.expect_parked(false), POISON);
    assert_eq!(run.finish(vec![host], &[]), 0);
    // A queue has only one consumer.
    if kind == Kind::Kafka {
        assert_eq!(seen_by_another_group(&run.rig), MESSAGES);
    }
}

fn seen_by_another_group(rig: &Rig) -> usize {
    let config = format!("name = '{}-audit'\n{}", rig.name, rig.site.config());
    let consumer = Consumer::new(Config::parse(&config, rig.dir()).unwrap()).drain(true);
    let run = consumer.stop_on(std::future::pending()).run(|_: Message| async { Ok(()) });
    block_on(run).unwrap().succeeded as usize
}

fn killing_one_of_two_hosts_loses_and_reorders_nothing(kind: Kind) {
    let (mut run, mut doubts) = (Run::new(kind), Vec::new());
    run.rig.configure(run.rig.site.quick_takeover());
    let hosts = run.take_turns(|host| {
        let name = host.name.clone();
        host.kill();
        doubts.push(Doubt::now(&name));
    });
    // RabbitMQ has no transactions, so a kill can leave a message in both the ledger and its queue.
    run.expect_parked(kind == Kind::RabbitMq);
    run.finish(hosts, &doubts);
}

fn clean_stops_and_rebalances_repeat_nothing(kind: Kind) {
    let mut run = Run::new(kind);
    let hosts = run.take_turns(|host| drop(host.stop()));
    assert_eq!(run.expect_parked(false), POISON);
    assert_eq!(run.finish(hosts, &[]), 0);
}
