use super::rig::{Rig, dead, pause, retry};
use crate::broker::Event;
use crate::ledger::{Order, Owner, Status};
use crate::model::{Error, Then};

fn owner(policy: &str) -> Owner {
    Owner { host: "a:1".into(), policy: policy.into() }
}

#[test]
fn an_operators_pause_outlasts_its_owner() {
    let mut rig = Rig::new("a1 a2 b1");
    rig.order(Order::Pause);
    rig.succeed("a1");
    rig.fail("b1", retry(10));
    rig.wait(5_000);
    assert_eq!(rig.running(), "");

    rig.crash();
    rig.wait(5_000);
    assert_eq!((&*rig.running(), rig.engine.is_drained()), ("", true));
    rig.order(Order::Resume);
    rig.wait(1_000);
    rig.crash();
    rig.succeed("a2 b1");
}

#[test]
fn an_operators_pause_ages_nothing() {
    let mut rig = Rig::new("a1");
    rig.wait(500);
    rig.fail("a1", retry(1_000));
    rig.order(Order::Pause);
    rig.wait(3_600_000);
    rig.crash();
    rig.order(Order::Resume);
    let seen = rig.fail_with("a1", Error::from("no"), retry(1), |f| (f.age, f.since_first_failure));
    assert_eq!(seen, (500, 0));
}

#[test]
fn the_status_follows_the_policy_an_outage_and_a_handover() {
    let mut rig = Rig::new("a1");
    let mut after = |change: &dyn Fn(&mut Rig)| {
        change(&mut rig);
        rig.poll();
        rig.wait(200);
        (rig.status(), rig.now)
    };
    assert_eq!(after(&|rig| rig.engine.introduce(owner("old"))).0.owner, Some(owner("old")));
    let (status, _) = after(&|rig| rig.engine.introduce(owner("new")));
    assert_eq!(status.owner, Some(owner("new")));
    assert_eq!(after(&|_| {}).0, status, "nothing has changed, so nothing is written");

    let (status, now) = after(&|rig| rig.wait(4 * Status::EVERY));
    assert!(status.live_owner(now).is_some() && status.live_owner(now * 2).is_none());
    assert!(after(&|rig| _ = rig.fail("a1", pause(1_000))).0.outage_at.is_some());
    assert_eq!(after(&|rig| rig.tell(|lease| Event::Revoking { lease })).0.owner, None);
}

#[test]
fn retry_now_ends_the_named_waits_or_all() {
    let mut rig = Rig::new("a1 b1 c1");
    rig.fail("a1", retry(60_000));
    rig.fail("b1", retry(60_000));
    rig.wait(1_000);
    rig.order(Order::RetryNow { seqs: Some(vec![1]) });
    assert_eq!(rig.running(), "c1 b1");
    rig.succeed("b1");
    rig.fail("c1", pause(60_000));
    rig.order(Order::RetryNow { seqs: None });
    rig.succeed("c1 a1");
}

#[test]
fn a_purge_handles_nothing_not_even_what_was_parked_since_it_was_planned() {
    let mut rig = Rig::new("a1 a2 b1 b2");
    rig.fail("a1", dead(Then::Park));
    rig.fail("b1", dead(Then::Park));
    rig.publish("a3");
    rig.wait(1_000);
    rig.order(Order::Purge { seqs: vec![0, 1] });
    rig.wait(1_000);
    rig.crash();
    assert_eq!((&*rig.running(), &*rig.ledger()), ("", "b1:dead b2:parked"));
    rig.publish("a4");
    rig.succeed("a4");
}

#[test]
fn a_purge_waits_for_a_running_call_and_allows_it_no_retry() {
    let mut rig = Rig::new("a1 a2");
    rig.fail("a1", retry(1_000));
    rig.wait(1_000);
    rig.order(Order::Purge { seqs: vec![0, 1] });
    rig.wait(1_000);
    assert_eq!((&*rig.running(), &*rig.ledger()), ("a1", "a1:waiting"));
    rig.fail("a1", retry(0));
    rig.wait(1_000);
    assert_eq!((&*rig.running(), &*rig.ledger()), ("", ""));
}

#[test]
fn an_ejection_too_large_for_one_checkpoint_releases_nothing_on_the_way() {
    let mut rig = Rig::with("a1 a2 a3 a4 a5 a6 b1", |settings| settings.unsaved_limit = 128);
    rig.fail("a1", dead(Then::Park));
    rig.wait(1_000);
    rig.fail("b1", dead(Then::Park));
    rig.wait(1_000);
    rig.order(Order::Eject { through: 5 });
    rig.wait(1_000);
    assert_eq!((&*rig.running(), &*rig.ledger()), ("", "b1:dead"));
}
