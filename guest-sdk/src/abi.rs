//! The `decide` export, in the component model's canonical ABI.
//!
//! A generated export frees its result in a second call from the host, which is a fifth of what a
//! decision costs. This one keeps the result until the next decision instead.

use std::cell::RefCell;

use crate::export::types;
use crate::failure::KINDS;
use crate::time::to_millis;
use crate::{Action, Decision};

#[doc(hidden)]
#[macro_export]
macro_rules! __export_decide {
    () => {
        #[unsafe(export_name = "retake:policy/guest@1.0.0#decide")]
        #[rustfmt::skip]
        extern "C" fn __retake_decide(
            kind: u32, has_status: u32, status: u32, permanent: u32, retry_after: u64,
            attempt: u32, previous_delay: u64, since_first_failure: u64, age: u64, redrives: u32,
            calls: u32, failures: u32, failing_messages: u32, failing_keys: u32, paused_for: u64,
            seed: u64,
        ) -> *const u32 {
            use $crate::__private::{self as sdk, types::{Facts, Health}};
            let health = Health { calls, failures, failing_messages, failing_keys, paused_for };
            sdk::lower(sdk::decide(Facts {
                kind: sdk::kind(kind),
                status: (has_status != 0).then_some(status as u16),
                permanent: permanent != 0,
                retry_after, attempt, previous_delay, since_first_failure, age, redrives, health,
                seed,
            }))
        }
    };
}

pub fn kind(position: u32) -> types::Kind {
    KINDS[position as usize].1
}

/// The WIT `decision` in memory: class, reason, the action's case, padding, and its payload.
#[repr(C, align(8))]
struct Lowered([u32; 10]);

thread_local! {
    /// The decision owns the texts that the words point to.
    static LATEST: RefCell<(Option<Decision>, Lowered)> =
        const { RefCell::new((None, Lowered([0; 10]))) };
}

/// The address stays valid until the next call.
pub fn lower(decision: Decision) -> *const u32 {
    let text = |text: &str| [text.as_ptr().expose_provenance() as u32, text.len() as u32];
    let delay = |delay| {
        let millis = to_millis(delay);
        [millis as u32, (millis >> 32) as u32, 0, 0]
    };
    let (case, [a, b, c, d]) = match &decision.action {
        Action::Retry(wait) => (0, delay(*wait)),
        Action::Pause(wait) => (1, delay(*wait)),
        Action::DeadLetter { route, then } => {
            let [start, length] = route.as_deref().map_or([0, 0], text);
            (2, [route.is_some().into(), start, length, *then as u32])
        }
        Action::Discard => (3, [0; 4]),
    };
    let (class, reason) = (text(&decision.class), text(&decision.reason));
    let lowered = Lowered([class[0], class[1], reason[0], reason[1], case, 0, a, b, c, d]);
    LATEST.with_borrow_mut(|latest| {
        *latest = (Some(decision), lowered);
        latest.1.0.as_ptr()
    })
}
