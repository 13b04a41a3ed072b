use super::*;
use crate::observe::samples::{config, dead_letter, stats};
use crate::policy::Fault;

/// Fails unless each line, with `retake_` and the consumer's label taken out, is exposed.
fn assert_exposes(metrics: &Metrics, lines: &[&str]) {
    let text = metrics.expose().replace("{consumer=\"billing\"}", "");
    let text = text.replace("consumer=\"billing\",", "").replace("\nretake_", "\n");
    for line in lines {
        assert!(text.lines().any(|other| other == *line), "no {line} in\n{text}");
    }
}

#[test]
fn ledgers_are_summed_by_source_and_a_source_without_partitions_reads_zero() {
    let metrics = Metrics::new(&config(""));
    let mut stats = stats(90_000, 10);
    (stats.partitions[1].stored, stats.partitions[1].waiting) = (50, 5);
    stats.partitions[1].halted = true;
    metrics.record(Event::Tick(&stats));
    assert_exposes(
        &metrics,
        &[
            r#"ledger_entries{source="orders",state="dead"} 20.0"#,
            r#"ledger_entries{source="orders",state="parked"} 55.0"#,
            r#"ledger_entries{source="orders",state="waiting"} 5.0"#,
            r#"parked_keys{source="orders"} 20.0"#,
            r#"parked_keys{source="idle"} 0.0"#,
            r#"oldest_dead_letter_age_seconds{source="orders"} 90.0"#,
            r#"ledger_fullness_ratio{source="orders"} 0.5"#,
            r#"partitions{source="orders",state="halted"} 1.0"#,
            r#"partitions{source="orders",state="active"} 1.0"#,
        ],
    );

    stats.partitions.clear();
    metrics.record(Event::Tick(&stats));
    assert_exposes(&metrics, &[r#"parked_keys{source="orders"} 0.0"#]);
}

#[test]
fn classes_are_bounded_and_no_message_text_is_a_label() {
    let metrics = Metrics::new(&config(""));
    for class in 0..1_000 {
        dead_letter(0, &format!("c{class}"), 400, |event| metrics.record(event));
    }
    let text = metrics.expose();
    assert_eq!(text.matches("\nretake_decisions_total").count(), limits::CLASSES + 1);
    assert!(!text.contains("private"));
    assert_exposes(
        &metrics,
        &[
            r#"decisions_total{source="orders",class="other",action="dead-letter"} 744"#,
            r#"dead_letters_total{source="orders"} 1000"#,
        ],
    );
}

#[test]
fn the_policy_in_force_follows_reloads_and_rollbacks() {
    let metrics = Metrics::new(&config(""));
    let tell = |event| metrics.record(Event::Policy(event));
    metrics.record(Event::Started { name: "billing", policy: "old@1" });
    tell(PolicyEvent::ShadowChanged { shadow: Some("next@3") });
    tell(PolicyEvent::Reloaded { policy: "new@2", replaced: "old@1" });
    assert_exposes(&metrics, &[r#"policy_info{role="live",policy="new",digest="2"} 1.0"#]);

    dead_letter(0, "any", 400, |event| {
        let Event::Decided { failure, verdict } = event else { unreachable!() };
        for event in [
            PolicyEvent::Faulted { policy: "new@2", failure, fault: &Fault::Fuel },
            PolicyEvent::ShadowDisagreed { failure, verdict, shadow: verdict },
        ] {
            metrics.record(Event::Policy(event));
        }
    });
    tell(PolicyEvent::RolledBack { policy: "old@1", replaced: "new@2" });
    assert!(!metrics.expose().contains("\"new\""));
    assert_exposes(
        &metrics,
        &[
            r#"policy_info{role="live",policy="old",digest="1"} 1.0"#,
            r#"policy_info{role="shadow",policy="next",digest="3"} 1.0"#,
            r#"policy_traps_total{cause="fuel"} 1"#,
            r#"policy_reloads_total{outcome="applied"} 1"#,
            r#"policy_reloads_total{outcome="refused"} 0"#,
            r#"policy_reloads_total{outcome="rolled-back"} 1"#,
            "shadow_disagreements_total 1",
        ],
    );
}

#[test]
fn a_call_counts_in_the_first_bucket_that_holds_it() {
    let (metrics, mut latency) = (Metrics::new(&config("")), Latency::default());
    for micros in [100, 101, 1_000, 99_000_000] {
        latency.add(Duration::from_micros(micros));
    }
    metrics.record(Event::Timed(&latency));
    assert_exposes(
        &metrics,
        &[
            r#"call_duration_seconds_bucket{le="0.0001"} 1"#,
            r#"call_duration_seconds_bucket{le="0.001"} 3"#,
            r#"call_duration_seconds_bucket{le="60"} 3"#,
            r#"call_duration_seconds_bucket{le="+Inf"} 4"#,
            "call_duration_seconds_sum 99.001201",
        ],
    );
}

#[test]
fn a_host_is_ready_from_its_first_restore_and_alive_until_its_engine_is_stuck() {
    let metrics = Metrics::new(&config(""));
    let health = |after| {
        let now = Instant::now() + after;
        (metrics.liveness(now).is_ok(), metrics.readiness(now).is_ok())
    };
    let (restored, mut restoring) = (stats(0, 0), stats(0, 0));
    restoring.partitions[0].restored = false;
    assert_eq!(health(2 * STUCK), (true, false));
    for (event, ready) in [
        (Event::Tick(&restoring), false),
        (Event::Tick(&restored), true),
        (Event::Tick(&restoring), true),
        (Event::Stopping, false),
        (Event::Tick(&restored), false),
    ] {
        metrics.record(event);
        assert_eq!(health(Duration::ZERO), (true, ready));
        assert_eq!(health(2 * STUCK), (false, false));
    }
}
