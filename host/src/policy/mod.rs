//! Runs policies: the sandbox, the checks on what they answer, and swapping them while running.
//!
//! A [`Module`] is compiled wasm, a [`Policy`] is a module with its settings, and [`Live`] is the
//! policy of a running consumer.

mod contract;
mod event;
mod fault;
mod files;
mod imports;
mod instance;
pub mod limits;
mod live;
mod module;
mod probes;
mod reload;
mod sandbox;
mod seat;
mod shape;
#[cfg(test)]
mod tests;
mod vet;
mod watch;

pub use event::{Listener, PolicyEvent};
pub use fault::{Fault, SettingsError};
pub(crate) use files::stamp;
pub use imports::{LogLevel, LogLine, Reads};
pub use live::Live;
pub use module::{Module, shipped};
pub use sandbox::{ERROR_CLASS, Policy, Report};
pub use shape::CONTRACT;
pub use vet::check;
