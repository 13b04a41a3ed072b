//! For logs in which nothing may overtake a failed message: retries like `standard`, but a dead
//! letter halts its whole partition or queue. Use it with `ordering = "partition"`, or other keys
//! still pass a message while it waits for a retry.

use retake_sdk::prelude::*;

#[policy]
fn decide(failure: &Failure, standard: &Standard) -> Decision {
    standard.decide_then(failure, Halt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_and_then_halts() {
        let action = |failure| decide(&failure, &Standard::default()).action().clone();
        let halt = Action::DeadLetter { route: None, then: Halt };
        assert!(matches!(action(Failure::http(503)), Action::Retry(_)));
        assert!(matches!(action(Failure::of(Kind::Connect)), Action::Pause(_)));
        assert_eq!(action(Failure::http(503).with_attempt(5)), halt);
        assert_eq!(action(Failure::http(400)), halt);
    }
}
