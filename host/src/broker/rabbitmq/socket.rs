//! Gives lapin a socket whose incoming frames are mended or siphoned, and read within a budget.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::Stream;
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};

use super::budget::Budget;
use super::frame::{self, Kind};
use super::mend;
use super::outflow::Outflow;
use super::rest::{Transport, rest};
use super::siphon::Siphon;

const READ_SIZE: usize = 64 << 10;

pub async fn connect(
    node: &AMQPUri,
    tls: &OwnedTLSConfig,
    properties: ConnectionProperties,
    inflow: Inflow,
) -> lapin::Result<Connection> {
    let stream = node.connect_with_config_async(tls.as_ref(), &Runtime::tokio_current()).await?;
    let socket = Socket { stream, inflow, outflow: Outflow::default() };
    // With recovery off, lapin asks for a socket once.
    let socket = std::sync::Mutex::new(Some(socket));
    let hand_over = async move |_, _| {
        let socket = socket.lock().ok().and_then(|mut socket| socket.take());
        Ok(AsyncTcpStream::Plain(socket.ok_or(io::Error::from(io::ErrorKind::NotConnected))?))
    };
    let runtime = Runtime::new(RuntimeParts::new(Tokio::current(), Timers(Tokio::current())));
    Connection::connector(node.clone(), runtime, hand_over, properties).await
}

struct Socket {
    stream: Transport,
    inflow: Inflow,
    outflow: Outflow,
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, inflow, .. } = self.get_mut();
        let read =
            inflow.poll_read(cx, |cx, raw| Pin::new(&mut *stream).poll_read(cx, raw), buffer);
        if let (Poll::Pending, Some(siphon)) = (&read, &mut inflow.siphon) {
            // lapin reads on a thread that serves this connection alone.
            rest(stream, siphon.rest())?;
        }
        read
    }
}

/// What has been read and not yet passed on.
#[derive(Default)]
pub struct Inflow {
    siphon: Option<Siphon>,
    budget: Budget,
    /// Without a siphon, the latest body's size. It is surely whole once the next one begins.
    uncharged: usize,
    /// Up to `filled`, the start of a frame.
    raw: Vec<u8>,
    filled: usize,
    /// From `given` on, whole frames that lapin has yet to read.
    ready: Vec<u8>,
    given: usize,
}

impl Inflow {
    pub fn new(siphon: Option<Siphon>, budget: Budget) -> Self {
        Self { siphon, budget, ..Self::default() }
    }

    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        mut read: impl FnMut(&mut Context<'_>, &mut [u8]) -> Poll<io::Result<usize>>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { siphon, budget, uncharged, raw, filled, ready, given } = self;
        while *given == ready.len() {
            ready!(budget.poll_room(cx));
            raw.resize(raw.len().max(*filled + READ_SIZE), 0);
            match ready!(read(cx, &mut raw[*filled..]))? {
                0 => return Poll::Ready(Ok(0)),
                count => *filled += count,
            }
            ready.clear();
            *given = 0;
            let mut rest = &raw[..*filled];
            budget.charge(match siphon {
                Some(siphon) => siphon.draw(&mut rest, ready),
                None => pass(&mut rest, ready, uncharged),
            });
            let taken = *filled - rest.len();
            raw.copy_within(taken..*filled, 0);
            *filled -= taken;
        }
        let count = io::Read::read(&mut &ready[*given..], buffer)?;
        *given += count;
        Poll::Ready(Ok(count))
    }

    /// lapin closes a connection that seems silent, and writes at least twice in that time. So
    /// while the budget keeps the socket unread, each write is answered with a heartbeat.
    fn reassure(&mut self) {
        if self.budget.rouse() {
            self.ready.drain(..std::mem::take(&mut self.given));
            self.ready.extend_from_slice(&frame::HEARTBEAT);
        }
    }
}

/// Moves the whole frames of `input` to `out`, and gives the size of the bodies now known whole.
fn pass(input: &mut &[u8], out: &mut Vec<u8>, uncharged: &mut usize) -> usize {
    let mut whole_bodies = 0_usize;
    while let Some((kind, whole)) = frame::split_off(input) {
        mend::frame(kind, whole, out);
        if kind == Kind::Header
            && let Some((size, _)) = frame::payload(whole).and_then(frame::content)
        {
            whole_bodies = whole_bodies.saturating_add(std::mem::replace(uncharged, size as usize));
        }
    }
    whole_bodies
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, inflow, outflow } = self.get_mut();
        inflow.reassure();
        outflow.poll_write(|ready| Pin::new(&mut *stream).poll_write(cx, ready), buffer)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(cx)
    }
}

/// lapin takes its socket's type from its reactor, which it then uses only for timers.
#[derive(Debug, Clone)]
struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn sleep(&self, length: Duration) -> Self::Sleep {
        self.0.sleep(length)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Socket, _>(io::ErrorKind::Unsupported.into())
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
