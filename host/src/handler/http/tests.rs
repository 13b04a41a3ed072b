use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::{Arc, mpsc};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier as Clients;

use super::*;
use crate::model::{ErrorKind, Header, Partition, Parts};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
/// Reads the request, and closes the connection without an answer.
const HANG_UP: &str = "";

fn read_request(stream: &mut impl Read) -> Option<String> {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while !request.ends_with("\r\n\r\n") {
        reader.read_line(&mut request).ok().filter(|&length| length > 0)?;
    }
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: "))?;
    reader.take(length.parse().ok()?).read_to_string(&mut request).ok()?;
    Some(request)
}

/// A server that gives `replies` in turn and then stops listening. It reports each request with
/// the number of its connection.
fn server(replies: &[&str]) -> (String, mpsc::Receiver<(usize, String)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let mut replies: Vec<String> = replies.iter().rev().map(|&reply| reply.to_owned()).collect();
    let (requests, seen) = mpsc::channel();
    std::thread::spawn(move || {
        let mut listener = Some(listener);
        for number in 0.. {
            let Some(open) = &listener else { return };
            let mut stream = open.accept().unwrap().0;
            while let Some(request) = read_request(&mut stream) {
                let _ = requests.send((number, request));
                let reply = replies.pop().unwrap_or_default();
                if let Some(listener) = listener.take_if(|_| replies.is_empty()) {
                    // A process that another test is starting may hold a copy of the socket.
                    let _ = TcpStream::from(OwnedFd::from(listener)).shutdown(Shutdown::Both);
                }
                if reply == HANG_UP || stream.write_all(reply.as_bytes()).is_err() {
                    break;
                }
            }
        }
    });
    (address, seen)
}

fn config(url: &str) -> HttpConfig {
    HttpConfig { url: url.into(), headers: [].into(), ca: None, variables: vec![] }
}

fn handler(config: &HttpConfig) -> HttpHandler {
    HttpHandler::new(config, Duration::from_secs(30)).unwrap()
}

