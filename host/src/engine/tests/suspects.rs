use super::rig::{Rig, dead, retry};
use crate::broker::{Event, Intake};
use crate::engine::{Effects, Notice};
use crate::ledger::{Lease, Status};
use crate::model::{Error, ErrorKind, Message, Partition, Parts, Then};

/// Runs until nothing is left, with a host that dies `fuse` milliseconds into any call of x1.
/// Gives the number of deaths.
fn survive(rig: &mut Rig, fuse: u64) -> usize {
    let (mut deaths, mut lit) = (0, None);
    rig.restart_as_host();
    while !rig.engine.is_drained() {
        assert!(deaths < 20, "the host is in a crash loop");
        if rig.calls.iter().any(|call| call.crashed) {
            let action =
                if rig.calls[0].message.attempt() < 3 { retry(100) } else { dead(Then::Park) };
            rig.fail_with("x1", Error::new(ErrorKind::Crash, ""), action, |_| ());
        } else if rig.running().contains("x1") && rig.now >= *lit.get_or_insert(rig.now) + fuse {
            (deaths, lit) = (deaths + 1, None);
            rig.restart_as_host();
        } else {
            rig.succeed(&rig.running().replace("x1", ""));
            rig.wait(50);
        }
    }
    deaths
}

#[test]
fn a_message_that_kills_the_host_is_dead_lettered_and_its_neighbours_are_not() {
    for names in ["a1 b1 x1 c1 x2 a2", "a1 x1"] {
        for fuse in [0, 500, 20_000] {
            let mut rig = Rig::new(names);
            let deaths = survive(&mut rig, fuse);
            assert!(rig.ledger().starts_with("x1:dead"), "{}", rig.ledger());
            assert_eq!((rig.copies.len(), deaths), (1, 6), "{names} with a fuse of {fuse}");
        }
    }
}

#[test]
fn crashes_that_are_far_apart_or_clean_stops_raise_no_suspicion() {
    let mut rig = Rig::new("");
    for round in 0..10 {
        rig.restart_as_host();
        rig.publish("a1");
        rig.succeed("a1");
        if round < 5 {
            rig.wait(2_500);
        } else {
            rig.engine.stop(rig.now);
            rig.poll();
        }
    }
    assert!(!rig.notices.iter().any(|notice| matches!(notice, Notice::Wary { .. })));
    assert_eq!(rig.writes, 0);
}

#[test]
fn calls_that_a_dying_service_cuts_off_twice_run_one_at_a_time() {
    let mut rig = Rig::new("a1 x1 b1");
    let cut_off = |rig: &mut Rig, name| {
        rig.fail_with(name, Error::cut_off(String::new()), retry(100), |_| ())
    };
    for _ in 0..2 {
        ["a1", "x1", "b1"].into_iter().for_each(|name| cut_off(&mut rig, name));
        rig.wait(100);
    }
    rig.publish("c1");
    assert_eq!(rig.running(), "a1");
    rig.succeed("a1");
    assert_eq!(rig.running(), "x1");
    cut_off(&mut rig, "x1");
    rig.succeed("b1");
    rig.wait(100);
    assert_eq!(rig.running(), "c1", "the suspect waits for the running call");
    rig.succeed("c1");
    assert_eq!(rig.running(), "x1");
}

#[test]
fn leases_that_a_living_host_loses_raise_no_suspicion() {
    let mut rig = Rig::new("a1");
    rig.restart_as_host();
    for _ in 0..5 {
        rig.tell(|lease| Event::Lost { lease });
        rig.succeed("a1");
        rig.take_over();
    }
    assert!(!rig.notices.iter().any(|notice| matches!(notice, Notice::Wary { .. })));
}

#[test]
fn partitions_with_a_backlog_share_the_checkpoint_before_their_first_calls() {
    let mut rig = Rig::new("");
    rig.restart_as_host();
    let (mut engine, now) = (rig.engine, rig.now);
    let leases = [10, 11, 12].map(|index| (Lease(index.into()), Partition::new("orders", index)));
    for (lease, partition) in leases.clone() {
        engine.event(Event::Assigned { lease, partition, siblings: 13 }, now);
        engine.event(Event::Restored { lease, cut: 0 }, now);
    }
    // Gives the calls that start, and the probations in the checkpoints, which are then saved.
    let mut step = |arrival: Option<usize>, now| {
        if let Some((lease, partition)) = arrival.map(|at| leases[at].clone()) {
            let messages = vec![Message::new(&partition, Parts::default(), [])];
            engine.intake(Intake::Messages { lease, messages, redelivered: false }, now);
        }
        let (mut effects, mut probations) = (Effects::default(), Vec::new());
        engine.poll(now, &mut effects);
        for checkpoint in effects.checkpoints {
            let status = checkpoint.records[0].value.as_ref().unwrap();
            probations.push(Status::decode(status).unwrap().probations);
            engine.event(Event::Saved { lease: checkpoint.lease }, now);
        }
        (effects.calls.len(), probations)
    };
    assert_eq!(step(Some(0), now), (0, vec![1, 1, 1]));
    assert_eq!(step(Some(1), now), (2, vec![]));
    // The third has had no call, so a crash would not be its doing.
    assert_eq!(step(None, now + 10_000).1.last(), Some(&0));
}
