//! The hosts, the traffic and the handler of one run, and its verdict.

use std::collections::HashSet;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::attempts::{self, Deaths};
use super::brokers::{Brokers, HOSTS};
use super::copies::Copies;
use crate::support::load::{Progress, flaky, judge};
use crate::support::{Doubt, Host, Msg, PATIENCE, Reply, Rig, Site, wait_for};

/// Keys in use at one time.
const KEYS: usize = 200;
/// Poison messages in each slice of traffic.
const POISON: usize = 2;
/// With no progress for this long, an operator looks for dead letters.
const IDLE: Duration = Duration::from_secs(3);

/// What the handler does besides failing now and then.
#[derive(Default)]
pub struct Mood {
    pub poison: HashSet<String>,
    /// Calls are slow, so that a fault finds work under way and leaves some for afterwards.
    pub slow: bool,
}

pub struct Run<B: Brokers> {
    pub hosts: Vec<Host>,
    pub rig: Rig<B::Site>,
    pub brokers: B,
    pub random: fastrand::Rng,
    pub doubts: Vec<Doubt>,
    pub mood: Arc<Mutex<Mood>>,
    /// Starts the keys' names.
    pub generation: usize,
    pub produced: Vec<Msg>,
    pub copies: Copies,
    /// Partitions that were taken from a frozen or stalled host.
    pub seized: usize,
    /// How often the brokers needed an operator.
    tended: usize,
    /// Messages for each fault.
    slice: usize,
    progress: Progress,
    began: Instant,
}

impl<B: Brokers> Run<B> {
    pub fn start(brokers: B, mut random: fastrand::Rng, slice: usize) -> Self {
        let rig = Rig::on(brokers.site());
        // Every blocked message goes through the cache.
        rig.configure("ledger.memory = '1kB'\nrecord.path = '${HOST}.jsonl'");
        rig.configure("policy.settings.pause.after = 5");
        let mood = Arc::<Mutex<Mood>>::default();
        let (shared, mut usual) = (Arc::clone(&mood), flaky(random.u64(..)));
        rig.service.answer(move |call| match &*shared.lock().unwrap() {
            mood if mood.poison.contains(&call.body) => attempts::POISON.into(),
            mood if mood.slow => Reply { delay: Duration::from_millis(250), ..usual(call) },
            _ => usual(call),
        });
        let mut run = Self {
            hosts: Vec::new(),
            rig,
            brokers,
            random,
            doubts: Vec::new(),
            mood,
            generation: 0,
            slice,
            produced: Vec::new(),
            copies: Copies::default(),
            seized: 0,
            tended: 0,
            progress: Progress::default(),
            began: Instant::now(),
        };
        run.write_configs("");
        run.start_all();
        run
    }

    /// Each host has a file of its own, for its line.
    pub fn write_configs(&self, change: &str) {
        self.rig.configure(change);
        for host in (0..HOSTS).rev() {
            self.rig.configure(&self.brokers.config(host));
            let [shared, own] =
                ["retake.toml", &format!("{host}.toml")].map(|n| self.rig.dir().join(n));
            std::fs::copy(shared, own).unwrap();
        }
    }

    pub fn command(&self, host: usize) -> Command {
        self.run_with(&format!("-c {host}.toml"))
    }

    /// At any higher level, the log leaves out decisions when there are many.
    fn run_with(&self, options: &str) -> Command {
        self.rig.command(&format!("run --log-level debug {options}"))
    }

    pub fn launch(&self, command: Command) -> Host {
        let mut host = self.rig.spawn(command);
        host.wait_for_log("started");
        host
    }

    pub fn start_all(&mut self) {
        self.hosts = (0..HOSTS).map(|host| self.rig.spawn(self.command(host))).collect();
        self.hosts.iter_mut().for_each(|host| host.wait_for_log("started"));
    }

    /// Notes the next message, whose body ends in its number.
    pub fn add(&mut self, key: &str) {
        self.produced.push(Msg::new(key, format!("{key}-{}", self.produced.len())));
    }

