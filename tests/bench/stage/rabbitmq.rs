//! Fills a queue for one run, since reading it empties it.

use anyhow::{Context, Result, ensure};
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};

use crate::data::Data;

/// Publishes that may await their confirmation.
const WINDOW: usize = 2000;

pub struct RabbitMq {
    pub url: String,
    connection: Connection,
    channel: Channel,
}

impl RabbitMq {
    pub async fn connect() -> Result<Self> {
        let url =
            std::env::var("RETAKE_TEST_RABBITMQ").context("RETAKE_TEST_RABBITMQ is not set")?;
        let connection = Connection::connect(&url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self { url, connection, channel })
    }

    pub async fn fill(&self, queue: &str, queue_type: &str, data: Data) -> Result<()> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(queue_type.into()));
        self.channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments).await?;
        let stamps: Vec<_> = data.stamps().collect();
        for window in stamps.chunks(WINDOW) {
            let publish = async |stamp| {
                let (key, body) = (data.key(stamp).unwrap_or_default(), data.body(stamp));
                let properties = BasicProperties::default()
                    .with_delivery_mode(2)
                    .with_correlation_id(key.into());
                let options = Default::default();
                self.channel
                    .basic_publish("".into(), queue.into(), options, &body, properties)
                    .await
            };
            // Each publish is queued when it is first polled, which is in this order.
            let sent = futures_util::future::try_join_all(window.iter().copied().map(publish));
            for confirmation in sent.await? {
                ensure!(confirmation.await?.is_ack(), "{queue} refused a message");
            }
        }
        Ok(())
    }

    /// Deletes a source, and what retake adds to it.
    pub async fn remove(self, queue: &str, name: &str) -> Result<()> {
        for queue in [queue.into(), format!("{queue}.{name}.ledger"), format!("{queue}.{name}.dlq")]
        {
            self.channel.queue_delete(queue.into(), Default::default()).await?;
        }
        Ok(self.connection.close(200, "OK".into()).await?)
    }
}
