//! The copy of the SDK inside a policy's crate, which lets it build without a registry release.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::policy::CONTRACT;

const FOLDER: &str = "retake-sdk";
const WIT: &str = "wit/policy.wit";

macro_rules! sources {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../embedded/sdk/", $path)))),*]
    };
}

const SOURCES: &[(&str, &str)] = sources![
    "src/abi.rs",
    "src/backoff/mod.rs",
    "src/backoff/table.rs",
    "src/classify.rs",
    "src/decision.rs",
    "src/export.rs",
    "src/failure.rs",
    "src/lib.rs",
    "src/log.rs",
    "src/sample.rs",
    "src/settings/mod.rs",
    "src/settings/reader.rs",
    "src/standard/condition.rs",
    "src/standard/index.rs",
    "src/standard/mod.rs",
    "src/standard/outage.rs",
    "src/standard/phrases.rs",
    "src/standard/rule.rs",
    "src/time.rs",
    "wit/policy.wit",
];

pub fn copy_into(dir: &Path) -> Result<()> {
    let sdk = dir.join(FOLDER);
    for (path, text) in SOURCES {
        write(&sdk.join(path), &text.replace("#[cfg(test)]\nmod tests;\n", ""))?;
    }
    write(&sdk.join("macros/src/lib.rs"), include_str!("../../../embedded/sdk/macros/lib.rs"))?;
    let manifests = [
        ("Cargo.toml", include_str!("../../../embedded/new/sdk.toml.in")),
        ("macros/Cargo.toml", include_str!("../../../embedded/new/macros.toml.in")),
    ];
    manifests.into_iter().try_for_each(|(path, text)| {
        write(&sdk.join(path), &text.replace("VERSION", env!("CARGO_PKG_VERSION")))
    })
}

/// Whether `dir` holds a copy that was made for another contract than this host's.
pub fn is_stale(dir: &Path) -> bool {
    let wit = fs::read_to_string(dir.join(FOLDER).join(WIT));
    wit.is_ok_and(|wit| !wit.contains(&format!("retake:policy@{CONTRACT};")))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_that_the_sdk_declares_is_copied() {
        let dir = tempfile::tempdir().unwrap();
        copy_into(dir.path()).unwrap();
        assert!(!is_stale(dir.path()));
        for (path, _) in SOURCES {
            let path = dir.path().join(FOLDER).join(path);
            let text = fs::read_to_string(&path).unwrap();
            let declarations = text.lines().filter(|line| !line.starts_with([' ', '/']));
            for name in declarations.filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'))
            {
                let module = path.with_file_name(name);
                assert!(module.is_dir() || module.with_extension("rs").is_file(), "{module:?}");
            }
        }
    }
}
