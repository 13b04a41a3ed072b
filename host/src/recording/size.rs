//! Bounds what a line becomes in memory, where a value of two bytes can take hundreds.

use serde::Deserialize;
use serde_json::value::RawValue;

/// The most values in a line's lists and objects. Those of its body stay text, and do not count.
pub(super) const MAX_VALUES: usize = 100_000;

pub(super) fn check(line: &str) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Line<'a> {
        #[serde(borrow)]
        message: Message<'a>,
    }
    #[derive(Deserialize)]
    struct Message<'a> {
        #[serde(borrow)]
        body: &'a RawValue,
    }
    let in_body = || serde_json::from_str(line).map_or(0, |it: Line| values(it.message.body.get()));
    let all = if line.len() > MAX_VALUES { values(line) } else { 0 };
    if all > MAX_VALUES && all - in_body() > MAX_VALUES {
        return Err(format!("a line may hold at most {MAX_VALUES} values besides its body"));
    }
    Ok(())
}

/// Each value in a list or an object follows a bracket or a comma.
fn values(json: &str) -> usize {
    let (mut count, mut quoted, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => quoted = !quoted,
            b',' | b'[' | b'{' if !quoted => count += 1,
            _ => {}
        }
    }
    count
}
