//! The ledger queue on a real broker, with the test in the runtime's place.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use lapin::Channel;
use lapin::protocol::{AMQPError, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::Config;
use crate::broker::rabbitmq::RabbitMq;
use crate::broker::rabbitmq::connect::{Line, send};
use crate::broker::rabbitmq::convert::{Content, Unpacker};
use crate::broker::rabbitmq::topology::{declare, present, route_arguments};
use crate::broker::rabbitmq::wire::{Note, Writer};
use crate::broker::{Broker, Event, Intake, Letter, Link, Request, Severity};
use crate::config::{BrokerConfig, Destination};
use crate::ledger::{Checkpoint, Key, Lease, Record};
use crate::model::{Message, Partition};

pub const DEADLINE: Duration = Duration::from_secs(90);

pub struct Rig {
    broker: Arc<RabbitMq>,
    pub partition: Arc<Partition>,
    line: Line,
    channel: Channel,
}

impl Rig {
    pub async fn new(source: FieldTable) -> Self {
        Self::with(source, "").await
    }

    pub async fn with(source: FieldTable, more_config: &str) -> Self {
        let url =
            std::env::var("RETAKE_TEST_RABBITMQ").expect("RETAKE_TEST_RABBITMQ names a broker");
        let queue = format!("live-{:x}", fastrand::u64(..));
        let text = format!(
            "name = 't'\n[source]\nkind = 'rabbitmq'\nurl = '{url}'\nqueues = ['{queue}']\n\
             ordering = 'partition'\nprefetch = 50\n{more_config}"
        );
        let config = Config::parse(&text, ".").unwrap();
        let BrokerConfig::RabbitMq(rabbit) = &config.source.broker else { unreachable!() };
        let broker = Arc::new(RabbitMq::open(&config, rabbit).unwrap());
        let line = broker.site.dialer.dial("test").await.unwrap();
        declare(&line, &queue, source).await.unwrap();
        let channel = line.confirming_channel().await.unwrap();
        Self { broker, partition: Partition::new(queue, 0), line, channel }
    }

    fn ledger(&self) -> String {
        self.broker.site.config.ledger_name(&self.partition.source)
    }

    pub async fn publish(&self, queue: &str, body: impl AsRef<[u8]> + Send + Sync + 'static) {
        send(&self.channel, ("".into(), queue.into()), Default::default(), body).await.unwrap();
    }

    /// Another consumer takes `count` of the source's messages, and gives them back.
    pub async fn take_and_return(&self, count: u16) {
        let mut line = self.broker.site.dialer.dial("test").await.unwrap();
        let channel = line.channel().await.unwrap();
        let consumer = line.subscribe(&channel, &self.partition.source, Some(count)).await.unwrap();
        assert_eq!(consumer.take(count.into()).count().await, usize::from(count));
        line.close().await;
    }

    pub async fn read(&self) -> anyhow::Result<Vec<Record>> {
        let mut records = Vec::new();
        let mut visit = |_: &Arc<Partition>, record| {
            records.push(record);
            Ok(())
        };
        self.broker.read_ledgers(std::slice::from_ref(&self.partition), &mut visit).await?;
        Ok(records)
    }

    pub fn start(&self) -> Host {
        let ((events, heard), (intake, taken)) = (mpsc::channel(16), mpsc::channel(16));
        let (requests, asked) = mpsc::unbounded_channel();
        let broker = Arc::clone(&self.broker);
        let link = Link { events, intake, requests: asked };
        let task = tokio::spawn(async move { broker.consume(link).await.unwrap() });
        Host { events: heard, intake: taken, requests, task, lease: Lease(0) }
    }

    pub async fn remove(self) {
        for queue in [self.ledger(), self.partition.source.clone()] {
            self.channel.queue_delete(queue.into(), Default::default()).await.unwrap();
        }
    }
}

pub struct Host {
    events: mpsc::Receiver<Event>,
    intake: mpsc::Receiver<Intake>,
    requests: mpsc::UnboundedSender<Request>,
    task: JoinHandle<()>,
    lease: Lease,
}

impl Host {
    pub async fn event(&mut self) -> Event {
        loop {
            match tokio::time::timeout(DEADLINE, self.events.recv()).await.unwrap().unwrap() {
                Event::Assigned { lease, .. } => self.lease = lease,
                Event::Settled(_) | Event::Silent => {}
                event => return event,
            }
        }
    }

    pub async fn restore(&mut self) -> Vec<Record> {
        let mut all = Vec::new();
        loop {
            match self.event().await {
                Event::Records { records, .. } => all.extend(records),
                Event::Restored { .. } => break,
                other => panic!("{other:?}"),
            }
        }
        self.flow(true);
        all
    }

    pub async fn save(&mut self, records: Vec<Record>, cut: u64) {
        self.checkpoint(records, cut, false).await;
    }

    pub async fn checkpoint(&mut self, records: Vec<Record>, cut: u64, last: bool) {
        let checkpoint = Checkpoint { lease: self.lease, records, cut: Some(cut), last };
        self.requests.send(Request::Save(vec![checkpoint])).unwrap();
        let event = self.event().await;
        assert!(matches!(event, Event::Saved { .. }), "{event:?}");
    }

    /// The next messages, if any come within `wait`.
    pub async fn messages(&mut self, wait: Duration) -> Option<Vec<Message>> {
        loop {
            let intake = tokio::time::timeout(wait, self.intake.recv()).await.ok()?;
            if let Intake::Messages { messages, .. } = intake.unwrap() {
                return Some(messages);
            }
        }
    }

    pub fn flow(&self, open: bool) {
        self.requests.send(Request::Flow { lease: self.lease, open }).unwrap();
    }

    pub async fn stop(self) {
        drop((self.requests, self.events, self.intake));
        self.task.await.unwrap();
    }
}

pub fn entry(seq: u64, value: impl Into<Bytes>) -> Record {
    Record { key: Key::Entry(seq), value: Some(value.into()) }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_record_over_the_brokers_size_limit_is_saved_read_and_restored() {
    let rig = Rig::new(FieldTable::default()).await;
    let records = vec![entry(1, vec![7; 17 << 20]), entry(2, "small")];
    let mut host = rig.start();
    host.restore().await;
    host.save(records.clone(), 0).await;
    assert!(rig.read().await.unwrap() == records, "from the owner");
    host.stop().await;
    assert!(rig.read().await.unwrap() == records, "with no owner");
    rig.remove().await;
}

/// As when a node that was cut off from the cluster sends what its clients had published.
#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn an_earlier_owners_writes_that_arrive_after_the_restore_change_nothing() {
    let rig = Rig::new(FieldTable::default()).await;
    let mut host = rig.start();
    host.restore().await;
    host.save(vec![entry(1, "kept")], 0).await;
    let put = |seq| Note::Put { key: Key::Entry(seq).to_string(), value: "late".into() };
    let mut earlier = Writer::new(usize::MAX);
    for note in [put(1), Note::Remove { keys: vec![Key::Entry(1).to_string()] }, put(2)] {
        for body in earlier.encode(&note) {
            rig.publish(&rig.ledger(), body).await;
        }
    }
    host.save(vec![entry(3, "newer")], 0).await;
    host.stop().await;
    assert_eq!(rig.read().await.unwrap(), [entry(1, "kept"), entry(3, "newer")]);
    rig.remove().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_record_over_three_times_that_limit_costs_one_lease_and_is_then_saved() {
    let rig = Rig::new(FieldTable::default()).await;
    let records = vec![entry(1, vec![7; 49 << 20])];
    let mut host = rig.start();
    host.restore().await;
    let first = Checkpoint { lease: host.lease, records: records.clone(), cut: None, last: false };
    host.requests.send(Request::Save(vec![first])).unwrap();
    match host.event().await {
        Event::Lost { .. } => {
            assert!(host.restore().await.is_empty());
            host.save(records.clone(), 0).await;
        }
        // Before 4.0 the default limit is 128 MiB.
        event => assert!(matches!(event, Event::Saved { .. }), "{event:?}"),
    }
    host.stop().await;
    assert!(rig.read().await.unwrap() == records);
    rig.remove().await;
}

/// What the broker closes a channel with.
fn refusal(reason: AMQPSoftError, text: &str) -> lapin::Error {
    lapin::ErrorKind::ProtocolError(AMQPError::new(reason.into(), text.into())).into()
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_checkpoint_of_more_parts_than_a_consumer_holds_is_refused_whole() {
    let rig = Rig::new(FieldTable::default()).await;
    let text = "PRECONDITION_FAILED - message size 65 is larger than configured max size 64";
    rig.broker.site.size_limit.learn(&refusal(AMQPSoftError::PRECONDITIONFAILED, text).into());
    let mut host = rig.start();
    host.restore().await;
    let kept = vec![entry(1, vec![7; 5_000])];
    host.save(kept.clone(), 0).await;
    let records = vec![entry(2, "small"), entry(3, vec![7; 2 << 20])];
    let checkpoint = Checkpoint { lease: host.lease, records, cut: None, last: false };
    host.requests.send(Request::Save(vec![checkpoint])).unwrap();
    assert!(matches!(host.event().await, Event::Lost { .. }), "the checkpoint has no answer");
    let Event::Broken { reason, .. } = host.event().await else { panic!("it was served again") };
    assert!(reason.contains("max_message_size"), "{reason}");
    host.stop().await;
    assert!(rig.read().await.unwrap() == kept);
    rig.remove().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_copy_is_routed_by_a_binary_key_and_may_come_back_with_one() {
    let rig = Rig::new(FieldTable::default()).await;
    let (queue, text) = (rig.partition.source.as_str(), format!("{}%FF", rig.partition.source));
    let (options, arguments) = Default::default();
    let bind = rig.channel.queue_bind(
        queue.into(),
        "amq.direct".into(),
        (&*text).into(),
        options,
        arguments,
    );
    bind.await.unwrap();
    let letter = |routing_key: &[u8]| {
        let content = Content {
            exchange: b"shop",
            routing_key,
            properties: Default::default(),
            body: routing_key,
        };
        let message = Unpacker::new(&rig.partition, None).message(content, 0);
        Letter { message, headers: Vec::new(), seq: None }
    };
    let letters = [letter(&[queue.as_bytes(), b"\xff"].concat()), letter(text.as_bytes())];
    let to = Destination::Exchange { exchange: "amq.direct".into(), routing_key: None };
    let [binary, plain] = &rig.broker.publish(&to, &letters).await[..] else { unreachable!() };
    assert!(
        binary.as_ref().is_err_and(|error| error.to_string().contains("no queue took")),
        "{binary:?}"
    );
    assert!(plain.is_ok(), "{plain:?}");
    rig.remove().await;
}

#[test]
fn a_queue_that_is_down_is_not_missing() {
    let answer = |text| present::<()>(Err(refusal(AMQPSoftError::NOTFOUND, text)));
    assert!(matches!(answer("NOT_FOUND - no queue 'q' in vhost '/'"), Ok(None)));
    assert!(
        answer("NOT_FOUND - queue 'q' in vhost '/' has crashed and failed to restart").is_err()
    );
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_ledger_outlasts_a_delivery_limit_that_a_policy_has_lowered() {
    let rig = Rig::new(FieldTable::default()).await;
    let mut arguments = route_arguments();
    arguments.insert("x-single-active-consumer".into(), AMQPValue::Boolean(true));
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(20));
    declare(&rig.line, &rig.ledger(), arguments).await.unwrap();
    let records: Vec<_> = (0..3).map(|seq| entry(seq, "value")).collect();
    rig.broker.append(&rig.partition, records.clone()).await.unwrap();
    for _ in 0..45 {
        assert_eq!(rig.read().await.unwrap(), records);
    }
    rig.remove().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_foreign_message_in_the_ledger_is_reported_and_kept() {
    let rig = Rig::new(FieldTable::default()).await;
    rig.broker.append(&rig.partition, vec![entry(1, "value")]).await.unwrap();
    rig.publish(&rig.ledger(), "hello").await;
    let mut host = rig.start();
    let Event::Broken { reason, .. } = host.event().await else { panic!("it was served") };
    assert!(reason.contains(&rig.ledger()) && reason.contains("did not write it"), "{reason}");
    let told = rig.read().await.unwrap_err().to_string();
    assert!(told.contains("stopped serving") && told.contains(&reason), "{told}");
    host.stop().await;
    assert!(rig.read().await.is_err());
    rig.remove().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_stream_source_and_a_plain_ledger_queue_are_refused() {
    let mut stream = FieldTable::default();
    stream.insert("x-queue-type".into(), AMQPValue::LongString("stream".into()));
    stream.insert("x-max-age".into(), AMQPValue::LongString("1D".into()));
    let rig = Rig::new(stream).await;
    let errors = async || {
        let mut findings = rig.broker.prepare(true).await.unwrap();
        findings.retain(|finding| finding.severity == Severity::Error);
        findings
    };
    assert!(errors().await[0].text.contains("is a stream"));
    assert!(errors().await[0].text.contains("is a stream"), "the second time too");
    declare(&rig.line, &rig.ledger(), FieldTable::default()).await.unwrap();
    assert!(errors().await[0].definition.as_ref().unwrap().contains("x-single-active-consumer"));
    rig.remove().await;
}

/// A limit of 1 allows two deliveries, so a second return would delete the message.
#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn stopping_and_resuming_intake_keeps_order_and_returns_a_message_at_most_once() {
    const TOTAL: usize = 600;
    let mut source = route_arguments();
    source.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(1));
    let rig = Rig::new(source).await;
    for number in 0..TOTAL {
        rig.publish(&rig.partition.source, number.to_string()).await;
    }
    let mut host = rig.start();
    host.restore().await;
    let (mut seen, mut returned) = (Vec::<Message>::new(), 0);
    let began = std::time::Instant::now();
    while seen.len() < TOTAL {
        assert!(began.elapsed() < DEADLINE, "only {} came", seen.len());
        match tokio::time::timeout(Duration::from_millis(100), host.intake.recv()).await {
            Ok(Some(Intake::Messages { messages, redelivered, .. })) => {
                returned += usize::from(redelivered);
                seen.extend(messages);
                host.flow(false);
                host.save(Vec::new(), seen[seen.len() - 1].offset() + 1).await;
            }
            _ => host.flow(true),
        }
    }
    assert!(
        seen.iter().enumerate().all(|(at, message)| message.body() == at.to_string().as_bytes())
    );
    assert!(seen.is_sorted_by(|a, b| a.offset() < b.offset()));
    assert!(returned > 0, "the subscription was never closed with messages held back");
    host.stop().await;
    rig.remove().await;
}
