//! Queries and plans, on ledgers that are written by hand. `tests/suite` covers them with hosts.

use std::time::Duration;

use tokio::sync::watch;

use super::*;
use crate::ledger::{Command, Death, Entry, History, Key, Order, Owner, Record, State, Status};
use crate::model::{Attempt, Error, Message, Parts, Then};

struct Bench {
    triage: Triage,
    _dir: tempfile::TempDir,
}

fn partition() -> Arc<Partition> {
    Partition::new("orders", 0)
}

fn parked(seq: u64, key: &str) -> Entry {
    let key = Some(key.as_bytes()).filter(|key| !key.is_empty());
    let parts = Parts { offset: seq, key, body: Some(b"body"), ..Parts::default() };
    let message = Message::new(&partition(), parts, []);
    Entry { seq, version: 1, siblings: 1, state: State::Parked, message, history: None }
}

/// It died at second `seq`.
fn dead(seq: u64, key: &str, then: Then, status: u16, text: &str) -> Entry {
    let at = seq * 1000;
    let (class, reason, policy) = ("permanent".into(), String::new(), "standard@3fa9c1d2".into());
    let death = Death { at, class, reason, policy, route: None, then, copied: true };
    let failures = vec![Attempt { at, number: 1, error: Error::from(text).with_status(status) }];
    let history = History { attempts: 1, first_failed_at: at, failures, ..History::default() };
    Entry { state: State::Dead(death.into()), history: Some(history.into()), ..parked(seq, key) }
}

impl Bench {
    async fn with(entries: impl IntoIterator<Item = Entry>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let text = "name = 'billing'\n[source]\ndir = '.'\ntopics = ['orders']";
        let config = Config::parse(text, &dir).unwrap();
        let broker = crate::broker::open(&config).unwrap();
        let bench = Self { triage: Triage::new(config, broker), _dir: dir };
        let record =
            |entry: Entry| Record { key: Key::Entry(entry.seq), value: Some(entry.encode()) };
        bench.write(entries.into_iter().map(record).collect()).await;
        bench
    }

    async fn write(&self, records: Vec<Record>) {
        self.triage.broker.append(&partition(), records).await.unwrap();
    }

    async fn set_owner(&self, at: u64) {
        let owner = Some(Owner { host: "a:1".into(), policy: "standard@3fa9c1d2".into() });
        let value = Some(Status { at, owner, ..Status::default() }.encode());
        self.write(vec![Record { key: Key::Status, value }]).await;
    }

    async fn offsets(&self, filter: Filter) -> Vec<u64> {
        self.triage.list(&filter).await.unwrap().map(|letter| letter.unwrap().offset).collect()
    }

    async fn plan(&self, verb: Verb, force: bool) -> Plan {
        self.triage.plan(verb, &Selection::Filter(Filter::default()), force).await.unwrap()
    }

    async fn apply(&self, plan: &Plan, pacing: Pacing) -> Progress {
        self.triage.apply(plan, pacing, &watch::Sender::new(Progress::default())).await.unwrap()
    }

    async fn commands(&self) -> Vec<Command> {
        let ledger = self.triage.outline(&[partition()]).await.unwrap().remove(0);
        ledger.commands.into_iter().map(|(_, command)| command).collect()
    }
}

const REDRIVE: Verb = Verb::Redrive { body: None };

fn mixed() -> [Entry; 7] {
    [
        dead(1, "a", Then::Park, 500, "order 17 of a failed"),
        parked(2, "a"),
        dead(3, "b", Then::Continue, 402, "Card Declined"),
        dead(4, "b", Then::Park, 500, "order 9001 of b failed"),
        parked(5, "b"),
        parked(6, "a"),
        dead(7, "", Then::Continue, 503, "busy"),
    ]
}

#[test]
fn masking_hides_what_differs_between_letters_and_keeps_the_rest() {
    for (text, masked) in [
        ("order 17 failed after 2.5s.", "order # failed after #."),
        ("no 550e8400-e29b-41d4-a716-446655440000 in db", "no # in db"),
        ("at 2027-01-02T10:00:00+01:00 from 10.0.0.1:5432", "at # from #"),
        ("ids [1, 2, 3] of bob@example.com", "ids [#] of #"),
        ("cus_QzXbTyRwKpLm, deadbeef, alice", "#"),
        ("订单123不存在", "订单#不存在"),
        ("alice. malice alices", "#. malice alices"),
        ("KeyError:\n\t'currency'...", "KeyError: 'currency'..."),
        ("HttpMessageNotReadableException: größe", "HttpMessageNotReadableException: größe"),
    ] {
        let mut out = String::new();
        crate::model::mask_variables(text, Some(b"alice"), &mut out);
        assert_eq!(out, masked);
    }
}

