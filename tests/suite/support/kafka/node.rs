//! A Kafka of a test's own, which it may restart or reconfigure.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{free_ports, repository};

/// Dropping it stops the node.
pub struct Node {
    /// The node takes this one and the next. The next seven are free.
    pub port: u16,
    pub dir: TempDir,
    settings: Vec<String>,
    /// Each has a name, a protocol, a port, and the port that clients are told.
    listeners: Vec<(String, &'static str, u16, u16)>,
}

impl Node {
    /// It is not running yet.
    pub fn new() -> Self {
        let (port, dir) = (free_ports(), TempDir::with_prefix("retake-kafka-").unwrap());
        let listeners = vec![("PLAINTEXT".into(), "PLAINTEXT", port, port)];
        Self { port, dir, settings: Vec::new(), listeners }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn set(&mut self, setting: impl Into<String>) {
        self.settings.push(setting.into());
    }

    /// Adds a listener, and gives its port. `advertise` turns that into the one that clients use.
    pub fn listen(&mut self, protocol: &'static str, advertise: impl FnOnce(u16) -> u16) -> u16 {
        let number = self.listeners.len();
        let port = self.port + 1 + number as u16;
        self.listeners.push((format!("EXTRA{number}"), protocol, port, advertise(port)));
        port
    }

    pub fn start(&self) {
        let [mut bound, mut advertised, mut protocols] = [const { Vec::new() }; 3];
        for (name, protocol, port, told) in &self.listeners {
            bound.push(format!("{name}://127.0.0.1:{port}"));
            advertised.push(format!("{name}://127.0.0.1:{told}"));
            protocols.push(format!("{name}:{protocol}"));
        }
        let listeners = [
            format!("listeners={},CONTROLLER://127.0.0.1:{}", bound.join(","), self.port + 1),
            format!("advertised.listeners={}", advertised.join(",")),
            format!("listener.security.protocol.map={},CONTROLLER:PLAINTEXT", protocols.join(",")),
        ];
        let settings = listeners.iter().chain(&self.settings).flat_map(|each| ["--set", each]);
        succeed(self.launcher("start").args(settings));
    }

    /// Starts node 2, which has no vote.
    pub fn add_broker(&self) -> Self {
        let mut second = Self::new();
        second.set("node.id=2\nprocess.roles=broker");
        second.set(format!("controller.quorum.voters=1@127.0.0.1:{}", self.port + 1));
        second.set(format!("listeners=PLAINTEXT://{}", second.address()));
        second.start();
        second
    }

    /// `stop` or `kill`.
    pub fn end(&self, how: &str) {
        succeed(&mut self.launcher(how));
    }

    /// Runs one of Kafka's own tools against the node.
    pub fn tool(&self, class: &str, arguments: &str) {
        let mut command = Command::new(repository("tests/brokers/kafka"));
        command.args(["tool", class, "--bootstrap-server", &self.address()]);
        succeed(command.args(arguments.split(' ')));
    }

    /// Since its last start, it has taken the end of one load of its groups for that of another.
    pub fn has_loaded_badly(&self) -> bool {
        let log = std::fs::read_to_string(self.dir.path().join("log")).unwrap();
        log.contains("Ignored load completion")
    }

    fn launcher(&self, action: &str) -> Command {
        let mut command = Command::new(repository("tests/brokers/kafka"));
        command.args([action, "--port", &self.port.to_string(), "--dir"]).arg(self.dir.path());
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.dir.disable_cleanup(std::thread::panicking());
        let _ = self.launcher("kill").status();
    }
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
