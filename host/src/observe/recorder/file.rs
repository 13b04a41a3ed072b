//! Appends to a recording, and rotates it.
//!
//! The file is opened and locked for each write. So several hosts can share it, and it may be moved
//! or deleted at any time.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::de::IgnoredAny;

/// How every line that a host writes begins.
const START: &[u8] = br#"{"v":"#;
const BLOCK: u64 = 64 << 10;

/// Adds whole lines, and counts them in `written`. One that is longer than a file may be is not.
pub(super) fn append(
    path: &Path,
    (max_size, keep): (u64, usize),
    text: &[u8],
    written: &mut usize,
) -> io::Result<()> {
    let (mut rest, mut outcome) = (text, Ok(()));
    while !rest.is_empty() {
        let mut file = open(path)?;
        let used = if file.metadata()?.is_file() { mend(&file)? } else { 0 };
        let room = usize::try_from(max_size.saturating_sub(used)).unwrap_or(usize::MAX);
        let is_end = |&byte: &u8| byte == b'\n';
        let first = rest.iter().position(is_end).map_or(rest.len(), |end| end + 1);
        if let Some(end) = rest[..room.min(rest.len())].iter().rposition(is_end) {
            file.write_all(&rest[..=end])?;
            *written += rest[..=end].iter().filter(|byte| is_end(byte)).count();
            rest = &rest[end + 1..];
        } else if first as u64 > max_size {
            outcome = Err(io::Error::other("a line is longer than `max_size`"));
            rest = &rest[first..];
        } else {
            rotate(path, keep)?;
        }
    }
    outcome
}

/// Keys and error texts are for the owner and the group only.
fn open(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    loop {
        let file = File::options().read(true).append(true).create(true).mode(0o640).open(path)?;
        // Without locks, as on some network file systems, a lone host still records.
        let _ = file.lock();
        let inode = file.metadata()?.ino();
        // Another host may have rotated it while this one waited.
        if fs::metadata(path).is_ok_and(|named| named.ino() == inode) {
            return Ok(file);
        }
    }
}

/// Makes the file end with a whole line, and gives its length. What a crash or a full disk cut off
/// would otherwise spoil the line after it.
fn mend(mut file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let (mut start, mut tail, mut step) = (length, Vec::new(), 1);
    while start > 0 {
        let mut block = vec![0; step.min(start) as usize];
        file.read_exact_at(&mut block, start.saturating_sub(step))?;
        let end = block.iter().rposition(|&byte| byte == b'\n');
        let unended = &block[end.map_or(0, |end| end + 1)..];
        start -= unended.len() as u64;
        tail.splice(..0, unended.iter().copied());
        if end.is_some() {
            break;
        }
        step = BLOCK.max(2 * step);
    }
    if tail.is_empty() {
        return Ok(length);
    }
    let is_ours = tail.starts_with(START) || START.starts_with(&tail);
    if is_ours && serde_json::from_slice::<IgnoredAny>(&tail).is_err() {
        file.set_len(start).map(|()| start)
    } else {
        file.write_all(b"\n").map(|()| length + 1)
    }
}

/// `path` becomes `path.1`, which becomes `path.2`, and so on up to `keep`.
fn rotate(path: &Path, keep: usize) -> io::Result<()> {
    let numbered = |number: usize| match number {
        0 => path.to_owned(),
        _ => path.with_added_extension(number.to_string()),
    };
    if keep == 0 {
        return fs::remove_file(path);
    }
    (0..keep).rev().try_for_each(|number| {
        match fs::rename(numbered(number), numbered(number + 1)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    })
}
