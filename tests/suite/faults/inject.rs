//! The faults. Each strikes while messages are being handled. Their lengths are part of the
//! schedule, so these sleeps wait for nothing.

use std::collections::BTreeSet;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::attempts::MAX_ATTEMPTS;
use super::brokers::{Brokers, HOSTS};
use super::logs::owned;
use super::run::Run;
use crate::support::{Doubt, Host, wait_for, wait_until};

/// Longer than the session timeout of either group protocol on the test brokers.
const SESSION: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    /// SIGSTOP until another host has taken over, then SIGCONT.
    Zombie,
    /// Hosts leave and join in quick succession.
    Rebalances,
    BrokerRestart,
    BrokerCrash,
    /// One node of three is killed, and the work is finished without it.
    LoseNode,
    Cut,
    /// A host's connections go silent until another has taken over, then deliver what they held.
    Stall,
    HandlerDown,
    MissingRoute,
    /// A host can write no file: neither its cache nor its recording.
    FullDisk,
    Reload,
    Redrive,
    /// The ledger is compacted, then restored by a new owner.
    Compaction,
    AddPartition,
    /// The hosts stop, and the group's offsets go back.
    OffsetReset,
}

impl Fault {
    pub const COMMON: &[Self] = &[
        Self::Kill,
        Self::Zombie,
        Self::Rebalances,
        Self::BrokerRestart,
        Self::BrokerCrash,
        Self::Cut,
        Self::Stall,
        Self::HandlerDown,
        Self::MissingRoute,
        Self::FullDisk,
        Self::Reload,
        Self::Redrive,
    ];
}

impl<B: Brokers> Run<B> {
    pub fn inject(&mut self, fault: Fault) {
        let (host, node) = (self.random.usize(..HOSTS), self.random.usize(..self.brokers.nodes()));
        match fault {
            Fault::FullDisk => {
                self.replace(host, with_own_disk(&self.command(host)));
                fill_disk(&self.hosts[host], true);
            }
            // A host that has just been restarted has nothing to lose yet.
            Fault::Zombie | Fault::Stall => wait_until(|| !self.share(host).is_empty()),
            // These do away with copies.
            Fault::MissingRoute | Fault::Redrive => self.await_copies(),
            _ => {}
        }
        self.feed();
        let (name, from) = (self.hosts[host].name.clone(), Instant::now());
        let everyone: Vec<_> = self.hosts.iter().map(|host| host.name.clone()).collect();
        match fault {
            Fault::Kill => self.kill(host),
            Fault::Zombie => {
                self.hosts[host].signal("STOP");
                self.doubt(&[name], from);
                self.await_takeover(host);
                self.hosts[host].signal("CONT");
            }
            Fault::Rebalances => {
                for turn in 0..HOSTS {
                    self.replace((host + turn) % HOSTS, self.command((host + turn) % HOSTS));
                }
            }
            Fault::BrokerRestart | Fault::BrokerCrash | Fault::LoseNode => {
                let how = if fault == Fault::BrokerRestart { "stop" } else { "kill" };
                self.brokers.end_node(node, how);
                if fault == Fault::LoseNode {
                    self.catch_up_fully();
                }
                self.brokers.start_node(node);
                self.doubt(&everyone, from);
            }
            Fault::Cut => {
                for _ in 0..3 {
                    self.brokers.line(host).iter().for_each(|proxy| proxy.cut());
                    sleep(Duration::from_millis(self.random.u64(50..600)));
                }
                self.doubt(&[name], from);
            }
            Fault::Stall => {
                self.brokers.line(host).iter().for_each(|proxy| proxy.stall(true));
                self.await_takeover(host);
                self.brokers.line(host).iter().for_each(|proxy| proxy.stall(false));
                self.doubt(&[name], from);
            }
            Fault::HandlerDown => {
                self.rig.service.close();
                sleep(Duration::from_millis(self.random.u64(100..1500)));
                self.rig.service.listen();
            }
            Fault::MissingRoute => {
                self.remove_routes();
                self.try_routes();
                // A quorum queue that is only moments old does not survive its node's crash.
                sleep(Duration::from_secs(3));
            }
            Fault::FullDisk => {
                self.catch_up_fully();
                fill_disk(&self.hosts[host], false);
            }
            Fault::Reload => {
                let reloads = self.hosts[host].log().matches("policy reloaded").count();
                // It only has to differ from the last one.
                let attempts = self.random.u32(MAX_ATTEMPTS..1 << 30);
                self.write_configs(&format!("policy.settings.max_attempts = {attempts}"));
                self.hosts[host].wait_for_logs("policy reloaded", reloads + 1);
            }
            Fault::Redrive => {
                self.redrive();
                self.generation += 1;
            }
            Fault::Compaction => {
                self.mood.lock().unwrap().slow = false;
                B::inject(&self.rig, fault);
                self.replace(host, self.command(host));
            }
            Fault::AddPartition => {
                B::inject(&self.rig, fault);
                self.generation += 1;
                // A host that learns of it during a handover does not get to finish that.
                sleep(SESSION / 2);
                self.doubt(&everyone, from);
            }
            Fault::OffsetReset => {
                self.hosts.drain(..).for_each(|host| drop(host.stop()));
                B::inject(&self.rig, fault);
                // A key's stream now holds some messages twice. The checker could not tell a crash
                // that goes back within such a stream from a skip, so the replay ends first.
                self.drain();
                self.start_all();
            }
        }
        self.mood.lock().unwrap().slow = false;
    }

    pub fn doubt(&mut self, hosts: &[String], from: Instant) {
        let until = Instant::now();
        self.doubts.extend(hosts.iter().map(|host| Doubt { host: host.clone(), from, until }));
    }

    fn kill(&mut self, host: usize) {
        let (name, from) = (self.hosts[host].name.clone(), Instant::now());
        self.hosts.remove(host).kill();
        self.doubt(&[name], from);
        self.hosts.insert(host, self.launch(self.command(host)));
    }

    fn replace(&mut self, host: usize, with: Command) {
        self.hosts.remove(host).stop();
        self.hosts.insert(host, self.launch(with));
    }

    fn share(&self, host: usize) -> BTreeSet<String> {
        owned(&self.hosts[host].log())
    }

    /// Waits until the others own everything that a host had when it fell silent.
    fn await_takeover(&mut self, host: usize) {
        let share = self.share(host);
        // Another host may still claim what an earlier fault took from it.
        sleep(SESSION);
        wait_for(BTreeSet::new(), || {
            let others = (0..HOSTS).filter(|&other| other != host);
            others.fold(share.clone(), |left, other| &left - &self.share(other))
        });
        self.seized += share.len();
        sleep(Duration::from_millis(self.random.u64(..1500)));
    }
}

/// The same command, fit for `fill_disk`: a write past the limit fails rather than ends the process,
/// and `cat`, which has no limit, writes its log.
pub fn with_own_disk(command: &Command) -> Command {
    let mut wrapped = Command::new("bash");
    wrapped.args(["-c", r#"exec 2> >(cat >&2); trap '' XFSZ; exec "$@""#, "bash"]);
    wrapped.arg(command.get_program()).args(command.get_args());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapped.current_dir(command.get_current_dir().unwrap());
    wrapped
}

/// While it is full, the host can write to no file.
pub fn fill_disk(host: &Host, full: bool) {
    let limit = if full { "--fsize=0:" } else { "--fsize=unlimited:" };
    let set = Command::new("prlimit").args([limit, "--pid", &host.pid().to_string()]).status();
    assert!(set.unwrap().success());
}
