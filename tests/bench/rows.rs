//! What is measured.

use std::time::Duration;

use crate::data::{Data, Keys};
use crate::row::Contender::*;
use crate::row::{Broker, Faults, Field, Row, Work};

const USUAL: Data =
    Data { messages: 2_000_000, keys: Keys::Even(10_000), partitions: 6, body: 200, headers: 0 };
/// For the headline rows, whose span would otherwise last about half a second.
const LONG: Data = Data { messages: 6_000_000, ..USUAL };
const PARKED: Data = Data { messages: 1_000_000, keys: Keys::Held(500), body: 1000, ..USUAL };
const QUORUM: Broker = Broker::RabbitMq { queue_type: "quorum" };

/// Every row, with `scale` times its usual number of messages.
pub fn all(scale: f64) -> Vec<Row> {
    let resize = |data: &mut Data| {
        data.messages = ((f64::from(data.messages) * scale) as u32).max(100);
    };
    let mut rows = [kafka(), others(), wide(), commands()].concat();
    for row in &mut rows {
        resize(&mut row.data);
        if let Work::Park(held) | Work::Restore(held) | Work::Beside(held) = &mut row.work {
            resize(held);
        }
    }
    rows
}

fn alone(name: &'static str, about: &'static str) -> Row {
    Row {
        name,
        about,
        contenders: &[Retake],
        broker: Broker::Kafka,
        work: Work::Backlog,
        data: USUAL,
        peer_scale: 1,
        faults: Faults::None,
        concurrency: 64,
        delay: Duration::ZERO,
        config: String::new(),
    }
}

fn paired(name: &'static str, about: &'static str) -> Row {
    Row { contenders: &[Bare, Retake], ..alone(name, about) }
}

fn sized(messages: u32) -> Data {
    Data { messages, ..USUAL }
}

fn failing(name: &'static str, about: &'static str, config: &str) -> Row {
    Row { faults: Faults::Messages { park: false }, config: config.into(), ..alone(name, about) }
}

fn kafka() -> Vec<Row> {
    let steady = |name, about, faults| Row {
        work: Work::Steady { per_second: 10_000 },
        data: sized(40_000),
        faults,
        ..alone(name, about)
    };
    vec![
        Row {
            contenders: &[Bare, Retake, SpringKafka, ParallelConsumer],
            data: LONG,
            ..alone("healthy", "Kafka, no-op handler")
        },
        Row {
            contenders: &[Retake, SpringKafka, SpringRetryTopics, ParallelConsumer],
            data: LONG,
            ..failing("failing", "10% fail once, 0.1% are poison", "")
        },
        Row {
            contenders: &[Bare, Retake, ParallelConsumer],
            data: sized(300_000),
            peer_scale: 20,
            concurrency: 1000,
            delay: Duration::from_millis(10),
            ..alone("slow", "10 ms handler, concurrency 1,000")
        },
        steady("steady", "10,000 messages a second", Faults::None),
        steady("steady-failing", "the same while 1% of keys fail", Faults::Keys),
        Row { work: Work::Park(PARKED), ..alone("park", "parking 1,000,000 messages of 1 kB") },
        Row {
            work: Work::Restore(PARKED),
            data: LONG,
            ..paired("restore", "restoring that ledger")
        },
        Row {
            work: Work::Beside(PARKED),
            data: LONG,
            ..alone("parked", "no-op handler beside that ledger")
        },
    ]
}

fn others() -> Vec<Row> {
    let idle = |name, about, broker| Row {
        broker,
        work: Work::Idle,
        data: sized(100),
        ..alone(name, about)
    };
    vec![
        Row {
            contenders: &[Bare, Retake, SpringAmqp],
            broker: QUORUM,
            data: sized(600_000),
            ..alone("rabbitmq", "RabbitMQ quorum queue, no-op handler")
        },
        Row { work: Work::Http, data: sized(300_000), ..paired("http", "HTTP handler") },
        Row { contenders: &[Bare, Retake], ..decide("decision", "one decision", None) },
        idle("idle", "idle on Kafka", Broker::Kafka),
        idle("idle-rabbitmq", "idle on RabbitMQ", QUORUM),
        idle("idle-local", "idle on the local broker", Broker::Local),
    ]
}

