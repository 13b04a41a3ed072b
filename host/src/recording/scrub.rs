//! What must not leave the host in a line: credentials, and keys if they are to be hashed.

use sha2::{Digest, Sha256};

use super::{Body, Bytes, Line};
use crate::model::credential::{MASK, names_credential};
use crate::secrets::{self, Secrets};

/// Starts a key that was recorded as its hash.
pub const HASHED: &str = "sha256:";

#[derive(Clone, Default)]
pub struct Scrub {
    secrets: Secrets,
    /// `Some` if keys are hashed.
    salt: Option<String>,
}

impl Scrub {
    pub fn new(secrets: Secrets, salt: Option<String>) -> Self {
        Self { secrets, salt }
    }

    pub fn apply(&self, line: &mut Line) {
        let message = &mut line.message;
        let headers = message.headers.iter().flat_map(|headers| &headers.0);
        let headers =
            headers.map(|(name, value)| (name.as_bytes(), value.as_ref().map(|it| &*it.0)));
        let secrets = self.secrets.with(headers);
        let hashed = message.key.as_mut().zip(self.salt.as_ref()).map(|(key, salt)| {
            let digest = Sha256::new_with_prefix(salt).chain_update(&key.0).finalize();
            let hash = format!("{HASHED}{digest:.20x}");
            let key = std::mem::replace(&mut key.0, hash.clone().into());
            (String::from_utf8_lossy(&key).into_owned(), hash)
        });
        let clean = |text: &mut String| {
            secrets.mask(text);
            if let Some((key, hash)) = &hashed {
                *text = secrets::replace(text, secrets::occurrences(text, key).collect(), hash);
            }
        };
        let cleaned = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            let mut changed = text.clone().into_owned();
            clean(&mut changed);
            (changed != text).then_some(changed)
        };

        for (name, value) in message.headers.iter_mut().flat_map(|headers| &mut headers.0) {
            let Some(Bytes(value)) = value else { continue };
            if let Some(text) =
                names_credential(name).then(|| MASK.into()).or_else(|| cleaned(value))
            {
                *value = text.into();
            }
        }
        if let Some(text) = message.body().ok().flatten().and_then(|body| cleaned(&body)) {
            (message.body, message.body_base64) = (Some(Body::text(&text)), None);
        }
        for error in line.error.iter_mut().chain(line.history.iter_mut().map(|it| &mut it.error)) {
            [&mut error.type_name, &mut error.message, &mut error.trace]
                .into_iter()
                .for_each(clean);
        }
        let shadow = line.shadow.iter_mut().map(|shadow| &mut shadow.decision);
        line.decision.iter_mut().chain(shadow).flat_map(|it| &mut it.reason).for_each(clean);
    }
}
