//! The `[admin]` listener of a running host.

use std::net::TcpListener;

use retake::{Consumer, Error, Message};
use tokio::sync::oneshot;

use super::web;
use crate::support::{Kind, Rig, block_on, free_ports, runtime, wait_for, wait_until};

on_brokers!(metrics_follow_a_parked_key_to_its_redrive, a_paused_host_is_healthy_and_shows_its_lag);

pub struct Admin(String);

impl Admin {
    pub fn of(rig: &Rig) -> Self {
        let address = format!("127.0.0.1:{}", free_ports());
        rig.configure(&format!("admin.listen = '{address}'"));
        Self(format!("http://{address}"))
    }

    pub fn status(&self, path: &str) -> u16 {
        web::status(&format!("{}{path}", self.0))
    }

    pub fn text(&self) -> String {
        wait_for(200, || self.status("/metrics"));
        web::get(&format!("{}/metrics", self.0)).into_body()
    }

    /// The sum of a metric's series that hold `label`, if it has any.
    pub fn sum(&self, name: &str, label: &str) -> Option<f64> {
        let (text, start) = (self.text(), format!("retake_{name}{{"));
        let series = text.lines().filter(|line| line.starts_with(&start) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).reduce(|a, b| a + b)
    }

    #[track_caller]
    pub fn wait_for(&self, wanted: &[(&str, &str, u32)]) {
        for &(name, label, value) in wanted {
            wait_for((name, label, Some(f64::from(value))), || {
                (name, label, self.sum(name, label))
            });
        }
    }
}

fn metrics_follow_a_parked_key_to_its_redrive(kind: Kind) {
    let rig = Rig::new(kind);
    let admin = Admin::of(&rig);
    rig.configure(
        "ledger.max_entries = 20
        policy.settings.backoff = { initial = '1h', max = '1h' }",
    );
    rig.service.answer(|call| match &*call.body {
        "A1" => 400,
        "B1" => 500,
        _ => 200,
    });
    rig.produce("A1 A2 A3 B1 C1 C2");
    let mut host = rig.start();
    admin.wait_for(&[
        ("ledger_entries", "dead", 1),
        ("ledger_entries", "waiting", 1),
        ("ledger_entries", "parked", 2),
        ("parked_keys", "", 1),
        ("calls_total", "success", 2),
        ("calls_total", "http", 2),
        ("call_duration_seconds_count", "", 4),
        ("decisions_total", r#"class="permanent",action="dead-letter""#, 1),
        ("decisions_total", r#"class="transient",action="retry""#, 1),
        ("policy_info", r#"role="live",policy="standard""#, 1),
        ("unconfirmed_copies", "", 0),
        ("lag_messages", "", 0),
        ("source_partitions", "", 1),
    ]);
    assert_eq!(admin.sum("ledger_fullness_ratio", ""), Some(0.2));
    for age in ["oldest_dead_letter_age_seconds", "oldest_entry_age_seconds"] {
        wait_until(|| admin.sum(age, "").is_some_and(|age| age > 0.0 && age < 3_600.0));
    }
    host.wait_for_log("keys are parked behind dead letters");

    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    admin.wait_for(&[
        ("dead_letters_resolved_total", "redriven", 1),
        ("recoveries_total", "", 1),
        ("calls_total", "success", 5),
        ("parked_keys", "", 0),
        ("oldest_dead_letter_age_seconds", "", 0),
    ]);
}

fn a_paused_host_is_healthy_and_shows_its_lag(kind: Kind) {
    let rig = Rig::new(kind);
    let admin = Admin::of(&rig);
    let assert_healthy = || {
        wait_for(200, || admin.status("/readyz"));
        assert_eq!(admin.status("/healthz"), 200);
    };
    rig.produce("A1");
    rig.service.close();
    let host = rig.start();
    wait_until(|| admin.sum("pause_seconds", "") > Some(0.0));
    assert_healthy();
    rig.service.listen();
    admin.wait_for(&[("pause_seconds", "", 0), ("pauses_total", "", 1)]);

    rig.retake("pause").ok();
    admin.wait_for(&[("partitions", "paused", 1)]);
    host.stop();
    rig.produce("B1 B2 B3");
    let _host = rig.start();
    admin.wait_for(&[("partitions", "paused", 1), ("lag_messages", "", 3)]);
    assert_healthy();
}

#[test]
fn a_broken_route_and_a_change_of_policy_are_counted() {
    let rig = Rig::new(Kind::Local);
    let admin = Admin::of(&rig);
    rig.configure("policy.shadow = 'standard'\npolicy.shadow_settings.then = 'continue'");
    let _host = rig.start();
    admin.wait_for(&[("ready", "", 1), ("policy_info", "shadow", 1)]);
    rig.site.break_route(&rig.dlq());
    rig.service.fail("A1", 400);
    rig.produce("A1");
    wait_until(|| admin.sum("copy_failures_total", "") > Some(0.0));
    admin.wait_for(&[("unconfirmed_copies", "", 1), ("shadow_disagreements_total", "", 1)]);

    let live = || admin.text().lines().find(|it| it.contains("role=\"live\"")).map(str::to_owned);
    let before = live();
    rig.configure("policy.settings.max_attempts = 9");
    admin.wait_for(&[("policy_reloads_total", "applied", 1)]);
    assert_ne!(live(), before);
    rig.configure("policy.settings.max_attempts = 'many'");
    admin.wait_for(&[("policy_reloads_total", "refused", 1)]);
}

#[test]
fn a_library_consumer_serves_them_too_and_frees_its_port() {
    let rig = Rig::new(Kind::Local);
    let admin = Admin::of(&rig);
    rig.produce("A1 A2");
    let (stop, stopped) = oneshot::channel::<()>();
    let consumer = Consumer::new(rig.config()).stop_on(async { drop(stopped.await) });
    let running = runtime().spawn(consumer.run(async |_: Message| Ok::<_, Error>(())));
    admin.wait_for(&[("calls_total", "success", 2), ("ready", "", 1)]);
    drop(stop);
    block_on(running).unwrap().unwrap();
    assert_eq!(admin.status("/healthz"), 0);
}

#[test]
fn a_bad_or_taken_address_is_named() {
    let rig = Rig::new(Kind::Local);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken_address = taken.local_addr().unwrap().to_string();
    for (address, code, said) in [
        ("9464", 2, "admin.listen: expected an address and a port".to_owned()),
        (&taken_address, 1, format!("cannot listen on {taken_address}")),
    ] {
        rig.configure(&format!("admin.listen = '{address}'"));
        let exit = rig.retake("run --drain");
        assert!(exit.code == Some(code) && exit.stderr.contains(&said), "{exit:?}");
    }
}
