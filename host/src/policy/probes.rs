//! Failures that every policy must be able to answer.

use anyhow::{Result, bail};

use super::Policy;
use crate::model::{Attempt, Error, ErrorKind, Failure, Health, Message, Partition, Parts};

const AT: u64 = 1_800_000_000_000;

/// Refuses a policy that faults on any of them.
pub(super) fn answer_all(policy: &mut Policy, source: &str) -> Result<()> {
    each(source, |failure| {
        policy.decide(failure);
        match &policy.report().fault {
            Some(fault) => bail!("policy {} {fault}, on {}", policy.module().name, name(failure)),
            None => Ok(()),
        }
    })
}

/// Refuses a policy whose answer depends on what it was asked before.
pub(super) fn keeps_no_state(policy: &mut Policy, source: &str) -> Result<()> {
    let mut in_turn = Vec::new();
    each(source, |failure| {
        in_turn.push(policy.decide(failure));
        Ok(())
    })?;
    let mut in_turn = in_turn.into_iter();
    each(source, |failure| {
        policy.reset();
        if in_turn.next() != Some(policy.decide(failure)) {
            let (policy, failure) = (&policy.module().name, name(failure));
            bail!("policy {policy} keeps state: earlier calls changed its decision on {failure}");
        }
        Ok(())
    })
}

fn name(failure: &Failure<'_>) -> String {
    let (error, attempt) = (failure.error, failure.attempt);
    format!("the built-in failure `{error}` at attempt {attempt}")
}

fn each(source: &str, mut visit: impl FnMut(&Failure<'_>) -> Result<()>) -> Result<()> {
    let partition = Partition::new(source, 0);
    let json = Parts { key: Some(b"probe"), body: Some(b"{}"), ..Parts::default() };
    let binary = Parts { key: Some(b"\xff"), body: Some(b"\xff\0"), ..Parts::default() };
    let messages = [
        ("a JSON body", Message::new(&partition, json, [(&b"probe"[..], Some(&b"1"[..]))])),
        ("no key, headers or body", Message::new(&partition, Parts::default(), [])),
        ("a binary body", Message::new(&partition, binary, [(&b"probe"[..], None)])),
    ];
    for mut error in errors() {
        for (attempt, (about, message)) in
            [1, 2, 3, 5, 10, 100].into_iter().zip(messages.iter().cycle())
        {
            error.message = format!("with {about}");
            let past = [Attempt { at: AT - 2_000, number: attempt - 1, error: error.clone() }];
            let (waited, failing) =
                (u64::from(attempt - 1) * 2_000, if attempt == 3 { 50 } else { 1 });
            visit(&Failure {
                at: AT,
                message,
                error: &error,
                attempt,
                previous_delay: waited.min(2_000),
                since_first_failure: waited,
                age: waited,
                redrives: u32::from(attempt == 2),
                history: if attempt > 1 { &past } else { &[] },
                health: Health {
                    calls: 100,
                    failures: failing,
                    failing_messages: failing,
                    failing_keys: failing,
                    paused_for: if failing > 1 { 60_000 } else { 0 },
                },
                seed: attempt.into(),
            })?;
        }
    }
    Ok(())
}

fn errors() -> impl Iterator<Item = Error> {
    use ErrorKind::{Connect, Crash, Panic, Timeout};
    let plain = || Error::new(ErrorKind::Error, "");
    let hinted = plain().with_status(429).with_retry_after(std::time::Duration::from_secs(30));
    ([400, 401, 404, 409, 422, 500, 503].map(|status| plain().with_status(status)).into_iter())
        .chain([3, 14].map(|code| plain().with_grpc_code(code)))
        .chain([Timeout, Connect, Panic, Crash].map(|kind| Error::new(kind, "")))
        .chain([hinted, plain(), Error::permanent(plain())])
}
