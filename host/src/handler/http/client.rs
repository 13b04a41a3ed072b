//! POSTs to one URL over kept-alive connections.
//!
//! The pool is ours because a library's does not say whether a failed request went out on a
//! reused connection, and that decides whether the failure counts.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::time::{Instant, timeout, timeout_at};
use tower_service::Service;

use super::reply;
use crate::config::HttpConfig;
use crate::model::{Error, ErrorKind};
use crate::secrets::basic_credentials;

/// The most that is read of a response. A longer one costs its connection.
const MAX_RESPONSE: usize = 64 << 10;
/// How long a response's body may trail its status.
const BODY_WAIT: Duration = Duration::from_secs(2);
const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// Firewalls drop idle connections without a word, and a call on one would time out.
const MAX_IDLE: Duration = Duration::from_secs(30);

type Connection = SendRequest<Full<Bytes>>;

pub struct Client {
    connector: HttpsConnector<HttpConnector>,
    /// Scheme, host and port: the only parts of the URL that errors show.
    origin: Uri,
    target: Uri,
    headers: HeaderMap,
    timeout: Duration,
    /// With the start of their last call; the most recently used is last.
    idle: Mutex<Vec<(Connection, Instant)>>,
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
        headers.insert(USER_AGENT, concat!("retake/", env!("CARGO_PKG_VERSION")).parse()?);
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
        self.connect().await.map(drop)
    }

    /// An error may echo the request: mask it before it is shown.
    ///
    /// Any 2xx is `Ok`. The configured headers replace those of the same name from `headers`.
    pub async fn post(
        &self,
        headers: impl Fn() -> Result<HeaderMap, Error>,
        body: Bytes,
    ) -> Result<(), Error> {
        let start = Instant::now();
        let mut written = None;
        if let Some(mut connection) = self.take_idle(start).await {
            match connection.try_send_request(self.request(headers()?, &body)?).await {
                Ok(response) => return self.finish(connection, response, start).await,
                Err(failed) if failed.message().is_some() => {}
                Err(failed) if failed.error().is_parse() => {
                    return Err(broken(failed.into_error()));
                }
                // The server may have closed the idle connection just as the request went out.
                // Only a new connection tells that apart from a handler that hangs up.
                Err(failed) => written = Some(broken(failed.into_error())),
            }
        }

        // Once a request has been written, no failure can claim that it never arrived.
        let request = self.request(headers()?, &body)?;
        // Boxed, or the state of a TLS handshake would be copied along with every call.
        let mut connection = match Box::pin(self.connect()).await {
            Ok(connection) => connection,
            Err(error) => return Err(written.unwrap_or(error)),
        };
        match connection.try_send_request(request).await {
            Ok(response) => self.finish(connection, response, start).await,
            Err(failed) if failed.message().is_some() => {
                Err(written.unwrap_or_else(|| self.unreachable("it closed the connection")))
            }
            Err(failed) => Err(broken(failed.into_error())),
        }
    }

    fn request(&self, mut headers: HeaderMap, body: &Bytes) -> Result<Request<Full<Bytes>>, Error> {
        headers.try_reserve(self.headers.len() + 1).map_err(Error::permanent)?;
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        if body.is_empty() {
            // hyper would leave it out, and some servers answer that with 411.
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = headers;
        Ok(request)
    }

    async fn take_idle(&self, now: Instant) -> Option<Connection> {
        loop {
            let newest = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
            let (mut connection, used) = newest?;
            if now.saturating_duration_since(used) > MAX_IDLE {
                continue;
            }
            // A server that answered early may never read the rest of its last request.
            let wait = (self.timeout / 10).min(BODY_WAIT);
            if connection.is_ready()
                || matches!(timeout_at(now + wait, connection.ready()).await, Ok(Ok(())))
            {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Error> {
        // Shorter than the call's own timeout, so that a host which never answers is an outage.
        let wait = CONNECT_WAIT.min(self.timeout * 3 / 4);
        let connecting = self.connector.clone().call(self.origin.clone());
        let stream = timeout(wait, connecting).await.map_err(|_| self.unreachable("timed out"))?;
        let stream = stream.map_err(|error| self.unreachable(error))?;
        let (connection, driver) =
            http1::handshake(stream).await.map_err(|error| self.unreachable(error))?;
        tokio::spawn(driver);
        Ok(connection)
    }

    fn unreachable(&self, cause: impl Into<Error>) -> Error {
        let message = format!("cannot connect to {}: {}", self.address(), cause.into().message);
        Error::new(ErrorKind::Connect, message)
    }

    /// The status alone decides. A body that is long, slow or cut short changes nothing.
    async fn finish(
        &self,
        connection: Connection,
        response: Response<Incoming>,
        start: Instant,
    ) -> Result<(), Error> {
        let (head, mut body) = response.into_parts();
        let mut text = Vec::new();
        let complete = body.is_end_stream() || {
            let deadline = (Instant::now() + BODY_WAIT).min(start + self.timeout * 9 / 10);
            timeout_at(deadline, read(&mut body, &mut text)).await.unwrap_or(false)
        };
        if complete {
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((connection, start));
        }
        if head.status.is_success() {
            return Ok(());
        }
        Err(reply::error(&head, &text))
    }
}

/// Whether the body ended within the limit.
async fn read(body: &mut Incoming, text: &mut Vec<u8>) -> bool {
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return false };
        let data = frame.into_data().unwrap_or_default();
        let room = MAX_RESPONSE - text.len();
        text.extend_from_slice(&data[..data.len().min(room)]);
        if data.len() > room {
            return false;
        }
    }
    true
}

fn broken(cause: hyper::Error) -> Error {
    let message = format!("no valid answer from the handler: {}", Error::from(cause).message);
    Error::cut_off(message)
}

fn connector(origin: &Uri, ca: Option<&Path>) -> anyhow::Result<HttpsConnector<HttpConnector>> {
    let mut roots = rustls::RootCertStore::empty();
    if let Some(path) = ca {
        let place = || format!("cannot read certificates from {}", path.display());
        for certificate in CertificateDer::pem_file_iter(path).with_context(place)? {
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
