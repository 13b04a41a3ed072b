//! Holds what a query picked until the ledger's order is known, on disk once it is large.

use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

use crate::ledger::Entry;
use crate::model::{KeySource, Partition};

const IN_MEMORY: usize = 16 << 20;
const FAILED: &str = "cannot use a temporary file in ledger.cache_dir";

/// Where something is in a [`Spool`].
#[derive(Clone, Copy)]
pub(super) struct Spot {
    start: u64,
    pub length: usize,
}

/// Every `put` comes before the first `get`. Its file has no name, so nothing is left behind.
pub(super) struct Spool {
    file: BufWriter<SpooledTempFile>,
    end: u64,
}

impl Spool {
    pub fn new(dir: &Path) -> Self {
        let file = tempfile::spooled_tempfile_in(IN_MEMORY, dir);
        Self { file: BufWriter::with_capacity(256 << 10, file), end: 0 }
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<Spot> {
        self.file.write_all(bytes).context(FAILED)?;
        let spot = Spot { start: self.end, length: bytes.len() };
        self.end += bytes.len() as u64;
        Ok(spot)
    }

    pub fn get(&mut self, spot: Spot) -> Result<Vec<u8>> {
        let mut bytes = vec![0; spot.length];
        self.file.seek(SeekFrom::Start(spot.start)).context(FAILED)?;
        self.file.get_mut().read_exact(&mut bytes).context(FAILED)?;
        Ok(bytes)
    }

    /// Reads back what `Entry::encode` gave.
    pub fn entry(&mut self, spot: Spot, of: &Arc<Partition>, key: &KeySource) -> Result<Entry> {
        let mut entry = Entry::decode(of, &self.get(spot)?.into())?;
        key.apply(&mut entry.message);
        Ok(entry)
    }
}
