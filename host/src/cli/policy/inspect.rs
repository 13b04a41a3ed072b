//! `retake policy inspect`.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use crate::cli::output::stdout;
use crate::config::PolicyConfig;
use crate::policy::{Module, Policy};

#[derive(clap::Args)]
pub struct Args {
    /// A shipped policy's name, a module's path, or a config file
    module: String,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let path = Path::new(&args.module);
    let is_config = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
    let configured = is_config.then(|| PolicyConfig::load(path)).transpose()?;
    let policy = configured.map(|(config, document)| Policy::of(&config, &document)).transpose()?;
    let module = match &policy {
        Some(policy) => Arc::clone(policy.module()),
        None => Module::load(&args.module)?,
    };
    let routes = policy.as_ref().map_or(&module.routes[..], Policy::routes);
    let label = policy.as_ref().map(Policy::label);
    let Module { name, version, contract, size, digest, .. } = &*module;

    let mut out = stdout();
    if args.json {
        out.json(&json!({
            "name": name, "version": version, "contract": contract, "routes": routes,
            "size": size, "digest": digest, "policy": label,
        }))?;
    } else {
        let routes = if routes.is_empty() { "only the default".into() } else { routes.join(", ") };
        writeln!(out, "name      {name}\nversion   {version}\ncontract  {contract}")?;
        writeln!(out, "routes    {routes}\nsize      {size} bytes\ndigest    sha256:{digest}")?;
        if let Some(label) = label {
            writeln!(out, "policy    {label} (with these settings)")?;
        }
    }
    Ok(out.flush()?)
}
