use serde_json::{Value, json};

use super::*;
use crate::model::{Action, Then};
use crate::recording::Line;

mod reloading;

/// Calls `decide` with an HTTP failure.
fn on_status<T>(
    status: u16,
    attempt: u32,
    decide: impl FnOnce(&crate::model::Failure<'_>) -> T,
) -> T {
    let line = Line::parse(&json!({"error": {"status": status}, "attempt": attempt}).to_string());
    decide(&line.unwrap().input("orders").unwrap().failure())
}

fn action(policy: &mut Policy, status: u16, attempt: u32) -> Action {
    on_status(status, attempt, |failure| policy.decide(failure)).decision.action
}

/// The seconds that `standard` waits after each 503, up to the dead letter.
fn schedule(settings: &Value) -> Vec<u64> {
    let mut policy = Policy::load("standard", settings).unwrap();
    let delay = |attempt| match action(&mut policy, 503, attempt) {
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
        assert_eq!(action(&mut policy, status, attempt), parked);
        assert_eq!(policy.report().fault, None);
    }
}

#[test]
fn each_shipped_policy_passes_the_probes_and_gives_up_in_its_own_way() {
    let shipped = [
        ("standard", 5, Then::Park),
        ("service-bus", 10, Then::Continue),
        ("masstransit", 24, Then::Continue),
        ("strict-order", 5, Then::Halt),
        ("latest-wins", 5, Then::Supersede),
    ];
    for (name, attempts, then) in shipped {
        let mut policy = Policy::load(name, &json!({})).unwrap();
        assert_eq!(policy.module().name, name);
        probes::answer_all(&mut policy, "orders").unwrap();
        probes::keeps_no_state(&mut policy, "orders").unwrap();
        assert!(matches!(action(&mut policy, 500, attempts - 1), Action::Retry { .. }), "{name}");
        assert_eq!(action(&mut policy, 500, attempts), Action::DeadLetter { route: None, then });
    }
}

#[test]
fn the_label_follows_the_settings_but_not_their_order() {
    let label = |json| {
        let policy = Policy::load("standard", &serde_json::from_str(json).unwrap()).unwrap();
        policy.label().to_string()
    };
    let first = label(r#"{"then": "halt", "max_attempts": 2}"#);
    assert_eq!(first.strip_prefix("standard@").map(str::len), Some(12));
    assert_eq!(first, label(r#"{"max_attempts": 2, "then": "halt"}"#));
    assert_ne!(first, label(r#"{"max_attempts": 3, "then": "halt"}"#));
}

#[test]
fn a_finished_component_is_taken_as_it_is() {
    let (_, component) = shape::component(shipped("service-bus").unwrap()).unwrap();
    assert_eq!(Module::from_bytes("component", &component).unwrap().name, "service-bus");
}

/// `standard` with one name in it replaced by another of the same length.
fn patched(from: &str, to: &str) -> Vec<u8> {
    let mut bytes = shipped("standard").unwrap().to_vec();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(from.as_bytes()) {
            bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
        }
    }
    bytes
}

#[test]
fn what_is_no_policy_is_refused_in_one_sentence_with_a_remedy() {
    let (standard, host) = (shipped("standard").unwrap(), "retake:policy/host@1.0.0");
    let files = [
        (Vec::new(), "is not WebAssembly"),
        (b"\x7fELF precompiled".to_vec(), "is not WebAssembly"),
        (b"\0asm\x01\0\0\0".to_vec(), "is not a policy"),
        (standard[..standard.len() / 2].to_vec(), "is damaged or only partly written"),
        (patched(host, "wasi_snapshot_preview1__"), "needs WASI"),
        (patched(host, "__wbindgen_placeholder__"), "imports from `__wbindgen_placeholder__`"),
        (patched("@1.0.0", "@2.0.0"), "was built for contract 2.0.0"),
        (patched("@1.0.0", "@1.1.0"), "was built for contract 1.1.0"),
        (patched("failing-keys", "failing-else"), "does not fit the contract"),
    ];
    for (bytes, cause) in files {
        let error = Module::from_bytes("x.wasm", &bytes).err().unwrap().to_string();
        assert!(error.starts_with(&format!("x.wasm {cause}")), "{error}");
        assert!(error.contains("; ") && !error.contains('\n'), "{error}");
    }
    let error = Module::load("standrad").err().unwrap().to_string();
    assert!(error.contains("one of: standard, service-bus"), "{error}");
}
