//! One reload: read the config, vet what it names, and seat whatever passes.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::files::Files;
use super::seat::SharedSeat;
use super::{Listener, Policy, PolicyEvent, vet};
use crate::config::{Config, PolicyConfig};

pub(super) struct Reload {
    /// As the consumer was started. Only `[policy]` can differ from it.
    started: Config,
    /// The same, with the `[policy]` that was last read, whether or not it passed.
    latest: Config,
    /// The `[policy]` that last passed.
    accepted: PolicyConfig,
    /// The labels last seated. One that has since been thrown out returns only when asked for.
    seated: Arc<str>,
    seated_shadow: Option<Arc<str>>,
    pub files: Files,
    seat: SharedSeat,
    listener: Listener,
}

impl Reload {
    pub fn first(config: &Config, listener: &Listener) -> Result<Self> {
        let files = Files::new(config);
        let (policy, shadow) = (vet::candidate(config)?.0, vet::shadow(config)?);
        if let Some(shadow) = &shadow {
            listener(PolicyEvent::ShadowChanged { shadow: Some(shadow.label()) });
        }
        Ok(Self {
            started: config.clone(),
            latest: config.clone(),
            accepted: config.policy.clone(),
            seated: Arc::clone(policy.label()),
            seated_shadow: shadow.as_ref().map(|shadow| Arc::clone(shadow.label())),
            files,
            seat: SharedSeat::new(policy, shadow, Arc::clone(listener)),
            listener: Arc::clone(listener),
        })
    }

    pub fn seat(&self) -> SharedSeat {
        self.seat.clone()
    }

    /// `asked` is true when an operator, rather than a changed file, is the cause.
    pub fn run(&mut self, asked: bool) {
        if let Err(error) = self.read_config() {
            return self.refuse(&error);
        }
        // The shadow has no effect, so neither it nor the policy waits for the other to be right.
        match vet::shadow(&self.latest) {
            Ok(shadow) => self.seat_shadow(shadow, asked),
            Err(error) => self.emit(PolicyEvent::ShadowRefused { error: &error }),
        }
        match vet::candidate(&self.latest) {
            // Compiling can take seconds. What was read may be half of a deploy whose other half
            // has come since, and the watcher will read both once they rest.
            _ if !asked && self.files.have_moved() => {}
            Ok((policy, _)) => self.seat_policy(policy, asked),
            Err(error) => self.refuse(&error),
        }
    }

    fn read_config(&mut self) -> Result<()> {
        let Some(path) = &self.started.path else { return Ok(()) };
        let (policy, document) = PolicyConfig::load(path)?;
        let mut tables = document.changed_since(&self.started.document);
        tables.retain(|table| table != "policy");
        if !tables.is_empty() {
            self.emit(PolicyEvent::RestartNeeded { policy: &self.in_force(), tables: &tables });
            if policy != self.accepted {
                let tables = tables.join(", ");
                bail!("[policy] changed together with what needs a restart: {tables}");
            }
        }
        (self.latest.policy, self.latest.document) = (policy, document);
        self.files.follow(&self.latest);
        Ok(())
    }

    fn seat_policy(&mut self, policy: Policy, asked: bool) {
        self.accepted = self.latest.policy.clone();
        let label = Arc::clone(policy.label());
        let is_new = label != std::mem::replace(&mut self.seated, Arc::clone(&label));
        let mut seat = self.seat.lock();
        let replaced = Arc::clone(seat.label());
        let swaps = label != replaced && (is_new || asked);
        let retired = swaps.then(|| seat.replace(policy));
        drop(seat);
        drop(retired);
        if swaps {
            self.emit(PolicyEvent::Reloaded { policy: &label, replaced: &replaced });
        } else if asked {
            self.emit(PolicyEvent::Unchanged { policy: &label });
        }
    }

    fn seat_shadow(&mut self, shadow: Option<Policy>, asked: bool) {
        let label = shadow.as_ref().map(|shadow| Arc::clone(shadow.label()));
        let is_new = label != std::mem::replace(&mut self.seated_shadow, label.clone());
        if (is_new || asked) && label.as_ref() != self.seat.lock().shadow_label() {
            let retired = self.seat.lock().replace_shadow(shadow);
            drop(retired);
            self.emit(PolicyEvent::ShadowChanged { shadow: label.as_deref() });
        }
    }

    fn refuse(&self, error: &anyhow::Error) {
        self.emit(PolicyEvent::Refused { policy: &self.in_force(), error });
    }

    fn in_force(&self) -> Arc<str> {
        Arc::clone(self.seat.lock().label())
    }

    fn emit(&self, event: PolicyEvent<'_>) {
        (self.listener)(event);
    }
}
