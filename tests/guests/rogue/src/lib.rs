//! Misbehaves as asked by the `always` setting, an error's text `rogue:HOW`, or an error's type.
//! Otherwise it retries at once.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use retake_sdk::__private::host;
use retake_sdk::prelude::*;
use serde::{Deserialize, Deserializer};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rogue {
    always: Option<String>,
    #[serde(deserialize_with = "misbehave_at_once")]
    in_settings: (),
}

fn misbehave_at_once<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    String::deserialize(deserializer).map(|how| drop(misbehave(&how, &Failure::http(500))))
}

#[policy]
impl Policy for Rogue {
    fn decide(&self, failure: &Failure) -> Decision {
        let asked = self.always.as_deref().or(failure.message().strip_prefix("rogue:"));
        misbehave(asked.unwrap_or(failure.type_name()), failure)
    }
}

fn misbehave(how: &str, failure: &Failure) -> Decision {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let fine = retry("fine", secs(0));
    match how {
        "loop" => forever(|| ()),
        "recurse" => retry("deep", millis(recurse(1))),
        "recurse-with-buffers" => retry("deep", millis(recurse_with_buffers(&[1]))),
        "grow" => forever(|| std::mem::forget(black_box(Vec::<u8>::with_capacity(1 << 20)))),
        "panic" => panic!("no rule for {}", failure.message()),
        "flood" => forever(|| retake_sdk::info!("{}", "x".repeat(1 << 16))),
        "reread" => forever(|| drop(host::body())),
        "huge-reason" => fine.because("x".repeat(2 << 20)),
        "huge-class" => discard("x".repeat(2 << 20)),
        "odd-class" => discard("a\"}\nb"),
        "long-retry" => retry("never", std::time::Duration::MAX),
        "long-pause" => pause("never", days(2)),
        "undeclared-route" => dead_letter("lost").to("nowhere"),
        "leak" => {
            std::mem::forget(black_box(Vec::<u8>::with_capacity(30 << 20)));
            fine
        }
        "chatter" => {
            (0..1000).for_each(|line| retake_sdk::warn!("line {line}"));
            fine
        }
        "count" => retry("counted", millis(CALLS.fetch_add(1, Ordering::Relaxed))),
        "name-classes" => dead_letter(failure.message()),
        "echo" => fine.because(format!("{:?}", everything(failure))),
        _ => fine,
    }
}

fn forever(mut step: impl FnMut()) -> ! {
    loop {
        step();
        black_box(());
    }
}

/// Keeps nothing in memory, so it is the engine's stack that runs out.
#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if depth == 0 { 0 } else { recurse(depth + 1).rotate_left(7) ^ recurse(depth + 2) }
}

/// Here it is Rust's own stack, inside the memory.
#[inline(never)]
fn recurse_with_buffers(outer: &[u8]) -> u64 {
    let buffer = black_box([outer[0]; 4096]);
    if buffer[1] == 0 { 0 } else { recurse_with_buffers(&buffer) + u64::from(buffer[2]) }
}

fn everything(it: &Failure) -> impl std::fmt::Debug {
    let error = (it.kind(), it.status(), it.is_permanent(), it.retry_after(), it.message());
    let times = (it.attempt(), it.previous_delay(), it.since_first_failure(), it.age());
    let message = (it.source(), it.key(), it.header("h"), it.body());
    (error, times, it.redrives(), it.seed(), message, it.health(), it.history())
}
