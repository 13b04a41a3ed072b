use serde_json::{Value, json};

use super::Rule;
use crate::prelude::*;
use crate::settings;

fn with(settings: Value) -> Standard {
    settings::from_json(&settings.to_string()).unwrap()
}

fn failing(messages: u32) -> Health {
    Health { failing_messages: messages, ..Health::default() }
}

#[test]
fn transient_failures_are_retried_and_the_rest_dead_lettered() {
    let kinds = [Kind::Timeout, Kind::Error, Kind::Crash].map(Failure::of);
    let statuses = [401, 408, 409, 425, 429, 500, 502, 503, 504, 599].map(Failure::http);
    for failure in kinds.into_iter().chain(statuses).chain([4, 8, 10, 14].map(Failure::grpc)) {
        assert!(matches!(standard(&failure).action(), Action::Retry(_)), "{failure:?}");
        assert_eq!(standard(&failure.clone().with_health(failing(4))).class(), "transient");
        assert_eq!(standard(&failure.clone().with_health(failing(5))).class(), "outage");
        assert_eq!(standard(&failure.with_attempt(5)).class(), "exhausted");
    }
    let others = [Failure::of(Kind::Panic), Failure::http(503).marked_permanent()];
    let statuses = [301, 400, 403, 404, 422, 501].map(Failure::http);
    for failure in others.into_iter().chain(statuses).chain([3, 5, 12].map(Failure::grpc)) {
        let decision = standard(&failure.with_health(failing(99)));
        assert_eq!(decision.action(), &Action::DeadLetter { route: None, then: Park });
    }
}

#[test]
fn probes_thin_out_as_a_pause_goes_on() {
    // The probes made in an outage, and how long after its end the first success comes.
    let outage = |length| {
        let (mut paused_for, mut probes) = (secs(0), 0);
        while paused_for < length {
            let health = Health { paused_for, ..failing(1) };
            let decision = standard(&Failure::of(Kind::Connect).with_health(health));
            assert!(matches!(decision.action(), Action::Pause(_)));
            paused_for += decision.delay().unwrap();
            probes += 1;
        }
        (probes, paused_for - length)
    };
    assert!(outage(mins(2)).1 <= secs(12));
    let (probes, late) = outage(hours(3));
    assert!(probes < 400 && late <= secs(30), "{probes} probes, {late:?} late");
}

#[test]
fn only_a_message_that_has_just_begun_to_fail_gets_the_quick_first_probe() {
    let fresh = || Failure::of(Kind::Connect);
    assert!(standard(&fresh()).delay().unwrap() < secs(1));
    assert_eq!(standard(&fresh().with_since_first_failure(secs(3))).delay(), Some(secs(1)));
}

#[test]
fn a_pause_follows_retry_after_only_so_far() {
    let delay = |hint| standard(&Failure::http(429).with_health(failing(5)).with_retry_after(hint));
    assert_eq!(delay(mins(2)).delay(), Some(mins(2)));
    assert_eq!(delay(days(2)).delay(), Some(mins(5)));
}

#[test]
fn each_condition_matches_what_it_should() {
    let failure = Failure::http(503).with_type("db::Locked").with_message("Row 7 is LOCKED");
    let failure = failure.with_source("orders").with_header("tier", "3").with_header("x", "a-b-c");
    let cases = [
        (json!({}), true),
        (json!({"status": 503}), true),
        (json!({"status": [400, "5XX"]}), true),
        (json!({"status": "500-502"}), false),
        (json!({"status": "unavailable"}), false),
        (json!({"kind": ["timeout", "http"]}), true),
        (json!({"kind": "grpc"}), false),
        (json!({"type": "*::Locked"}), true),
        (json!({"type": "Locked"}), false),
        (json!({"message": "is locked"}), true),
        (json!({"message": "deadlock"}), false),
        (json!({"source": ["refunds", "orders"]}), true),
        (json!({"header": {"tier": 3, "x": "a*b*c"}}), true),
        (json!({"header": {"x": "a-b*b-c"}}), false),
        (json!({"header": {"absent": "*"}}), false),
        (json!({"status": 503, "source": "refunds"}), false),
    ];
    for (when, matches) in cases {
        let standard = with(json!({"rules": [{"when": when, "action": "discard"}]}));
        assert_eq!(standard.decide(&failure) == discard("rule"), matches, "{when}");
    }
}

