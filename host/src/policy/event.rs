//! What a running policy reports.

use std::sync::Arc;

use super::{Fault, LogLine};
use crate::model::{Failure, Verdict};

/// `policy` is always a name and a digest: of the one in force, unless the variant says otherwise.
#[derive(Clone, Copy)]
pub enum PolicyEvent<'a> {
    Reloaded {
        policy: &'a str,
        replaced: &'a str,
    },
    /// A reload was asked for, and found nothing new.
    Unchanged {
        policy: &'a str,
    },
    /// A candidate failed its checks.
    Refused {
        policy: &'a str,
        error: &'a anyhow::Error,
    },
    /// These tables of the config have changed, which only a restart applies.
    RestartNeeded {
        policy: &'a str,
        tables: &'a [String],
    },
    /// `policy` gave no usable answer, whether or not it is then rolled back.
    Faulted {
        policy: &'a str,
        failure: &'a Failure<'a>,
        fault: &'a Fault,
    },
    RolledBack {
        policy: &'a str,
        replaced: &'a str,
    },
    /// `policy`, which may be the shadow, wrote a line.
    Logged {
        policy: &'a str,
        failure: &'a Failure<'a>,
        line: &'a LogLine,
    },
    /// `None` when the config no longer has a shadow.
    ShadowChanged {
        shadow: Option<&'a str>,
    },
    ShadowRefused {
        error: &'a anyhow::Error,
    },
    /// The shadow kept running into its limits, which takes time from real decisions.
    ShadowStopped {
        shadow: &'a str,
        fault: &'a Fault,
    },
    /// The action or the class differs. A fault of the shadow shows as its `policy-error`.
    ShadowDisagreed {
        failure: &'a Failure<'a>,
        verdict: &'a Verdict,
        shadow: &'a Verdict,
    },
}

/// Takes a running policy's events, from any thread.
pub type Listener = Arc<dyn Fn(PolicyEvent<'_>) + Send + Sync>;
