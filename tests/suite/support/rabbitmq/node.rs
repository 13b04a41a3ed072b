//! A RabbitMQ of a test's own, which it may restart, starve or reconfigure.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tempfile::TempDir;

use super::Rabbit;
use crate::support::{free_ports, repository};

/// Dropping it stops the node.
pub struct Node {
    pub url: String,
    /// The node takes this one and the next two. The next six are free.
    pub port: u16,
    dir: TempDir,
    has_peers: AtomicBool,
}

impl Node {
    pub fn start() -> Self {
        Self::start_with(|_, _| {})
    }

    /// `prepare` gets the node's folder and port, and may write `extra.conf` or `advanced.config`.
    pub fn start_with(prepare: impl FnOnce(&Path, u16)) -> Self {
        let mut node = Self::unstarted();
        prepare(node.dir(), node.port);
        node.url = node.run("start", &[&node.port.to_string()]).trim().into();
        node
    }

    /// Another member of this node's cluster.
    pub fn peer(&self) -> Self {
        self.has_peers.store(true, SeqCst);
        let mut node = Self::unstarted();
        let arguments = [&node.port.to_string(), self.dir().to_str().unwrap()];
        node.url = node.run("start", &arguments).trim().into();
        node
    }

    fn unstarted() -> Self {
        let dir = TempDir::with_prefix("retake-rabbitmq-").unwrap();
        Self { url: String::new(), port: free_ports(), dir, has_peers: AtomicBool::new(false) }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Quorum queues. On a cluster they have a single active consumer, as the manual asks.
    pub fn site(&self, width: usize) -> Box<Rabbit> {
        let kind = if self.has_peers.load(SeqCst) { "single" } else { "quorum" };
        Box::new(Rabbit::of(&self.url, width, [kind; 2]))
    }

    /// Runs `rabbitmqctl`.
    #[track_caller]
    pub fn ctl(&self, arguments: &[&str]) -> String {
        self.run("ctl", arguments)
    }

    /// Runs one of the launcher's actions.
    #[track_caller]
    pub fn run(&self, action: &str, arguments: &[&str]) -> String {
        let output = self.launcher(action).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn launcher(&self, action: &str) -> Command {
        let mut command = Command::new(repository("tests/brokers/rabbitmq"));
        command.arg(action).arg(self.dir());
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.launcher("kill").status();
    }
}
