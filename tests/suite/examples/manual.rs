//! The README and the tutorial, followed as they are written.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{check, read};
use crate::support::{Kind, Rig, free_ports};

/// Printed between two blocks of commands.
const NEXT: &str = "==== next block";

/// A page's fenced blocks, each with its language.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

fn block<'a>(page: &'a str, language: &str) -> &'a str {
    blocks(page).into_iter().find(|(found, _)| *found == language).unwrap().1
}

/// Runs a script in an empty folder, with `retake` on the path. Gives its stdout and stderr.
fn run(rig: &Rig, script: &str) -> String {
    let dir = rig.dir().join("reader");
    fs::create_dir(&dir).unwrap();
    let bin = Path::new(env!("CARGO_BIN_EXE_retake")).parent().unwrap();
    let start = "exec 2>&1; PATH=$0:$PATH; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT";
    let mut bash = Command::new("bash");
    bash.arg("-ec").arg(format!("{start}\n{script}")).arg(bin).current_dir(dir);
    // Shared with the other tests that build a new policy.
    bash.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests/new"));
    let output = bash.env_remove("RETAKE_CONFIG").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{printed}");
    printed
}

/// Runs a page's `sh` blocks in one shell. A `text` block is part of what the one before it
/// prints, in order, with `...` for what varies.
fn follow(page: &str) {
    let page = page.replace("8080", &free_ports().to_string());
    let mut steps: Vec<(&str, &str)> = Vec::new();
    for (language, text) in blocks(&page) {
        match language {
            "sh" => steps.push((text, "")),
            "text" => steps.last_mut().unwrap().1 = text,
            _ => {}
        }
    }
    let script: Vec<_> = steps.iter().map(|(commands, _)| *commands).collect();
    let printed = run(&Rig::new(Kind::Local), &script.join(&format!("echo {NEXT}\n")));
    assert_eq!(printed.split(NEXT).count(), steps.len());
    for ((commands, shown), printed) in steps.into_iter().zip(printed.split(NEXT)) {
        let mut rest = printed;
        for word in shown.split("...").flat_map(str::split_whitespace) {
            let found = rest.split_once(word);
            rest = found.unwrap_or_else(|| panic!("no {word:?} from\n{commands}in\n{printed}")).1;
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn the_tutorial_works_up_to_its_policy() {
    follow(read("docs/tutorial.md").split_once("## A first policy").unwrap().0);
}

#[test]
#[ignore = "needs the wasm target"]
fn the_whole_tutorial_works() {
    follow(&read("docs/tutorial.md"));
}

#[test]
fn the_tutorials_kafka_source_passes_check() {
    let source = block(&read("docs/tutorial.md"), "toml").to_owned();
    check(&Rig::new(Kind::Local), &format!("name = 'billing'\n{source}"));
}

#[test]
fn the_readmes_demo_policy_and_config_work() {
    let (readme, rig) = (read("README.md"), Rig::new(Kind::Local));
    // Its other command runs this test.
    let demo = block(&readme, "sh").lines().next().unwrap();
    // As cargo starts it: by its path, which the shell does not search.
    let demo = demo.replace("cargo run --release --", "PATH=/usr/bin $0/retake");
    let printed = run(&rig, &demo);
    assert!(printed.contains("Now try it yourself") && printed.contains("export PATH="));

    // The tutorial builds this one.
    rig.retake("policy new payments").ok();
    let policy = fs::read_to_string(rig.dir().join("payments/src/lib.rs")).unwrap();
    assert!(policy.starts_with(block(&readme, "rust")), "{policy}");
    check(&rig, block(&readme, "toml"));
}
