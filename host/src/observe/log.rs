//! Each event's log line. Text from messages and handlers goes in fields, which are escaped.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::{debug, error, info, warn};

use super::Event;
use super::policy::PolicyLog;
use crate::broker::Severity;
use crate::engine::Notice;
use crate::model::time::format_duration;
use crate::model::{Action, Failure, Verdict, clip};

/// Bytes of a key or an error in one line.
const TEXT: usize = 300;

pub(super) struct Log {
    retries: Quota,
    losses: Quota,
    faults: Quota,
    policy: PolicyLog,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            retries: Quota::new("retries", 20),
            losses: Quota::new("dead letters and discards", 100),
            faults: Quota::new("failed writes", 2),
            policy: PolicyLog::default(),
        }
    }
}

/// Lines a second of one kind, so that a flood of failures does not slow the consumer.
pub(super) struct Quota {
    kind: &'static str,
    limit: u64,
    seen: AtomicU64,
}

impl Quota {
    pub fn new(kind: &'static str, limit: u64) -> Self {
        Self { kind, limit, seen: AtomicU64::new(0) }
    }

    pub fn allows(&self) -> bool {
        self.seen.fetch_add(1, Relaxed) < self.limit || tracing::enabled!(tracing::Level::DEBUG)
    }

    pub fn renew(&self) {
        let count = self.seen.swap(0, Relaxed).saturating_sub(self.limit);
        if count > 0 && !tracing::enabled!(tracing::Level::DEBUG) {
            warn!(count, "more {} in the last second were not logged one by one", self.kind);
        }
    }

    fn renew_all(log: &Log) {
        [&log.retries, &log.losses, &log.faults].into_iter().for_each(Self::renew);
        log.policy.renew();
    }
}

impl Log {
    pub fn write(&self, event: Event<'_>) {
        match event {
            Event::Started { name, policy } => info!(name, policy, "started"),
            Event::Finding(finding) if finding.severity == Severity::Ok => {
                debug!("{}", finding.text);
            }
            Event::Finding(finding) => warn!("{}", finding.text),
            Event::Decided { failure, verdict } => self.decided(failure, verdict),
            Event::Engine(notice) => engine(notice),
            Event::Policy(event) => self.policy.write(event),
            Event::CopyFailed { message, route, error } if self.faults.allows() => {
                let (id, route) = (message.id(), route.unwrap_or("default"));
                let error = format!("{error:#}");
                error!(id, route, error, "a dead letter did not reach its route, and is kept");
            }
            Event::CacheFailed { dir, error } if self.faults.allows() => {
                error!(?dir, %error, "the cache cannot be written, and intake will stop until it can");
            }
            Event::CopyFailed { .. } | Event::CacheFailed { .. } => {}
            Event::Frozen(gap) => {
                warn!(gap = %format_duration(gap), "the process was frozen: checking what it owns");
            }
            Event::Tick(_) => Quota::renew_all(self),
            Event::Posted(Err(error)) => {
                warn!(error = error.to_string(), "the webhook failed, and will be tried again");
            }
            Event::Posted(Ok(())) | Event::Timed(_) | Event::Unrecorded(_) | Event::Lag { .. } => {}
            Event::Stopping => {
                Quota::renew_all(self);
                info!("stopping");
            }
        }
    }

    fn decided(&self, failure: &Failure<'_>, Verdict { decision, policy }: &Verdict) {
        let ends = matches!(decision.action, Action::DeadLetter { .. } | Action::Discard);
        if !if ends { &self.losses } else { &self.retries }.allows() {
            return;
        }
        let key = failure.message.key().map(String::from_utf8_lossy);
        macro_rules! line {
            ($level:ident, $($rest:tt)*) => {
                $level!(
                    id = failure.message.id(),
                    key = key.as_deref().map(|key| clip(key, TEXT)),
                    attempt = failure.attempt,
                    error = clip(&failure.error.to_string(), TEXT),
                    class = decision.class,
                    policy = &**policy,
                    $($rest)*
                )
            };
        }
        let reason = &*decision.reason;
        match &decision.action {
            Action::Retry { delay } => line!(info, delay = %format_duration(*delay), "retrying"),
            Action::Pause { delay } => line!(info, delay = %format_duration(*delay), "holding off"),
            Action::DeadLetter { route, then } => {
                line!(warn, reason, route, then = then.as_str(), "dead-lettered");
            }
            Action::Discard => line!(warn, reason, "discarded"),
        }
    }
}

fn engine(notice: &Notice) {
    match notice {
        Notice::Restored { partition, entries } => info!(%partition, entries, "took over"),
        Notice::Released { partition } => info!(%partition, "handed over"),
        Notice::Lost { partition } => {
            warn!(%partition, "lost the partition: its latest messages may be handled again");
        }
        Notice::Broken { partition, reason } => error!(%partition, reason, "stopped the partition"),
        Notice::Recovered { message, .. } => {
            debug!(id = message.id(), attempt = message.attempt(), "recovered");
        }
        Notice::Superseded { partition, seq } => debug!(%partition, seq, "superseded"),
        Notice::Redriven { partition, count } => info!(%partition, count, "redriven"),
        Notice::Discarded { partition, count } => info!(%partition, count, "discarded by request"),
        Notice::Imported { partition, count } => info!(%partition, count, "imported"),
        Notice::Erased { partition, count } => info!(%partition, count, "purged or ejected"),
        Notice::Held { partition, held: true } => {
            warn!(%partition, "paused by an operator, until `retake resume`");
        }
        Notice::Held { partition, held: false } => info!(%partition, "resumed by an operator"),
        Notice::Halted { partition, halted: true } => {
            error!(%partition, "halted until its dead letter is redriven or discarded");
        }
        Notice::Halted { partition, halted: false } => info!(%partition, "no longer halted"),
        Notice::LedgerFull { partition, full: true, entries } => error!(
            %partition,
            entries,
            "the ledger is full, so intake has stopped: redrive or discard dead letters"
        ),
        Notice::LedgerFull { partition, full: false, entries } => {
            info!(%partition, entries, "the ledger has room again");
        }
        Notice::Paused { source } => warn!(source, "paused: the handler seems to be down"),
        Notice::Resumed { source, after } => {
            info!(source, after = %format_duration(*after), "resumed");
        }
        Notice::Wary { partition, crashes } => {
            warn!(%partition, crashes, "hosts keep dying here: going slowly, to find the cause");
        }
        Notice::Throttled(true) => warn!("the dead-letter budget is spent, so intake has slowed"),
        Notice::Throttled(false) => info!("the dead-letter budget has recovered"),
    }
}
