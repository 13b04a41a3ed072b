//! POSTs to one URL over kept-alive connections.
//!
//! The pool is ours because a library's does not say whether a failed request went out on a
//! reused connection, and that decides whether the failure counts.

use std::collections::VecDeque;
use std::error::Error as _;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::AlertDescription;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::time::{Instant, timeout, timeout_at};
use tower_service::Service;

use super::connection::{Connection, Post};
use super::reply;
use crate::config::HttpConfig;
use crate::model::{Error, ErrorKind};
use crate::secrets::basic_credentials;

/// How long a response's body may trail its status.
const BODY_WAIT: Duration = Duration::from_secs(2);
const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// Firewalls drop idle connections without a word, and a call on one would time out.
const MAX_IDLE: Duration = Duration::from_secs(30);
/// The bytes of a file of certificate authorities.
const MAX_CA: usize = 4 << 20;
const AGENT: &str = concat!("retake/", env!("CARGO_PKG_VERSION"));

struct Idle {
    connection: Connection,
    /// The start of its last call.
    used: Instant,
    /// Empty, with the room of the last request's headers, which hyper hands on to the response.
    headers: HeaderMap,
}

pub struct Client {
    connector: HttpsConnector<HttpConnector>,
    /// Scheme, host and port: the only parts of the URL that errors show.
    origin: Uri,
    target: Uri,
    headers: HeaderMap,
    timeout: Duration,
    /// The most recently used is last.
    idle: Mutex<VecDeque<Idle>>,
}

