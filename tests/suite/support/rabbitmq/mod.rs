//! Queues on a real RabbitMQ.

mod node;
mod relay;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::message::Delivery;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ExchangeKind, Queue};

pub use self::node::Node;
pub use self::relay::Relay;
use super::{Msg, Site, block_on, unique, wait_until};

/// The header that carries a test message's key.
const KEY: &str = "key";

pub struct Rabbit {
    pub queues: Vec<String>,
    /// Hosts connect through it.
    pub relay: Relay,
    url: String,
    connection: Mutex<Option<Connection>>,
    produced: AtomicU64,
    /// Queues and exchanges that the test has made.
    made: Mutex<Vec<String>>,
}

pub fn text(value: impl AsRef<[u8]>) -> AMQPValue {
    AMQPValue::LongString(value.as_ref().into())
}

pub fn table<'a>(fields: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    fields.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    table
}

/// Properties with a key, and more headers.
pub fn keyed<'a>(
    key: &str,
    more: impl IntoIterator<Item = (&'a str, AMQPValue)>,
) -> BasicProperties {
    BasicProperties::default().with_headers(table(more.into_iter().chain([(KEY, text(key))])))
}

pub fn shared_url() -> String {
    std::env::var("RETAKE_TEST_RABBITMQ")
        .expect("RETAKE_TEST_RABBITMQ names no broker: use tests/run")
}

impl Rabbit {
    /// On the broker that all tests share.
    pub fn shared(width: usize) -> Self {
        Self::of(&shared_url(), width, ["quorum", "classic"])
    }

    /// Quorum queues only.
    pub fn at(url: &str, width: usize) -> Self {
        Self::of(url, width, ["quorum"; 2])
    }

    /// The queues take turns over `types`, with the broker's defaults. `single` is a quorum queue
    /// with a single active consumer.
    pub fn of(url: &str, width: usize, types: [&str; 2]) -> Self {
        let name = unique("orders");
        let rabbit = Self {
            queues: (0..width).map(|index| format!("{name}-{index}")).collect(),
            relay: Relay::start(url, &name),
            url: url.into(),
            connection: Mutex::default(),
            produced: AtomicU64::new(0),
            made: Mutex::default(),
        };
        for (queue, kind) in rabbit.queues.iter().zip(types.into_iter().cycle()) {
            let single = (kind == "single").then_some(AMQPValue::Boolean(true));
            let kind = ("x-queue-type", text(if single.is_some() { "quorum" } else { kind }));
            let single = single.map(|on| ("x-single-active-consumer", on));
            rabbit.declare(queue, table(single.into_iter().chain([kind])));
        }
        rabbit
    }

    /// A new channel, on a new connection if the broker has restarted.
    fn try_channel(&self) -> lapin::Result<Channel> {
        let mut kept = self.connection.lock().unwrap();
        block_on(async {
            let connection = match kept.take().filter(|kept| kept.status().connected()) {
                Some(connection) => connection,
                None => Connection::connect(&self.url, Default::default()).await?,
            };
            let channel = kept.insert(connection).create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            Ok(channel)
        })
    }

    pub fn channel(&self) -> Channel {
        self.try_channel().unwrap()
    }

    pub fn declare(&self, queue: &str, arguments: FieldTable) {
        self.made.lock().unwrap().push(queue.into());
        let durable = QueueDeclareOptions::durable();
        block_on(self.channel().queue_declare(queue.into(), durable, arguments)).unwrap();
    }

    /// Declares an exchange, and gives its name.
    pub fn exchange(&self, kind: ExchangeKind) -> String {
        let (name, channel) = (unique(&self.queues[0]), self.channel());
        self.made.lock().unwrap().push(name.clone());
        let (options, arguments) = Default::default();
        block_on(channel.exchange_declare(name.as_str().into(), kind, options, arguments)).unwrap();
        name
    }

