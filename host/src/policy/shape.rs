//! Tells from a file's imports and exports whether it can be a policy, and if not, what to do.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail};
use wasmparser::{Parser, Payload};

use crate::model::clip;

/// The version of the WIT package that this host speaks.
pub const CONTRACT: &str = "1.0.0";

const GUEST: &str = "retake:policy/guest@";
const DAMAGED: &str = "is damaged or only partly written; build or copy it again";

/// The contract version that `bytes` were built for, and the component to compile. An error
/// completes a sentence that starts with the file's name.
pub(super) fn component(bytes: &[u8]) -> Result<(String, Cow<'_, [u8]>)> {
    if !bytes.starts_with(b"\0asm") {
        bail!("is not WebAssembly; name the .wasm file that `retake policy build` prints");
    }
    let (imports, exports) = names(bytes).map_err(|_| anyhow!(DAMAGED))?;
    if imports.iter().any(|name| name.starts_with("wasi")) {
        bail!(
            "needs WASI, which policies do not get; build it with `retake policy build`, \
             which targets wasm32-unknown-unknown"
        );
    }
    let Some(version) = exports.iter().find_map(|name| name.strip_prefix(GUEST)) else {
        bail!("is not a policy; mark its deciding function with #[policy] and build it again");
    };
    let version = clip(version.split('#').next().unwrap_or(version), 32).escape_debug().to_string();
    if !is_spoken(&version) {
        bail!(
            "was built for contract {version}, but this retake speaks {CONTRACT}; \
             run `retake policy build` with this retake"
        );
    }
    if Parser::is_component(bytes) {
        return Ok((version, bytes.into()));
    }
    if let Some(import) = imports.iter().find(|name| !name.starts_with("retake:policy/")) {
        bail!(
            "imports from `{}`, which a host does not offer; remove the dependency that needs it",
            clip(import, 64).escape_debug()
        );
    }
    let encoder = wit_component::ComponentEncoder::default().module(bytes);
    let component = encoder.and_then(|mut encoder| encoder.encode());
    Ok((version, component.map_err(|_| anyhow!(DAMAGED))?.into()))
}

/// A later minor version may import what this host lacks.
fn is_spoken(version: &str) -> bool {
    let numbers = |version: &str| -> Option<(u32, u32)> {
        let mut parts = version.split('.');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    };
    numbers(version)
        .zip(numbers(CONTRACT))
        .is_some_and(|(its, ours)| its.0 == ours.0 && its <= ours)
}

fn names(bytes: &[u8]) -> wasmparser::Result<(Vec<&str>, Vec<&str>)> {
    let (mut imports, mut exports) = (Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imports.push(import?.module);
                }
            }
            Payload::ComponentImportSection(section) => {
                for import in section {
                    imports.push(import?.name.name);
                }
            }
            Payload::ExportSection(section) => {
                for export in section {
                    exports.push(export?.name);
                }
            }
            Payload::ComponentExportSection(section) => {
                for export in section {
                    exports.push(export?.name.name);
                }
            }
            _ => {}
        }
    }
    Ok((imports, exports))
}
