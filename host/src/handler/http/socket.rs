//! A stream that is read to its end even after the server has stopped reading.
//!
//! A server may refuse a large request and close without reading it. hyper gives up at the write
//! that then fails, though the answer has arrived. So such a write passes for done, and the read
//! side, which has ended too, gives the answer or the error.

use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

pub(super) type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

pub(super) struct Socket {
    pub stream: Stream,
    /// Set once writes go nowhere.
    pub reset: Arc<AtomicBool>,
}

impl Socket {
    /// What `write` gives, or `done` once the server has closed.
    fn send<T>(
        &mut self,
        done: impl FnOnce() -> T,
        write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.reset.load(Relaxed) {
            match write(Pin::new(&mut self.stream)) {
                Poll::Ready(Err(error))
                    if matches!(error.kind(), BrokenPipe | ConnectionReset | ConnectionAborted) =>
                {
                    self.reset.store(true, Relaxed);
                }
                outcome => return outcome,
            }
        }
        Poll::Ready(Ok(done()))
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.send(|| bytes.len(), |stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let all = || parts.iter().map(|part| part.len()).sum();
        self.send(all, |stream| stream.poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(|| (), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(|| (), |stream| stream.poll_shutdown(cx))
    }
}
