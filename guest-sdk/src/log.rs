//! Lines for the host's log.

use std::fmt::Arguments;

use crate::export::{host, types::Level};

pub fn log(level: Level, text: Arguments<'_>) {
    if cfg!(target_arch = "wasm32") {
        host::log(level, &text.to_string());
    } else {
        eprintln!("{text}");
    }
}

/// Writes a line to the host's log, or to stderr under `cargo test`. The host keeps the first 16
/// lines of a decision.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// fn decide(failure: &Failure) -> Decision {
///     retake_sdk::info!("attempt {} on {}", failure.attempt(), failure.source());
///     standard(failure)
/// }
/// # decide(&Failure::http(503));
/// ```
#[macro_export]
macro_rules! info {
    ($($text:tt)+) => {
        $crate::__private::log($crate::__private::types::Level::Info, format_args!($($text)+))
    };
}

/// Like [`info!`], at the level `debug`.
#[macro_export]
macro_rules! debug {
    ($($text:tt)+) => {
        $crate::__private::log($crate::__private::types::Level::Debug, format_args!($($text)+))
    };
}

/// Like [`info!`], at the level `warn`.
#[macro_export]
macro_rules! warn {
    ($($text:tt)+) => {
        $crate::__private::log($crate::__private::types::Level::Warn, format_args!($($text)+))
    };
}
