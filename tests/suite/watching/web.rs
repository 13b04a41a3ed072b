//! One HTTP request at a time, to a server that the test has started.

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use crate::support::block_on;

pub fn send(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<Response<String>> {
    let request = Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let request = request.body(Full::new(Bytes::from(body.to_owned())))?;
    block_on(async {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let (head, body) = client.request(request).await?.into_parts();
        let text = String::from_utf8(body.collect().await?.to_bytes().into())?;
        Ok(Response::from_parts(head, text))
    })
}

#[track_caller]
pub fn get(url: &str) -> Response<String> {
    send("GET", url, &[], "").unwrap()
}

/// 0 if nothing answers.
pub fn status(url: &str) -> u16 {
    send("GET", url, &[], "").map_or(0, |response| response.status().as_u16())
}
