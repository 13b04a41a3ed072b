//! The ways in which a policy goes wrong.

use wasmtime::Trap;

use super::imports::Host;
use super::limits;
use crate::model::{Millis, time::format_duration};

/// Why a call into a policy gave no usable answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("ran out of fuel, as an endless loop would")]
    Fuel,
    #[error("overflowed its stack, as endless recursion would")]
    Stack,
    #[error("asked for more than {} MiB of memory", limits::MEMORY >> 20)]
    Memory,
    #[error("panicked: {0}")]
    Panic(String),
    #[error("flooded the log until it was stopped")]
    LogFlood,
    #[error("fetched the failure's details over and over")]
    ReadFlood,
    #[error("returned a {what} of {bytes} bytes; the limit is {limit}")]
    TooLong { what: &'static str, bytes: usize, limit: usize },
    #[error("returned a {0} that is empty or holds a quote, a backslash or a control character")]
    BadLabel(&'static str),
    #[error(
        "returned a {action} delay of {}; the limit is {}",
        format_duration(*delay),
        format_duration(*limit)
    )]
    Delay { action: &'static str, delay: Millis, limit: Millis },
    #[error("chose the route `{0}`, which it does not declare; add it to #[policy(routes = [..])]")]
    Route(String),
    #[error("trapped: {0}")]
    Trap(String),
    #[error("could not be started ({0}); it reserves 4 GiB of address space, so check `ulimit -v`")]
    Start(String),
}

impl Fault {
    /// One of a fixed set of names, for metrics.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Fuel => "fuel",
            Self::Stack => "stack",
            Self::Memory => "memory",
            Self::Panic(_) => "panic",
            Self::LogFlood | Self::ReadFlood => "flood",
            Self::TooLong { .. } | Self::BadLabel(_) | Self::Delay { .. } | Self::Route(_) => {
                "bad-decision"
            }
            Self::Trap(_) | Self::Start(_) => "trap",
        }
    }

    /// Whether the policy ran on until a limit stopped it, which takes milliseconds.
    pub(super) fn is_slow(&self) -> bool {
        matches!(self, Self::Fuel | Self::Memory | Self::LogFlood | Self::ReadFlood)
    }

    pub(super) fn of(error: &wasmtime::Error, host: &mut Host) -> Self {
        match (error.downcast_ref::<Self>(), error.downcast_ref::<Trap>(), host.panic.take()) {
            (Some(fault), ..) => fault.clone(),
            (_, _, Some(text)) => Self::Panic(text),
            (_, Some(Trap::OutOfFuel), _) if host.log.len() > limits::LOG_LINES => Self::LogFlood,
            (_, Some(Trap::OutOfFuel), _) => Self::Fuel,
            (_, Some(Trap::StackOverflow), _) => Self::Stack,
            // Rust keeps a second stack at the start of the memory, and runs off its low end.
            (_, Some(Trap::MemoryOutOfBounds), _) => {
                Self::Trap("out of bounds memory access, as a stack overflow can cause".into())
            }
            _ => Self::Trap(error.root_cause().to_string()),
        }
    }
}

/// A policy's refusal of its settings.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", self.place("settings"))]
pub struct SettingsError {
    /// The keys and list positions that lead to the mistake.
    pub path: Vec<String>,
    pub message: String,
}

impl SettingsError {
    /// The path as `rules[0].when`, under `root`.
    pub fn place(&self, root: &str) -> String {
        self.path.iter().fold(root.to_owned(), |place, step| match step.parse::<usize>() {
            Ok(index) => format!("{place}[{index}]"),
            Err(_) => format!("{place}.{step}"),
        })
    }
}
