//! What one decision costs, beside an empty call into a component.
//!
//! `cargo bench --bench decision`

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use retake::offline::line::Line;
use retake::policy::Policy;
use serde_json::{Value, json};
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Store};

const ROUNDS: usize = 300;
const CALLS: u32 = 2_000;

/// A component that exports `f: func()`, whose body is empty.
const EMPTY: &[&[u8]] = &[
    b"\0asm\x0d\0\x01\0",
    // The core module: its type, function, export and code.
    b"\x01\x1f\0asm\x01\0\0\0",
    b"\x01\x04\x01\x60\0\0\x03\x02\x01\0\x07\x05\x01\x01f\0\0\x0a\x04\x01\x02\0\x0b",
    // Its instance, the lifted type, an alias of the function, the lift and the export.
    b"\x02\x04\x01\0\0\0",
    b"\x07\x05\x01\x40\0\x01\0",
    b"\x06\x07\x01\0\0\x01\0\x01f",
    b"\x08\x06\x01\0\0\0\0\0",
    b"\x0b\x07\x01\0\x01f\x01\0\0",
];

type Call = Box<dyn FnMut()>;

fn empty_call() -> Result<Call> {
    let engine = Engine::new(&Config::new())?;
    let mut store = Store::new(&engine, ());
    let component = Component::from_binary(&engine, &EMPTY.concat())?;
    let instance = Linker::new(&engine).instantiate(&mut store, &component)?;
    let function = instance.get_typed_func::<(), ()>(&mut store, "f")?;
    Ok(Box::new(move || function.call(&mut store, ()).expect("it does nothing")))
}

/// Decides a 503 with a 1 kB body, and checks that it gets `class`.
fn decision(settings: &Value, class: &str) -> Result<Call> {
    let line = json!({
        "message": {"key": "c-17", "headers": {"tenant": "t199"}, "body": "x".repeat(1000)},
        "error": {"status": 503, "type": "E199", "message": "the upstream said: code 199."},
        "attempt": 2,
    });
    let line = Box::leak(Box::new(Line::parse(&line.to_string()).map_err(anyhow::Error::msg)?));
    let input = line.input("orders").expect("it has an error");
    let mut policy = Policy::load("standard", settings)?;
    ensure!(policy.decide(&input.failure()).decision.class == class, "the wrong rule matched");
    Ok(Box::new(move || drop(black_box(policy.decide(&input.failure())))))
}

/// 200 rules, of which only the last matches.
fn rules(when: impl Fn(u16) -> Value) -> Result<Call> {
    let rule = |n| json!({"class": format!("r{n}"), "when": when(n), "action": "retry"});
    decision(&json!({"rules": (0..200).map(rule).collect::<Vec<_>>()}), "r199")
}

fn main() -> Result<()> {
    let mut calls = [
        ("empty component call", empty_call()?),
        ("standard", decision(&json!({}), "transient")?),
        ("200 rules on status", rules(|n| json!({"status": 304 + n}))?),
        ("200 rules on type", rules(|n| json!({"type": format!("E{n}")}))?),
        ("200 rules on a header", rules(|n| json!({"header": {"tenant": format!("t{n}")}}))?),
        ("200 rules on the message", rules(|n| json!({"message": format!("code {n}.")}))?),
    ];
    // Short rounds in turn, and the best of each, keep other load on the machine out of the ratios.
    let mut best = calls.each_ref().map(|_| f64::MAX);
    for _ in 0..ROUNDS {
        for ((_, call), best) in calls.iter_mut().zip(&mut best) {
            let start = Instant::now();
            (0..CALLS).for_each(|_| call());
            *best = best.min(start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS));
        }
    }
    for ((name, _), nanos) in calls.iter().zip(best) {
        println!("{name:26}{nanos:8.0} ns{:8.1}x", nanos / best[0]);
    }
    Ok(())
}