    /// Produces one slice, and returns while it is being handled.
    pub fn feed(&mut self) {
        let first = self.produced.len();
        self.catch_up(first.saturating_sub(self.slice));
        for _ in 0..self.slice {
            let key = format!("g{}k{}", self.generation, self.random.usize(..KEYS));
            self.add(&key);
        }
        let poison = self.random.choose_multiple(&self.produced[first..], POISON);
        self.mood.lock().unwrap().poison.extend(poison.into_iter().map(Msg::text));
        self.mood.lock().unwrap().slow = true;
        let before = self.progress.of(&self.rig);
        self.rig.site.produce(&self.produced[first..]);
        let part = self.random.usize(1..50);
        self.catch_up(before + part);
    }

    /// Cures the poison so far. The command may fail, as brokers do; the next one makes up for it.
    pub fn redrive(&mut self) {
        self.mood.lock().unwrap().poison.clear();
        self.rig.retake("dlq redrive --all --yes --force --keep-going");
    }

    /// With no host running, finishes everything that the source and the ledger hold.
    pub fn drain(&mut self) {
        self.mood.lock().unwrap().slow = false;
        wait_for("", || {
            self.redrive();
            self.rig.spawn(self.run_with("--drain")).exit().ok();
            self.rig.held()
        });
    }

    pub fn catch_up_fully(&mut self) {
        self.mood.lock().unwrap().slow = false;
        self.catch_up(self.produced.len());
    }

    fn catch_up(&mut self, goal: usize) {
        let (mut count, mut moved, mut looked) = (0, Instant::now(), Instant::now());
        loop {
            let now = self.progress.of(&self.rig);
            if now >= goal {
                return;
            } else if now > count {
                (count, moved, looked) = (now, Instant::now(), Instant::now());
            } else if moved.elapsed() > PATIENCE / 2 && self.tend() {
                moved = Instant::now();
            } else if looked.elapsed() > IDLE {
                self.redrive();
                looked = Instant::now();
            }
            assert!(
                moved.elapsed() < PATIENCE,
                "stuck: {}; {:.500}",
                self.standing(),
                self.rig.held()
            );
            for host in &mut self.hosts {
                assert!(host.is_running(), "{} has exited by itself", host.name);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn tend(&mut self) -> bool {
        let from = Instant::now();
        let restarted = self.brokers.tend();
        if restarted {
            let everyone: Vec<_> = self.hosts.iter().map(|host| host.name.clone()).collect();
            self.doubt(&everyone, from);
            self.tended += 1;
        }
        restarted
    }

    pub fn standing(&mut self) -> String {
        let (done, all) = (self.progress.of(&self.rig), self.produced.len());
        format!("{done} of {all} messages after {} s", self.began.elapsed().as_secs())
    }

    /// Lets everything finish, judges the run, and says what it came to.
    pub fn finish(mut self) -> String {
        self.try_routes();
        self.await_copies();
        self.catch_up_fully();
        self.hosts.drain(..).for_each(|host| drop(host.stop()));
        // Repeats may still be under way, and one of them may be a dead letter again.
        self.drain();
        let calls = self.rig.service.inspect(<[_]>::len);
        self.rig.drain();
        assert_eq!(self.rig.service.inspect(<[_]>::len), calls, "a finished message came again");

        let duplicates = judge(&self.rig, &self.produced, &self.doubts).duplicates;
        let files = std::fs::read_dir(self.rig.dir()).unwrap().map(|file| file.unwrap().path());
        let logs = files.filter(|path| path.extension().is_some_and(|kind| kind == "log"));
        let logs: String = logs.map(|path| std::fs::read_to_string(path).unwrap()).collect();
        assert!(!logs.contains("panicked"));
        let lost = logs.matches("lost the partition").count();
        assert!(lost > 0, "no host was ever fenced");
        let verdict = self.rig.service.inspect(|calls| attempts::check(calls, &logs));
        let Deaths { poisoned, exhausted } = verdict.unwrap_or_else(|fault| panic!("{fault}"));
        self.read_copies();
        let (copies, seized) = (self.copies.seen.len(), self.seized);
        assert!(poisoned + exhausted >= copies, "the logs leave out some of {copies} deaths");
        format!(
            "{}, {calls} calls, none lost or out of order, {duplicates} duplicates, \
             {poisoned} deaths by poison and {exhausted} by spent attempts, {copies} copies \
             checked, {lost} leases lost, {seized} taken from a silent host, {} restarts by an \
             operator",
            self.standing(),
            self.tended
        )
    }
}
