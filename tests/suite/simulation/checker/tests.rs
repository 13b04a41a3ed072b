//! The checker rejects bad histories, each for the right reason.

use retake::internals::ledger::Lease;
use retake::internals::model::{Action, Then};

use super::facts::{Change, Death, Deed, Fact, News, Poll, Progress, Row, Ruling, Sight, Wish};
use super::{Checker, Rule};
use crate::simulation::plan::{Kind, Plan};

const FIRST: Lease = Lease(1);
const SECOND: Lease = Lease(2);
const NOW: u64 = 1_000;

/// Messages 0 and 1 share a key, and 2 has another.
fn opening() -> Vec<Fact> {
    let published = [0, 0, 1].map(|key| Fact::Published { partition: 0, line: Some(key) });
    [published.into(), take_over(FIRST)].concat()
}

fn take_over(lease: Lease) -> Vec<Fact> {
    let mut facts = vec![Fact::Granted { lease, host: lease.0 as usize, partition: 0 }];
    facts.extend([News::Assigned, News::Restored].map(|news| Fact::Told { lease, news }));
    facts.extend((0..3).map(|offset| {
        let (sight, position) = (sight(lease, offset), offset as usize);
        Fact::Delivered { lease, sight, position, offset, redelivered: false }
    }));
    facts
}

fn sight(lease: Lease, message: u64) -> Sight {
    Sight { delivery: lease.0 * 10 + message, envelope: message, body: message }
}

fn attempt(message: u64, attempt: u32) -> Fact {
    Fact::Called { lease: FIRST, sight: sight(FIRST, message), attempt, crashed: false }
}

fn call(message: u64) -> Fact {
    attempt(message, 1)
}

fn handled(lease: Lease, message: u64) -> Vec<Fact> {
    let sight = sight(lease, message);
    let called = Fact::Called { lease, sight, attempt: 1, crashed: false };
    vec![called, Fact::Succeeded { lease, delivery: sight.delivery }]
}

fn fail(message: u64, attempt: u32, action: Action, overruled: bool) -> Fact {
    let ruling = Some(Ruling { attempt, redrives: 0, action, overruled });
    Fact::Failed { lease: FIRST, delivery: sight(FIRST, message).delivery, ruling }
}

/// Message 0 is called, and fails.
fn failed(action: Action) -> Vec<Fact> {
    vec![call(0), fail(0, 1, action, false)]
}

fn died(then: Then) -> Vec<Fact> {
    failed(Action::DeadLetter { route: None, then })
}

fn checkpoint(changes: Vec<Change>, cut: u64, last: bool) -> Fact {
    Fact::Checkpointed { lease: FIRST, changes, cut: Some(cut), last }
}

fn polled(poll: Poll) -> Fact {
    Fact::Polled { host: 1, poll }
}

/// The history is sound up to its last fact, which breaks `rule`.
#[track_caller]
fn rejects(rule: Rule, history: Vec<Fact>, last: Fact) {
    let mut checker = Checker::new(Plan { announces: false, ..Plan::of(Kind::Log) }.terms());
    for fact in opening().into_iter().chain(history) {
        checker.check(NOW, fact).unwrap();
    }
    assert_eq!(checker.check(NOW, last).unwrap_err().rule, rule);
}

#[test]
fn a_lost_message() {
    rejects(Rule::NothingLost, vec![], checkpoint(vec![], 1, false));
    rejects(Rule::NothingLost, vec![], Fact::Landed { partition: 0, changes: vec![], unread: 1 });
}

#[test]
fn a_key_that_skips_overlaps_or_ends_stale() {
    rejects(Rule::KeyOrder, vec![], call(1));
    rejects(Rule::KeyOrder, vec![call(0)], call(0));
    let mut history = [handled(FIRST, 0), handled(FIRST, 1), handled(FIRST, 2)].concat();
    history.push(Fact::Deposed { lease: FIRST });
    history.extend([take_over(SECOND), handled(SECOND, 0)].concat());
    rejects(Rule::KeyOrder, history, Fact::End);
}

#[test]
fn a_duplicate_without_a_crash() {
    let revoking = Fact::Told { lease: FIRST, news: News::Revoking };
    let history = [handled(FIRST, 2), vec![revoking]].concat();
    rejects(Rule::NoDuplicates, history, checkpoint(vec![], 0, true));
}

#[test]
fn a_then_that_is_not_kept() {
    rejects(Rule::KeyOrder, died(Then::Park), call(1));
    rejects(Rule::Then, died(Then::Halt), call(2));
    rejects(Rule::Then, died(Then::Continue), attempt(0, 2));
}

#[test]
fn attempts_that_are_early_miscounted_or_unsaved() {
    let retry = |delay| failed(Action::Retry { delay });
    rejects(Rule::BoundedRetries, retry(5), attempt(0, 2));
    rejects(Rule::BoundedRetries, retry(0), attempt(0, 1));
    rejects(Rule::BoundedRetries, retry(0), checkpoint(vec![], 0, false));
}

#[test]
fn a_pause_that_is_charged_ignored_or_abused() {
    let pause = |delay| Action::Pause { delay };
    rejects(Rule::BoundedRetries, vec![call(0)], fail(0, 1, pause(5), true));
    rejects(Rule::Pause, failed(pause(5)), call(2));
    rejects(Rule::Pause, failed(pause(0)), call(0));
    let history = [failed(pause(0)), handled(FIRST, 2), vec![call(0)]].concat();
    rejects(Rule::Pause, history, fail(0, 1, pause(0), false));
}

#[test]
fn a_dead_letter_that_is_altered_or_copied_too_soon() {
    let death = Some(Death { then: Then::Park, route: None, copied: false });
    let progress = Progress { attempts: 1, failed_at: Some(NOW), death, ..Progress::default() };
    let row = Row { version: 1, sight: sight(FIRST, 0), progress };
    let altered = Row { sight: Sight { body: 9, ..row.sight }, ..row.clone() };
    let altered = checkpoint(vec![Change::Entry(0, Some(altered))], 1, false);
    rejects(Rule::Faithful, died(Then::Park), altered);
    let copying = Fact::Copying { lease: FIRST, route: None, rows: vec![row] };
    rejects(Rule::Ledger, died(Then::Park), copying);
}

#[test]
fn a_stale_command_that_takes_effect() {
    let wish = Some(Wish::Discard { targets: vec![(sight(FIRST, 0).delivery, 3)] });
    let history = [died(Then::Park), vec![Fact::Commanded { lease: FIRST, id: 1, wish }]].concat();
    let obeyed = Fact::Obeyed { host: 1, deeds: vec![(FIRST, Deed::Discarded(1))] };
    rejects(Rule::Commands, history, obeyed);
}

#[test]
fn a_call_after_a_freeze() {
    rejects(Rule::Ownership, vec![Fact::Thawed { host: 1 }], call(0));
}

#[test]
fn an_engine_that_idles_spins_or_oversleeps() {
    let prompted = || polled(Poll { prompted: true, ..Poll::default() });
    rejects(Rule::Isolation, died(Then::Park), prompted());
    rejects(Rule::Isolation, died(Then::Park), Fact::Silence);
    let busy = || vec![call(0), call(2), prompted()];
    rejects(Rule::Liveness, busy(), polled(Poll { wake: Some(NOW), ..Poll::default() }));
    rejects(Rule::Liveness, busy(), polled(Poll { acted: true, ..Poll::default() }));
}
