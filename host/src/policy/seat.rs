//! The policy in force, the one to fall back on, and the shadow.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{ERROR_CLASS, Fault, Listener, Policy, PolicyEvent, limits};
use crate::model::{Decision, Failure, Verdict};

/// A policy "keeps faulting" at this many faults within `STRIKE_WINDOW` decisions.
const STRIKES: usize = 3;
const STRIKE_WINDOW: u64 = 1_000;

/// The watcher takes the lock only to put in a policy that is ready.
#[derive(Clone)]
pub(super) struct SharedSeat(Arc<Mutex<Seat>>);

impl SharedSeat {
    pub fn new(policy: Policy, shadow: Option<Policy>, listener: Listener) -> Self {
        let (current, shadow) = (Sitting::new(policy), shadow.map(Sitting::new));
        Self(Arc::new(Mutex::new(Seat { current, fallback: None, shadow, listener })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Seat> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Seat {
    current: Sitting,
    fallback: Option<Sitting>,
    shadow: Option<Sitting>,
    listener: Listener,
}

/// A policy and its record so far.
pub(super) struct Sitting {
    policy: Policy,
    decisions: u64,
    /// The decisions, by number, that count against it.
    strikes: VecDeque<u64>,
    classes: foldhash::HashSet<String>,
}

impl Seat {
    pub fn label(&self) -> &Arc<str> {
        self.current.policy.label()
    }

    pub fn shadow_label(&self) -> Option<&Arc<str>> {
        self.shadow.as_ref().map(|shadow| shadow.policy.label())
    }

    /// Gives back the policy that is no longer needed, to be freed outside the lock.
    pub fn replace(&mut self, policy: Policy) -> Option<Sitting> {
        let outgoing = mem::replace(&mut self.current, Sitting::new(policy));
        if outgoing.has_strikes() && self.fallback.is_some() {
            return Some(outgoing);
        }
        self.fallback.replace(outgoing)
    }

    pub fn replace_shadow(&mut self, shadow: Option<Policy>) -> Option<Sitting> {
        mem::replace(&mut self.shadow, shadow.map(Sitting::new))
    }

    pub fn decide(&mut self, failure: &Failure<'_>) -> Verdict {
        let mut verdict = self.current.decide(failure, &self.listener);
        if let Some(fault) = &self.current.policy.report().fault {
            self.emit(PolicyEvent::Faulted { policy: self.label(), failure, fault });
            verdict = self.roll_back(failure).unwrap_or(verdict);
        }
        self.consult_shadow(failure, &verdict);
        self.current.bound_class(&mut verdict.decision);
        verdict
    }

    /// After a fault. If that is one too many, the fallback takes over and this is its verdict.
    fn roll_back(&mut self, failure: &Failure<'_>) -> Option<Verdict> {
        let fallback = &mut self.fallback.as_mut()?.policy;
        let verdict = fallback.decide(failure);
        // A failure that breaks both says nothing against the newer one.
        if fallback.report().fault.is_some() || !self.current.strike() {
            return None;
        }
        let failed = mem::replace(&mut self.current, self.fallback.take()?);
        self.emit(PolicyEvent::RolledBack {
            policy: self.label(),
            replaced: failed.policy.label(),
        });
        Some(verdict)
    }

    fn consult_shadow(&mut self, failure: &Failure<'_>, verdict: &Verdict) {
        let Self { shadow: Some(sitting), listener, .. } = self else { return };
        let shadow = &sitting.decide(failure, listener);
        let (ours, its) = (&verdict.decision, &shadow.decision);
        if (&ours.action, &ours.class) != (&its.action, &its.class) {
            listener(PolicyEvent::ShadowDisagreed { failure, verdict, shadow });
        }
        if let Some(fault) = &sitting.policy.report().fault.clone().filter(Fault::is_slow)
            && sitting.strike()
        {
            self.shadow = None;
            self.emit(PolicyEvent::ShadowStopped { shadow: &shadow.policy, fault });
        }
    }

    fn emit(&self, event: PolicyEvent<'_>) {
        (self.listener)(event);
    }
}

impl Sitting {
    fn new(policy: Policy) -> Self {
        let classes = [ERROR_CLASS.to_owned()].into_iter().collect();
        Self { policy, decisions: 0, strikes: VecDeque::new(), classes }
    }

    fn decide(&mut self, failure: &Failure<'_>, listener: &Listener) -> Verdict {
        self.decisions += 1;
        let verdict = self.policy.decide(failure);
        for line in &self.policy.report().log {
            listener(PolicyEvent::Logged { policy: &verdict.policy, failure, line });
        }
        verdict
    }

    /// Counts the latest decision against it, and says whether that is one too many.
    fn strike(&mut self) -> bool {
        self.strikes.retain(|strike| self.decisions - strike < STRIKE_WINDOW);
        self.strikes.push_back(self.decisions);
        self.strikes.len() >= STRIKES
    }

    fn has_strikes(&self) -> bool {
        self.strikes.back().is_some_and(|strike| self.decisions - strike < STRIKE_WINDOW)
    }

    /// A class becomes a metric's label, so there cannot be ever more of them.
    fn bound_class(&mut self, decision: &mut Decision) {
        if self.classes.contains(&decision.class) {
            return;
        }
        if self.classes.len() <= limits::CLASSES {
            self.classes.insert(decision.class.clone());
        } else {
            let class = mem::replace(&mut decision.class, limits::OTHER_CLASS.into());
            let separator = if decision.reason.is_empty() { "" } else { ": " };
            decision.reason = format!("{class}{separator}{}", decision.reason);
        }
    }
}
