//! Recordings, the commands that read them, and other systems' dead letters.

mod commands;
mod foreign;
mod recording;
mod secrets;

use serde_json::Value;

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

/// The text at `pointer` in each line, with spaces between.
fn column(lines: &[Value], pointer: &str) -> String {
    let cell = |line: &Value| match line.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        other => other.map_or("-".into(), Value::to_string),
    };
    lines.iter().map(cell).collect::<Vec<_>>().join(" ")
}
