//! The four actions, and the four things that a dead letter's successors can do.

use std::time::Duration;

use retake::internals::ledger::{Entry, State};
use retake::{Consumer, Error, Message};

use crate::support::{Kind, Reply, Rig, block_on, wait_until};

on_brokers!(
    a_retry_holds_back_only_its_own_key,
    a_retry_waits_for_its_delay,
    no_delay_a_long_one_and_an_absurd_one_are_all_survived,
    a_pause_spends_no_attempts_and_ends_by_itself,
    a_discard_finishes_the_message,
    park_holds_the_key_until_a_redrive_succeeds,
    discarding_a_dead_letter_releases_its_key,
    continue_goes_on_and_its_redrive_needs_force,
    supersede_closes_the_letter_on_a_newer_success,
    halt_holds_the_whole_partition,
    a_message_without_a_key_parks_nothing,
    a_panic_or_a_hang_is_a_failure_like_any_other,
    the_last_attempt_may_time_out,
);

fn a_retry_holds_back_only_its_own_key(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.max_attempts = 100000");
    rig.service.fail("A1", 503);
    rig.produce("A1 A2 B1 B2");
    let host = rig.start();
    rig.service.wait_for("B", "B1 B2");
    rig.settle("A1:waiting A2:parked");
    rig.service.heal();
    rig.settle("");
    host.stop();
    let calls = rig.service.calls("A1");
    assert_eq!(rig.service.story("A"), "A1! ".repeat(calls.len() - 1) + "A1 A2");
    assert!(calls.iter().zip(1..).all(|(call, n)| call.attempt == n && call.id == calls[0].id));
}

fn a_retry_waits_for_its_delay(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.backoff = { initial = '300ms', max = '1s' }");
    rig.service.answer(|call| if call.attempt < 3 { 500 } else { 200 });
    rig.produce("A1");
    rig.drain();
    let [first, second, third] = &rig.service.calls("A1")[..] else { panic!("not three calls") };
    // The host counts whole milliseconds.
    assert!(second.began - first.began >= Duration::from_millis(299));
    assert!(third.began - second.began >= Duration::from_millis(599));
}

/// The longest delay is 30 days.
fn no_delay_a_long_one_and_an_absurd_one_are_all_survived(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure(
        "[policy.settings]
        max_attempts = 3
        rules = [{ when.type = 'A', action = 'retry', delay = '0s' },
                 { when.type = 'B', action = 'retry', delay = '40m' }]",
    );
    rig.produce("A1 B1 C1");
    let (calls, mut called) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |message: Message| {
        let key = String::from_utf8_lossy(message.key().unwrap()).into_owned();
        let hint = if key == "C" { Duration::MAX } else { Duration::ZERO };
        calls.send(()).unwrap();
        std::future::ready(Err(Error::from("busy").with_type(key).with_retry_after(hint)))
    };
    let five_calls = async move {
        for _ in 0..5 {
            called.recv().await;
        }
    };
    let summary = block_on(Consumer::new(rig.config()).stop_on(five_calls).run(handler)).unwrap();
    assert_eq!(summary.failed, 5);
    let state = |entry: &Entry| match entry.state {
        State::Waiting { due } => Some((due - entry.last_failure().unwrap().at) / 60_000),
        _ => None,
    };
    let minutes: Vec<_> = rig.ledger().unwrap().iter().map(state).collect();
    assert_eq!(minutes, [None, Some(40), Some(30 * 24 * 60)], "{}", rig.held());
}

fn a_pause_spends_no_attempts_and_ends_by_itself(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure(
        "[policy.settings]
        max_attempts = 2
        rules = [{ when.status = 503, action = 'pause', delay = '50ms' }]",
    );
    rig.service.answer(|_| 503);
    rig.produce("A1 A2 B1");
    let mut host = rig.start();
    wait_until(|| rig.service.inspect(<[_]>::len) >= 10);
    rig.service.heal();
    host.wait_for_log("resumed");
    rig.settle("");
    host.stop();
    assert!(rig.service.story("A").ends_with("A1 A2") && rig.service.story("B").ends_with("B1"));
    assert!(rig.service.inspect(|calls| calls.iter().all(|call| call.attempt == 1)));
    assert_eq!(rig.dead_letters(), []);
}

fn a_discard_finishes_the_message(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.rules = [{ when.status = 410, action = 'discard' }]");
    rig.service.fail("A1", 410);
    rig.produce("A1 A2");
    assert!(rig.retake("run --drain").stderr.contains("discarded"));
    rig.settle("");
    assert_eq!(rig.service.story("A"), "A1! A2");
    assert_eq!(rig.dead_letters(), []);
}

