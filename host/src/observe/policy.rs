//! The log lines of a running policy.

use tracing::{debug, error, info, warn};

use super::log::Quota;
use crate::model::Failure;
use crate::policy::{LogLevel, PolicyEvent};
use crate::recording::Expect;
use crate::secrets::Secrets;

pub(super) struct PolicyLog {
    faults: Quota,
    lines: Quota,
    disagreements: Quota,
}

impl Default for PolicyLog {
    fn default() -> Self {
        Self {
            faults: Quota::new("policy faults", 5),
            lines: Quota::new("lines from the policy", 100),
            disagreements: Quota::new("shadow disagreements", 10),
        }
    }
}

impl PolicyLog {
    pub fn renew(&self) {
        [&self.faults, &self.lines, &self.disagreements].into_iter().for_each(Quota::renew);
    }

    pub fn write(&self, event: PolicyEvent<'_>) {
        match event {
            PolicyEvent::Reloaded { policy, replaced } => {
                info!(policy, replaced, "policy reloaded")
            }
            PolicyEvent::Unchanged { policy } => info!(policy, "policy unchanged"),
            PolicyEvent::Refused { policy, error } => {
                error!(
                    policy,
                    error = format!("{error:#}"),
                    "new policy refused; the old one stays"
                );
            }
            PolicyEvent::RestartNeeded { policy, tables } => {
                warn!(policy, changed = tables.join(", "), "the config change needs a restart");
            }
            PolicyEvent::Faulted { policy, failure, fault } if self.faults.allows() => {
                let (id, cause) = (failure.message.id(), fault.cause());
                error!(id, policy, cause, error = masked(fault, failure), "the policy failed");
            }
            PolicyEvent::RolledBack { policy, replaced } => {
                error!(policy, replaced, "policy rolled back, because the new one kept failing");
            }
            PolicyEvent::Logged { policy, failure, line } => {
                let (id, text) = (|| failure.message.id(), || masked(&line.text, failure));
                match line.level {
                    LogLevel::Debug => debug!(id = id(), policy, text = text(), "the policy says"),
                    _ if !self.lines.allows() => {}
                    LogLevel::Info => info!(id = id(), policy, text = text(), "the policy says"),
                    LogLevel::Warn => warn!(id = id(), policy, text = text(), "the policy says"),
                }
            }
            PolicyEvent::ShadowChanged { shadow: Some(shadow) } => info!(shadow, "shadow loaded"),
            PolicyEvent::ShadowChanged { shadow: None } => info!("shadow removed"),
            PolicyEvent::ShadowRefused { error } => {
                error!(error = format!("{error:#}"), "new shadow refused");
            }
            PolicyEvent::ShadowStopped { shadow, fault } => {
                error!(shadow, cause = fault.cause(), "shadow stopped, because it kept failing");
            }
            PolicyEvent::ShadowDisagreed { failure, verdict, shadow }
                if self.disagreements.allows() =>
            {
                info!(
                    id = failure.message.id(),
                    attempt = failure.attempt,
                    policy = &*verdict.policy,
                    decided = masked(Expect::from(&verdict.decision), failure),
                    shadow = &*shadow.policy,
                    instead = masked(Expect::from(&shadow.decision), failure),
                    "the shadow disagrees"
                );
            }
            PolicyEvent::Faulted { .. } | PolicyEvent::ShadowDisagreed { .. } => {}
        }
    }
}

/// A policy can read the message's headers, and quote them. It sees no other secret.
fn masked(text: impl ToString, failure: &Failure<'_>) -> String {
    let mut text = text.to_string();
    Secrets::default().with(failure.message.headers()).mask(&mut text);
    text
}