#[tokio::test]
async fn stats_group_by_cause_and_count_what_is_parked() {
    let bench = Bench::with(mixed()).await;
    let groups = bench.triage.stats(&Filter::default()).await.unwrap();
    let top = &groups[0];
    assert_eq!((groups.len(), &*top.cause.error), (3, "order # of # failed"));
    assert_eq!((top.count, top.parked_keys, top.parked_behind), (2, 2, 3));
    assert_eq!((top.first_at.0, top.last_at.0), (1000, 4000));
    let cause = Some(top.id.clone());
    assert_eq!(bench.offsets(Filter { cause, ..Filter::default() }).await, [1, 4]);
}

#[tokio::test]
async fn filters_combine() {
    let bench = Bench::with(mixed()).await;
    let (all, text) = (Filter::default, |text: &str| Some(text.to_owned()));
    let status = |text: &str| vec![text.parse().unwrap()];
    for (filter, offsets) in [
        (all(), &[1, 3, 4, 7][..]),
        (Filter { key: text("b"), ..all() }, &[3, 4]),
        (Filter { key: text("b"), status: status("5XX"), ..all() }, &[4]),
        (Filter { status: status("503"), ..all() }, &[7]),
        (Filter { error: text("card declined"), ..all() }, &[3]),
        (Filter { error: text("order # of"), ..all() }, &[1, 4]),
        (Filter { class: text("other"), ..all() }, &[]),
        (Filter { policy: text("3fa9"), limit: Some(2), ..all() }, &[1, 3]),
        (Filter { policy: text("standard@ffff"), ..all() }, &[]),
        (Filter { since: Some(3000), until: Some(7000), ..all() }, &[3, 4]),
    ] {
        assert_eq!(bench.offsets(filter.clone()).await, offsets, "{filter:?}");
    }
    let unknown = bench.triage.stats(&Filter { source: text("order"), ..all() }).await;
    assert_eq!(
        unknown.unwrap_err().to_string(),
        "order is not a source of billing: it reads orders"
    );
}

#[tokio::test]
async fn show_links_a_letter_and_what_it_parks() {
    let Bench { triage, _dir } = Bench::with(mixed()).await;
    assert_eq!(triage.show("orders/0/1").await.unwrap()[0].behind, ["orders/0/2", "orders/0/6"]);
    assert_eq!(triage.show("orders/0/3").await.unwrap()[0].summary.parked_behind, 0);
    assert_eq!(triage.show("orders/0/5").await.unwrap()[0].held_by.as_deref(), Some("orders/0/4"));
    assert_eq!(triage.show("orders/0/8").await.unwrap(), []);
}

#[tokio::test]
async fn a_record_that_cannot_be_read_is_an_error_and_not_a_gap() {
    let bench = Bench::with(mixed()).await;
    bench.write(vec![Record { key: Key::Entry(4), value: Some("rubbish".into()) }]).await;
    let error = bench.triage.status().await.unwrap_err().to_string();
    assert_eq!(error, "ledger record entry/4 of orders/0 cannot be read");
}

#[tokio::test]
async fn what_could_reorder_a_key_needs_force() {
    let moved = |entry| Entry { siblings: 2, ..entry };
    let more = [
        moved(dead(8, "c", Then::Park, 500, "")),
        moved(parked(9, "c")),
        moved(dead(10, "d", Then::Park, 500, "")),
        moved(dead(11, "", Then::Park, 500, "")),
    ];
    let bench = Bench::with(mixed().into_iter().chain(more)).await;
    let counts = |plan: Plan| (plan.letters, plan.overtaken, plan.moved);
    assert_eq!(counts(bench.plan(REDRIVE, false).await), (4, 1, 2));
    assert_eq!(counts(bench.plan(Verb::Discard, false).await), (6, 0, 1));
    assert_eq!(counts(bench.plan(REDRIVE, true).await), (7, 0, 0));
}

