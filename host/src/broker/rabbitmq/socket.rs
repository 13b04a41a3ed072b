//! Gives lapin a socket whose incoming frames have been mended.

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

const READ_SIZE: usize = 64 << 10;

pub async fn connect(
    node: &AMQPUri,
    tls: &OwnedTLSConfig,
    properties: ConnectionProperties,
) -> lapin::Result<Connection> {
    let stream = node.connect_with_config_async(tls.as_ref(), &Runtime::tokio_current()).await?;
    let socket = Socket { stream, raw: Vec::new(), filled: 0, mended: Vec::new(), given: 0 };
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
    stream: AsyncTcpStream<<Tokio as Reactor>::TcpStream>,
    /// Up to `filled`, the start of a frame.
    raw: Vec<u8>,
    filled: usize,
    /// From `given` on, whole frames that lapin has yet to read.
    mended: Vec<u8>,
    given: usize,
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, raw, filled, mended, given } = self.get_mut();
        while *given == mended.len() {
            raw.resize(raw.len().max(*filled + READ_SIZE), 0);
            match ready!(Pin::new(&mut *stream).poll_read(cx, &mut raw[*filled..]))? {
                0 => return Poll::Ready(Ok(0)),
                read => *filled += read,
            }
            mended.clear();
            *given = 0;
            let taken = mend::frames(&raw[..*filled], mended);
            raw.copy_within(taken..*filled, 0);
            *filled -= taken;
        }
        let count = io::Read::read(&mut &mended[*given..], buffer)?;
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
