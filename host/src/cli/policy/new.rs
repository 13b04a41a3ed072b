//! `retake policy new`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::vendor;
use crate::cli::Usage;
use crate::cli::output::note;
use crate::policy::limits;

const FILES: [(&str, &str); 5] = [
    ("Cargo.toml", include_str!("../../../embedded/new/Cargo.toml.in")),
    ("src/lib.rs", include_str!("../../../embedded/new/lib.rs.in")),
    ("src/tests.rs", include_str!("../../../embedded/new/tests.rs.in")),
    ("cases.jsonl", include_str!("../../../embedded/new/cases.jsonl")),
    (".gitignore", "/target\n"),
];

/// Names that cargo would confuse with the crate's own dependencies.
const TAKEN: [&str; 6] = ["retake_sdk", "retake_sdk_macros", "serde", "core", "alloc", "std"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make; its last part names the policy
    #[arg(value_name = "NAME")]
    dir: PathBuf,
}

pub fn run(Args { dir }: &Args) -> Result<()> {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if !plain || !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name.len() > limits::LABEL
    {
        let rule = "up to 64 letters, digits, `-` and `_`, and starts with a letter";
        return Err(Usage(format!("a policy's name has {rule}")).into());
    }
    if TAKEN.contains(&name.replace('-', "_").as_str()) {
        return Err(Usage(format!("a policy depends on `{name}`; choose another name")).into());
    }
    let shown = dir.display();
    if dir.exists() && !fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Usage(format!("{shown} already exists; choose another name")).into());
    }
    for (path, text) in FILES {
        vendor::write(&dir.join(path), &text.replace("NAME", &name))?;
    }
    vendor::copy_into(dir)?;
    note(format_args!(
        "made {shown}. Edit {shown}/src/lib.rs, and then:\n\n  \
         (cd {shown} && cargo test)\n  retake policy build {shown}\n\n\
         To run it, put this in retake.toml, or in the [policy] that it has:\n\n  \
         [policy]\n  module = \"{shown}/{name}.wasm\"\n  cases = \"{shown}/cases.jsonl\""
    ));
    Ok(())
}
