//! The operator's commands.

mod bad_deploy;
mod command_line;
mod controls;
mod redrives;

use serde_json::Value;

use crate::support::{Rig, Site, wait_until};

/// The JSON Lines of a command that must succeed.
#[track_caller]
fn json<S: Site + ?Sized>(rig: &Rig<S>, arguments: &str) -> Vec<Value> {
    let text = rig.retake(&format!("{arguments} --json")).ok();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits until operators can see an owner for every partition.
#[track_caller]
fn wait_for_owners<S: Site + ?Sized>(rig: &Rig<S>) {
    let is_owned = |line: &Value| line["unowned"].as_array().is_none_or(Vec::is_empty);
    wait_until(|| json(rig, "status").iter().all(is_owned));
}
