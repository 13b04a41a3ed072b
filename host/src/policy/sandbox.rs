//! A module with its settings, which answers every failure with a checked decision.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::instance::Instance;
use super::{Fault, LogLine, Module, Reads, SettingsError, contract};
use crate::config::{ConfigError, Document, PolicyConfig};
use crate::model::{Action, Decision, Failure, Then, Verdict};

/// The class of a dead letter that the host made because the policy gave no usable answer.
pub const ERROR_CLASS: &str = "policy-error";

pub struct Policy {
    module: Arc<Module>,
    settings: String,
    routes: Vec<String>,
    label: Arc<str>,
    instance: Option<Instance>,
    /// Whether `instance` has decided before.
    used: bool,
    report: Report,
}

/// What one decision took and said.
#[derive(Debug, Clone, Default)]
pub struct Report {
    pub fuel: u64,
    pub fuel_limit: u64,
    pub reads: Reads,
    pub log: Vec<LogLine>,
    /// Why the decision is the host's `policy-error` rather than the policy's own.
    pub fault: Option<Fault>,
}

impl Policy {
    /// Loads a shipped policy's name or a module's path. See [`Policy::new`].
    pub fn load(name_or_path: &str, settings: &Value) -> Result<Self> {
        Self::new(Module::load(name_or_path)?, settings)
    }

    /// Loads a config's module with its settings, and gives any error its line.
    pub fn of(config: &PolicyConfig, document: &Document) -> Result<Self, ConfigError> {
        Self::load_at(("module", &config.module), ("settings", &config.settings), document)
    }

    /// The same for the config's shadow.
    pub fn shadow_of(
        config: &PolicyConfig,
        document: &Document,
    ) -> Result<Option<Self>, ConfigError> {
        let Some(shadow) = &config.shadow else { return Ok(None) };
        match &config.shadow_settings {
            Some(own) => Self::load_at(("shadow", shadow), ("shadow_settings", own), document),
            None => Self::load_at(("shadow", shadow), ("settings", &config.settings), document)
                .map_err(|error| error.hint("the shadow gets [policy.settings] unless there is a [policy.shadow_settings]")),
        }
        .map(Some)
    }

    fn load_at(
        (field, name_or_path): (&str, &str),
        (settings_field, settings): (&str, &Value),
        document: &Document,
    ) -> Result<Self, ConfigError> {
        Self::load(name_or_path, settings).map_err(|error| {
            let Some(mistake) = error.downcast_ref::<SettingsError>() else {
                return document.mistake_at(&format!("policy.{field}"), error.to_string());
            };
            let place = mistake.place(&format!("policy.{settings_field}"));
            document.mistake_at(&place, format!("{place}: {}", mistake.message))
        })
    }

    /// The error is a [`SettingsError`] if the policy refuses `settings`.
    pub fn new(module: Arc<Module>, settings: &Value) -> Result<Self> {
        let settings = settings.to_string();
        let crashed = |fault| anyhow!("policy {} {fault}, while reading its settings", module.name);
        let mut instance = Instance::new(&module.compiled).map_err(crashed)?;
        let mut routes = instance.configure(&settings).map_err(crashed)??;
        routes.extend(module.routes.iter().cloned());
        routes.retain(|route| route != "default");
        routes.sort_unstable();
        routes.dedup();
        let digest = Sha256::new_with_prefix(&module.digest).chain_update(&settings).finalize();
        let label = format!("{}@{digest:.12x}", module.name).into();
        let (instance, report) = (Some(instance), Report::default());
        Ok(Self { module, settings, routes, label, instance, used: false, report })
    }

    /// The same module and settings, with an instance of its own.
    #[must_use]
    pub fn twin(&self) -> Self {
        let (module, label) = (Arc::clone(&self.module), Arc::clone(&self.label));
        let (settings, routes) = (self.settings.clone(), self.routes.clone());
        Self {
            module,
            settings,
            routes,
            label,
            instance: None,
            used: false,
            report: Report::default(),
        }
    }

    pub fn module(&self) -> &Arc<Module> {
        &self.module
    }

    /// Its name and the digest of module and settings, as `standard@3fa9c1d2e4b7`.
    pub fn label(&self) -> &Arc<str> {
        &self.label
    }

    /// The routes that the module or its settings name, the default one aside.
    pub fn routes(&self) -> &[String] {
        &self.routes
    }

    /// Never fails: after a fault the decision is to dead-letter and park, and the report says why.
    pub fn decide(&mut self, failure: &Failure<'_>) -> Verdict {
        let used = self.used;
        self.report.fault = None;
        let decision = match self.ask(failure) {
            Ok(decision) => decision,
            Err(fault) => self.recover(failure, fault, used),
        };
        Verdict { decision, policy: Arc::clone(&self.label) }
    }

    /// About the latest decision.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Makes the next decision on a new instance. If that changes it, the policy keeps state.
    pub fn reset(&mut self) {
        (self.instance, self.used) = (None, false);
    }

    #[inline(always)]
    fn ask(&mut self, failure: &Failure<'_>) -> Result<Decision, Fault> {
        let instance = match &mut self.instance {
            Some(instance) => instance,
            empty => {
                self.report = Report::default();
                empty.insert(configured(&self.module, &self.settings)?)
            }
        };
        self.used = true;
        contract::decision(instance.decide(failure, &mut self.report)?, &self.routes)
    }

    /// `used` is whether the instance at fault had decided before.
    #[cold]
    fn recover(&mut self, failure: &Failure<'_>, fault: Fault, used: bool) -> Decision {
        self.reset();
        if used {
            // What earlier calls left behind, such as a leak, must not condemn this message.
            return self.decide(failure).decision;
        }
        Decision {
            class: ERROR_CLASS.into(),
            reason: format!("the policy {}", self.report.fault.insert(fault)),
            action: Action::DeadLetter { route: None, then: Then::Park },
        }
    }
}

/// A further instance, for settings that the module has accepted once.
#[cold]
fn configured(module: &Module, settings: &str) -> Result<Instance, Fault> {
    let mut instance = Instance::new(&module.compiled)?;
    instance.configure(settings)?.map_err(|why| Fault::Trap(why.to_string()))?;
    Ok(instance)
}
