//! Writing, containing and swapping policies.

mod authoring;
mod containment;
mod swapping;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::repository;

/// Shared by every guest build, so that the SDK's dependencies compile once.
fn guest_target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests")
}

/// The module of `rogue` or `payments`, built from source.
pub fn guest(name: &str) -> Vec<u8> {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--profile=policy", "--target=wasm32-unknown-unknown"]);
        cargo.args(["--package=rogue", "--package=payments"]).current_dir(repository(""));
        let output = cargo.env("CARGO_TARGET_DIR", guest_target()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        guest_target().join("wasm32-unknown-unknown/policy")
    });
    fs::read(BUILT.join(format!("{name}.wasm"))).unwrap()
}

/// Puts a module in place as `policy.wasm`, by a rename.
fn install(dir: &Path, module: &[u8]) {
    fs::write(dir.join("next.wasm"), module).unwrap();
    fs::rename(dir.join("next.wasm"), dir.join("policy.wasm")).unwrap();
}
