//! The figures that metrics report.

use super::rig::{Rig, START, dead, retry};
use crate::model::{Millis, Then};

/// Parked keys, the oldest death and the oldest entry, in seconds from the start.
fn figures(rig: &Rig) -> (usize, Option<Millis>, Option<Millis>) {
    let stats = rig.engine.stats(rig.now).partitions.remove(0);
    let since_start = |at: Option<Millis>| at.map(|at| (at - START) / 1000);
    (stats.parked_keys, since_start(stats.oldest_death), since_start(stats.oldest_entry))
}

#[test]
fn parked_keys_and_ages_follow_the_ledger_and_survive_a_crash() {
    let mut rig = Rig::new("a1 a2");
    rig.wait(10_000);
    rig.publish("b1 c1 _1 d1");
    rig.fail("a1", dead(Then::Park));
    rig.wait(10_000);
    rig.fail("b1", dead(Then::Park));
    rig.fail("c1", dead(Then::Continue));
    rig.fail("_1", dead(Then::Park));
    rig.fail("d1", retry(3_600_000));
    rig.wait(10_000);
    assert_eq!(figures(&rig), (2, Some(10), Some(0)));

    rig.crash();
    assert_eq!(figures(&rig), (2, Some(10), Some(0)));

    rig.redrive("a1");
    assert_eq!(figures(&rig), (1, Some(20), Some(0)));
    rig.succeed("a1 a2");
    assert_eq!(figures(&rig), (1, Some(20), Some(10)));

    for name in ["b1", "c1", "_1"] {
        rig.redrive(name);
        rig.succeed(name);
    }
    assert_eq!(figures(&rig), (0, None, Some(10)));
    rig.wait(3_600_000);
    rig.succeed("d1");
    assert_eq!(figures(&rig), (0, None, None));
    assert_eq!(rig.engine.stats(rig.now).sources[0].succeeded, 6);
}
