//! `retake policy build`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::vendor;
use crate::cli::Usage;
use crate::cli::output::{note, stdout};
use crate::policy::{CONTRACT, Module};

const TARGET: &str = "wasm32-unknown-unknown";
/// For any crate, what `retake policy new` puts in its release profile.
const SMALL: [&str; 5] =
    ["opt-level='s'", "lto=true", "codegen-units=1", "panic='abort'", "strip=true"];

#[derive(clap::Args)]
pub struct Args {
    /// The policy's crate
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where the module goes [default: DIR/NAME.wasm]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(Args { dir, out }: &Args) -> Result<()> {
    if !dir.join("Cargo.toml").is_file() {
        let hint = "name a policy's folder, or make one with `retake policy new NAME`";
        return Err(Usage(format!("{} has no Cargo.toml; {hint}", dir.display())).into());
    }
    let libraries = tool("rustc", dir, &["--print", "target-libdir", "--target", TARGET])?;
    ensure!(
        Path::new(String::from_utf8_lossy(&libraries).trim()).is_dir(),
        "Rust's wasm target is missing; run: rustup target add {TARGET}"
    );
    if vendor::is_stale(dir) {
        vendor::copy_into(dir)?;
        note(format_args!("updated the crate's copy of the SDK to contract {CONTRACT}"));
    }

    let built = compile(dir)?;
    let bytes = fs::read(&built).with_context(|| format!("cannot read {}", built.display()))?;
    let module = Module::from_bytes(&built.to_string_lossy(), &bytes)?;
    let default = || dir.join(format!("{}.wasm", module.name.replace('/', "-")));
    let path = out.clone().unwrap_or_else(default);
    // By a rename, so that a running host never sees half of it.
    let partial = path.with_added_extension("partial");
    (fs::write(&partial, &bytes).and_then(|()| fs::rename(&partial, &path)))
        .with_context(|| format!("cannot write {}", path.display()))?;

    note(format_args!(
        "built {} {}, {} kB",
        module.name,
        module.version,
        module.size.div_ceil(1000)
    ));
    let mut out = stdout();
    writeln!(out, "{}", path.display())?;
    Ok(out.flush()?)
}

/// Gives the path of the module that cargo made.
fn compile(dir: &Path) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }
    let profile = SMALL.map(|setting| format!("--config=profile.release.{setting}"));
    let mut args = vec!["build", "--lib", "--release", "--target", TARGET];
    args.push("--message-format=json-render-diagnostics");
    args.extend(profile.iter().map(String::as_str));
    let messages = tool("cargo", dir, &args)?;
    let mut modules = (messages.split(|&byte| byte == b'\n'))
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .flat_map(|artifact| artifact.filenames)
        .filter(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    match (modules.next(), modules.next()) {
        (Some(module), None) => Ok(module),
        (None, _) => bail!("cargo made no module; put crate-type = [\"cdylib\"] under [lib]"),
        _ => bail!("cargo made several modules; name the folder of one policy"),
    }
}

/// Runs in `dir`, so that its toolchain file applies, and gives what the tool printed.
fn tool(name: &str, dir: &Path, args: &[&str]) -> Result<Vec<u8>> {
    let program = env::var_os(name.to_uppercase()).unwrap_or_else(|| name.into());
    let Output { status, stdout, .. } =
        (Command::new(program).args(args).current_dir(dir).stderr(Stdio::inherit()).output())
            .with_context(|| format!("cannot run {name}; install Rust from https://rustup.rs"))?;
    ensure!(status.success(), "{name} failed, so the module is unchanged");
    Ok(stdout)
}
