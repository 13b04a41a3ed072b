//! What is worth a post, and its wording. No key, body or error text leaves in one.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::config::WebhookConfig;
use crate::engine::Stats;
use crate::model::time::{format_duration, millis};
use crate::model::{Failure, Millis};
use crate::observe::depth::Depth;

/// The most kinds in one post, and the most that are remembered.
const KINDS: (usize, usize) = (20, 1_000);

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "alert", rename_all = "kebab-case")]
pub(super) enum Alert {
    DeadLetter {
        #[serde(flatten)]
        kind: Kind,
        id: String,
    },
    /// Dead letters of new kinds, beyond what one post lists.
    MoreDeadLetters {
        count: usize,
    },
    Depth {
        source: String,
        entries: usize,
        dead: usize,
        parked_keys: usize,
    },
    Age {
        source: String,
        seconds: u64,
    },
}

/// What makes two dead letters the same news.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Kind {
    source: String,
    class: String,
    kind: &'static str,
    status: Option<u16>,
    #[serde(rename = "type")]
    type_name: String,
}

/// The alerts that have yet to be posted. Their number is bounded however long posts fail.
#[derive(Default)]
pub(super) struct Alerts {
    depth: usize,
    age: Millis,
    repeat: Millis,
    /// When each kind was last raised.
    kinds: BTreeMap<Kind, Millis>,
    /// When each source's depth and age were last raised.
    limits: BTreeMap<(String, &'static str), Millis>,
    letters: Vec<Alert>,
    more: usize,
    crossed: BTreeMap<(String, &'static str), Alert>,
}

impl Alerts {
    pub fn new(config: &WebhookConfig) -> Self {
        let (age, repeat) = (millis(config.age), millis(config.repeat));
        Self { depth: config.depth, age, repeat, ..Self::default() }
    }

    pub fn dead_letter(&mut self, failure: &Failure<'_>, class: &str) {
        let kind = Kind {
            source: failure.message.source().to_owned(),
            class: class.to_owned(),
            kind: failure.error.kind.as_str(),
            status: failure.error.status,
            type_name: failure.error.type_name.clone(),
        };
        if self.kinds.contains_key(&kind) {
            return;
        }
        if self.letters.len() < KINDS.0 && self.kinds.len() < KINDS.1 {
            self.kinds.insert(kind.clone(), failure.at);
            self.letters.push(Alert::DeadLetter { kind, id: failure.message.id() });
        } else {
            self.more += 1;
        }
    }

    pub fn tick(&mut self, stats: &Stats) {
        let recent = |raised: &mut Millis| stats.at.saturating_sub(*raised) < self.repeat;
        // One that is still to be posted would be listed twice, and crowd out other kinds.
        let unposted = |kind: &Kind| {
            let is_it =
                |alert: &Alert| matches!(alert, Alert::DeadLetter { kind: it, .. } if it == kind);
            self.letters.iter().any(is_it)
        };
        self.kinds.retain(|kind, raised| recent(raised) || unposted(kind));
        self.limits.retain(|_, raised| recent(raised));
        for (name, depth) in Depth::by_source(stats) {
            let Depth { dead, parked_keys, oldest_dead, .. } = depth;
            if depth.entries() >= self.depth {
                let (source, entries) = (name.to_owned(), depth.entries());
                let alert = Alert::Depth { source, entries, dead, parked_keys };
                self.cross((name.to_owned(), "depth"), alert, stats.at);
            }
            if oldest_dead >= self.age {
                let alert = Alert::Age { source: name.to_owned(), seconds: oldest_dead / 1000 };
                self.cross((name.to_owned(), "age"), alert, stats.at);
            }
        }
    }

    /// One that is still to be posted gets the latest figures.
    fn cross(&mut self, limit: (String, &'static str), alert: Alert, now: Millis) {
        if !self.limits.contains_key(&limit) || self.crossed.contains_key(&limit) {
            self.limits.insert(limit.clone(), now);
            self.crossed.insert(limit, alert);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.letters.is_empty() && self.more == 0 && self.crossed.is_empty()
    }

    pub fn pending(&self) -> Vec<Alert> {
        let more = (self.more > 0).then_some(Alert::MoreDeadLetters { count: self.more });
        self.letters.iter().cloned().chain(more).chain(self.crossed.values().cloned()).collect()
    }

    /// Forgets what [`pending`](Self::pending) gave, and keeps what has come since.
    pub fn posted(&mut self, alerts: Vec<Alert>) {
        for alert in alerts {
            match alert {
                Alert::DeadLetter { .. } => drop(self.letters.remove(0)),
                Alert::MoreDeadLetters { count } => self.more -= count,
                Alert::Depth { source, .. } => drop(self.crossed.remove(&(source, "depth"))),
                Alert::Age { source, .. } => drop(self.crossed.remove(&(source, "age"))),
            }
        }
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DeadLetter { kind: Kind { source, class, kind, status, .. }, .. } => {
                let status = status.map(|status| format!(" {status}")).unwrap_or_default();
                let (source, class) = (plain(source), plain(class).replace('.', "?"));
                write!(f, "{source}: a dead letter of class {class} ({kind}{status})")
            }
            Self::MoreDeadLetters { count } => write!(f, "dead letters of other kinds: {count}"),
            Self::Depth { source, entries, dead, parked_keys } => write!(
                f,
                "{}: the ledger holds {entries} messages (dead: {dead}, parked keys: {parked_keys})",
                plain(source)
            ),
            Self::Age { source, seconds } => {
                let age = format_duration(seconds * 1000);
                write!(f, "{}: the oldest dead letter has been open for {age}", plain(source))
            }
        }
    }
}

/// Chat services turn marks in `text` into links and mentions. A class can come from a message, so
/// it loses its dots too, as they make a link of a bare host name.
fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !"-_. ".contains(c), "?")
}
