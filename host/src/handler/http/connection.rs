//! One HTTP/1.1 connection, driven by whichever call is using it.
//!
//! With no task of its own, a call costs no hand-over between tasks, and a call that is dropped
//! closes its socket there and then, whatever is still unsent.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{TrySendError, http1};

use super::socket::{Socket, Stream};

/// The bytes of a response's status line and headers. hyper also allows no more than 100 headers.
const MAX_HEAD: usize = 256 << 10;
/// The most that is read of a response's body. A longer one costs its connection.
const MAX_BODY: usize = 64 << 10;

type Driver = http1::Connection<Socket, Full<Bytes>>;
pub(super) type Post = Request<Full<Bytes>>;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has closed.
    driver: Option<Pin<Box<Driver>>>,
    reset: Arc<AtomicBool>,
}

impl Connection {
    pub async fn over(stream: Stream) -> hyper::Result<Self> {
        let reset = Arc::default();
        // The status decides, so an untidy header must not turn a success into a retry.
        let (sender, driver) = http1::Builder::new()
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_header_size(MAX_HEAD)
            .handshake(Socket { stream, reset: Arc::clone(&reset) })
            .await?;
        Ok(Self { sender, driver: Some(Box::pin(driver)), reset })
    }

    /// Takes in what the server did while it lay idle. That needs no system call if it did nothing.
    pub fn is_open(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && !self.reset.load(Relaxed)
    }

    /// The error has the request if none of it was written.
    pub async fn send(&mut self, post: Post) -> Result<Response<Incoming>, TrySendError<Post>> {
        let response = self.sender.try_send_request(post);
        self.during(response).await
    }

    /// Whether the exchange is over, and another can begin.
    pub fn is_done(&self, body: &Incoming) -> bool {
        body.is_end_stream() && self.sender.is_ready()
    }

    /// Reads the body, into `text` if there is one, and sends the rest of a request that was
    /// answered early. Says whether the connection can be used again.
    pub async fn finish(&mut self, mut body: Incoming, mut text: Option<&mut Vec<u8>>) -> bool {
        let mut room = MAX_BODY;
        while let Some(frame) = self.during(body.frame()).await {
            let Ok(frame) = frame else { return false };
            let data = frame.into_data().unwrap_or_default();
            if let Some(text) = &mut text {
                text.extend_from_slice(&data[..data.len().min(room)]);
            }
            let Some(left) = room.checked_sub(data.len()) else { return false };
            room = left;
        }
        let ready = poll_fn(|cx| {
            if !self.sender.is_ready() {
                self.drive(cx);
            }
            self.sender.poll_ready(cx)
        });
        ready.await.is_ok()
    }

    /// Says goodbye in TLS, if that takes no waiting.
    pub fn close(self) {
        drop(self.sender);
        self.driver.and_then(FutureExt::now_or_never);
    }

    async fn during<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| {
            self.drive(cx);
            future.as_mut().poll(cx)
        })
        .await
    }

    /// Dropping a driver that has ended is what fails the request or the body that waits on it.
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.driver.take_if(|driver| driver.as_mut().poll(cx).is_ready());
    }
}
