//! The default policy. Its logic and tests live in the SDK, so that any policy can fall back on it.

use retake_sdk::prelude::*;

#[policy]
fn decide(failure: &Failure, standard: &Standard) -> Decision {
    standard.decide(failure)
}
