//! An HTTP handler that answers as a test tells it to, and records every call.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::body::to_bytes;
use axum::extract::Request;
use axum::handler::HandlerWithoutStateExt;
use axum::http::{HeaderMap, StatusCode};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use super::{free_ports, wait_for};

#[derive(Debug, Clone)]
pub struct Call {
    pub host: String,
    pub id: String,
    pub key: Option<String>,
    pub body: String,
    pub attempt: u32,
    pub began: Instant,
    /// `None` while it runs.
    pub ended: Option<Instant>,
    /// `None` while it runs, or if the caller left first.
    pub status: Option<u16>,
}

impl Call {
    pub fn succeeded(&self) -> bool {
        self.status == Some(200)
    }
}

/// A status converts into one.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub text: String,
    pub delay: Duration,
    /// It waits for [`Service::release`].
    pub held: bool,
}

impl From<u16> for Reply {
    fn from(status: u16) -> Self {
        Self { status, ..Self::default() }
    }
}

impl Reply {
    pub fn text(status: u16, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..status.into() }
    }

    pub fn held(status: u16) -> Self {
        Self { held: true, ..status.into() }
    }
}

type Script = Box<dyn FnMut(&Call) -> Reply + Send>;

struct State {
    script: Script,
    calls: Vec<Call>,
}

pub struct Service {
    port: u16,
    state: Arc<Mutex<State>>,
    releases: watch::Sender<()>,
    /// Dropping it closes the port and every connection.
    server: Mutex<Option<Runtime>>,
}

impl Service {
    /// At first it answers 200 to everything.
    pub fn start() -> Self {
        let state = State { script: Box::new(|_| 200.into()), calls: Vec::new() };
        let (state, releases) = (Arc::new(Mutex::new(state)), watch::Sender::new(()));
        let service = Self { port: free_ports(), state, releases, server: Mutex::default() };
        service.listen();
        service
    }

    /// The path names the calling host.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn answer<R: Into<Reply>>(&self, mut script: impl FnMut(&Call) -> R + Send + 'static) {
        lock(&self.state).script = Box::new(move |call| script(call).into());
    }

    /// Answers `reply` to the bodies that `words` lists, and 200 to the rest.
    pub fn fail(&self, words: &'static str, reply: impl Into<Reply>) {
        let reply = reply.into();
        self.answer(move |call| {
            if words.split(' ').any(|word| word == call.body) { reply.clone() } else { 200.into() }
        });
    }

    /// Answers 200 to everything.
    pub fn heal(&self) {
        self.answer(|_| 200);
    }

    /// Lets the calls that are held now end.
    pub fn release(&self) {
        self.releases.send_replace(());
    }

    /// Refuses connections, until `listen`.
    pub fn close(&self) {
        lock(&self.server).take();
    }

    pub fn listen(&self) {
        let server = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(TcpListener::bind(("127.0.0.1", self.port))).unwrap();
        let (state, releases) = (Arc::clone(&self.state), self.releases.clone());
        let handler = move |request| handle(state, releases.subscribe(), request);
        server.spawn(axum::serve(listener, handler.into_make_service()).into_future());
        *lock(&self.server) = Some(server);
    }

    /// Looks at every call so far, in order of arrival.
    pub fn inspect<T>(&self, look: impl FnOnce(&[Call]) -> T) -> T {
        look(&lock(&self.state).calls)
    }

    pub fn calls(&self, body: &str) -> Vec<Call> {
        self.inspect(|calls| calls.iter().filter(|call| call.body == body).cloned().collect())
    }

    /// The attempt numbers that one message came with.
    pub fn attempts(&self, body: &str) -> Vec<u32> {
        self.calls(body).iter().map(|call| call.attempt).collect()
    }

    /// One key's calls: `"A1! A1 A2?"` is a failure, a success and a call with no answer.
    pub fn story(&self, key: &str) -> String {
        let show = |call: &Call| {
            let mark = call.status.map_or("?", |_| if call.succeeded() { "" } else { "!" });
            format!("{}{mark}", call.body)
        };
        self.inspect(|calls| {
            let calls = calls.iter().filter(|call| call.key.as_deref().unwrap_or("") == key);
            calls.map(show).collect::<Vec<_>>().join(" ")
        })
    }

    #[track_caller]
    pub fn wait_for(&self, key: &str, story: &str) {
        wait_for(story, || self.story(key));
    }
}

/// Ends its call when it is dropped, as it is if the caller hangs up.
struct Running {
    state: Arc<Mutex<State>>,
    index: usize,
    status: Option<u16>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let call = &mut lock(&self.state).calls[self.index];
        (call.ended, call.status) = (Some(Instant::now()), self.status);
    }
}

async fn handle(
    state: Arc<Mutex<State>>,
    mut releases: watch::Receiver<()>,
    request: Request,
) -> (StatusCode, String) {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return (StatusCode::BAD_GATEWAY, String::new());
    };
    let call = Call {
        host: head.uri.path()[1..].into(),
        id: header(&head.headers, "retake-id").unwrap(),
        key: header(&head.headers, "retake-key"),
        body: String::from_utf8_lossy(&body).into(),
        attempt: header(&head.headers, "retake-attempt").unwrap().parse().unwrap(),
        began: Instant::now(),
        ended: None,
        status: None,
    };
    let (reply, index) = {
        let mut state = lock(&state);
        let reply = (state.script)(&call);
        state.calls.push(call);
        (reply, state.calls.len() - 1)
    };
    let mut running = Running { state, index, status: None };
    if reply.held {
        let _ = releases.changed().await;
    }
    if !reply.delay.is_zero() {
        tokio::time::sleep(reply.delay).await;
    }
    running.status = Some(reply.status);
    drop(running);
    (StatusCode::from_u16(reply.status).unwrap(), reply.text)
}

fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(headers.get(name)?.to_str().unwrap().into())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
