//! What is measured.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::data::{Data, Keys};

/// Every contender's wait before a retry. It is short so that the work, not the wait, is measured.
pub const BACKOFF: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Bare,
    Retake,
}

impl std::fmt::Display for Contender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Faults {
    None,
    /// 10% of messages fail once, and 0.1% are poison.
    Messages {
        park: bool,
    },
    /// 1% of keys always fail.
    Keys,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// Handles a backlog as fast as it can.
    Backlog,
    /// Handles messages as they are sent.
    Steady { per_second: u32 },
}

#[derive(Clone)]
pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub contenders: &'static [Contender],
    pub work: Work,
    pub data: Data,
    pub faults: Faults,
    pub concurrency: usize,
    /// How long a call waits.
    pub delay: Duration,
    /// More lines for retake's `[source]`.
    pub source: &'static str,
}

const USUAL: Data =
    Data { messages: 2_000_000, keys: Keys::Even(10_000), partitions: 6, body: 200, headers: 0 };

fn row(name: &'static str, about: &'static str) -> Row {
    Row {
        name,
        about,
        contenders: &[Contender::Retake],
        work: Work::Backlog,
        data: USUAL,
        faults: Faults::None,
        concurrency: 64,
        delay: Duration::ZERO,
        source: "",
    }
}

fn wide(name: &'static str, about: &'static str, data: Data) -> Row {
    Row { contenders: &[Contender::Bare, Contender::Retake], data, ..row(name, about) }
}

pub fn all(scale: f64) -> Vec<Row> {
    use Contender::*;
    let steady = Row {
        work: Work::Steady { per_second: 5_000 },
        data: Data { messages: 30_000, ..USUAL },
        ..row("steady", "5,000 messages a second")
    };
    let half = Data { messages: 1_000_000, ..USUAL };
    let mut rows = vec![
        Row { contenders: &[Bare, Retake], ..row("healthy", "no-op handler") },
        Row {
            faults: Faults::Messages { park: false },
            ..row("failing", "10% fail once, 0.1% are poison")
        },
        Row {
            faults: Faults::Messages { park: true },
            ..row("failing-park", "the same, and poison parks its key")
        },
        Row {
            data: Data { messages: 300_000, ..USUAL },
            concurrency: 1000,
            delay: Duration::from_millis(10),
            ..row("slow", "10 ms handler, concurrency 1,000")
        },
        steady.clone(),
        Row { name: "steady-failing", about: "1% of keys fail", faults: Faults::Keys, ..steady },
        wide("one-key", "one key", Data { keys: Keys::Even(1), messages: 300_000, ..USUAL }),
        wide("distinct-keys", "all keys distinct", Data { keys: Keys::Distinct, ..half }),
        wide("skewed-keys", "Zipf keys", Data { keys: Keys::Skewed(10_000), ..half }),
        wide("no-keys", "no keys", Data { keys: Keys::None, ..half }),
        wide("one-partition", "1 partition", Data { partitions: 1, ..half }),
        wide("many-partitions", "200 partitions", Data { partitions: 200, ..half }),
        wide("large-bodies", "100 kB bodies", Data { body: 100_000, messages: 6_000, ..USUAL }),
        wide("many-headers", "50 headers", Data { headers: 50, messages: 200_000, ..USUAL }),
        Row {
            source: r#"key = { json = "/customer/id" }"#,
            ..row("json-key", "key from a JSON pointer")
        },
    ];
    for row in &mut rows {
        row.data.messages = ((f64::from(row.data.messages) * scale) as u32).max(100);
    }
    rows
}