fn message(key: &[u8], headers: &[Header<'_>]) -> Message {
    let parts = Parts { offset: 7, key: Some(key), body: Some(b"body"), ..Parts::default() };
    Message::new(&Partition::new("orders", 3), parts, headers.iter().copied())
}

fn reply(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
}

async fn outcomes(replies: &[&str], calls: usize) -> (Vec<Result<(), Error>>, Vec<usize>) {
    let (address, seen) = server(replies);
    let (handler, mut outcomes) = (handler(&config(&format!("http://{address}"))), Vec::new());
    for _ in 0..calls {
        outcomes.push(handler.handle(message(b"k", &[])).await);
    }
    (outcomes, seen.try_iter().map(|(connection, _)| connection).collect())
}

async fn error_for(reply: &str) -> Error {
    outcomes(&[reply], 1).await.0.remove(0).unwrap_err()
}

#[tokio::test]
async fn a_message_describes_itself_and_sets_no_other_header() {
    let (address, seen) = server(&[OK]);
    let headers: [Header<'_>; 8] = [
        (b"Content-Type", Some(b"application/json")),
        (b"traceparent", Some(b"00-ab-cd-01")),
        (b"ce_type", Some(b"order placed")),
        (b"Authorization", Some(b"forged")),
        (b"a b", Some(b"x\r\nHost: forged")),
        (b"twice", Some(b"100%")),
        (b"twice", None),
        (b"tracestate", Some(b"a\nb")),
    ];
    let handler = handler(&config(&format!("http://me:p%40ss@{address}/in?x=1")));
    handler.handle(message(b" \xff", &headers)).await.unwrap();

    let request = seen.recv().unwrap().1;
    let mut lines: Vec<_> = request.lines().filter(|l| !l.starts_with("user-agent")).collect();
    lines.sort_unstable();
    let expected = [
        "",
        "POST /in?x=1 HTTP/1.1",
        "authorization: Basic bWU6cEBzcw==",
        "body",
        "ce-type: order%20placed",
        "content-length: 4",
        "content-type: application/json",
        &format!("host: {address}"),
        "retake-attempt: 1",
        "retake-header-a%20b: x%0D%0AHost: forged",
        "retake-header-authorization: forged",
        "retake-header-ce_type: order placed",
        "retake-header-content-type: application/json",
        "retake-header-traceparent: 00-ab-cd-01",
        "retake-header-tracestate: a%0Ab",
        "retake-header-twice: ",
        "retake-header-twice: 100%25",
        "retake-id: orders/3/7",
        "retake-key: %20%FF",
        "retake-sequence: 7",
        "retake-source: orders",
        "traceparent: 00-ab-cd-01",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn successes_and_failures_share_a_connection() {
    let (outcomes, connections) = outcomes(&[OK, &reply(503, "", "busy\n"), OK], 3).await;
    assert_eq!(outcomes[1].as_ref().unwrap_err().to_string(), "http 503: busy");
    assert_eq!((outcomes[2].is_ok(), connections), (true, vec![0, 0, 0]));
}

#[tokio::test]
async fn a_redirect_is_a_failure() {
    let error = error_for(&reply(307, "location: /elsewhere\r\n", "")).await;
    assert_eq!(error.to_string(), "http 307: Temporary Redirect");
}

#[tokio::test]
async fn problem_details_become_the_error() {
    let problem = r#"{"type":"fraud","title":"Refused","detail":"stolen card","trace":["a","b"]}"#;
    let error = error_for(&reply(402, "content-type: application/problem+json\r\n", problem)).await;
    let fields = [&error.type_name, &error.message, &error.trace];
    assert_eq!(fields, ["fraud", "Refused: stolen card", "a\nb"]);
}

#[tokio::test]
async fn retry_after_is_read_in_both_forms() {
    for (value, expected) in [
        ("120", Some(120_000)),
        ("Sat, 02 Jan 2027 10:01:00 GMT", Some(60_000)),
        ("Sat, 02 Jan 2027 09:00:00 GMT", Some(0)),
        ("99999999999999999999999", Some(u64::MAX)),
        ("-1", None),
        ("soon", None),
    ] {
        let headers = format!("date: Sat, 02 Jan 2027 10:00:00 GMT\r\nretry-after: {value}\r\n");
        assert_eq!(error_for(&reply(429, &headers, "")).await.retry_after, expected, "{value}");
    }
}

#[tokio::test]
async fn the_status_decides_even_if_the_body_is_huge_or_never_ends() {
    let huge = "HTTP/1.1 500 X\r\ncontent-length: 99999999999\r\n\r\n".to_owned();
    let error = error_for(&(huge + &"é".repeat(100_000))).await.clipped();
    assert_eq!((error.status, error.message.len()), (Some(500), Error::MAX_MESSAGE));

    let (outcomes, _) = outcomes(&["HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\no"], 1).await;
    assert_eq!(outcomes, [Ok(())]);
}

#[tokio::test]
async fn interim_empty_and_untidy_answers_are_successes() {
    let replies = [
        &format!("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nlink: </a>\r\n\r\n{OK}"),
        "HTTP/1.1 204 \r\n\r\n",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n",
        &reply(200, "folded: a\r\n b\r\nspaced : a\r\nnot a header\r\n", "ok"),
    ];
    assert_eq!(outcomes(&replies, 4).await, (vec![Ok(()); 4], vec![0; 4]));
}

#[tokio::test]
async fn only_a_broken_connection_makes_a_message_a_crash_suspect() {
    assert!(error_for(HANG_UP).await.is_cut_off());
    assert!(!error_for("not HTTP\r\n\r\n").await.is_cut_off());
}

/// More than the sockets of both ends hold.
const LARGE: usize = 12 << 20;

fn large_message() -> Message {
    let body = vec![b'x'; LARGE];
    Message::new(&Partition::new("orders", 0), Parts { body: Some(&body), ..Parts::default() }, [])
}

/// Calls a server that writes `early` once the request has begun, and reads it only after the call
/// has ended or been dropped. Gives the outcome, and the bytes that then still arrive.
async fn call_a_slow_reader(early: &'static str) -> (Option<Result<(), Error>>, usize) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let handler = handler(&config(&format!("http://{}", listener.local_addr().unwrap())));
    let mut call = Box::pin(handler.handle(large_message()));
    let begin = async {
        let mut stream = listener.accept().await.unwrap().0;
        stream.read_u8().await.unwrap();
        stream.write_all(early.as_bytes()).await.unwrap();
        stream
    };
    let mut stream = tokio::select! {
        stream = begin => stream,
        outcome = &mut call => panic!("{outcome:?}"),
    };
    let outcome = if early.is_empty() { None } else { Some((&mut call).await) };
    drop(call);
    let mut rest = Vec::new();
    let closed = tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut rest));
    let _ = closed.await.expect("the connection stays open");
    (outcome, rest.len())
}

#[tokio::test]
async fn a_call_that_is_over_sends_no_more_and_leaves_no_connection() {
    let (_, arrived) = call_a_slow_reader("").await;
    assert!(arrived < LARGE, "a call that timed out was delivered later");
    let refusal = "HTTP/1.1 413 X\r\ncontent-length: 0\r\n\r\n";
    let (outcome, arrived) = call_a_slow_reader(refusal).await;
    assert_eq!(outcome.unwrap().unwrap_err().status, Some(413));
    assert!(arrived < LARGE);
}

#[tokio::test]
async fn a_request_that_is_answered_early_is_still_sent_whole() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let handler = handler(&config(&format!("http://{}", listener.local_addr().unwrap())));
    let server = std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        stream.peek(&mut [0]).unwrap();
        stream.write_all(OK.as_bytes()).unwrap();
        read_request(&mut stream).unwrap().len()
    });
    handler.handle(large_message()).await.unwrap();
    drop(handler);
    assert!(server.join().unwrap() > LARGE);
}

