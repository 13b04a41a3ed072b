use super::rig::{Rig, retry};
use crate::ledger::tests::dead_entry;
use crate::ledger::{Death, Entry, Key, Order, State};
use crate::model::{Message, Partition, Parts, Then};

fn import(names: &str, again: bool) -> Order {
    let letter = |name: &str| {
        let (key, body) = (Some(&name.as_bytes()[..1]), Some(name.as_bytes()));
        let parts = Parts { key, body, ..Parts::default() };
        let message = Message::new(&Partition::new("orders", 0), parts, []);
        let death = dead_entry().death().unwrap().clone();
        let death = Death { policy: Death::IMPORT.into(), then: Then::Continue, ..death };
        Entry { state: State::Dead(death.into()), message, history: None, ..dead_entry() }.encode()
    };
    Order::Import { entries: names.split(' ').map(letter).collect(), again }
}

fn obey(rig: &mut Rig, order: Order) {
    rig.order(order);
    rig.wait(1_000);
}

fn discard(rig: &mut Rig, name: &str) {
    obey(rig, Order::Discard { targets: rig.target(name) });
}

fn commands(rig: &Rig) -> usize {
    rig.ledger.keys().filter(|key| matches!(key, Key::Command(_))).count()
}

#[test]
fn a_resolved_letter_is_adopted_again_only_on_request() {
    let mut rig = Rig::new("");
    obey(&mut rig, import("a1", false));
    discard(&mut rig, "a1");
    obey(&mut rig, import("a1 b1", false));
    discard(&mut rig, "b1");
    rig.crash();
    obey(&mut rig, import("a1 b1 c1", false));
    assert_eq!(rig.ledger(), "c1:dead");
    obey(&mut rig, import("a1 c1", true));
    assert_eq!(rig.ledger(), "c1:dead a1:dead");
    assert_eq!(commands(&rig), 1, "the imports share one receipt");
    assert!(rig.engine.is_drained());
}

#[test]
fn the_next_owner_writes_a_receipt_that_a_crash_cut_off() {
    let mut rig = Rig::new("");
    obey(&mut rig, import("a1", false));
    rig.ledger.retain(|key, _| !matches!(key, Key::Command(_)));
    rig.crash();
    obey(&mut rig, import("a1", false));
    discard(&mut rig, "a1");
    rig.crash();
    obey(&mut rig, import("a1", false));
    assert_eq!(rig.ledger(), "");
}

#[test]
fn a_second_crash_does_not_bring_back_a_letter_whose_import_the_first_cut_off() {
    let mut rig = Rig::new("");
    rig.lands = 1;
    obey(&mut rig, import("a1", false));
    rig.order(Order::Discard { targets: rig.target("a1") });
    rig.crash_and_tear();
    rig.wait(1_000);
    rig.crash();
    rig.wait(1_000);
    assert_eq!(rig.ledger(), "");
}

#[test]
fn no_call_overtakes_an_ejection_that_waits_for_an_import() {
    let mut rig = Rig::new("b1");
    rig.fail("b1", retry(5_000));
    rig.wait(1_000);
    rig.lands = 1;
    obey(&mut rig, import("a1", false));
    rig.order(Order::Eject { through: u64::MAX });
    rig.now += 5_000;
    rig.crash();
    rig.wait(1_000);
    assert_eq!((&*rig.running(), &*rig.ledger()), ("", ""));
}

#[test]
fn a_full_receipt_is_kept_beside_the_next() {
    let mut rig = Rig::new("");
    let many: Vec<_> = (0..2_000).map(|number| format!("a{number}")).collect();
    obey(&mut rig, import(&many.join(" "), false));
    obey(&mut rig, import("b1", false));
    obey(&mut rig, Order::Eject { through: u64::MAX });
    rig.crash();
    obey(&mut rig, import("a7 b1 c1", false));
    assert_eq!((&*rig.ledger(), commands(&rig) > 1), ("c1:dead", true));
}
