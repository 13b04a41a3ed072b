//! From an empty folder to a policy in a running host.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::guest_target;
use crate::support::{Kind, Rig};

#[test]
#[ignore = "needs the wasm target"]
fn a_new_policy_is_edited_tested_built_and_goes_live() {
    let rig = Rig::new(Kind::Local);
    let mut host = rig.start();
    let succeed = |mut command: Command| {
        let output = command.env("CARGO_TARGET_DIR", guest_target().join("new")).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !stderr.contains("warning"), "{stderr}");
        String::from_utf8(output.stdout).unwrap()
    };
    let cargo = |arguments: &str| {
        let mut command = Command::new(env!("CARGO"));
        command.args(arguments.split(' ')).current_dir(rig.dir().join("my-rules"));
        succeed(command)
    };

    rig.retake("policy new my-rules").ok();
    let path = rig.dir().join("my-rules/src/lib.rs");
    let source = fs::read_to_string(&path).unwrap();
    assert!(source.lines().count() <= 15);
    let rest = "        _ => standard";
    fs::write(&path, source.replace(rest, &format!("Some(410) => discard(\"gone\"),\n{rest}")))
        .unwrap();
    assert!(cargo("test").contains("1 passed"));
    assert_eq!(succeed(rig.command("policy build my-rules")), "my-rules/my-rules.wasm\n");
    let facts = rig.retake("policy inspect my-rules/my-rules.wasm --json").ok();
    let facts: Value = serde_json::from_str(&facts).unwrap();
    assert!(facts["name"] == "my-rules" && facts["size"].as_u64() < Some(200_000), "{facts}");

    rig.configure("policy = { module = 'my-rules/my-rules.wasm', cases = 'my-rules/cases.jsonl' }");
    host.wait_for_log("policy reloaded");
    rig.service.fail("A1", 410);
    rig.produce("A1 A2");
    rig.service.wait_for("A", "A1! A2");

    // Without `policy build`, and even without optimisation.
    cargo("build --target wasm32-unknown-unknown");
    let plain = guest_target().join("new/wasm32-unknown-unknown/debug/my_rules.wasm");
    fs::copy(plain, rig.dir().join("my-rules/my-rules.wasm")).unwrap();
    host.wait_for_logs("policy reloaded", 2);
    host.stop();
}

#[test]
fn build_says_how_to_get_the_wasm_target() {
    let rig = Rig::new(Kind::Local);
    rig.retake("policy new mine").ok();
    let rustc = rig.dir().join("rustc");
    fs::write(&rustc, "#!/bin/sh\necho /nowhere/lib\n").unwrap();
    fs::set_permissions(&rustc, fs::Permissions::from_mode(0o755)).unwrap();
    let mut build = rig.command("policy build mine");
    build.env("RUSTC", rustc);
    let exit = rig.spawn(build).exit();
    assert_eq!(exit.code, Some(1));
    assert!(exit.stderr.contains("run: rustup target add wasm32-unknown-unknown"), "{exit:?}");
}

#[test]
fn new_overwrites_nothing_and_refuses_a_name_that_cannot_build() {
    let rig = Rig::new(Kind::Local);
    rig.retake("policy new mine").ok();
    fs::write(rig.dir().join("mine/src/lib.rs"), "edited").unwrap();
    for name in ["mine", "retake.toml", "1st", "a\"b", "serde", "."] {
        assert_eq!(rig.retake(&format!("policy new {name}")).code, Some(2), "{name}");
    }
    assert_eq!(fs::read_to_string(rig.dir().join("mine/src/lib.rs")).unwrap(), "edited");
}

#[test]
fn inspect_shows_a_configs_routes_and_label() {
    let rig = Rig::new(Kind::Local);
    rig.configure("policy.settings.route = 'audit'");
    let shown = rig.retake("policy inspect retake.toml").ok();
    for line in ["name      standard", "contract  1.0.0", "routes    audit", "policy    standard@"]
    {
        assert!(shown.contains(line), "{shown}");
    }
}
