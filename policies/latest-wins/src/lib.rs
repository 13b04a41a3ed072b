//! For events that carry a key's whole state: retries like `standard`, but a dead letter holds
//! nothing up, and the key's next success closes it.

use retake_sdk::prelude::*;

#[policy]
fn decide(failure: &Failure, standard: &Standard) -> Decision {
    standard.decide_then(failure, Supersede)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn supersedes_unless_a_rule_says_otherwise() {
        let rules =
            r#"{"rules": [{"when": {"status": 403}, "action": "dead-letter", "then": "park"}]}"#;
        let settings = retake_sdk::settings::from_json(rules).unwrap();
        let action = |status| decide(&Failure::http(status), &settings).action().clone();
        assert!(matches!(action(503), Action::Retry(_)));
        assert_eq!(action(400), Action::DeadLetter { route: None, then: Supersede });
        assert_eq!(action(403), Action::DeadLetter { route: None, then: Park });
    }
}
