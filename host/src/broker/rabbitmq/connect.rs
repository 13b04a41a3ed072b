//! Connections, and the few lapin calls whose results are easy to misread.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lapin::options::{BasicConsumeOptions, BasicPublishOptions};
use lapin::protocol::AMQPSoftError;
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::types::{FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer, ErrorKind,
};
use tokio::task::JoinHandle;

use super::budget::Budget;
use super::siphon::Siphon;
use super::socket::Inflow;
use crate::config::RabbitConfig;

/// Seconds, unless the URL says otherwise. A silent host's queues move after about twice this.
const HEARTBEAT: u16 = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the broker may take over one request.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Dialer {
    consumer: String,
    nodes: Vec<AMQPUri>,
    tls: OwnedTLSConfig,
    /// The node that answered last.
    preferred: AtomicUsize,
}

impl Dialer {
    pub fn new(consumer: &str, config: &RabbitConfig) -> Result<Self> {
        let mut nodes = Vec::new();
        for url in &config.urls {
            let mut uri: AMQPUri = url.expose().parse().map_err(|e| anyhow!("source.url: {e}"))?;
            uri.query.heartbeat.get_or_insert(HEARTBEAT);
            // A trailing slash names the empty virtual host, which cannot exist.
            if uri.vhost.is_empty() {
                uri.vhost.push('/');
            }
            nodes.push(uri);
        }
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let identity = match &config.identity {
            Some((cert, key)) => {
                Some(OwnedIdentity::PKCS8 { pem: read(cert)?.into(), key: read(key)?.into() })
            }
            None => None,
        };
        let tls =
            OwnedTLSConfig { identity, cert_chain: config.ca.as_deref().map(read).transpose()? };
        Ok(Self { consumer: consumer.to_owned(), nodes, tls, preferred: AtomicUsize::new(0) })
    }

    /// Connects to the first node that answers. `purpose` shows in the broker's connection list.
    pub async fn dial(&self, purpose: &str) -> Result<Line> {
        Ok(self.dial_with(purpose, || (None, ())).await?.0)
    }

    /// Like `dial`. Each try gets a new siphon from `fit`, whose other half comes with the line.
    pub async fn dial_with<T>(
        &self,
        purpose: &str,
        fit: impl Fn() -> (Option<Siphon>, T),
    ) -> Result<(Line, T)> {
        let first = self.preferred.load(Relaxed);
        let mut failures = Vec::new();
        for at in (0..self.nodes.len()).map(|step| (first + step) % self.nodes.len()) {
            let node = &self.nodes[at];
            let ((siphon, outlet), budget) = (fit(), Budget::default());
            match self.connect(node, purpose, Inflow::new(siphon, budget.clone())).await {
                Ok(connection) => {
                    self.preferred.store(at, Relaxed);
                    let connection = Arc::new(connection);
                    return Ok((Line { budget, connection, consumers: Vec::new() }, outlet));
                }
                Err(error) => {
                    let place = &node.authority;
                    failures.push(format!("{}:{}: {error}", place.host, place.port));
                }
            }
        }
        bail!("cannot connect to RabbitMQ at {}", failures.join("; "))
    }

    async fn connect(&self, node: &AMQPUri, purpose: &str, inflow: Inflow) -> Result<Connection> {
        let name = format!("retake {}: {purpose}", self.consumer);
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let connecting = super::socket::connect(node, &self.tls, properties, inflow);
        let limit = node.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
        Ok(tokio::time::timeout(limit, connecting).await.context("no answer")??)
    }
}

/// A connection that gives up its deliveries only by closing.
///
/// lapin cancels a consumer that is dropped, and a cancel activates the next consumer while this
/// one still holds its messages. So a line keeps its consumers until the connection has closed.
pub struct Line {
    /// Not enforced at first.
    pub budget: Budget,
    connection: Arc<Connection>,
    consumers: Vec<Consumer>,
}

