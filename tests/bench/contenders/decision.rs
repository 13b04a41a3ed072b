//! What one decision costs, beside an empty call into a component.

use std::hint::black_box;

use anyhow::{Result, ensure};
use retake::internals::policy::Policy;
use retake::internals::recording::Line;
use serde_json::json;
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Store};

use crate::meter::{Mark, Sample};
use crate::row::{Field, Row};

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

fn repeat(row: &Row, mut call: impl FnMut()) -> Result<Sample> {
    let calls = u64::from(row.data.messages);
    (0..calls / 4).for_each(|_| call());
    let start = Mark::now(0);
    (0..calls).for_each(|_| call());
    start.until(Mark::now(calls))
}

pub fn empty_call(row: &Row) -> Result<Sample> {
    let engine = Engine::new(&Config::new())?;
    let mut store = Store::new(&engine, ());
    let component = Component::from_binary(&engine, &EMPTY.concat())?;
    let instance = Linker::new(&engine).instantiate(&mut store, &component)?;
    let function = instance.get_typed_func::<(), ()>(&mut store, "f")?;
    repeat(row, || function.call(&mut store, ()).expect("it does nothing"))
}

/// Decides a 503 with a 1 kB body. Of 200 rules, only the last matches it.
pub fn standard(row: &Row, rules: Option<Field>) -> Result<Sample> {
    let rule = |field, n: u16| {
        let when = match field {
            Field::Status => json!({"status": 304 + n}),
            Field::Type => json!({"type": format!("E{n}")}),
            Field::Header => json!({"header": {"tenant": format!("t{n}")}}),
            Field::Message => json!({"message": format!("code {n}.")}),
        };
        json!({"class": format!("r{n}"), "when": when, "action": "retry"})
    };
    let (settings, class) = match rules {
        Some(field) => (json!({"rules": Vec::from_iter((0..200).map(|n| rule(field, n)))}), "r199"),
        None => (json!({}), "transient"),
    };
    let line = json!({
        "message": {"key": "c-17", "headers": {"tenant": "t199"}, "body": "x".repeat(1000)},
        "error": {"status": 503, "type": "E199", "message": "the upstream said: code 199."},
        "attempt": 2,
    });
    let line = Line::parse(&line.to_string()).map_err(anyhow::Error::msg)?;
    let input = line.input("orders").expect("it has an error");
    let mut policy = Policy::load("standard", &settings)?;
    ensure!(policy.decide(&input.failure()).decision.class == class, "the wrong rule matched");
    repeat(row, || drop(black_box(policy.decide(&input.failure()))))
}