#[tokio::test]
async fn ids_must_all_be_open_dead_letters() {
    let bench = Bench::with(mixed()).await;
    let ids = Selection::Ids(vec!["orders/0/1".into(), "orders/0/2".into()]);
    let error = bench.triage.plan(REDRIVE, &ids, false).await.unwrap_err();
    assert_eq!(error.to_string(), "orders/0/2 is not an open dead letter");
}

#[tokio::test]
async fn a_queued_command_can_be_repeated_but_not_contradicted() {
    let bench = Bench::with(mixed()).await;
    bench.apply(&bench.plan(REDRIVE, true).await, Pacing::default()).await;
    assert_eq!(bench.plan(REDRIVE, true).await.letters, 4);
    let discard = bench.plan(Verb::Discard, true).await;
    assert_eq!((discard.letters, discard.contested), (0, 4));
}

#[tokio::test]
async fn a_bulk_redrive_waits_for_outcomes_only_if_a_host_can_give_them() {
    let letters = || (0..1200).map(|seq| dead(seq, &seq.to_string(), Then::Park, 500, ""));
    let pacing = Pacing { timeout: Duration::ZERO, ..Pacing::default() };

    let idle = Bench::with(letters()).await;
    let end = idle.apply(&idle.plan(REDRIVE, false).await, pacing).await;
    assert_eq!((end.sent, end.stopped, idle.commands().await.len()), (1200, None, 3));

    let stuck = Bench::with(letters()).await;
    stuck.set_owner(now()).await;
    let end = stuck.apply(&stuck.plan(REDRIVE, false).await, pacing).await;
    assert_eq!((end.sent, end.stopped), (100, Some(Stop::Stalled)));
}

#[tokio::test]
async fn a_partition_without_a_host_neither_lifts_the_guard_nor_holds_up_a_redrive() {
    for (running, expected) in [(150, (100, Some(Stop::Stalled))), (10, (310, None))] {
        let letter = |seq: u64| dead(seq, &seq.to_string(), Then::Park, 500, "");
        let mut bench = Bench::with([]).await;
        let text = "name = 'billing'\n[source]\ndir = '.'\ntopics = ['idle', 'orders']";
        let config = Config::parse(text, &bench._dir).unwrap();
        let broker = crate::broker::open(&config).unwrap();
        bench.triage = Triage::new(config, broker);
        for (source, count) in [("idle", 300), ("orders", running)] {
            let record = |seq| Record { key: Key::Entry(seq), value: Some(letter(seq).encode()) };
            let (partition, records) =
                (Partition::new(source, 0), (0..count).map(record).collect());
            bench.triage.broker.append(&partition, records).await.unwrap();
        }
        bench.set_owner(now()).await;
        let pacing = Pacing { timeout: Duration::from_secs(3), ..Pacing::default() };
        let end = bench.apply(&bench.plan(REDRIVE, false).await, pacing).await;
        assert_eq!((end.sent, end.stopped), expected);
    }
}

#[tokio::test]
async fn a_purge_names_only_its_key_and_says_where_copies_remain() {
    let bench = Bench::with(mixed()).await;
    let purge = bench.triage.plan_purge("b", None).await.unwrap();
    assert_eq!(purge.entries, Counts { waiting: 0, parked: 1, dead: 2 });
    assert!(purge.copies[0].starts_with("orders.billing.dlq: "), "{:?}", purge.copies);
    assert_eq!(bench.triage.purge(&purge).await.unwrap(), Delivery { applied: 0, queued: 1 });
    assert_eq!(bench.commands().await[0].order, Order::Purge { seqs: vec![3, 4, 5] });
}

#[tokio::test]
async fn an_ejection_waits_for_hosts_and_takes_one_entry_of_a_key_at_a_time() {
    let bench = Bench::with(mixed()).await;
    bench.set_owner(now()).await;
    let refused = bench.triage.plan_eject(false).await.err().unwrap().to_string();
    assert!(refused.starts_with("a:1 is still running"), "{refused}");

    bench.set_owner(now() - 4 * Status::EVERY).await;
    let mut ejection = bench.triage.plan_eject(false).await.unwrap();
    for offsets in [&[1, 3, 7][..], &[2, 4], &[5, 6], &[]] {
        let batch = ejection.next_batch().unwrap();
        assert_eq!(batch.iter().map(|l| l.message.offset()).collect::<Vec<_>>(), offsets);
    }
    bench.triage.close_ejected(ejection).await.unwrap();
    assert_eq!(bench.triage.status().await.unwrap().sources[0].ledger.total(), 0);
}
