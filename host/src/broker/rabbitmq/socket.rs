//! Gives lapin a socket whose incoming frames have been mended, and perhaps siphoned.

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

use super::mend;
use super::rest::{Transport, rest};
use super::siphon::Siphon;

const READ_SIZE: usize = 64 << 10;

pub async fn connect(
    node: &AMQPUri,
    tls: &OwnedTLSConfig,
    properties: ConnectionProperties,
    siphon: Option<Siphon>,
) -> lapin::Result<Connection> {
    let stream = node.connect_with_config_async(tls.as_ref(), &Runtime::tokio_current()).await?;
    let socket = Socket { stream, inflow: Inflow::new(siphon) };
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
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, inflow } = self.get_mut();
        let read = inflow.poll_read(|raw| Pin::new(&mut *stream).poll_read(cx, raw), buffer);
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
    /// Up to `filled`, the start of a frame.
    raw: Vec<u8>,
    filled: usize,
    /// Frames on their way to the siphon.
    mended: Vec<u8>,
    /// From `given` on, whole frames that lapin has yet to read.
    ready: Vec<u8>,
    given: usize,
}

impl Inflow {
    pub fn new(siphon: Option<Siphon>) -> Self {
        Self { siphon, ..Self::default() }
    }

    pub fn poll_read(
        &mut self,
        mut read: impl FnMut(&mut [u8]) -> Poll<io::Result<usize>>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { siphon, raw, filled, mended, ready, given } = self;
        while *given == ready.len() {
            raw.resize(raw.len().max(*filled + READ_SIZE), 0);
            match ready!(read(&mut raw[*filled..]))? {
                0 => return Poll::Ready(Ok(0)),
                count => *filled += count,
            }
            mended.clear();
            let taken = mend::frames(&raw[..*filled], mended);
            raw.copy_within(taken..*filled, 0);
            *filled -= taken;
            ready.clear();
            *given = 0;
            match siphon {
                Some(siphon) => siphon.draw(mended, ready),
                None => std::mem::swap(mended, ready),
            }
        }
        let count = io::Read::read(&mut &ready[*given..], buffer)?;
        *given += count;
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buffer)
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
