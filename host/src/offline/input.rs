//! Streams recordings through every core, and gives the results back in order.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result};

use crate::recording::{BadLine, MAX_LINE, Reader};

/// Bytes that a thread takes at once.
const CHUNK: u64 = 256 << 10;
const MAX_THREADS: usize = 8;

/// Files to read in turn; `-` is standard input.
pub struct Inputs<'a> {
    pub paths: &'a [PathBuf],
    pub listener: &'a dyn Listener,
}

/// Told how reading goes.
pub trait Listener {
    /// So many more bytes have been dealt with.
    fn advanced(&self, bytes: u64);

    /// An input ends in the middle of a line, which is left out.
    fn half_written(&self, line: &BadLine);
}

/// Some whole lines of one input.
pub(super) struct Chunk {
    pub file: Arc<str>,
    pub lines_before: usize,
    pub bytes: Vec<u8>,
}

impl Chunk {
    pub fn lines(&self) -> Reader<&[u8]> {
        Reader::new(&*self.file, &self.bytes[..]).after(self.lines_before)
    }
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The bytes of `paths`, if all are ordinary files.
pub fn total_size(paths: &[PathBuf]) -> Option<u64> {
    let size = |path| fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len());
    paths.iter().map(size).sum()
}

impl Inputs<'_> {
    /// Gives each thread a worker from `hire`, and passes what they make of each chunk to `take`.
    /// Memory holds a few chunks for each thread, however long the input.
    pub(super) fn scan<T: Send, W: FnMut(Chunk) -> T + Send>(
        &self,
        mut hire: impl FnMut() -> Result<W>,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        let chunks = total_size(self.paths).map_or(u64::MAX, |size| size / CHUNK + 1);
        thread::scope(|scope| {
            let mut lanes = Vec::new();
            for _ in 0..chunks.min(cores as u64) {
                let ((chunks, inbox), (outbox, results)) = (mpsc::channel(), mpsc::channel());
                let mut work = hire()?;
                scope.spawn(move || {
                    let done = |chunk: Chunk| outbox.send((chunk.bytes.len(), work(chunk))).ok();
                    inbox.iter().try_for_each(done)
                });
                lanes.push((chunks, results));
            }
            let mut collect = |turn: usize| {
                let (_, results) = &lanes[turn % lanes.len()];
                let (bytes, result) = results.recv().context("a worker has stopped")?;
                self.listener.advanced(bytes as u64);
                take(result)
            };
            let (mut sent, ahead) = (0, 4 * lanes.len());
            for path in self.paths {
                split(path, |chunk| {
                    // A worker that has stopped is noticed when its result is due.
                    let _ = lanes[sent % lanes.len()].0.send(chunk);
                    sent += 1;
                    sent.checked_sub(ahead + 1).map_or(Ok(()), &mut collect)
                })?;
            }
            (sent.saturating_sub(ahead)..sent).try_for_each(collect)
        })
    }

    /// Passes over a half-written last line, and stops at any other bad one.
    pub(super) fn tolerate(&self, bad: Vec<BadLine>) -> Result<()> {
        for line in bad {
            anyhow::ensure!(line.half_written, line);
            self.listener.half_written(&line);
        }
        Ok(())
    }
}

fn split(path: &Path, mut emit: impl FnMut(Chunk) -> Result<()>) -> Result<()> {
    let file: Arc<str> =
        if is_stdin(path) { "stdin".into() } else { path.to_string_lossy().into() };
    let unreadable = || format!("cannot read {file}");
    let mut input: Box<dyn BufRead> = match is_stdin(path) {
        true => Box::new(io::stdin().lock()),
        false => Box::new(BufReader::new(File::open(path).with_context(unreadable)?)),
    };
    let mut lines_before = 0;
    loop {
        let mut bytes = Vec::with_capacity(CHUNK as usize + 4096);
        input.by_ref().take(CHUNK).read_to_end(&mut bytes).with_context(unreadable)?;
        input.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes).with_context(unreadable)?;
        if bytes.is_empty() {
            return Ok(());
        }
        // Without a final line break this is the end, or a line that its reader will refuse.
        let (lines, is_last) = (count_lines(&bytes), !bytes.ends_with(b"\n"));
        emit(Chunk { file: Arc::clone(&file), lines_before, bytes })?;
        if is_last {
            return Ok(());
        }
        lines_before += lines;
    }
}

/// Counts within a byte, which the compiler turns into vector instructions.
fn count_lines(bytes: &[u8]) -> usize {
    let count = |part: &[u8]| part.iter().map(|&byte| u8::from(byte == b'\n')).sum::<u8>();
    bytes.chunks(128).map(|part| usize::from(count(part))).sum()
}
