//! Tests from outside: real processes, real brokers, a real HTTP handler. See docs/testing.md.

#[macro_use]
mod support;

mod conformance;
mod crashes;
mod examples;
mod faults;
mod kafka;
mod limits;
mod offline;
mod operating;
mod outages;
mod policy;
mod rabbitmq;
mod simulation;
mod undecodable;
mod volume;
mod watching;
