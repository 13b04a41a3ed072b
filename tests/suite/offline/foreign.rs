//! Dead letters that other systems wrote, and copies that their tools can read.

use std::fs;
use std::process::Command;

use lapin::ExchangeKind;
use lapin::options::{BasicGetOptions, BasicRejectOptions};
use lapin::types::AMQPValue;

use super::{column, json_lines};
use crate::support::kafka::Kafka;
use crate::support::rabbitmq::{Rabbit, keyed, shared_url, table, text};
use crate::support::{Kind, Reply, Rig, Site, block_on, msgs, repository, wait_for};

on_brokers!(
    imported_letters_park_no_key_and_are_redriven_in_order,
    an_import_adopts_a_letter_once_and_only_for_its_group
);

/// The letters are another consumer's, with Kafka Connect's headers beside retake's own.
fn imported_letters_park_no_key_and_are_redriven_in_order(kind: Kind) {
    let rig = Rig::new(kind);
    let theirs = rig.add_route("default");
    rig.configure("routes.default = { handoff = true, headers = 'connect' }");
    rig.configure("policy.settings.then = 'continue'");
    rig.service.fail("A1 A2 B1", Reply::text(422, "no stock"));
    rig.produce("A1 A2 B1");
    rig.drain();
    rig.settle("");
    let found = rig.site.read(&theirs);
    assert_eq!(found[0].header("__connect.errors.exception.message"), "http 422: no stock");
    let export = json_lines(&rig.retake(&format!("dlq export --from {theirs} --key A")).ok());
    assert_eq!(column(&export, "/error/status"), "422 422");

    let ours = format!("{theirs}-2");
    rig.configure(&format!("routes.default.{} = '{ours}'", rig.site.route_field()));
    rig.configure("routes.default.handoff = false\npolicy.settings.then = 'park'");
    let import = |more: &str| rig.retake(&format!("dlq import --from {theirs} --yes {more}")).ok();
    assert_eq!(import("--dry-run"), "would import 3 dead letters\n");
    assert!(import("--key A").starts_with("imported 2 dead letters"));
    assert!(import("").starts_with("imported 1 dead letter"));
    rig.service.fail("C1", 400);
    let host = rig.start();
    rig.settle("A1:dead A2:dead B1:dead");
    assert!(import("").starts_with("imported 0 dead letters"));

    rig.produce("A3 C1");
    rig.service.wait_for("A", "A1! A2! A3");
    rig.settle("A1:dead A2:dead B1:dead C1:dead");
    host.stop();
    let _host = rig.start();
    assert_ne!(rig.retake("dlq redrive --class imported --yes").code, Some(0));
    rig.retake("dlq redrive --class imported --force --wait --yes").ok();
    rig.service.wait_for("A", "A1! A2! A3 A1 A2");
    rig.settle("C1:dead");
    let ids: Vec<_> = rig.service.calls("A1").into_iter().map(|call| call.id).collect();
    assert_eq!(ids[0], ids[1]);
    wait_for(["C1"], || rig.site.read(&ours).iter().map(|it| it.text()).collect::<Vec<_>>());
    assert_eq!(rig.site.read(&theirs).len(), 3);
}

fn an_import_adopts_a_letter_once_and_only_for_its_group(kind: Kind) {
    let rig = Rig::new(kind);
    let theirs = rig.add_route("default");
    rig.configure("routes.default.handoff = true\npolicy.settings.then = 'continue'");
    rig.service.fail("A1 A2 A3", 422);
    rig.produce("A1 A2 A3");
    rig.drain();
    rig.service.heal();
    let import = |more: &str| {
        wait_for(3, || rig.site.read(&theirs).len());
        json_lines(&rig.retake(&format!("dlq import --from {theirs} --yes --json {more}")).ok())
    };
    let counts = |more: &str| {
        let line = import(more);
        ["/imported", "/resolved", "/remaining"].map(|name| column(&line, name)).join(" ")
    };
    assert_eq!(counts("--limit 2"), "2 0 1");
    rig.drain();
    rig.retake("dlq redrive --all --force --yes").ok();
    rig.drain();
    assert_eq!(counts("--limit 2"), "1 2 0");
    rig.drain();
    assert_eq!(rig.held(), "A3:dead");
    rig.retake("dlq discard --all --yes").ok();
    rig.drain();
    assert_eq!(counts(""), "0 3 0");
    assert_eq!(json_lines(&rig.retake("status --json").ok())[0]["queued_commands"], 0);
    assert_eq!(counts("--again --limit 1"), "1 0 2");
    rig.drain();
    assert_eq!(rig.held(), "A1:dead");
    assert_eq!(rig.service.story("A"), "A1! A2! A3! A1 A2");

    rig.configure(&format!("name = '{}-2'", rig.name));
    let counts = import("--dry-run").remove(0);
    assert!(counts["imported"] == 0 && counts["other_groups"][&rig.name] == 3, "{counts}");
    assert_eq!(column(&import(&format!("--dry-run --group {}", rig.name)), "/imported"), "3");
}

