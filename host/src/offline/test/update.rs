//! Rewrites the expectations of a file, and nothing else in it.

use std::fs::{self, Metadata};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tempfile::NamedTempFile;

use super::{Case, Mode, Totals, scan};
use crate::offline::input::is_stdin;
use crate::offline::{Inputs, Subject};
use crate::recording::Expect;

/// Like [`run`](super::run), but a decision that differs becomes the case's `expect`. A fault never
/// does. Each file is replaced whole or not at all.
pub fn update(
    subject: &Subject,
    inputs: &Inputs<'_>,
    report_passed: bool,
    visit: &mut dyn FnMut(&Case) -> Result<()>,
) -> Result<Totals> {
    let (mut totals, mode) = (Totals::default(), Mode { report_passed, update: true });
    for path in inputs.paths {
        let failed = || format!("cannot update {}", path.display());
        ensure!(!is_stdin(path), "--update needs files, and cannot rewrite standard input");
        let target = fs::canonicalize(path).with_context(failed)?;
        let before = fs::metadata(&target).with_context(failed)?;
        ensure!(before.is_file(), "{}: it is not a file", failed());
        let folder = target.parent().unwrap_or(Path::new("/"));
        let mut copy = NamedTempFile::new_in(folder).with_context(failed)?;

        let one = Inputs { paths: std::slice::from_ref(path), ..*inputs };
        let found =
            scan(subject, &one, mode, visit, |text| copy.write_all(text).with_context(failed))?;
        if found.updated > 0 {
            replace(&target, &before, copy).with_context(failed)?;
        }
        totals.add(found);
    }
    Ok(totals)
}

fn replace(target: &Path, before: &Metadata, copy: NamedTempFile) -> Result<()> {
    copy.as_file().set_permissions(before.permissions())?;
    copy.as_file().sync_all()?;
    let now = fs::metadata(target)?;
    ensure!(
        (now.len(), now.modified()?) == (before.len(), before.modified()?),
        "it changed meanwhile; update a copy of a recording that is still being written"
    );
    copy.persist(target)?;
    Ok(())
}

/// `line`, which has parsed, with `expect` in place of its own or else at its end.
pub(super) fn with_expectation(line: &[u8], expect: &Expect) -> Vec<u8> {
    #[derive(Deserialize)]
    struct Spelt<'a> {
        #[serde(borrow, default, deserialize_with = "even_null")]
        expect: Option<&'a RawValue>,
    }
    fn even_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<&'de RawValue>, D::Error> {
        Deserialize::deserialize(input).map(Some)
    }

    let start = line.iter().position(|&byte| byte == b'{').unwrap_or(0);
    let end = line.iter().rposition(|&byte| byte == b'}').unwrap_or(start);
    let spelt = serde_json::from_slice::<Spelt<'_>>(&line[start..=end]);
    let (span, text) = match spelt.ok().and_then(|line| line.expect).map(RawValue::get) {
        Some(old) => {
            let at = old.as_ptr().addr() - line.as_ptr().addr();
            (at..at + old.len(), expect.to_string())
        }
        None => (end..end, format!(",\"expect\":{expect}")),
    };
    [&line[..span.start], text.as_bytes(), &line[span.end..]].concat()
}
