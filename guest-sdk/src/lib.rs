//! Write retake policies in Rust.
//!
//! A policy is a function from a [`Failure`] to a [`Decision`]. It has no clock, no I/O and no
//! memory of earlier calls, so it runs the same under `cargo test` and in a host.
//!
//! ```
//! use retake_sdk::prelude::*;
//!
//! #[policy(routes = ["fraud"])]
//! fn decide(failure: &Failure) -> Decision {
//!     match failure.status() {
//!         _ if failure.type_name() == "fraud" => dead_letter("fraud").to("fraud"),
//!         Some(402) => dead_letter("declined").then(Continue),
//!         Some(429) => exponential(secs(10)).cap(mins(5)).attempts(8).decide(failure),
//!         _ => standard(failure),
//!     }
//! }
//!
//! assert_eq!(decide(&Failure::http(402)), dead_letter("declined").then(Continue));
//! assert_eq!(decide(&Failure::http(429).with_attempt(8)).class(), "exhausted");
//! ```
//!
//! | To | See |
//! |---|---|
//! | read the error, the message and its history | [`Failure`] |
//! | answer | [`retry`], [`pause`], [`dead_letter`], [`discard`] |
//! | space out retries | [`Backoff`] |
//! | take settings from `retake.toml` | [`macro@policy`], [`Policy`], [`settings`] |
//! | leave the other cases to the default policy | [`standard()`], [`Standard`] |
//! | write to the host's log | [`info!`] |

mod abi;
mod backoff;
mod classify;
mod decision;
mod export;
mod failure;
mod log;
mod sample;
pub mod settings;
mod standard;
mod time;

pub use backoff::{Backoff, Jitter, exponential, fixed, linear, listed};
pub use classify::{grpc_is_transient, http_is_transient};
pub use decision::{Action, Decision, Then, dead_letter, discard, pause, retry};
pub use failure::{Failure, Health, Kind, PastError};
/// Makes a function, or an `impl` of [`Policy`], the crate's policy.
///
/// `routes` lists the routes that its decisions name, so that a host which lacks one refuses the
/// module at load. `name` replaces the crate's name. A second parameter takes the
/// `[policy.settings]` table as any type that serde can read.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Settings {
///     give_up_after: Delay,
/// }
///
/// #[policy(name = "quotes", routes = ["stale"])]
/// fn decide(failure: &Failure, settings: &Settings) -> Decision {
///     if failure.age() > *settings.give_up_after {
///         return dead_letter("stale").to("stale");
///     }
///     standard(failure)
/// }
///
/// let settings = retake_sdk::settings::from_json(r#"{"give_up_after": "1h"}"#)?;
/// assert_eq!(decide(&Failure::http(503).with_age(hours(2)), &settings).class(), "stale");
/// # Ok::<(), retake_sdk::settings::Error>(())
/// ```
pub use retake_sdk_macros::policy;
pub use settings::Route;
pub use standard::{Standard, standard};
pub use time::{Delay, MAX_DELAY, MAX_PAUSE, days, hours, millis, mins, secs};

/// A policy as a type, whose fields are its settings.
///
/// ```
/// use retake_sdk::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Patient {
///     attempts: u32,
/// }
///
/// #[policy]
/// impl Policy for Patient {
///     fn decide(&self, failure: &Failure) -> Decision {
///         fixed(mins(1)).attempts(self.attempts).decide(failure)
///     }
/// }
///
/// assert_eq!(Patient { attempts: 9 }.decide(&Failure::http(500)).delay(), Some(mins(1)));
/// ```
pub trait Policy {
    /// Says what happens to the message. It must keep no state between calls.
    fn decide(&self, failure: &Failure) -> Decision;
}

/// Everything that a policy usually needs.
pub mod prelude {
    pub use crate::Then::{Continue, Halt, Park, Supersede};
    pub use crate::{
        Action, Backoff, Decision, Delay, Failure, Health, Jitter, Kind, Policy, Route, Standard,
        Then, days, dead_letter, discard, exponential, fixed, hours, linear, listed, millis, mins,
        pause, policy, retry, secs, standard,
    };
}

/// What the macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use crate::abi::{kind, lower};
    pub use crate::export::*;
    pub use crate::log::log;
}
