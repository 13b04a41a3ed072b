//! A broker as its other users see it, through clients that share no code with retake's.

use super::kafka::Kafka;
use super::local::Local;
use super::rabbitmq::{Rabbit, shared_url};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Local,
    Kafka,
    /// A quorum queue; of several, every other one is classic.
    RabbitMq,
    RabbitMqClassic,
}

impl Kind {
    /// New sources with `width` ordered streams in all: partitions, queues or files.
    pub fn site(self, width: usize) -> Box<dyn Site> {
        match self {
            Self::Local => Box::new(Local::new(width)),
            Self::Kafka => Box::new(Kafka::shared(width)),
            Self::RabbitMq => Box::new(Rabbit::shared(width)),
            Self::RabbitMqClassic => Box::new(Rabbit::of(&shared_url(), width, ["classic"; 2])),
        }
    }
}

/// Dropping a site removes whatever has a name that starts with a source's.
pub trait Site: Send + Sync {
    /// The topics or queues.
    fn sources(&self) -> Vec<String>;

    /// The `[source]` table.
    fn config(&self) -> String;

    /// Config that has a dead host replaced sooner.
    fn quick_takeover(&self) -> &'static str {
        ""
    }

    /// What a route calls its destination.
    fn route_field(&self) -> &'static str {
        "topic"
    }

    /// Publishes durably and in order. A key always goes to the same stream.
    fn produce(&self, messages: &[Msg]);

    /// What a destination holds, which stays there; nothing if it does not exist.
    fn read(&self, destination: &str) -> Vec<Msg>;

    /// The messages that a consumer has yet to commit or acknowledge.
    fn lag(&self, consumer: &str) -> u64;

    /// Makes writes to an empty destination fail, until it is mended.
    fn break_route(&self, destination: &str);

    fn mend_route(&self, destination: &str);
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Msg {
    pub key: Option<String>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub body: Option<Vec<u8>>,
}

/// `"A1 A2 B1 7"` is four messages. Each word is a body, and without its last digits the key.
pub fn msgs(words: &str) -> Vec<Msg> {
    let message = |word: &str| {
        let key = word.trim_end_matches(|c: char| c.is_ascii_digit());
        Msg { key: (!key.is_empty()).then(|| key.into()), ..Msg::new("", word) }
    };
    words.split_whitespace().map(message).collect()
}

impl Msg {
    pub fn new(key: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), headers: Vec::new(), body: Some(body.into()) }
    }

    pub fn with_header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.body.as_deref().unwrap_or_default()).into()
    }

    /// The value of a header that must be there exactly once.
    #[track_caller]
    pub fn header(&self, name: &str) -> String {
        let found: Vec<_> = self.headers.iter().filter(|(found, _)| found == name).collect();
        let [(_, Some(value))] = found[..] else { panic!("{name} is {found:?}") };
        String::from_utf8(value.clone()).unwrap()
    }

    /// A dead letter without the failure's details.
    pub fn original(&self) -> Self {
        let mut original = self.clone();
        original.headers.retain(|(name, _)| !name.starts_with("retake-"));
        original
    }

    /// Which of `width` streams its key belongs to: A to the first, B to the second, and so on.
    pub fn stream(&self, width: usize) -> usize {
        let sum = self.key.as_deref().unwrap_or("A").bytes().map(usize::from).sum::<usize>();
        sum.saturating_sub(b'A'.into()) % width
    }
}