#[test]
fn the_copy_of_a_redriven_letter_is_not_imported() {
    let rig = Rig::new(Kind::Local);
    let ours = rig.add_route("default");
    rig.service.fail("A1", 422);
    rig.produce("A1");
    rig.drain();
    rig.service.heal();
    rig.retake("dlq redrive --all --yes").ok();
    rig.drain();
    let counts = json_lines(&rig.retake(&format!("dlq import --from {ours} --yes --json")).ok());
    assert_eq!(["/imported", "/resolved"].map(|name| column(&counts, name)), ["0", "1"]);
}

#[test]
fn the_ledger_exports_as_cases_that_its_policy_passes() {
    let rig = Rig::new(Kind::Local);
    rig.service.answer(|call| if call.body == "A1" { 503 } else { 400 });
    rig.produce("A1 B1");
    rig.drain();
    let text = rig.retake("dlq export --bodies").ok();
    assert_eq!(column(&json_lines(&text), "/attempt"), "1 5");
    assert_eq!(column(&json_lines(&text), "/message/body"), "B1 A1");
    fs::write(rig.dir().join("dead.jsonl"), text).unwrap();
    assert!(rig.retake("policy test retake.toml dead.jsonl").ok().contains("2 passed"));
    let simulated =
        json_lines(&rig.retake("policy simulate dead.jsonl --policy retake.toml --json").ok());
    assert_eq!(column(&simulated, "/calls"), "6 6");
}

