use super::*;
use crate::config::Dialect;
use crate::ledger::tests::dead_entry;
use crate::model::{ErrorKind, Partition, Parts};
use crate::mutate::fuzz;

type Headers = &'static [(&'static str, &'static [u8])];

const SPRING: Headers = &[
    ("tenant", b"acme"),
    ("kafka_dlt-original-topic", b"orders"),
    ("kafka_dlt-original-partition", &[0, 0, 0, 3]),
    ("kafka_dlt-original-offset", &[0, 0, 0, 0, 0, 0, 4, 0xb7]),
    ("kafka_dlt-original-timestamp", &[0, 0, 1, 0x8b, 0xcf, 0xe5, 0x68, 0]),
    ("kafka_dlt-original-topic", b"orders-dlt"),
    ("kafka_dlt-original-partition", &[0, 0, 0, 0]),
    ("kafka_dlt-original-offset", &[0, 0, 0, 0, 0, 0, 0, 1]),
    ("kafka_dlt-exception-fqcn", b"ListenerExecutionFailedException"),
    ("kafka_dlt-exception-cause-fqcn", b"Declined"),
    ("kafka_dlt-exception-message", b"no funds"),
];
const RETRY_TOPIC: Headers = &[
    ("kafka_original-topic", b"orders"),
    ("kafka_original-partition", &[0, 0, 0, 3]),
    ("kafka_original-offset", &[0, 0, 0, 0, 0, 0, 4, 0xb7]),
    ("kafka_dlt-original-consumer-group", b"billing"),
    ("retry_topic-original-timestamp", &[1, 0x8b, 0xcf, 0xe5, 0x68, 0]),
    ("retry_topic-attempts", &[0, 0, 0, 2]),
    ("retry_topic-attempts", &[4]),
    ("kafka_key-exception-fqcn", b"Declined"),
    ("kafka_key-exception-message", b"no funds"),
];
const CONNECT: Headers = &[
    ("__connect.errors.topic", b"orders"),
    ("__connect.errors.partition", b"3"),
    ("__connect.errors.offset", b"1207"),
    ("__connect.errors.class.name", b"JsonConverter"),
    ("__connect.errors.exception.class.name", b"Declined"),
    ("__connect.errors.exception.message", b"no funds"),
];
const STREAMS: Headers = &[
    ("__streams.errors.topic", b"orders"),
    ("__streams.errors.partition", b"3"),
    ("__streams.errors.offset", b"1207"),
    ("__streams.errors.exception", b"Declined: no funds"),
    ("__streams.errors.message", b"no funds"),
];
const SHARE_GROUP: Headers = &[
    ("__dlq.errors.topic", b"orders"),
    ("__dlq.errors.delivery.count", b"5"),
    ("__dlq.errors.message", b"rejected"),
];
const MASS_TRANSIT: Headers = &[
    ("MT-Reason", b"fault"),
    ("MT-Fault-ExceptionType", b"Declined"),
    ("MT-Fault-Message", b"no funds"),
    ("MT-Fault-Timestamp", b"2023-11-14T22:13:20.0000000Z"),
    ("MT-Fault-InputAddress", b"rabbitmq://host/shop/orders?bind=true"),
    ("MT-Fault-RetryCount", b"2"),
    ("x-death", br#"[{"queue":"other","reason":"expired"}]"#),
];
const N_SERVICE_BUS: Headers = &[
    ("NServiceBus.FailedQ", b"orders"),
    ("NServiceBus.TimeOfFailure", b"2023-11-14 22:13:20:000000 Z"),
    ("NServiceBus.ExceptionInfo.ExceptionType", b"Declined"),
    ("NServiceBus.ExceptionInfo.Message", b"no funds"),
];
const X_DEATH: Headers = &[(
    "x-death",
    br#"[{"queue":"wait","reason":"expired","count":3,"time":1700000001},
         {"queue":"orders","reason":"rejected","count":4,"time":1700000000,"exchange":""}]"#,
)];
const RETAKE: Headers = &[
    ("retake-id", b"orders/3/1207"),
    ("retake-source", b"orders"),
    ("retake-attempts", b"5"),
    ("retake-first-failed-at", b"2023-11-14T22:13:00Z"),
    ("retake-failed-at", b"2023-11-14T22:13:20Z"),
    ("retake-timestamp", b""),
    ("retake-error-kind", b"http"),
    ("retake-error-status", b"402"),
    ("retake-error-type", b"Declined"),
    ("retake-error-message", b"no funds"),
];
const AT: Millis = 1_700_000_000_000;

