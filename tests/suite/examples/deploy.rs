//! The deployment examples' configs, and what shells and editors are given.

use std::fs;
use std::process::Command;

use super::{check, read};
use crate::support::{Kind, Rig};

#[test]
fn the_compose_config_passes_check() {
    assert!(read("examples/deploy/compose.yaml").contains("- .:/etc/retake:ro"));
    check(&Rig::new(Kind::Local), &read("examples/deploy/retake.toml"));
}

#[test]
fn the_config_map_passes_check() {
    let manifest = read("examples/deploy/kubernetes.yaml");
    let (_, block) = manifest.split_once("  retake.toml: |\n").unwrap();
    let (block, _) = block.split_once("\n---\n").unwrap();
    assert!(check(&Rig::new(Kind::Local), block).contains("policy standard"));
}

#[test]
fn bash_completes_a_subcommand() {
    let rig = Rig::new(Kind::Local);
    for shell in ["bash", "zsh", "fish"] {
        let script = rig.retake(&format!("completions {shell}")).ok();
        assert!(script.contains("redrive"), "{shell}");
        fs::write(rig.dir().join(shell), script).unwrap();
    }
    let typed = "source ./bash; COMP_WORDS=(retake dlq red) COMP_CWORD=2; \
                 _retake retake red dlq; echo \"${COMPREPLY[@]}\"";
    let mut bash = Command::new("bash");
    bash.args(["-c", typed]).current_dir(rig.dir());
    assert_eq!(rig.spawn(bash).exit().ok(), "redrive\n");
}

#[test]
fn the_schema_is_printed_without_a_config() {
    let printed = Rig::new(Kind::Local).retake("schema -c missing.toml").ok();
    let schema: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(schema["properties"]["source"]["anyOf"].as_array().unwrap().len(), 3);
}