#[test]
#[ignore = "needs Kafka, Java and Maven"]
fn spring_kafkas_dead_letters_are_exported_and_imported() {
    let (rig, retried) = (Rig::on(Box::new(Kafka::shared(2))), Kafka::shared(2));
    let (plain, project) = (&rig.site, repository("tests/spring"));
    plain.create(&format!("{}-dlt", plain.topic), 2, &[]);
    for suffix in ["retry", "dlt"] {
        retried.create(&format!("{}-{suffix}", retried.topic), 2, &[]);
    }
    let messages: Vec<_> =
        msgs("B1 B2").into_iter().map(|it| it.with_header("tier", "gold")).collect();
    [&**plain, &retried].iter().for_each(|topic| topic.produce(&messages));

    let built =
        Command::new("mvn").args(["-q", "-B", "compile"]).current_dir(&project).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stdout));
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp", "target/classes:target/dependency/*"]);
    let names = [("brokers", &plain.address), ("plain", &plain.topic), ("retried", &retried.topic)];
    java.args(names.map(|(name, value)| format!("-D{name}={value}")));
    java.arg("DeadLetters").current_dir(project);
    let spring = rig.spawn(java);
    for (site, attempts) in [(&**plain, "- -"), (&retried, "3 3")] {
        let (topic, dead) = (&site.topic, format!("{}-dlt", site.topic));
        wait_for(2, || site.read(&dead).len());
        let lines = json_lines(&rig.retake(&format!("dlq export --from {dead} --bodies")).ok());
        assert_eq!(column(&lines, "/message/id"), format!("{topic}/1/0 {topic}/1/1"));
        assert_eq!(column(&lines, "/attempt"), attempts);
        assert_eq!(column(&lines, "/message/body"), "B1 B2");
        assert_eq!(lines[0]["message"]["headers"].to_string(), r#"{"tier":"gold"}"#);
        assert_eq!(lines[0]["error"]["type"], "java.lang.IllegalStateException");
        assert!(
            column(&lines, "/error/message").ends_with("no stock for B2 in Zürich"),
            "{lines:?}"
        );
        assert!(lines[0]["at"].is_string() && lines[0]["age"].is_string(), "{lines:?}");
    }
    spring.kill();

    // Spring has read the source, so retake starts at its end.
    rig.configure("source.start = 'latest'");
    let import = format!("dlq import --from {}-dlt --yes", plain.topic);
    assert!(rig.retake(&import).ok().starts_with("imported 0 "));
    rig.retake(&format!("{import} --group {}", plain.topic)).ok();
    let _host = rig.start();
    wait_for("B1:dead B2:dead", || rig.held());
    rig.retake("dlq redrive --all --force --wait --yes").ok();
    assert_eq!(rig.service.story("B"), "B1 B2");
}

#[test]
#[ignore = "needs Kafka"]
fn a_route_writes_springs_headers_in_springs_encoding() {
    let rig = Rig::new(Kind::Kafka);
    let route = rig.add_route("default");
    rig.configure("routes.default.headers = 'spring'");
    rig.service.fail("B1", 400);
    rig.produce("A1 B1");
    rig.drain();
    let [letter] = &rig.site.read(&route)[..] else { panic!("one dead letter") };
    assert_eq!(letter.header("kafka_dlt-original-topic"), rig.site.sources()[0]);
    assert_eq!(letter.header("kafka_dlt-original-partition"), "\0\0\0\0");
    assert_eq!(letter.header("kafka_dlt-original-offset"), "\0\0\0\0\0\0\0\x01");
    assert_eq!(letter.header("retake-error-status"), "400");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_dead_letter_exchanges_queue_is_exported_again_and_again_and_loses_nothing() {
    for kind in ["classic", "quorum"] {
        let rig = Rig::on(Box::new(Rabbit::at(&shared_url(), 1)));
        let (site, exchange) = (&rig.site, rig.site.exchange(ExchangeKind::Fanout));
        let [old, dead] = ["old", "dead"].map(|name| format!("{}.{name}", site.queues[0]));
        site.declare(&dead, table([("x-queue-type", text(kind))]));
        site.declare(&old, table([("x-dead-letter-exchange", text(&exchange))]));
        site.bind(&dead, &exchange, "");
        // Two are alike, and none has an id.
        for body in ["A1", "A2", "A2"] {
            site.publish("", &old, keyed("A", []), body);
            let channel = site.channel();
            let got = block_on(channel.basic_get(old.as_str().into(), BasicGetOptions::default()));
            block_on(got.unwrap().unwrap().reject(BasicRejectOptions { requeue: false })).unwrap();
            block_on(channel.close(200, "OK".into())).unwrap();
        }

        for _ in 0..7 {
            wait_for(3, || site.look(&dead).unwrap().message_count());
            let lines = json_lines(&rig.retake(&format!("dlq export --from {dead} --bodies")).ok());
            assert_eq!(column(&lines, "/message/body"), "A1 A2 A2", "{kind}");
            let first = ["/message/source", "/message/key", "/error/type", "/attempt"];
            assert_eq!(first.map(|it| column(&lines[..1], it)), [&old, "A", "rejected", "1"]);
        }
        let import = |more: &str| {
            wait_for(3, || site.look(&dead).unwrap().message_count());
            rig.retake(&format!("dlq import --from {dead} --yes {more}")).ok()
        };
        assert!(import("").starts_with("imported 0 "));
        let into = format!("--into {}", site.queues[0]);
        assert!(
            import(&into).starts_with("imported 3 ") && import(&into).starts_with("imported 0 ")
        );
        rig.drain();
        assert_eq!(rig.held(), "A1:dead A2:dead A2:dead");

        // That was half of a quorum queue's default limit.
        let export = format!("dlq export --from {dead}");
        assert_eq!(rig.retake(&export).stderr.contains("10 of the 20"), kind == "quorum");
        rig.configure("source.assumed_delivery_limit = 100");
        wait_for(3, || site.look(&dead).unwrap().message_count());
        assert_eq!(json_lines(&rig.retake(&export).ok()).len(), 3);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_routes_queue_with_a_delivery_limit_of_its_own_is_not_read_to_death() {
    let rig = Rig::on(Box::new(Rabbit::at(&shared_url(), 1)));
    let (site, dead) = (&rig.site, rig.add_route("default"));
    let limit = ("x-delivery-limit", AMQPValue::LongInt(4));
    site.declare(&dead, table([("x-queue-type", text("quorum")), limit]));
    site.publish("", &dead, keyed("A", []).with_expiration("600000".into()), "A1");
    let export = || {
        wait_for(1, || site.look(&dead).unwrap().message_count());
        rig.retake(&format!("dlq export --from {dead}"))
    };
    assert_eq!(export().ok(), export().ok());
    let refused = export();
    assert!(refused.code == Some(1) && refused.stderr.contains("2 of the 4"), "{refused:?}");
    assert!(site.deliveries(&dead)[0].properties.expiration().is_some());
}
