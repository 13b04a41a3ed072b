//! Judges attempt numbers and deaths, which a redrive would otherwise hide.
//!
//! A failure with a status counts only if the handler recorded it. One without, such as a refused
//! connection, leaves no trace there, so it is taken from the hosts' logs.

use std::collections::HashMap;

use super::logs::{Decision, decisions};
use crate::support::Call;

/// The handler's answer to poison.
pub const POISON: u16 = 422;
/// The least that `max_attempts` is during a run.
pub const MAX_ATTEMPTS: u32 = 5;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Deaths {
    pub poisoned: usize,
    pub exhausted: usize,
}

#[derive(Default)]
struct Record {
    /// Those that may spend an attempt and leave the message alive.
    failures: u32,
    /// Answers to it as poison that no death has been put down to yet.
    refusals: u32,
    cut_off: bool,
}

pub fn check(calls: &[Call], logs: &str) -> Result<Deaths, String> {
    let decisions: Vec<_> = decisions(logs).collect();
    let mut records: HashMap<&str, Record> = HashMap::new();
    let unseen = decisions.iter().filter(|decision| !decision.error.starts_with("http"));
    let (crashes, others): (Vec<&Decision<'_>>, _) =
        unseen.partition(|decision| decision.error.starts_with("crash"));
    for decision in others {
        let record = records.entry(decision.id).or_default();
        record.failures += 1;
        record.cut_off |= decision.error.starts_with("error");
    }
    // A host's end is charged only to a suspect, and only these two things make one.
    let wary = logs.contains("hosts keep dying here");
    for decision in crashes {
        let record = records.entry(decision.id).or_default();
        if !(wary || record.cut_off) {
            return Err(format!("a crash was charged to no suspect: {decision:?}"));
        }
        record.failures += 1;
    }

    for call in calls {
        let failures = records.get(&*call.id).map_or(0, |record| record.failures);
        if !(1..=failures + 1).contains(&call.attempt) {
            return Err(format!("{failures} failures do not allow this attempt: {call:?}"));
        }
        match call.status {
            None | Some(200) => {}
            Some(POISON) => records.entry(&call.id).or_default().refusals += 1,
            Some(_) => records.entry(&call.id).or_default().failures += 1,
        }
    }

    let mut deaths = Deaths::default();
    for death in decisions.iter().filter(|decision| decision.died) {
        let record = records.entry(death.id).or_default();
        match death.class {
            "permanent" if record.refusals > 0 => {
                record.refusals -= 1;
                deaths.poisoned += 1;
            }
            "exhausted" if (MAX_ATTEMPTS..=record.failures).contains(&death.attempt) => {
                deaths.exhausted += 1;
            }
            _ => return Err(format!("it was no poison, and had attempts left: {death:?}")),
        }
    }
    Ok(deaths)
}

/// One message's calls as `attempt:status`, and the logged decisions as `attempt:error:class`.
#[test]
fn only_failures_explain_an_attempt_or_a_death() {
    let judge = |calls: &str, log: &str| {
        let call = |word: &str| {
            let (attempt, status) = word.split_once(':').unwrap();
            Call {
                host: String::new(),
                id: "m".into(),
                key: None,
                body: String::new(),
                attempt: attempt.parse().unwrap(),
                began: std::time::Instant::now(),
                ended: None,
                status: status.parse().ok(),
            }
        };
        let line = |word: &str| {
            let [attempt, error, class] = word.split(':').collect::<Vec<_>>()[..] else {
                return "hosts keep dying here\n".into();
            };
            let action = if class == "transient" { "retrying" } else { "dead-lettered" };
            format!(" {action} id=\"m\" attempt={attempt} error={error:?} class={class:?}\n")
        };
        let calls: Vec<_> = calls.split(' ').map(call).collect();
        let log: String = log.split_whitespace().map(line).collect();
        check(&calls, &log).map(|deaths| (deaths.poisoned, deaths.exhausted))
    };
    assert_eq!(judge("1:503 2:422 1:200", "2:http:permanent"), Ok((1, 0)));
    assert_eq!(judge("1:503 2:503 3:503 4:503 5:?", "5:error:exhausted"), Ok((0, 1)));
    assert_eq!(judge("1:? 2:200", "wary 1:crash:transient"), Ok((0, 0)));
    for (calls, log, fault) in [
        ("1:? 2:200", "", "do not allow"),
        ("1:503 3:200", "1:http:transient 2:http:transient", "do not allow"),
        ("1:422 2:200", "1:http:permanent", "do not allow"),
        ("1:? 2:200", "1:crash:transient", "no suspect"),
        ("1:503 1:200", "1:http:permanent", "no poison"),
        ("1:422 1:200", "1:http:permanent 1:http:permanent", "no poison"),
        ("1:422 1:200", "1:http:policy-error", "no poison"),
        ("1:503 2:503 1:200", "2:http:exhausted", "attempts left"),
        ("1:503 2:503 1:200", "5:http:exhausted", "attempts left"),
    ] {
        assert!(judge(calls, log).is_err_and(|found| found.contains(fault)), "{calls}, {log}");
    }
}
