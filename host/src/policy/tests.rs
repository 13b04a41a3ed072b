use serde_json::{Value, json};

use super::*;
use crate::model::{Action, Error, Failure, Health, Message, Partition, Parts, Then};

fn decide(policy: &mut Policy, status: u16, attempt: u32) -> Action {
    let message = &Message::new(&Partition::new("orders", 0), Parts::default(), []);
    let failure = Failure {
        at: 0,
        message,
        error: &Error::from("no").with_status(status),
        attempt,
        previous_delay: 0,
        since_first_failure: 0,
        age: 0,
        redrives: 0,
        history: &[],
        health: Health::default(),
        seed: 0,
    };
    policy.decide(&failure).decision.action
}

/// The seconds that `standard` waits after each 503, up to the dead letter.
fn schedule(settings: &Value) -> Vec<u64> {
    let mut policy = Policy::load("standard", settings).unwrap();
    let delay = |attempt| match decide(&mut policy, 503, attempt) {
        Action::Retry { delay } => Some(delay / 1000),
        _ => None,
    };
    (1..).map_while(delay).collect()
}

#[test]
fn standard_keeps_its_schedule() {
    assert_eq!(schedule(&json!({"backoff": {"jitter": "none"}})), [2, 4, 8, 16]);
    let longer = json!({"backoff": {"jitter": "none"}, "max_attempts": 9});
    assert_eq!(schedule(&longer), [2, 4, 8, 16, 32, 60, 60, 60]);

    let mut policy = Policy::load("standard", &json!({})).unwrap();
    for (status, attempt) in [(503, 5), (400, 1), (422, 1)] {
        let parked = Action::DeadLetter { route: None, then: Then::Park };
        assert_eq!(decide(&mut policy, status, attempt), parked);
        assert_eq!(policy.report().fault, None);
    }
}
