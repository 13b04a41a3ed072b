//! A route's file, which several processes may append to.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::broker::{Finding, Severity};

/// How long to wait for another writer.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn check(path: &Path) -> Finding {
    let name = path.display();
    match OpenOptions::new().append(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Finding::new(Severity::Warning, format!("cannot write route {name}: {error}"))
        }
        _ => Finding::new(Severity::Ok, format!("route {name}")),
    }
}

/// Adds whole lines durably, or none.
pub fn append(path: &Path, lines: &[u8]) -> Result<()> {
    write(path, lines).with_context(|| format!("cannot write {}", path.display()))
}

fn write(path: &Path, lines: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    lock(&file)?;
    let length = file.metadata()?.len();
    let mut last = *b"\n";
    if length > 0 {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    let separator: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
    if let Err(error) = file.write_all(separator).and_then(|()| file.write_all(lines)) {
        // A full disk must not leave half a line.
        file.set_len(length)?;
        return Err(error);
    }
    file.sync_data()?;
    if cfg!(unix) && length == 0 {
        // A new file's name is only durable once its folder is.
        File::open(path.with_file_name("."))?.sync_all()?;
    }
    Ok(())
}

fn lock(file: &File) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return Ok(result?),
        }
    }
}
