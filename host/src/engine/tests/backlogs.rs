use super::rig::Rig;

#[test]
fn many_backlogs_shut_the_intake_for_no_longer_than_one() {
    let mut rig = Rig::with("a1", |settings| settings.concurrency = 1);
    rig.add_backlog(0);
    rig.wait(1_999);
    assert!(!rig.engine.wants_intake());
    rig.wait(1);
    for index in 1..30 {
        assert!(rig.engine.wants_intake(), "before partition {index}");
        rig.add_backlog(index);
        assert!(!rig.open, "partition {index}");
    }
}

#[test]
fn backlogs_flow_again_once_the_handler_keeps_up() {
    let mut rig = Rig::with("a1", |settings| settings.concurrency = 1);
    rig.add_backlog(0);
    rig.wait(2_000);
    while let Some(call) = rig.calls.pop() {
        rig.engine.succeeded(call.id, rig.now);
        rig.poll();
    }
    rig.add_backlog(1);
    assert!(rig.open && !rig.engine.wants_intake());
}

#[test]
fn a_later_backlog_closes_in_the_same_poll_as_the_first() {
    let mut rig = Rig::with("a1", |settings| settings.concurrency = 1);
    rig.add_backlog(0);
    rig.wait(1_000);
    rig.add_backlog(1);
    rig.wait(1_000);
    assert!(rig.engine.wants_intake());
}