fn decide(name: &'static str, about: &'static str, rules: Option<Field>) -> Row {
    let (work, data) = (Work::Decide(rules), sized(500_000));
    Row { broker: Broker::None, work, data, ..alone(name, about) }
}

fn wide() -> Vec<Row> {
    let shaped = |name, about, data| Row { data, ..paired(name, about) };
    let half = sized(1_000_000);
    let rules = (0..200).map(|n| format!("{{ when.type = 'E{n}', action = 'dead-letter' }}"));
    let rules = format!("policy.settings.rules = [{}]", rules.collect::<Vec<_>>().join(","));
    vec![
        shaped("one-key", "one key", Data { keys: Keys::Even(1), ..half }),
        shaped("distinct-keys", "all keys distinct", Data { keys: Keys::Distinct, ..half }),
        shaped("skewed-keys", "Zipf keys", Data { keys: Keys::Skewed(10_000), ..half }),
        shaped("no-keys", "no keys", Data { keys: Keys::None, ..half }),
        shaped("one-partition", "1 partition", Data { partitions: 1, ..half }),
        shaped("many-partitions", "200 partitions", Data { partitions: 200, ..half }),
        shaped("large-bodies", "100 kB bodies", Data { body: 100_000, ..sized(8_000) }),
        shaped("many-headers", "50 headers", Data { headers: 50, ..sized(200_000) }),
        Row {
            config: "source.key.json = '/customer/id'".into(),
            ..alone("json-key", "key from a JSON pointer")
        },
        Row {
            faults: Faults::Messages { park: true },
            ..alone("failing-park", "failing, and poison parks its key")
        },
        failing("failing-rules", "failing, with 200 rules", &rules),
        failing("failing-record", "failing, with a recording", "record.path = 'failures.jsonl'"),
        failing("failing-shadow", "failing, with a shadow", "policy.shadow = 'standard'"),
        decide("rules-status", "one decision, 200 rules on the status", Some(Field::Status)),
        decide("rules-type", "one decision, 200 rules on the type", Some(Field::Type)),
        decide("rules-header", "one decision, 200 rules on a header", Some(Field::Header)),
        decide("rules-message", "one decision, 200 rules on the text", Some(Field::Message)),
        Row {
            broker: Broker::RabbitMq { queue_type: "classic" },
            data: sized(150_000),
            ..paired("rabbitmq-classic", "RabbitMQ classic queue")
        },
        Row { broker: Broker::Local, data: half, ..alone("local", "the local broker") },
        Row { work: Work::Start, data: sized(100), ..paired("start", "start-up on Kafka") },
    ]
}

fn commands() -> Vec<Row> {
    let command = |(name, line)| Row {
        contenders: &[Retake, Tenfold],
        broker: Broker::Local,
        work: Work::Command(line),
        data: sized(3_000),
        ..alone(name, line)
    };
    let lines = [
        ("cli-run", "run --drain"),
        ("cli-check", "check"),
        ("cli-status", "status"),
        ("cli-list", "dlq list"),
        ("cli-stats", "dlq stats"),
        ("cli-show", "dlq show orders/0/0"),
        ("cli-redrive", "dlq redrive --all --yes"),
        ("cli-discard", "dlq discard --all --yes"),
        ("cli-export", "dlq export"),
        ("cli-import", "dlq import --from foreign --into orders --yes"),
        ("cli-pause", "pause"),
        ("cli-resume", "resume"),
        ("cli-retry-now", "retry-now"),
        ("cli-purge", "purge --key dead-7 --yes"),
        ("cli-eject", "eject --to leftover --yes"),
        ("cli-inspect", "policy inspect standard"),
        ("cli-test", "policy test standard failures.jsonl"),
        ("cli-diff", "policy diff standard retake.toml failures.jsonl"),
        ("cli-simulate", "policy simulate failures.jsonl --policy standard"),
    ];
    lines.map(command).into()
}
