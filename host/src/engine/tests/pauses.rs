use super::rig::{Rig, pause, retry};
use crate::model::Error;

#[test]
fn a_pause_probes_with_one_new_message_at_a_time_and_ramps_up() {
    let mut rig = Rig::with("a1 b1 c1 d1 e1 f1 g1", |s| s.concurrency = 3);
    for name in ["a1", "b1", "c1"] {
        rig.fail(name, pause(1_000));
    }
    rig.wait(999);
    assert_eq!(rig.running(), "");
    rig.wait(1);
    rig.fail("d1", pause(1_000));
    rig.wait(1_000);
    assert_eq!(rig.running(), "e1");
    rig.succeed("e1");
    assert_eq!(rig.calls.len(), 2);
}

#[test]
fn a_success_from_before_the_pause_brings_the_probe_forward_and_no_more() {
    let mut rig = Rig::with("a1 b1 c1 d1", |s| s.concurrency = 2);
    rig.fail("a1", pause(1_000));
    rig.succeed("b1");
    assert_eq!(rig.running(), "c1");
}

#[test]
fn an_outage_spends_no_attempts_and_ages_nothing() {
    let mut rig = Rig::new("a1");
    rig.wait(500);
    for _ in 0..360 {
        let seen = rig.fail_with("a1", Error::from("down"), pause(30_000), |failure| {
            (failure.attempt, failure.age, failure.since_first_failure)
        });
        assert_eq!(seen, (1, 500, 0));
        rig.wait(30_000);
    }
}

#[test]
fn a_poison_message_cannot_pose_as_an_outage() {
    let mut rig = Rig::new("a1");
    rig.fail("a1", pause(1_000));
    rig.publish("b1");
    rig.wait(1_000);
    rig.succeed("b1");
    assert_eq!(rig.fail("a1", pause(1_000)), 1);
    rig.publish("c1");
    rig.succeed("c1");
    rig.wait(1_000);
    assert_eq!(rig.fail("a1", pause(1_000)), 2);
}

#[test]
fn a_service_that_comes_and_goes_spends_no_attempt_of_a_message_that_it_never_saw() {
    let mut rig = Rig::new("a1");
    for other in ["b1", "c1", "d1"] {
        let refused = Error::unsent("refused".into());
        assert_eq!(rig.fail_with("a1", refused, pause(1_000), |failure| failure.attempt), 1);
        rig.publish(other);
        rig.wait(1_000);
        rig.succeed(other);
    }
}

#[test]
fn health_counts_distinct_messages_since_the_last_success() {
    let mut rig = Rig::new("a1 b1 c1");
    let fail = |rig: &mut Rig, name| rig.fail_with(name, Error::from("no"), retry(0), |f| f.health);
    assert_eq!(fail(&mut rig, "a1").failing_messages, 1);
    assert_eq!(fail(&mut rig, "a1").failing_messages, 1);
    assert_eq!(fail(&mut rig, "b1").failing_keys, 2);
    rig.succeed("c1");
    let health = fail(&mut rig, "a1");
    assert_eq!((health.failing_messages, health.failing_keys), (1, 1));
    assert_eq!((health.calls, health.failures), (5, 4));
}

#[test]
fn health_leaves_out_messages_that_were_refused_without_a_call() {
    let mut rig = Rig::new("a1 b1 c1");
    rig.fail_with("a1", Error::undecodable("junk".into()), retry(0), |_| ());
    rig.fail_with("b1", Error::oversized("huge".into()), retry(0), |_| ());
    for (name, count) in [("c1", 1), ("a1", 2)] {
        let it = rig.fail_with(name, Error::from("no"), retry(0), |failure| failure.health);
        assert_eq!([it.calls, it.failures, it.failing_messages, it.failing_keys], [count; 4]);
    }
}

#[test]
fn a_refusal_sees_itself_in_the_health_and_no_calls_of_long_ago() {
    let mut rig = Rig::new("a1 b1 c1");
    rig.succeed("a1 b1");
    rig.wait(60_000);
    let it = rig.fail_with("c1", Error::undecodable("junk".into()), retry(0), |it| it.health);
    assert_eq!([it.calls, it.failures, it.failing_messages, it.failing_keys], [1; 4]);
}
