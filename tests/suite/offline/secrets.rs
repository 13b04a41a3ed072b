//! A handler echoes every credential that it can see, and none gets any further.

use std::fs;

use retake::{Consumer, Error, Message};
use tokio::sync::oneshot;

use crate::support::{Kind, Msg, Reply, Rig, block_on, runtime};
use crate::watching::metrics::Admin;

const SECRETS: [&str; 7] = [
    "url-pass-1",
    "query-key-2",
    "config-token-3",
    "message-token-4",
    "broker-pass-5",
    "hook6kQz81Lm",
    "functions-key-7",
];

on_brokers!(no_credential_outlives_an_http_echo);

fn rig(kind: Kind) -> Rig {
    let rig = Rig::new(kind);
    let url = rig.service.url().replace("//", "//me:url-pass-1@");
    rig.configure(&format!(
        "handler.url = '{url}/hook6kQz81Lm?key=query-key-2'
         handler.headers.X-Service-Token = 'config-token-3'
         policy.settings.max_attempts = 2
         record = {{ path = 'failures.jsonl', bodies = true }}"
    ));
    rig.configure(&broker_password(kind, &rig));
    rig.site.produce(&[Msg::new("A", "A1")
        .with_header("authorization", "Bearer message-token-4")
        .with_header("x-functions-key", SECRETS[6])]);
    rig
}

fn broker_password(kind: Kind, rig: &Rig) -> String {
    match kind {
        // It has no sign-in, so the handler gets this one too.
        Kind::Local => "handler.headers.X-Other-Token = 'broker-pass-5'".into(),
        Kind::Kafka => "source.properties.'sasl.password' = 'broker-pass-5'".into(),
        // The broker refuses the first URL, and the second is tried.
        Kind::RabbitMq | Kind::RabbitMqClassic => {
            let config: toml::Table = rig.site.config().parse().unwrap();
            let url = config["source"]["url"].as_str().unwrap();
            let place = url.rsplit_once('@').map_or(&url["amqp://".len()..], |(_, place)| place);
            format!("source.url = ['amqp://nobody:broker-pass-5@{place}', '{url}']")
        }
    }
}

/// The metrics, once they count the dead letter.
fn scrape(admin: &Admin) -> String {
    admin.wait_for(&[("decisions_total", "dead-letter", 1), ("ledger_entries", "dead", 1)]);
    admin.text()
}

/// Checks what the run has `shown`, and everything that it left behind.
fn check(rig: &Rig, shown: String) {
    let [letter] = &rig.dead_letters()[..] else { panic!("one dead letter") };
    assert_eq!(letter.header("authorization"), "Bearer message-token-4");
    assert_eq!(letter.header("retake-error-message"), "saw *** *** *** *** *** *** ***");
    let ours = letter.headers.iter().filter(|(name, _)| name.starts_with("retake-"));
    let ours = ours.flat_map(|(_, value)| value.as_deref()).map(String::from_utf8_lossy);
    let (id, dlq) = (letter.header("retake-id"), rig.dlq());
    let commands = [
        "check --offline".to_owned(),
        "check".into(),
        "check --json --log-level trace".into(),
        "status".into(),
        "dlq list".into(),
        "dlq stats".into(),
        "dlq export --bodies".into(),
        format!("dlq export --bodies --from {dlq}"),
        format!("dlq show {id}"),
    ];
    let printed =
        commands.map(|command| rig.retake(&command)).map(|exit| exit.stderr.clone() + &exit.ok());
    let recording = fs::read_to_string(rig.dir().join("failures.jsonl")).unwrap();
    assert_eq!(recording.lines().count(), 2);
    for text in printed.into_iter().chain([shown, recording, ours.collect()]) {
        assert!(SECRETS.iter().all(|secret| !text.contains(secret)), "{text}");
    }
}

fn no_credential_outlives_an_http_echo(kind: Kind) {
    let rig = rig(kind);
    rig.service.answer(|_| Reply::text(500, format!("saw {}", SECRETS.join(" "))));
    let admin = Admin::of(&rig);
    let host = rig.spawn(rig.command("run --log-level debug"));
    rig.wait_for_dead_letters("A1");
    let (metrics, log) = (scrape(&admin), host.stop());
    assert!(log.contains("saw ***"), "{log}");
    check(&rig, metrics + &log);
}

#[test]
fn no_credential_outlives_a_library_handlers_echo() {
    let rig = rig(Kind::Local);
    let admin = Admin::of(&rig);
    let (stop, stopped) = oneshot::channel::<()>();
    let consumer = Consumer::new(rig.config()).stop_on(async { drop(stopped.await) });
    let running = runtime().spawn(consumer.run(async |_: Message| {
        let mut error = Error::from(format!("saw {}", SECRETS.join(" "))).with_type(SECRETS[3]);
        error.trace = SECRETS.join("\n");
        Err(error)
    }));
    rig.wait_for_dead_letters("A1");
    let metrics = scrape(&admin);
    drop(stop);
    block_on(running).unwrap().unwrap();
    check(&rig, metrics);
}