#[tokio::test]
async fn a_connection_that_was_closed_while_idle_has_had_no_request() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let handler = handler(&config(&format!("http://{}", listener.local_addr().unwrap())));
    let answer = async {
        let mut stream = listener.accept().await.unwrap().0;
        tokio::io::AsyncReadExt::read(&mut stream, &mut [0; 4096]).await.unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut stream, OK.as_bytes()).await.unwrap();
        stream
    };
    let (stream, outcome) = tokio::join!(answer, handler.handle(message(b"k", &[])));
    outcome.unwrap();
    let listener = TcpStream::from(OwnedFd::from(listener.into_std().unwrap()));
    for socket in [stream.into_std().unwrap(), listener] {
        let _ = socket.shutdown(Shutdown::Both);
    }
    // The runtime polls its sockets whenever it sleeps.
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert_eq!(handler.handle(message(b"k", &[])).await.unwrap_err().kind, ErrorKind::Connect);
}

#[tokio::test]
async fn a_stale_connection_is_no_failure() {
    assert_eq!(outcomes(&[OK, HANG_UP, OK], 2).await, (vec![Ok(()), Ok(())], vec![0, 0, 1]));
}

#[tokio::test]
async fn only_a_request_that_was_never_written_is_a_connect_error() {
    let kinds = async |replies: &[&str], calls| -> Vec<_> {
        let outcomes = outcomes(replies, calls).await.0;
        outcomes.into_iter().map(|outcome| outcome.err().map(|error| error.kind)).collect()
    };
    let (broken, connect) = (Some(ErrorKind::Error), Some(ErrorKind::Connect));
    assert_eq!(kinds(&[HANG_UP], 2).await, [broken, connect]);
    assert_eq!(kinds(&[OK, HANG_UP], 3).await, [None, broken, connect]);
    assert_eq!(kinds(&[OK, HANG_UP, HANG_UP, OK], 3).await, [None, broken, None]);
    assert_eq!(kinds(&["not HTTP\r\n\r\n"], 1).await, [broken]);
}

#[tokio::test]
async fn credentials_reach_no_error() {
    let echo = "bad token-in-header, hunter@2, /?key=token-in-query";
    let (address, _) = server(&[&reply(401, "connection: close\r\n", echo)]);
    let mut config = config(&format!("http://me:hunter%402@{address}/?key=token-in-query"));
    config.headers.insert("Authorization".into(), "Bearer token-in-header\n".into());
    let handler = handler(&config);
    let call = async || handler.handle(message(b"k", &[])).await.unwrap_err();
    let mut echoed = call().await;
    crate::secrets::Secrets::of_endpoint(&config).mask_details(&mut echoed);
    assert_eq!(echoed.message, "bad ***, ***, /?key=***");
    let refused = call().await.message.clone();
    assert!(refused.starts_with(&format!("cannot connect to {address}: ")), "{refused}");
    assert!(!refused.contains("hunter") && !refused.contains("token"), "{refused}");
}

