//! The host's side of an instance: what a policy can ask for, and the accounts of what it has used.

use std::ptr::NonNull;

use wasmtime::{ResourceLimiter, Result};

use super::contract::{self, host, types};
use super::{Fault, limits};
use crate::model::Failure;

/// Which of a failure's details a decision fetched. A recording may lack some.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reads {
    pub error_message: bool,
    pub history: bool,
    pub key: bool,
    pub headers: bool,
    pub body: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
}

/// A line that a policy logged. It may hold any character.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogLine {
    pub level: LogLevel,
    pub text: String,
}

#[derive(Default)]
pub(super) struct Host {
    failure: Option<Lent>,
    /// Bytes that this call may still pass in either direction.
    pub transfer: usize,
    memory: usize,
    pub reads: Reads,
    pub log: Vec<LogLine>,
    pub panic: Option<String>,
}

/// The failure being decided. A store's data cannot borrow, and a copy would cost more than most
/// decisions do.
struct Lent(NonNull<Failure<'static>>);

// SAFETY: it stands for a `&Failure`, which is `Send`.
unsafe impl Send for Lent {}

/// Runs `call` with `failure` readable by the policy.
pub(super) fn lend<T>(
    store: &mut wasmtime::Store<Host>,
    failure: &Failure<'_>,
    call: impl FnOnce(&mut wasmtime::Store<Host>) -> T,
) -> T {
    struct Loan<'a>(&'a mut wasmtime::Store<Host>);
    impl Drop for Loan<'_> {
        fn drop(&mut self) {
            self.0.data_mut().failure = None;
        }
    }
    store.data_mut().failure = Some(Lent(NonNull::from(failure).cast()));
    let loan = Loan(store);
    call(loan.0)
}

impl Host {
    /// Copies something out of the failure, and charges for the bytes that `copy` reports.
    fn read<T>(&mut self, copy: impl FnOnce(&Failure<'_>) -> (usize, T)) -> Result<T> {
        let Some(Lent(failure)) = &self.failure else {
            return Err(Fault::Trap("it read a failure outside `decide`".into()).into());
        };
        // SAFETY: `lend` clears the pointer before its borrow ends, even in a panic, and `copy`
        // must accept any lifetime, so it can keep no reference.
        let (bytes, value) = copy(unsafe { failure.as_ref() });
        self.charge(bytes, Fault::ReadFlood)?;
        Ok(value)
    }

    fn charge(&mut self, bytes: usize, fault: Fault) -> Result<()> {
        let left = self.transfer.checked_sub(bytes + limits::TRANSFER_PER_CALL);
        self.transfer = left.ok_or(fault)?;
        Ok(())
    }

    fn grow(&mut self, bytes: usize) -> Result<bool> {
        self.memory = self.memory.saturating_add(bytes);
        if self.memory > limits::MEMORY { Err(Fault::Memory.into()) } else { Ok(true) }
    }
}

fn owned<T: ToOwned + ?Sized>(value: &T) -> (usize, T::Owned) {
    (size_of_val(value), value.to_owned())
}

impl types::Host for Host {}

impl host::Host for Host {
    fn error_type(&mut self) -> Result<String> {
        self.read(|failure| owned(failure.error.type_name.as_str()))
    }

    fn error_message(&mut self) -> Result<String> {
        self.reads.error_message = true;
        self.read(|failure| owned(failure.error.message.as_str()))
    }

    fn history(&mut self) -> Result<Vec<types::PastError>> {
        self.reads.history = true;
        self.read(|failure| {
            let history = failure.history.iter().map(|past| types::PastError {
                attempt: past.number,
                ago: failure.at.saturating_sub(past.at),
                kind: contract::kind(past.error.kind),
                status: past.error.status,
                type_name: past.error.type_name.clone(),
                message: past.error.message.clone(),
            });
            let history: Vec<_> = history.collect();
            (history.iter().map(|past| past.type_name.len() + past.message.len()).sum(), history)
        })
    }

    fn source(&mut self) -> Result<String> {
        self.read(|failure| owned(failure.message.source()))
    }

    fn key(&mut self) -> Result<Option<Vec<u8>>> {
        self.reads.key = true;
        self.read(|failure| {
            let key = failure.message.key();
            (key.map_or(0, <[u8]>::len), key.map(<[u8]>::to_vec))
        })
    }

    fn headers(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        self.reads.headers = true;
        self.read(|Failure { message, .. }| {
            let headers = message.headers().map(|(name, value)| {
                (String::from_utf8_lossy(name).into_owned(), value.unwrap_or_default().to_vec())
            });
            (message.size() - message.body().len(), headers.collect())
        })
    }

    fn body(&mut self) -> Result<Vec<u8>> {
        self.reads.body = true;
        self.read(|failure| owned(failure.message.body()))
    }

    fn log(&mut self, level: types::Level, text: String) -> Result<()> {
        self.charge(text.len(), Fault::LogFlood)?;
        let level = match level {
            types::Level::Debug => LogLevel::Debug,
            types::Level::Info => LogLevel::Info,
            types::Level::Warn => LogLevel::Warn,
        };
        // Talking too much is no reason to dead-letter a message, so the decision stands.
        if self.log.len() < limits::LOG_LINES {
            self.log.push(LogLine { level, text: contract::text(&text) });
        } else if self.log.len() == limits::LOG_LINES {
            let text = format!("the log is cut at {} lines for one decision", limits::LOG_LINES);
            self.log.push(LogLine { level: LogLevel::Warn, text });
        }
        Ok(())
    }

    fn panicked(&mut self, text: String) -> Result<()> {
        self.panic = Some(contract::text(&text));
        self.charge(text.len(), Fault::LogFlood)
    }
}

/// Refuses with an error rather than `false`, which the policy would turn into a nameless abort.
impl ResourceLimiter for Host {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow(desired - current)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        16
    }

    fn tables(&self) -> usize {
        16
    }

    fn memories(&self) -> usize {
        4
    }
}
