//! What an operator sees: metrics, health, alerts and the console.

mod browser;
mod chromium;
mod console;
pub mod metrics;
mod monitoring;
mod web;
mod webhook;