    pub fn bind(&self, queue: &str, exchange: &str, key: &str) {
        let (channel, (options, arguments)) = (self.channel(), Default::default());
        block_on(channel.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments))
            .unwrap();
    }

    pub fn delete(&self, queue: &str) {
        block_on(self.channel().queue_delete(queue.into(), Default::default())).unwrap();
    }

    /// The queue's counts, if it exists.
    pub fn look(&self, queue: &str) -> Option<Queue> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        block_on(self.channel().queue_declare(queue.into(), passive, Default::default())).ok()
    }

    /// Publishes one message, through `exchange` or to a queue if that is empty.
    pub fn publish(&self, exchange: &str, key: &str, properties: BasicProperties, body: &str) {
        block_on(send(&self.channel(), (exchange, key), properties, body.as_bytes())).unwrap();
    }

    /// Publishes one message to the first source.
    pub fn enqueue(&self, properties: BasicProperties, body: &str) {
        self.produced.fetch_add(1, SeqCst);
        self.publish("", &self.queues[0], properties, body);
    }

    /// What a queue holds, which stays there. A host that is removing copies hides them meanwhile.
    pub fn deliveries(&self, queue: &str) -> Vec<Delivery> {
        let mut found = Vec::new();
        wait_until(|| {
            found.clear();
            let asked = Instant::now();
            let Some(counts) = self.look(queue) else { return true };
            let (count, channel) = (counts.message_count() as usize, self.channel());
            if counts.consumer_count() > 0 || count == 0 {
                // A quorum queue that cannot count within 250 ms says that it is empty.
                return counts.consumer_count() == 0
                    && asked.elapsed() < Duration::from_millis(200);
            }
            block_on(async {
                channel.basic_qos(u16::MAX, Default::default()).await.unwrap();
                let (options, arguments) = Default::default();
                let subscribed = channel.basic_consume(queue.into(), "".into(), options, arguments);
                let Ok(mut consumer) = subscribed.await else { return };
                while found.len() < count
                    && let Ok(Some(Ok(delivery))) =
                        tokio::time::timeout(Duration::from_secs(1), consumer.next()).await
                {
                    found.push(delivery);
                }
                _ = channel.close(200, "OK".into()).await;
            });
            found.len() == count
        });
        found
    }
}

async fn send(
    channel: &Channel,
    (exchange, key): (&str, &str),
    properties: BasicProperties,
    body: &[u8],
) -> lapin::Result<()> {
    let (exchange, key, options) = (exchange.into(), key.into(), Default::default());
    let confirm = channel.basic_publish(exchange, key, options, body, properties).await?;
    assert_eq!(confirm.await?, Confirmation::Ack(None));
    Ok(())
}

impl Site for Rabbit {
    fn sources(&self) -> Vec<String> {
        self.queues.clone()
    }

    fn config(&self) -> String {
        let (url, queues) = (&self.relay.url, &self.queues);
        format!(
            "[source]\nkind = 'rabbitmq'\nurl = '{url}'\nqueues = {queues:?}\nkey.header = '{KEY}'"
        )
    }

    fn route_field(&self) -> &'static str {
        "queue"
    }

    fn produce(&self, messages: &[Msg]) {
        let channel = self.channel();
        for chunk in messages.chunks(2_000) {
            let start = |message: &Msg| {
                let key = message.key.as_ref().map(|key| (KEY, text(key)));
                let headers = message.headers.iter().map(|(name, value)| {
                    (name.as_str(), value.as_ref().map_or(AMQPValue::Void, text))
                });
                let id = self.produced.fetch_add(1, SeqCst).to_string();
                let properties = BasicProperties::default()
                    .with_delivery_mode(2)
                    .with_message_id(id.into())
                    .with_headers(table(headers.chain(key)));
                let queue = &self.queues[message.stream(self.queues.len())];
                let (channel, body) = (&channel, message.body.clone().unwrap_or_default());
                async move { send(channel, ("", queue), properties, &body).await }
            };
            // Each is polled first in its turn, which is when it is sent.
            block_on(try_join_all(chunk.iter().map(start))).unwrap();
        }
    }

    fn read(&self, destination: &str) -> Vec<Msg> {
        let convert = |delivery: Delivery| {
            let mut message = Msg { body: Some(delivery.data), ..Msg::default() };
            for (name, value) in delivery.properties.headers().iter().flatten() {
                let value = value.as_long_string().map(|text| text.as_bytes().to_vec());
                match name.as_str() {
                    KEY => message.key = value.map(|key| String::from_utf8(key).unwrap()),
                    "x-delivery-count" | "x-acquired-count" => {}
                    name => message.headers.push((name.into(), value)),
                }
            }
            message
        };
        self.deliveries(destination).into_iter().map(convert).collect()
    }

    /// AMQP counts only the ready messages, so the relay supplies the rest.
    fn lag(&self, _: &str) -> u64 {
        let ready = |queue: &String| u64::from(self.look(queue).unwrap().message_count());
        let ready: u64 = self.queues.iter().map(ready).sum();
        let (held, acknowledged) = self.relay.counts();
        (ready + held).max(self.produced.load(SeqCst).saturating_sub(acknowledged))
    }

    /// A host would create a missing queue, so this one exists and takes nothing.
    fn break_route(&self, destination: &str) {
        self.delete(destination);
        let full =
            [("x-max-length", AMQPValue::LongInt(0)), ("x-overflow", text("reject-publish"))];
        self.declare(destination, table(full));
    }

    fn mend_route(&self, destination: &str) {
        self.delete(destination);
    }
}

impl Drop for Rabbit {
    fn drop(&mut self) {
        let Ok(channel) = self.try_channel() else { return };
        let made = std::mem::take(&mut *self.made.lock().unwrap());
        for name in made.into_iter().chain(self.relay.declared()) {
            _ = block_on(channel.queue_delete(name.as_str().into(), Default::default()));
            _ = block_on(channel.exchange_delete(name.into(), Default::default()));
        }
    }
}