impl Line {
    pub async fn channel(&self) -> lapin::Result<Channel> {
        self.connection.create_channel().await
    }

    pub async fn confirming_channel(&self) -> lapin::Result<Channel> {
        let channel = self.channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(channel)
    }

    /// With no `prefetch`, deliveries need no acknowledgement.
    pub async fn subscribe(
        &mut self,
        channel: &Channel,
        queue: &str,
        prefetch: Option<u16>,
    ) -> Result<Consumer> {
        if let Some(prefetch) = prefetch {
            channel.basic_qos(prefetch, Default::default()).await?;
        }
        let options = BasicConsumeOptions { no_ack: prefetch.is_none(), ..Default::default() };
        let consumer =
            channel.basic_consume(short(queue)?, "".into(), options, FieldTable::default()).await?;
        self.consumers.push(consumer.clone());
        Ok(consumer)
    }

    pub fn is_open(&self) -> bool {
        self.connection.status().connected()
    }

    /// Whether a memory or disk alarm has stopped the broker from reading this connection.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    pub fn frame_max(&self) -> usize {
        self.connection.configuration().frame_max() as usize
    }

    /// Sends what is queued and closes. A blocked connection closes later, when it can.
    pub async fn close(&mut self) {
        if let Some(closing) = self.start_closing() {
            _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
        }
    }

    fn start_closing(&mut self) -> Option<JoinHandle<()>> {
        // The broker's answer comes after its deliveries, which nobody will take.
        self.budget.lift();
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| self.is_open())?;
        let connection = Arc::clone(&self.connection);
        let consumers = std::mem::take(&mut self.consumers);
        Some(runtime.spawn(async move {
            _ = connection.close(200, "OK".into()).await;
            drop(consumers);
        }))
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.start_closing();
    }
}

/// A name that AMQP can carry. `ShortString::from` would panic on a long one.
pub fn short(name: &str) -> Result<ShortString> {
    ShortString::try_new(name).with_context(|| format!("the name {name} is over 255 bytes"))
}

/// Bounds one exchange with the broker.
pub async fn patiently<T, E: Into<anyhow::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(PATIENCE, work).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => {
            bail!(
                "RabbitMQ did not answer in {PATIENCE:?}; it may have a memory or disk alarm, or a node down"
            )
        }
    }
}

/// The broker's words, if it closed the channel for this reason.
pub fn refusal(error: &lapin::Error, reason: AMQPSoftError) -> Option<&str> {
    match error.kind() {
        ErrorKind::ProtocolError(error) if error.get_id() == reason.get_id() => {
            Some(error.get_message().as_str())
        }
        _ => None,
    }
}

/// Runs a lapin call up to its first wait. That queues its frames, so calls reach the broker in
/// the order in which they were started, however they are awaited.
pub fn start<'a, T: Send + 'a>(call: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    let mut call = call.boxed();
    match call.as_mut().now_or_never() {
        Some(result) => std::future::ready(result).boxed(),
        None => call,
    }
}

/// Starts a mandatory publish.
pub fn send(
    channel: &Channel,
    (exchange, key): (ShortString, ShortString),
    properties: BasicProperties,
    body: impl AsRef<[u8]> + Send + Sync + 'static,
) -> BoxFuture<'static, lapin::Result<Confirmation>> {
    let channel = channel.clone();
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    start(async move {
        let written = channel.basic_publish(exchange, key, options, body.as_ref(), properties);
        let confirm = written.await?;
        drop(body);
        confirm.await
    })
}

/// lapin's `is_ack` is also true of a message that no queue took.
pub fn stored(confirmation: &Confirmation, place: &str) -> Result<()> {
    match confirmation {
        Confirmation::Ack(None) => Ok(()),
        Confirmation::Ack(Some(_)) => bail!("the queue {place} does not exist"),
        _ => bail!("RabbitMQ refused a message for {place}: it may be at its length limit"),
    }
}
