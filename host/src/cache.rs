//! The engine's shelf: memory up to a budget, then a file that has no name and dies with the
//! process.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;

use crate::config::LedgerConfig;
use crate::ledger::{MemoryShelf, Shelf, Ticket};

/// Marks a ticket whose place is a position in the file.
const ON_DISK: u64 = 1 << 63;
/// While the file cannot be written, memory may exceed its budget by this much before intake stops.
const OVERFLOW: usize = 16 << 20;
const TAIL: usize = 64 << 10;
const PROBE: usize = 4 << 20;
const PROBE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Cache {
    memory: MemoryShelf,
    budget: usize,
    dir: PathBuf,
    file: Option<File>,
    end: u64,
    /// The blocks past the file's end, which are written together.
    tail: Vec<u8>,
    /// Positions of freed blocks, by size.
    spare: BTreeMap<u64, Vec<u64>>,
    on_disk: usize,
    /// The bytes in memory at which it is full.
    ceiling: Cell<usize>,
    probed: Cell<Option<Instant>>,
    report: Report,
}

/// Hears of each failure to write in a folder.
type Report = Box<dyn Fn(&Path, &io::Error) + Send>;

impl Cache {
    pub fn new(config: &LedgerConfig, report: impl Fn(&Path, &io::Error) + Send + 'static) -> Self {
        Self {
            memory: MemoryShelf::default(),
            budget: config.memory,
            dir: config.cache_dir.clone(),
            file: None,
            end: 0,
            tail: Vec::new(),
            spare: BTreeMap::new(),
            on_disk: 0,
            ceiling: Cell::new(config.memory.saturating_add(OVERFLOW)),
            probed: Cell::new(None),
            report: Box::new(report),
        }
    }

    /// Fails if the folder takes no file, so that a large ledger does not find out by filling memory.
    pub fn check(config: &LedgerConfig) -> anyhow::Result<()> {
        let dir = &config.cache_dir;
        let problem = || format!("cannot make a file in {}: set `ledger.cache_dir`", dir.display());
        tempfile::tempfile_in(dir).map(drop).with_context(problem)
    }

    /// Whether the disk has room again. Nothing is put while the cache is full, so it has to ask.
    fn has_recovered(&self) -> bool {
        if self.probed.get().is_some_and(|at| at.elapsed() < PROBE_EVERY) {
            return false;
        }
        self.probed.set(Some(Instant::now()));
        let probe = tempfile::tempfile_in(&self.dir);
        probe.and_then(|file| file.write_all_at(&vec![0; PROBE], self.end)).is_ok()
    }

    fn write(&mut self, value: &[u8]) -> io::Result<u64> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.dir)?),
        };
        if self.tail.len() >= TAIL.min(self.budget) {
            file.write_all_at(&self.tail, self.end)?;
            self.end += self.tail.len() as u64;
            self.tail.clear();
        }
        let block = block_size(value.len() as u32);
        let spare = self.spare.entry(block).or_default();
        let at = spare.last().copied().unwrap_or(self.end + self.tail.len() as u64);
        match at.checked_sub(self.end).map(|from| from as usize) {
            None => file.write_all_at(value, at)?,
            Some(from) => {
                self.tail.resize(self.tail.len().max(from + block as usize), 0);
                self.tail[from..][..value.len()].copy_from_slice(value);
            }
        }
        spare.pop();
        self.on_disk += 1;
        Ok(at)
    }
}

/// Rounds up by at most an eighth, so that few sizes exist and freed blocks get reused.
fn block_size(size: u32) -> u64 {
    let size = u64::from(size);
    size.next_multiple_of((size.next_power_of_two() / 16).max(16))
}

impl Shelf for Cache {
    fn put(&mut self, value: Bytes) -> Ticket {
        if self.memory.size() + value.len() > self.budget {
            match self.write(&value) {
                Ok(at) => return Ticket { place: at | ON_DISK, size: value.len() as u32 },
                Err(error) => (self.report)(&self.dir, &error),
            }
        }
        self.memory.put(value)
    }

    fn get(&self, ticket: Ticket) -> io::Result<Bytes> {
        let Some(file) = self.file.as_ref().filter(|_| ticket.place & ON_DISK != 0) else {
            return self.memory.get(ticket);
        };
        let (at, size) = (ticket.place & !ON_DISK, ticket.size as usize);
        if let Some(from) = at.checked_sub(self.end) {
            return Ok(Bytes::copy_from_slice(&self.tail[from as usize..][..size]));
        }
        let mut value = vec![0; size];
        file.read_exact_at(&mut value, at)?;
        Ok(value.into())
    }

    fn free(&mut self, ticket: Ticket) {
        if ticket.place & ON_DISK == 0 {
            return self.memory.free(ticket);
        }
        self.spare.entry(block_size(ticket.size)).or_default().push(ticket.place & !ON_DISK);
        self.on_disk -= 1;
        if self.on_disk == 0 {
            (self.file, self.end, self.tail, self.spare) = Default::default();
        }
    }

    fn is_full(&self) -> bool {
        if self.memory.size() > self.ceiling.get() && self.has_recovered() {
            self.ceiling.set(self.memory.size() + OVERFLOW);
        }
        self.memory.size() > self.ceiling.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(memory: usize, cache_dir: PathBuf) -> Cache {
        Cache::new(&LedgerConfig { memory, cache_dir, ..Default::default() }, |_, _| {})
    }

    #[test]
    fn values_come_back_whole_and_freed_space_is_reused() {
        let mut cache = cache(4_000, std::env::temp_dir());
        let mut rng = fastrand::Rng::with_seed(1);
        let mut held = Vec::new();
        for _ in 0..20_000 {
            let value = Bytes::from(vec![rng.u8(..); rng.usize(1..2_000)]);
            held.push((cache.put(value.clone()), value));
            if held.len() > 100 {
                let (ticket, value) = held.swap_remove(rng.usize(..held.len()));
                assert_eq!(cache.get(ticket).unwrap(), value);
                cache.free(ticket);
            }
        }
        assert!(cache.memory.size() <= 4_000);
        assert!(cache.end < 1 << 20, "20 MB passed through a file of {} bytes", cache.end);
    }

    #[test]
    fn intake_resumes_when_the_disk_does() {
        let parent = tempfile::tempdir().unwrap();
        let mut cache = cache(0, parent.path().join("cache"));
        cache.put(vec![7; OVERFLOW + 1].into());
        assert!(cache.is_full());
        std::fs::create_dir(&cache.dir).unwrap();
        cache.probed.set(None);
        assert!(!cache.is_full());
    }

    #[test]
    fn a_cache_that_cannot_be_written_keeps_everything_and_stops_intake() {
        let mut cache = cache(0, "/no/such/folder".into());
        let value = Bytes::from(vec![7; OVERFLOW + 1]);
        let ticket = cache.put(value.clone());
        assert!(cache.is_full());
        assert_eq!(cache.get(ticket).unwrap(), value);
        cache.free(ticket);
        assert!(!cache.is_full());
    }
}