impl Client {
    /// The caller enforces `timeout`; the client only fits its own waits inside it.
    pub fn new(config: &HttpConfig, timeout: Duration) -> anyhow::Result<Self> {
        let url: Uri = config.url.expose().parse().context("the URL is not valid")?;
        let authority = url.authority().context("the URL has no host")?.as_str();
        let (user, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let origin: Uri = format!("{}://{address}", url.scheme_str().unwrap_or("http")).parse()?;
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();

        let mut headers = HeaderMap::new();
        headers.insert(HOST, address.parse()?);
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        if !user.is_empty() {
            headers.insert(AUTHORIZATION, format!("Basic {}", basic_credentials(user)).parse()?);
        }
        for (name, value) in &config.headers {
            headers.insert(HeaderName::try_from(name)?, value.expose().trim().parse()?);
        }
        Ok(Self {
            connector: connector(&origin, config.ca.as_deref())?,
            target: format!("{}{query}", url.path()).parse()?,
            idle: Mutex::default(),
            origin,
            headers,
            timeout,
        })
    }

    /// Where requests go, without any credential.
    pub fn address(&self) -> &str {
        self.origin.authority().map_or("", |address| address.as_str())
    }

    /// Connects, with TLS if the URL asks for it, and sends nothing.
    pub async fn probe(&self) -> Result<(), Error> {
        self.connect().await.map(Connection::close)
    }

    /// An error may echo the request: mask it before it is shown.
    ///
    /// Any 2xx is `Ok`. The configured headers replace those of the same name that `describe` adds.
    pub async fn post(
        &self,
        describe: impl Fn(&mut HeaderMap) -> Result<(), Error>,
        body: impl Fn() -> Bytes,
    ) -> Result<(), Error> {
        let start = Instant::now();
        let request = |mut headers| describe(&mut headers).map(|()| self.request(headers, body()));
        let mut written = None;
        if let Some(Idle { mut connection, headers, .. }) = self.take_idle(start) {
            match connection.send(request(headers)?).await {
                Ok(response) => return self.finish(connection, response, start).await,
                Err(failed) if failed.message().is_some() => {}
                Err(failed) if failed.error().is_parse() => {
                    return Err(unanswered(failed.into_error()));
                }
                // The server may have closed the idle connection just as the request went out.
                // Only a new connection tells that apart from a handler that hangs up.
                Err(failed) => written = Some(unanswered(failed.into_error())),
            }
        }
        let request = request(HeaderMap::new())?;
        // Boxed, or the state of a TLS handshake would be copied along with every call.
        match Box::pin(self.post_afresh(request, start)).await {
            // Once a request has been written, no failure can claim that it never arrived.
            Err(error) if error.kind == ErrorKind::Connect => Err(written.unwrap_or(error)),
            outcome => outcome,
        }
    }

    async fn post_afresh(&self, request: Post, start: Instant) -> Result<(), Error> {
        let mut connection = self.connect().await?;
        match connection.send(request).await {
            Ok(response) => self.finish(connection, response, start).await,
            Err(failed) if failed.message().is_some() || ends_handshake(failed.error()) => {
                Err(self.unreachable(failed.into_error()))
            }
            Err(failed) => Err(unanswered(failed.into_error())),
        }
    }

    fn request(&self, mut headers: HeaderMap, body: Bytes) -> Post {
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        if body.is_empty() {
            // hyper would leave it out, and some servers answer that with 411.
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = headers;
        request
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<Idle>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_idle(&self, now: Instant) -> Option<Idle> {
        let is_stale = |idle: &mut Idle| now.saturating_duration_since(idle.used) > MAX_IDLE;
        loop {
            // The oldest go first: nothing else would close those that a peak left behind.
            let mut pool = self.idle();
            let mut idle = pool.pop_front_if(is_stale).or_else(|| pool.pop_back())?;
            drop(pool);
            if !is_stale(&mut idle) && idle.connection.is_open() {
                return Some(idle);
            }
            idle.connection.close();
        }
    }

    async fn connect(&self) -> Result<Connection, Error> {
        // Shorter than the call's own timeout, so that a host which never answers is an outage.
        let wait = CONNECT_WAIT.min(self.timeout * 3 / 4);
        let connecting = self.connector.clone().call(self.origin.clone());
        let stream = timeout(wait, connecting).await.map_err(|_| self.unreachable("timed out"))?;
        let stream = stream.map_err(|error| self.unreachable(error))?;
        Connection::over(stream).await.map_err(|error| self.unreachable(error))
    }

    fn unreachable(&self, cause: impl Into<Error>) -> Error {
        let message = format!("cannot connect to {}: {}", self.address(), cause.into().message);
        Error::unsent(message)
    }

    /// The status alone decides. A body that is long, slow or cut short changes nothing.
    async fn finish(
        &self,
        mut connection: Connection,
        response: Response<Incoming>,
        start: Instant,
    ) -> Result<(), Error> {
        let (mut head, body) = response.into_parts();
        let (failed, mut text) = (!head.status.is_success(), Vec::new());
        let reusable = connection.is_done(&body) || {
            let mut rest = std::pin::pin!(connection.finish(body, failed.then_some(&mut text)));
            // A short body has mostly come with its status, and then needs no timer.
            match rest.as_mut().now_or_never() {
                Some(reusable) => reusable,
                None => {
                    let deadline = (Instant::now() + BODY_WAIT).min(start + self.timeout * 9 / 10);
                    timeout_at(deadline, rest).await.unwrap_or(false)
                }
            }
        };
        let outcome = if failed { Err(reply::error(&head, &text)) } else { Ok(()) };
        if reusable {
            head.headers.clear();
            self.idle().push_back(Idle { connection, used: start, headers: head.headers });
        }
        outcome
    }
}

fn unanswered(cause: hyper::Error) -> Error {
    let answered = cause.is_parse();
    let message = format!("no valid answer from the handler: {}", Error::from(cause).message);
    // A service that answers, however badly, has not been killed by the message.
    if answered { Error::new(ErrorKind::Error, message) } else { Error::cut_off(message) }
}

/// In TLS 1.3 a client is done before the server has judged it, so a refusal follows the request.
fn ends_handshake(error: &hyper::Error) -> bool {
    use AlertDescription::{BadCertificate, CertificateRequired, HandshakeFailure};
    let tls = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
    matches!(
        tls.and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::AlertReceived(CertificateRequired | BadCertificate | HandshakeFailure))
    )
}

fn connector(origin: &Uri, ca: Option<&Path>) -> anyhow::Result<HttpsConnector<HttpConnector>> {
    let mut roots = rustls::RootCertStore::empty();
    if let Some(path) = ca {
        let place = || format!("cannot read certificates from {}", path.display());
        let mut pem = Vec::new();
        let file = File::open(path).with_context(place)?;
        file.take(MAX_CA as u64 + 1).read_to_end(&mut pem).with_context(place)?;
        ensure!(pem.len() <= MAX_CA, "{} is over {} MiB", path.display(), MAX_CA >> 20);
        for certificate in CertificateDer::pem_slice_iter(&pem) {
            roots.add(certificate.with_context(place)?).with_context(place)?;
        }
        ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
    }
    if origin.scheme_str() == Some("https") {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "this system trusts no certificate authority: set `ca`");
    }
    let tls = rustls::ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls);
    Ok(builder.https_or_http().enable_http1().wrap_connector(tcp))
}

#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and lapin shares it")]
pub(super) fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
