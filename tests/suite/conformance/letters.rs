//! Dead letters and their routes.

use crate::support::{Kind, Msg, Reply, Rig, wait_until};

on_brokers!(
    a_dead_letter_is_the_original_with_the_failure_beside_it,
    attempts_are_spent_before_the_named_or_the_default_route,
    a_handoff_closes_once_its_route_has_it,
    a_broken_route_loses_nothing_and_reruns_nothing,
    our_headers_do_not_pile_up_over_many_redrives,
    a_ledger_that_never_rests_can_be_listed,
);

fn a_dead_letter_is_the_original_with_the_failure_beside_it(kind: Kind) {
    let rig = Rig::new(kind);
    let binary =
        Msg::new("A", [0, 159, 146, 150, b'\n']).with_header("a", "").with_header("b", "é\n");
    let sent = [binary, Msg::new("B", ""), Msg { key: None, ..Msg::new("", "{\"a\": 1.50}") }];
    rig.service.answer(|_| Reply::text(422, "no such currency: €"));
    rig.site.produce(&sent);
    rig.drain();

    let letters = rig.dead_letters();
    assert_eq!(letters.len(), sent.len());
    for original in &sent {
        let letter = letters.iter().find(|letter| letter.original() == *original);
        let letter = letter.unwrap_or_else(|| panic!("{original:?} is not in {letters:?}"));
        let header = |name| letter.header(&format!("retake-{name}"));
        assert_eq!(header("id"), rig.service.calls(&original.text())[0].id);
        assert_eq!(header("source"), rig.site.sources()[0]);
        assert_eq!(header("consumer"), rig.name);
        let failure = ["attempts", "error-kind", "error-status", "error-message", "class"];
        assert_eq!(failure.map(header), ["1", "http", "422", "no such currency: €", "permanent"]);
        assert!(header("policy").starts_with("standard@"));
        for name in ["partition", "offset", "instance", "first-failed-at", "failed-at", "reason"] {
            assert_ne!(header(name), "", "{name}");
        }
    }
}

fn attempts_are_spent_before_the_named_or_the_default_route(kind: Kind) {
    let rig = Rig::new(kind);
    let review = rig.add_route("review");
    rig.configure(
        "[policy.settings]
        max_attempts = 3
        rules = [{ when.status = 502, action = 'retry', route = 'review' }]",
    );
    rig.service.answer(|call| if call.body == "A1" { 502 } else { 500 });
    rig.produce("A1 B1");
    rig.drain();
    for (body, letters) in [("A1", rig.site.read(&review)), ("B1", rig.dead_letters())] {
        assert_eq!(rig.service.attempts(body), [1, 2, 3]);
        assert_eq!(letters.iter().map(Msg::text).collect::<Vec<_>>(), [body]);
    }
}

fn a_handoff_closes_once_its_route_has_it(kind: Kind) {
    let rig = Rig::new(kind);
    let fraud = rig.add_route("fraud");
    rig.configure(
        "routes.fraud.handoff = true\n[policy.settings]\nroute = 'fraud'\nthen = 'continue'",
    );
    rig.service.fail("A1", 400);
    rig.produce("A1 A2");
    rig.drain();
    assert_eq!(rig.held(), "");
    assert_eq!(rig.site.read(&fraud).iter().map(Msg::text).collect::<Vec<_>>(), ["A1"]);
}

fn a_broken_route_loses_nothing_and_reruns_nothing(kind: Kind) {
    let rig = Rig::new(kind);
    rig.site.break_route(&rig.dlq());
    rig.service.fail("A1", 400);
    rig.produce("A1 A2 B1");
    let mut host = rig.start();
    host.wait_for_logs("did not reach its route", 2);
    rig.settle("A1:dead A2:parked");
    host.stop();

    let mut host = rig.start();
    host.wait_for_log("did not reach its route");
    rig.produce("B2");
    rig.service.wait_for("B", "B1 B2");
    rig.site.mend_route(&rig.dlq());
    rig.wait_for_dead_letters("A1");
    host.stop();
    assert_eq!(rig.service.story("A"), "A1!");
    assert_eq!(rig.held(), "A1:dead A2:parked");
}

/// Five rounds of twenty attempts, on a message that had been a dead letter elsewhere.
fn our_headers_do_not_pile_up_over_many_redrives(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure(
        "[policy.settings]\nmax_attempts = 20\nbackoff = { initial = '1ms', max = '1ms' }",
    );
    rig.service.answer(|_| Reply::text(500, "é".repeat(5_000)));
    rig.site.produce(&[Msg::new("A", "A1").with_header("retake-attempts", "7")]);
    let (host, mut sizes) = (rig.start(), Vec::new());
    for round in 0..5 {
        if round > 0 {
            rig.retake("dlq redrive --all --yes").ok();
        }
        let copied = |entry: &retake::internals::ledger::Entry| {
            entry.redrives() == round && entry.death().is_some_and(|death| death.copied)
        };
        wait_until(|| rig.ledger().is_ok_and(|entries| entries.iter().any(copied)));
        sizes.push(rig.ledger().unwrap()[0].encode().len());
    }
    host.stop();
    assert_eq!(rig.service.calls("A1").len(), 100);
    assert!(sizes[4] <= sizes[1] + 100 && sizes[4] < 64 << 10, "{sizes:?}");
    let letter = rig.dead_letters().pop().unwrap();
    letter.headers.iter().for_each(|(name, _)| assert!(letter.header(name).len() <= 8 << 10));
    assert_eq!(letter.header("retake-attempts"), "20");
}

fn a_ledger_that_never_rests_can_be_listed(kind: Kind) {
    let rig = Rig::new(kind);
    rig.configure("[policy.settings]\nmax_attempts = 1000000\nbackoff.max = '20ms'");
    rig.service.answer(|call| if call.body == "A1" { 400 } else { 500 });
    rig.produce("A1 B1");
    let host = rig.start();
    rig.wait_for_dead_letters("A1");
    assert_eq!(rig.retake("dlq list --json").ok().lines().count(), 1);
    host.stop();
}
