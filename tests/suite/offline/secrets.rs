//! A handler echoes every credential that it can see, and none gets any further.

use std::fs;

use retake::{Error, Message};

use crate::support::{Kind, Msg, Reply, Rig};

const SECRETS: [&str; 4] = ["url-pass-1", "query-key-2", "config-token-3", "message-token-4"];

on_brokers!(no_credential_outlives_an_http_echo);

fn rig(kind: Kind) -> Rig {
    let rig = Rig::new(kind);
    let url = rig.service.url().replace("//", "//me:url-pass-1@");
    rig.configure(&format!(
        "handler.url = '{url}/x?key=query-key-2'
         handler.headers.X-Service-Token = 'config-token-3'
         policy.settings.max_attempts = 2
         record = {{ path = 'failures.jsonl', bodies = true }}"
    ));
    rig.site.produce(&[Msg::new("A", "A1").with_header("authorization", "Bearer message-token-4")]);
    rig
}

/// Checks `log`, and everything that the run left behind.
fn check(rig: &Rig, log: String) {
    let [letter] = &rig.dead_letters()[..] else { panic!("one dead letter") };
    assert_eq!(letter.header("authorization"), "Bearer message-token-4");
    assert_eq!(letter.header("retake-error-message"), "saw *** *** *** ***");
    let ours = letter.headers.iter().filter(|(name, _)| name.starts_with("retake-"));
    let ours = ours.flat_map(|(_, value)| value.as_deref()).map(String::from_utf8_lossy);
    let (id, dlq) = (letter.header("retake-id"), rig.dlq());
    let commands = [
        "check --offline".to_owned(),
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
    for text in printed.into_iter().chain([log, recording, ours.collect()]) {
        assert!(SECRETS.iter().all(|secret| !text.contains(secret)), "{text}");
    }
}

fn no_credential_outlives_an_http_echo(kind: Kind) {
    let rig = rig(kind);
    rig.service.answer(|_| Reply::text(500, format!("saw {}", SECRETS.join(" "))));
    let mut command = rig.command("run --drain");
    command.env("RETAKE_LOG_LEVEL", "debug");
    let log = rig.spawn(command).exit().stderr;
    assert!(log.contains("saw ***"), "{log}");
    check(&rig, log);
}

#[test]
fn no_credential_outlives_a_library_handlers_echo() {
    let rig = rig(Kind::Local);
    rig.drain_with(async |_: Message| {
        let mut error = Error::from(format!("saw {}", SECRETS.join(" "))).with_type(SECRETS[3]);
        error.trace = SECRETS.join("\n");
        Err(error)
    });
    check(&rig, String::new());
}