fn park_holds_the_key_until_a_redrive_succeeds(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.fail("A1", 400);
    rig.produce("A1 A2 B1");
    let host = rig.start();
    rig.wait_for_dead_letters("A1");
    rig.produce("A3 B2");
    rig.service.wait_for("B", "B1 B2");
    rig.settle("A1:dead A2:parked A3:parked");

    rig.retake("dlq redrive --all --yes").ok();
    rig.service.wait_for("A", "A1! A1!");
    rig.settle("A1:dead A2:parked A3:parked");
    wait_until(|| rig.ledger().is_ok_and(|all| all[0].redrives() == 1 && all[0].death().is_some()));

    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.settle("");
    host.stop();
    assert_eq!(rig.service.story("A"), "A1! A1! A1 A2 A3");
}

fn discarding_a_dead_letter_releases_its_key(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.fail("A1 B1", 400);
    rig.produce("A1 A2 B1 B2");
    rig.drain();
    rig.retake(&format!("dlq discard {} --yes", rig.service.calls("A1")[0].id)).ok();
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1! A2");
    assert_eq!(rig.held(), "B1:dead B2:parked");
}

fn continue_goes_on_and_its_redrive_needs_force(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.then = 'continue'");
    rig.service.fail("A1", 400);
    rig.produce("A1 A2");
    rig.drain();
    assert_eq!(rig.held(), "A1:dead");

    rig.service.heal();
    let refusal = rig.retake("dlq redrive --all --yes");
    assert!(refusal.code != Some(0) && refusal.stderr.contains("--force"), "{refusal:?}");
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1! A2");
    rig.retake("dlq redrive --all --yes --force").ok();
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1! A2 A1");
    assert_eq!(rig.held(), "");
}

fn supersede_closes_the_letter_on_a_newer_success(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.then = 'supersede'");
    rig.service.fail("A1 B1", 400);
    rig.produce("A1 B1");
    rig.drain();
    assert_eq!(rig.held(), "A1:dead B1:dead");
    rig.produce("A2");
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1! A2");
    assert_eq!(rig.held(), "B1:dead");
}

fn halt_holds_the_whole_partition(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("policy.settings.then = 'halt'");
    rig.service.fail("A1", 400);
    rig.produce("A1");
    rig.drain();
    rig.produce("B1 A2");
    rig.drain();
    assert_eq!(rig.service.inspect(<[_]>::len), 1);

    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    rig.settle("");
    assert_eq!(rig.service.story("A"), "A1! A1 A2");
    assert!(rig.service.calls("B1")[0].began >= rig.service.calls("A1")[1].ended.unwrap());
}

fn a_message_without_a_key_parks_nothing(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.fail("1", 400);
    rig.produce("1");
    rig.drain();
    rig.produce("2");
    rig.drain();
    assert_eq!(rig.service.story(""), "1! 2");
    assert_eq!(rig.held(), "1:dead");
}

fn a_panic_or_a_hang_is_a_failure_like_any_other(kind: Kind) {
    async fn handle(message: Message) -> Result<(), Error> {
        match message.body() {
            b"A1" => panic!("no such account"),
            b"B1" => std::future::pending().await,
            _ => Ok(()),
        }
    }
    let rig = Rig::new(kind);
    rig.configure(
        "handler = { timeout = '500ms', concurrency = 1 }\npolicy.settings.max_attempts = 2",
    );
    rig.produce("A1 B1 C1 A2 B2 C2");
    let summary = rig.drain_with(handle);
    assert_eq!((summary.succeeded, summary.failed, summary.dead_lettered), (2, 3, 2));
    assert_eq!(rig.held(), "A1:dead B1:dead A2:parked B2:parked");
    let [panicked, hung] = &rig.dead_letters()[..] else { panic!("not two dead letters") };
    assert_eq!(panicked.header("retake-error-kind"), "panic");
    assert!(panicked.header("retake-error-message").contains("no such account"));
    assert_eq!(hung.header("retake-error-kind"), "timeout");
}

/// The dead letter's write must not share the call's deadline.
fn the_last_attempt_may_time_out(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("handler.timeout = '50ms'\npolicy.settings.max_attempts = 2");
    rig.service.answer(|_| Reply::held(200));
    rig.produce("A1");
    rig.drain();
    let [letter] = &rig.dead_letters()[..] else { panic!("not one dead letter") };
    assert_eq!(letter.header("retake-error-kind"), "timeout");
    assert_eq!(letter.header("retake-attempts"), "2");
}
