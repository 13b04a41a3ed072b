//! One consumer under test: its sources, its config file and its handler.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use retake::internals::broker::{self, Broker};
use retake::internals::ledger::{Entry, Key, Record, State};
use retake::internals::model::Partition;
use retake::{Config, Consumer, Handler, Summary};
use tempfile::TempDir;
use toml::{Table, Value};

use super::process::Exit;
use super::{Host, Kind, Msg, Service, Site, block_on, msgs, unique, wait_for};

/// Waits of milliseconds, and a failure that never passes for an outage.
const QUICK_POLICY: &str = "[policy.settings]
    backoff = { initial = '20ms', max = '100ms', jitter = 'none' }
    pause = { after = 1000000, min = '50ms', max = '200ms' }";

/// If its test fails, it shows the end of every log and leaves its folder behind.
pub struct Rig<S: Site + ?Sized = dyn Site> {
    pub name: String,
    pub service: Service,
    settings: Mutex<Table>,
    processes: AtomicUsize,
    /// Reads ledgers for the test.
    reader: OnceLock<Arc<dyn Broker>>,
    pub site: Box<S>,
    dir: TempDir,
}

impl Rig {
    /// One partition, and a policy that waits only milliseconds.
    pub fn new(kind: Kind) -> Self {
        Self::on(kind.site(1))
    }
}

impl<S: Site + ?Sized> Rig<S> {
    pub fn on(site: Box<S>) -> Self {
        let rig = Self::with_defaults(site);
        rig.configure(QUICK_POLICY);
        rig
    }

    /// Nothing in its config but the name, the source and the handler's URL.
    pub fn with_defaults(site: Box<S>) -> Self {
        let rig = Self {
            name: unique("billing"),
            service: Service::start(),
            settings: Mutex::default(),
            processes: AtomicUsize::new(0),
            reader: OnceLock::new(),
            site,
            dir: TempDir::with_prefix("retake-test-").unwrap(),
        };
        let (name, url, source) = (&rig.name, rig.service.url(), rig.site.config());
        rig.configure(&format!("name = '{name}'\nhandler.url = '{url}/${{HOST}}'\n{source}"));
        rig
    }

    /// Where retake.toml is, and where processes run.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Merges some TOML into retake.toml.
    pub fn configure(&self, text: &str) {
        let mut settings = self.settings.lock().unwrap();
        merge(&mut settings, text.parse().unwrap());
        fs::write(self.dir().join("next"), settings.to_string()).unwrap();
        fs::rename(self.dir().join("next"), self.dir().join("retake.toml")).unwrap();
    }

    /// Defines `[routes.NAME]`, and gives its destination.
    pub fn add_route(&self, name: &str) -> String {
        let to = format!("{}.{name}", self.site.sources()[0]);
        self.configure(&format!("routes.{name}.{} = '{to}'", self.site.route_field()));
        to
    }

    pub fn config(&self) -> Config {
        let text = self.settings.lock().unwrap().to_string();
        Config::parse(&text.replace("${HOST}", "test"), self.dir()).unwrap()
    }

    /// See [`msgs`].
    pub fn produce(&self, words: &str) {
        self.site.produce(&msgs(words));
    }

    /// `retake` with arguments that hold no spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let other = std::env::var("RETAKE_TEST_BINARY");
        let mut command = Command::new(other.as_deref().unwrap_or(env!("CARGO_BIN_EXE_retake")));
        command.args(arguments.split_whitespace()).current_dir(self.dir());
        command.env_remove("RETAKE_CONFIG").env_remove("RETAKE_LOG_FORMAT");
        command.env("RETAKE_LOG_LEVEL", "info").env("RUST_BACKTRACE", "0");
        command
    }

    pub fn spawn(&self, command: Command) -> Host {
        let name = format!("host-{:03}", self.processes.fetch_add(1, Relaxed));
        Host::spawn(command, self.dir(), name)
    }

    /// `retake run`.
    pub fn start(&self) -> Host {
        self.spawn(self.command("run"))
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn retake(&self, arguments: &str) -> Exit {
        self.spawn(self.command(arguments)).exit()
    }

    /// `retake run --drain`, which must succeed.
    #[track_caller]
    pub fn drain(&self) {
        self.retake("run --drain").ok();
    }

    /// Drains with a library consumer in this process.
    pub fn drain_with(&self, handler: impl Handler) -> Summary {
        let consumer = Consumer::new(self.config()).drain(true).stop_on(std::future::pending());
        block_on(consumer.run(handler)).unwrap()
    }

    /// The first source's default route.
    pub fn dlq(&self) -> String {
        format!("{}.{}.dlq", self.site.sources()[0], self.name)
    }

    /// What the default routes hold.
    pub fn dead_letters(&self) -> Vec<Msg> {
        let read = |source| self.site.read(&format!("{source}.{}.dlq", self.name));
        self.site.sources().into_iter().flat_map(read).collect()
    }

    #[track_caller]
    pub fn wait_for_dead_letters(&self, bodies: &str) {
        wait_for(bodies, || {
            self.dead_letters().iter().map(Msg::text).collect::<Vec<_>>().join(" ")
        });
    }

    /// The durable entries, by partition and then in order.
    pub fn ledger(&self) -> anyhow::Result<Vec<Entry>> {
        let mut entries = BTreeMap::new();
        let mut visit = |partition: &Arc<Partition>, Record { key, value }| {
            if let Key::Entry(seq) = key {
                let entry = value.map(|value| Entry::decode(partition, &value)).transpose()?;
                entries.insert((Arc::clone(partition), seq), entry);
            }
            Ok(())
        };
        block_on(async {
            let reader = self.reader.get_or_init(|| broker::open(&self.config()).unwrap());
            reader.read_ledgers(&reader.partitions().await?, &mut visit).await
        })?;
        Ok(entries.into_values().flatten().collect())
    }

    /// The ledger as `"A1:dead A2:parked B1:waiting"`, or why it cannot be read.
    pub fn held(&self) -> String {
        let show = |entry: &Entry| {
            let state = match entry.state {
                State::Parked => "parked",
                State::Waiting { .. } => "waiting",
                State::Dead(_) => "dead",
            };
            let body = entry.message.body();
            format!("{}:{state}", String::from_utf8_lossy(&body[..body.len().min(20)]).trim_end())
        };
        let show_all = |entries: Vec<Entry>| entries.iter().map(show).collect::<Vec<_>>().join(" ");
        self.ledger().map_or_else(|error| format!("{error:#}"), show_all)
    }

    /// Waits until the source is all committed, and the ledger holds just this.
    #[track_caller]
    pub fn settle(&self, held: &str) {
        wait_for(0, || self.site.lag(&self.name));
        wait_for(held, || self.held());
    }
}

impl<S: Site + ?Sized> Drop for Rig<S> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        self.dir.disable_cleanup(true);
        let processes = self.processes.load(Relaxed);
        for number in processes.saturating_sub(6)..processes {
            let path = self.dir().join(format!("host-{number:03}.log"));
            let log = fs::read_to_string(&path).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- {}", path.display());
            for line in &lines[lines.len().saturating_sub(12)..] {
                eprintln!("{line:.300}");
            }
        }
    }
}

fn merge(into: &mut Table, from: Table) {
    for (name, value) in from {
        match (into.get_mut(&name), value) {
            (Some(Value::Table(into)), Value::Table(from)) => merge(into, from),
            (_, value) => drop(into.insert(name, value)),
        }
    }
}