#[test]
fn a_rule_inherits_what_it_leaves_out() {
    let standard = with(json!({
        "max_attempts": 3, "then": "continue", "route": "rest",
        "backoff": {"initial": "1s", "jitter": "none"},
        "rules": [
            {"class": "busy", "when": {"status": 429}, "action": "retry", "backoff": {"factor": 5}},
            {"when": {"status": 404}, "action": "retry", "delay": "9m", "max_attempts": 7},
            {"when": {"status": 403}, "action": "pause", "delay": "3m", "reason": "no access"},
            {"when": {"status": 402}, "action": "dead-letter", "route": "cards", "then": "park"},
        ],
    }));
    let decide = |status, attempt| standard.decide(&Failure::http(status).with_attempt(attempt));
    assert_eq!(decide(429, 2), retry("busy", secs(5)));
    let spent = Action::DeadLetter { route: Some("rest".into()), then: Continue };
    assert_eq!((decide(429, 3).class(), decide(429, 3).action()), ("busy", &spent));
    assert_eq!(decide(404, 6), retry("rule", mins(9)));
    assert_eq!(decide(403, 1), pause("rule", mins(3)).because("no access"));
    assert_eq!(decide(402, 1), dead_letter("rule").to("cards"));
    assert_eq!(decide(400, 1).action(), &spent);
}

#[test]
fn the_index_finds_the_rule_that_a_scan_finds() {
    let mut random = fastrand::Rng::with_seed(2);
    let words = ["a", "b", "c", " ", "ab", "aab", "abab", "baa", "aabaaab", "cabaabc"];
    for _ in 0..200 {
        let rules = (0..random.usize(..30)).map(|_| {
            let mut text = || random.choice([json!("a"), json!("a*"), json!(["b", "c"])]).unwrap();
            let mut when = json!({"type": text(), "source": text(), "header": {"h": text()}});
            when["status"] = random.choice([json!(400), json!("5xx"), json!([503, 14])]).unwrap();
            when["message"] = json!(random.choice(words));
            when.as_object_mut().unwrap().retain(|_, _| random.bool());
            json!({"when": when, "action": "discard"})
        });
        let Standard { rules, index, .. } = with(json!({"rules": rules.collect::<Vec<_>>()}));
        for _ in 0..50 {
            let failure = Failure::http(random.choice([400, 404, 500, 503]).unwrap());
            let [a, b, c, d] = [(); 4].map(|()| random.choice(words).unwrap());
            let failure = failure.with_type(a).with_source(b).with_message(c).with_header("h", d);
            let scanned = rules.iter().find(|Rule { when, .. }| {
                let mut phrases = when.message.0.iter();
                when.holds_but_for_message(&failure) && phrases.all(|phrase| c.contains(&phrase.0))
            });
            let indexed = index.first_match(&rules, &failure);
            assert_eq!(indexed.map(std::ptr::from_ref), scanned.map(std::ptr::from_ref));
        }
    }
}

#[test]
fn words_may_have_any_letter_case() {
    let rule = json!({"when": {"kind": "Timeout"}, "action": "Dead-Letter", "then": "HALT"});
    let policy = with(json!({"backoff": {"jitter": "None"}, "rules": [rule]}));
    assert_eq!(policy.decide(&Failure::of(Kind::Timeout)), dead_letter("rule").then(Halt));
    assert_eq!(policy.decide(&Failure::http(503)), retry("transient", secs(2)));
}

#[test]
fn mistakes_are_refused_with_their_path() {
    let rule = |rule: Value| json!({"rules": [{"action": "discard"}, rule]});
    let when = |when: Value| rule(json!({"action": "retry", "when": when}));
    let mistakes = [
        (json!({"max_attempts": 0}), "max_attempts: out of range: expected a whole number from 1"),
        (json!({"then": "stop"}), "then: expected one of: park, continue, supersede, halt"),
        (json!({"backoff": {"factor": 0.5}}), "backoff: `factor` is at least 1"),
        (json!({"backoff": {"initial": "9s", "max": "1s"}}), "backoff: `initial` is above `max`"),
        (json!({"backoff": {"max": "31d"}}), "backoff.max: a delay is at most 30 days"),
        (json!({"pause": {"max": "2d"}}), "pause: a pause's delay is at most 1 day"),
        (rule(json!({})), "rules.1: missing field `action`"),
        (rule(json!({"action": "discard", "then": "park"})), "rules.1: `then` and `route` go only"),
        (rule(json!({"action": "pause", "delay": "2d"})), "rules.1: a pause's delay is at most"),
        (rule(json!({"action": "retry", "class": ""})), "rules.1.class: a class is 1 to 64 bytes"),
        (when(json!({"status": [500, "5x"]})), "rules.1.when.status.1: expected a status"),
        (when(json!({"status": 50})), "rules.1.when.status: expected a status"),
        (when(json!({"status": []})), "rules.1.when.status: an empty list matches nothing"),
        (when(json!({"message": ["a", ""]})), "rules.1.when.message.1: an empty phrase would"),
        (when(json!({"kind": "slow"})), "rules.1.when.kind: expected one of: http, grpc"),
        (when(json!({"code": 1})), "rules.1.when.code: unknown field `code`"),
    ];
    for (settings, expected) in mistakes {
        let error = settings::from_json::<Standard>(&settings.to_string()).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
