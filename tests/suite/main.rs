//! Tests from outside: real processes, real brokers, a real HTTP handler. See docs/testing.md.

#[macro_use]
mod support;

mod conformance;
mod operating;
mod policy;
mod simulation;
mod volume;
mod watching;
