//! A body's way through a text area, which rewrites line ends and cannot hold every byte.

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use crate::model::Text;

pub(super) const BASE64: &str = "base64";

/// The encoding's name and the text to edit. Unedited, it decodes to the very same bytes.
pub(super) fn encode(body: &Text) -> (&'static str, String) {
    let text = match body {
        Text::Binary { base64 } => return (BASE64, base64.clone()),
        Text::Plain(text) => text,
    };
    if !text.contains(['\r', '\0']) {
        ("lf", text.clone())
    } else if !text.replace("\r\n", "").contains(['\r', '\n', '\0']) {
        ("crlf", text.clone())
    } else {
        (BASE64, BASE64_STANDARD.encode(text))
    }
}

/// A browser sends every line end as CRLF.
pub(super) fn decode(encoding: &str, text: &str) -> Result<Bytes> {
    Ok(match encoding {
        "lf" => text.replace("\r\n", "\n").into(),
        "crlf" => text.to_owned().into(),
        BASE64 => {
            let packed: String = text.split_whitespace().collect();
            BASE64_STANDARD.decode(packed).context("the body is not base64")?.into()
        }
        _ => bail!("encoding: expected lf, crlf or base64"),
    })
}
