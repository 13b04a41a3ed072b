//! Imports run one way.

use std::fs;
use std::path::Path;

/// A module may name only those before it.
const ORDER: [&str; 18] = [
    "model",
    "ledger",
    "config",
    "secrets",
    "cache",
    "broker",
    "engine",
    "handler",
    "recording",
    "foreign",
    "policy",
    "observe",
    "runtime",
    "offline",
    "triage",
    "console",
    "cli",
    "internals",
];

/// Each `crate::name` in the code at `path`, with its file. Tests may reach anywhere.
fn imports(path: &Path) -> Vec<(String, String)> {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return Vec::new();
    }
    if let Ok(files) = path.read_dir() {
        return files.flat_map(|file| imports(&file.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = lines.flat_map(|line| line.split("crate::").skip(1));
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric()).collect();
    paths.map(|rest| (name(rest), path.display().to_string())).collect()
}

#[test]
fn no_module_imports_a_later_one() {
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = file.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main", "layers", "mutate"].contains(&module) {
            continue;
        }
        let place = ORDER.iter().position(|name| *name == module);
        let allowed = &ORDER[..=place.unwrap_or_else(|| panic!("{module} has no place"))];
        for (name, file) in imports(&path) {
            assert!(allowed.contains(&&*name), "{file} imports crate::{name}");
        }
    }
}
