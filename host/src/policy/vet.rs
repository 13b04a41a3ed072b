//! What a policy must pass before it decides for a consumer.

use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{Policy, probes};
use crate::config::Config;
use crate::recording::{Expect, Reader};

/// Loads the config's policy, and refuses it unless it is fit to run. Also gives the number of
/// cases that it passed.
pub(super) fn candidate(config: &Config) -> Result<(Policy, usize)> {
    let mut policy = Policy::of(&config.policy, &config.document)?;
    let at_module = |problem: String| config.document.mistake_at("policy.module", problem);
    if let Some(route) = policy.routes().iter().find(|route| !config.routes.contains_key(*route)) {
        let name = &policy.module().name;
        let problem = format!("policy {name} uses the route `{route}`, which is not defined");
        return Err(at_module(problem).hint(format!("add a [routes.{route}] table")).into());
    }
    probes::answer_all(&mut policy, source(config)).map_err(|why| at_module(why.to_string()))?;
    let cases = config.policy.cases.as_ref().map(|path| pass(&mut policy, path, source(config)));
    Ok((policy, cases.transpose()?.unwrap_or(0)))
}

/// A shadow is there to differ, and sends nothing anywhere: neither cases nor routes apply to it.
pub(super) fn shadow(config: &Config) -> Result<Option<Policy>> {
    let Some(mut shadow) = Policy::shadow_of(&config.policy, &config.document)? else {
        return Ok(None);
    };
    probes::answer_all(&mut shadow, source(config))
        .map_err(|why| config.document.mistake_at("policy.shadow", why.to_string()))?;
    Ok(Some(shadow))
}

fn source(config: &Config) -> &str {
    config.source.names.first().map_or("", String::as_str)
}

fn pass(policy: &mut Policy, cases: &Path, source: &str) -> Result<usize> {
    let name = cases.display();
    let file = File::open(cases).with_context(|| format!("cannot read the cases in {name}"))?;
    let mut passed = 0;
    for line in Reader::new(name.to_string(), BufReader::new(file)) {
        let (number, line) = line?;
        let (Some(expected), Some(input)) = (line.expectation(), line.input(source)) else {
            continue;
        };
        let decision = policy.decide(&input.failure()).decision;
        let label = policy.label();
        // A fault's dead letter would satisfy a case that expects any dead letter.
        if let Some(fault) = &policy.report().fault {
            bail!("{name}:{number}: policy {label} {fault}");
        }
        if !expected.matches(&decision) {
            let got = Expect::from(&decision);
            bail!("{name}:{number}: expected {expected}, but policy {label} gave {got}");
        }
        passed += 1;
    }
    ensure!(passed > 0, "{name} has no case with an `expect`");
    Ok(passed)
}

/// What [`check`] found.
#[derive(Debug, Clone)]
pub struct Summary {
    pub label: Arc<str>,
    pub version: String,
    pub routes: Vec<String>,
    /// How many cases it passed; 0 if the config names none.
    pub cases: usize,
    pub shadow: Option<Arc<str>>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, version {}", self.label, self.version)?;
        if !self.routes.is_empty() {
            write!(f, "; routes: {}", self.routes.join(", "))?;
        }
        if self.cases > 0 {
            write!(f, "; cases passed: {}", self.cases)?;
        }
        self.shadow.iter().try_for_each(|shadow| write!(f, "; shadow: {shadow}"))
    }
}

/// Everything that a start or a reload checks, and that no policy keeps state between calls.
pub fn check(config: &Config) -> Result<Summary> {
    let ((mut policy, cases), mut shadow) = (candidate(config)?, shadow(config)?);
    for policy in [&mut policy].into_iter().chain(&mut shadow) {
        probes::keeps_no_state(policy, source(config))?;
    }
    Ok(Summary {
        label: Arc::clone(policy.label()),
        version: policy.module().version.clone(),
        routes: policy.routes().to_vec(),
        cases,
        shadow: shadow.map(|shadow| Arc::clone(shadow.label())),
    })
}