fn letter<'a>(headers: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Message {
    let headers = headers.into_iter().map(|(name, value)| (name.as_bytes(), Some(value)));
    let parts = Parts { offset: 9, key: Some(b"c-17"), ..Parts::default() };
    Message::new(&Partition::new("dead", 0), parts, headers)
}

fn read(headers: Headers) -> Report {
    Report::of(&letter(headers.iter().copied()))
}

#[test]
fn every_system_gives_the_origin_and_the_error() {
    for headers in [SPRING, RETRY_TOPIC, CONNECT, STREAMS, RETAKE, MASS_TRANSIT, N_SERVICE_BUS] {
        let (report, letter) = (read(headers), letter(headers.iter().copied()));
        let line = report.line(&letter, false);
        let (error, own) = (line.error.unwrap(), line.message.headers.unwrap().0);
        assert_eq!((&*error.type_name, &*error.message), ("Declined", "no funds"), "{report:?}");
        assert_eq!(line.message.source.as_deref(), Some("orders"), "{report:?}");
        let has_place = !matches!(report.system, Some("MassTransit" | "NServiceBus"));
        assert_eq!(line.message.id.unwrap(), if has_place { "orders/3/1207" } else { "dead/0/9" });
        assert!(own.iter().all(|(name, _)| name == "tenant"), "{own:?}");
    }
}

#[test]
fn times_and_attempts_are_read_in_each_encoding() {
    assert_eq!([SPRING, RETRY_TOPIC].map(|it| read(it).published_at), [Some(AT); 2]);
    let failed_at = [MASS_TRANSIT, N_SERVICE_BUS, X_DEATH, RETAKE].map(|it| read(it).failed_at);
    assert_eq!(failed_at, [Some(AT); 4]);
    let attempts = [SPRING, RETRY_TOPIC, MASS_TRANSIT, X_DEATH, RETAKE, SHARE_GROUP];
    assert_eq!(
        attempts.map(|it| read(it).attempts),
        [None, Some(3), Some(3), Some(4), Some(5), Some(5)]
    );
    let (ours, rabbit) = (read(RETAKE).error, read(X_DEATH));
    assert_eq!((ours.kind, ours.status), (ErrorKind::Http, Some(402)));
    assert_eq!((rabbit.source.unwrap(), &*rabbit.error.type_name), ("orders".into(), "rejected"));
    assert_eq!(read(&[("tenant", b"acme")]), Report::default());
}

#[test]
fn the_group_that_failed_is_read() {
    let ours: Headers = &[("retake-id", b"orders/3/1207"), ("retake-consumer", b"billing")];
    assert_eq!([RETRY_TOPIC, ours].map(|it| read(it).group.unwrap()), ["billing"; 2]);
    assert_eq!(read(CONNECT).group, None);
}

#[test]
fn what_a_route_writes_for_other_tools_reads_back() {
    for (dialect, system) in
        [(Dialect::Spring, "Spring Kafka"), (Dialect::Connect, "Kafka Connect")]
    {
        let written = headers(dialect, &dead_entry(), "billing");
        let letter = letter(written.iter().map(|(name, value)| (&**name, &**value)));
        let report = Report::of(&letter);
        assert_eq!((report.system, &*report.id(&letter)), (Some(system), "orders/3/1207"));
        assert_eq!(
            (&*report.error.type_name, &*report.error.message),
            ("Busy", "http 503: später")
        );
    }
}

#[test]
fn fuzz_any_headers_export_as_a_line_that_reads_back() {
    let all = [
        SPRING,
        RETRY_TOPIC,
        CONNECT,
        STREAMS,
        SHARE_GROUP,
        MASS_TRANSIT,
        N_SERVICE_BUS,
        X_DEATH,
        RETAKE,
    ];
    fuzz(|mutator| {
        let chosen = [mutator.pick(&all), mutator.pick(&[&[][..], SPRING, RETRY_TOPIC])].concat();
        let headers: Vec<_> = chosen
            .into_iter()
            .map(|(name, value)| (mutator.rarely(name.as_bytes()), mutator.rarely(value)))
            .collect();
        let headers = headers.iter().map(|(name, value)| (&**name, Some(&**value)));
        let letter = Message::new(&Partition::new("dead", 0), Parts::default(), headers);
        let (line, mut text) = (Report::of(&letter).line(&letter, true), Vec::new());
        line.write(&mut text);
        assert_eq!(Line::parse(str::from_utf8(&text).unwrap()), Ok(line));
    });
}
