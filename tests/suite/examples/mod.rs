//! The files under examples/, and the commands in the docs.

mod deploy;
mod manual;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Kind, Msg, Rig, repository, wait_for};

on_brokers!(real: the_library_consumer_charges_and_dead_letters, the_python_handler_charges_once);

#[test]
fn the_library_consumer_runs_on_files() {
    the_library_consumer_charges_and_dead_letters(Kind::Local);
}

#[test]
#[ignore = "needs Python"]
fn the_python_handler_runs_on_files() {
    the_python_handler_charges_once(Kind::Local);
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// A rig with an example's config, but its own name and sources.
fn rig_with(kind: Kind, config: &str) -> Rig {
    let rig = Rig::new(kind);
    rig.configure(&read(config));
    rig.configure(&format!("name = '{}'\n{}", rig.name, rig.site.config()));
    rig
}

/// What `retake check --offline` says of a config, which must pass.
#[track_caller]
fn check(rig: &Rig, config: &str) -> String {
    fs::write(rig.dir().join("checked.toml"), config).unwrap();
    rig.retake("check --offline -c checked.toml").ok()
}

fn the_library_consumer_charges_and_dead_letters(kind: Kind) {
    let config = match kind {
        Kind::Local => "examples/consumer/local.toml",
        Kind::Kafka => "examples/consumer/kafka.toml",
        Kind::RabbitMq | Kind::RabbitMqClassic => "examples/consumer/rabbitmq.toml",
    };
    let rig = rig_with(kind, config);
    check(&rig, &read(config));
    let binary = Path::new(env!("CARGO_BIN_EXE_retake")).with_file_name("examples/consumer");
    assert!(binary.exists(), "run: cargo build --workspace --example consumer");
    let mut command = Command::new(binary);
    command.arg(rig.dir().join("retake.toml"));
    let mut host = rig.spawn(command);

    let orders = [("A", r#"{"amount":12}"#), ("B", "{}"), ("B", r#"{"amount":7}"#)];
    rig.site.produce(&orders.map(|(key, body)| Msg::new(key, body)));
    rig.settle(r#"{}:dead {"amount":7}:parked"#);
    host.signal("TERM");
    let printed = host.exit().ok();
    assert!(printed.starts_with("charged 12 for ") && printed.lines().count() == 1, "{printed}");
}

fn the_python_handler_charges_once(kind: Kind) {
    let rig = Rig::new(kind);
    for config in ["retake", "kafka"] {
        check(&rig, &read(&format!("examples/http-handler/{config}.toml")));
    }
    let mut command = Command::new("python3");
    command.arg(repository("examples/http-handler/handler.py")).current_dir(rig.dir());
    command.args(["--port", "0"]);
    let mut handler = rig.spawn(command);
    handler.wait_for_log("/orders\n");
    let log = handler.log();
    let url = log.lines().next().and_then(|line| line.strip_prefix("listening on ")).unwrap();
    rig.configure(&format!("handler.url = '{url}'"));

    let order = |key, amount| Msg::new(key, format!(r#"{{"amount":{amount}}}"#));
    let orders = [order("A", 12), order("A", 30), Msg::new("B", "junk"), order("B", 7)];
    rig.site.produce(&orders);
    rig.drain();
    rig.settle(r#"junk:dead {"amount":7}:parked"#);
    assert!(rig.retake("dlq list").ok().contains("400"));

    let count = |text| handler.log().matches(text).count();
    assert_eq!((count("charged 12"), count("balance of A is 42")), (1, 1), "{}", handler.log());
    if matches!(kind, Kind::Local | Kind::Kafka) {
        // Another consumer is given the same messages, as this one might be after a crash.
        rig.configure(&format!("name = '{}-again'", rig.name));
        rig.drain();
        wait_for((2, 2), || (count("already"), count("charged")));
    }
}

#[test]
fn the_example_orders_and_local_configs_pass_check() {
    let rig = Rig::new(Kind::Local);
    let topic = rig.dir().join("data/orders.jsonl");
    fs::create_dir(topic.parent().unwrap()).unwrap();
    fs::copy(repository("examples/consumer/data/orders.jsonl"), topic).unwrap();
    fs::copy(repository("examples/consumer/local.toml"), rig.dir().join("local.toml")).unwrap();
    assert!(!rig.retake("check -c local.toml").ok().contains("error"));
    check(&rig, &read("examples/http-handler/retake.toml"));
}