/// A server's side of TLS, whose authority is `ca.pem` in the folder.
fn server_tls(asks_for_certificate: bool) -> (Arc<rustls::ServerConfig>, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for arguments in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=handler -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let arguments = new.split(' ').chain(arguments.split(' '));
        let made = Command::new("openssl").args(arguments).current_dir(&dir).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let chain = vec![CertificateDer::from_pem_file(dir.path().join("cert.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(dir.path().join("key.pem")).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(client::cryptography());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(dir.path().join("ca.pem")).unwrap()).unwrap();
    let clients = match asks_for_certificate {
        true => {
            Clients::builder_with_provider(roots.into(), client::cryptography()).build().unwrap()
        }
        false => Clients::no_client_auth(),
    };
    let tls = tls.with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_client_cert_verifier(clients).with_single_cert(chain, key);
    (Arc::new(tls.unwrap()), dir)
}

fn secure_server(asks_for_certificate: bool) -> (HttpConfig, tempfile::TempDir) {
    let (tls, dir) = server_tls(asks_for_certificate);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = config(&format!("https://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for stream in listener.incoming().take(2) {
            let session = rustls::ServerConnection::new(Arc::clone(&tls)).unwrap();
            let mut stream = rustls::StreamOwned::new(session, stream.unwrap());
            if read_request(&mut stream).is_some() {
                stream.write_all(OK.as_bytes()).unwrap();
            }
            let _ = stream.sock.read_to_end(&mut Vec::new());
        }
    });
    (config, dir)
}

#[tokio::test]
async fn a_server_that_wants_a_client_certificate_was_never_reached() {
    let (mut config, dir) = secure_server(true);
    config.ca = Some(dir.path().join("ca.pem"));
    let error = handler(&config).handle(message(b"k", &[])).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Connect, "{error}");
    assert!(error.message.contains("CertificateRequired"), "{error}");
}

#[tokio::test]
async fn https_trusts_a_private_authority_only_when_told_to() {
    let (mut config, dir) = secure_server(false);
    let error = handler(&config).handle(message(b"k", &[])).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Connect);
    assert!(error.message.contains("certificate"), "{error}");
    config.ca = Some(dir.path().join("ca.pem"));
    handler(&config).handle(message(b"k", &[])).await.unwrap();

    config.ca = Some(dir.path().join("key.pem"));
    let refused = HttpHandler::new(&config, Duration::MAX).err().unwrap().to_string();
    assert!(refused.ends_with("key.pem holds no PEM certificate"), "{refused}");
}

#[tokio::test]
async fn an_answer_counts_though_the_server_closes_without_reading_the_body() {
    const CALLS: usize = 60;
    fn refuse(mut stream: impl Read + Write, headers: &str) {
        stream.read_exact(&mut [0; 16]).unwrap();
        stream.write_all(reply(413, headers, "too large").as_bytes()).unwrap();
    }
    let ((tls, dir), message) = (server_tls(false), large_message());
    for (scheme, tls) in [("http", None), ("https", Some(tls))] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config = config(&format!("{scheme}://{}", listener.local_addr().unwrap()));
        config.ca = Some(dir.path().join("ca.pem"));
        std::thread::spawn(move || {
            for headers in ["", "connection: close\r\n"].into_iter().cycle().take(CALLS) {
                let stream = listener.accept().unwrap().0;
                stream.set_nodelay(true).unwrap();
                match tls.clone().map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                    Some(session) => refuse(rustls::StreamOwned::new(session, stream), headers),
                    None => refuse(stream, headers),
                }
            }
        });
        let handler = handler(&config);
        for call in 0..CALLS {
            let error = handler.handle(message.clone()).await.unwrap_err();
            assert_eq!(error.to_string(), "http 413: too large", "{scheme}, call {call}");
        }
    }
}
