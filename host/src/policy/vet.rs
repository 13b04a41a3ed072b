//! What a policy must pass before it decides for a consumer.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;

use super::{Policy, probes};
use crate::config::Config;

/// Loads the config's policy, and refuses it unless it is fit to run.
pub(super) fn candidate(config: &Config) -> Result<Policy> {
    let (module, settings) = (&config.policy.module, &config.policy.settings);
    let mut policy = Policy::load_at(("module", module), ("settings", settings), &config.document)?;
    let at_module = |problem: String| config.document.mistake_at("policy.module", problem);
    if let Some(route) = policy.routes().iter().find(|route| !config.routes.contains_key(*route)) {
        let name = &policy.module().name;
        let problem = format!("policy {name} uses the route `{route}`, which is not defined");
        return Err(at_module(problem).hint(format!("add a [routes.{route}] table")).into());
    }
    probes::answer_all(&mut policy, source(config)).map_err(|why| at_module(why.to_string()))?;
    Ok(policy)
}

fn source(config: &Config) -> &str {
    config.source.names.first().map_or("", String::as_str)
}

/// What [`check`] found.
#[derive(Debug, Clone)]
pub struct Summary {
    pub label: Arc<str>,
    pub version: String,
    pub routes: Vec<String>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, version {}", self.label, self.version)?;
        if !self.routes.is_empty() {
            write!(f, "; routes: {}", self.routes.join(", "))?;
        }
        Ok(())
    }
}

/// Everything that a start or a reload checks, and that the policy keeps no state between calls.
pub fn check(config: &Config) -> Result<Summary> {
    let mut policy = candidate(config)?;
    probes::keeps_no_state(&mut policy, source(config))?;
    Ok(Summary {
        label: Arc::clone(policy.label()),
        version: policy.module().version.clone(),
        routes: policy.routes().to_vec(),
    })
}
