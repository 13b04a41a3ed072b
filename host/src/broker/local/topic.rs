//! Follows a topic's file.
//!
//! Progress is a count of messages and a digest of them, not a place in the file. So the file may
//! be saved again with other line endings or blank lines, and a change to what was already read is
//! noticed.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::time::SystemTime;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Files;
use super::line::{self, Line};
use crate::model::{Message, Packer};

/// The longest line, in bytes.
pub const MAX_LINE: usize = 16 << 20;
const BATCH_MESSAGES: usize = 1024;
/// A batch ends here even within a line. The rest of that line is then read again, so not sooner.
pub const MOST_MESSAGES: usize = 64 * BATCH_MESSAGES;
const BATCH_BYTES: usize = 512 << 10;
/// How much of the latest message is kept, to find the place again.
const GUARD: usize = 512;

/// The start of a topic: its first `count` messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    pub count: u64,
    pub digest: u64,
}

impl Mark {
    /// Digests are stored, so this must stay as it is; library hashers do not promise that.
    fn after(self, message: &[u8]) -> Self {
        let mix = |digest: u64, word: u64| {
            (digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let (words, rest) = message.as_chunks();
        let words = words.iter().map(|word| u64::from_le_bytes(*word));
        let digest = words.chain(rest.iter().map(|&byte| byte.into())).fold(self.digest, mix);
        Self { count: self.count + 1, digest }
    }
}

#[derive(Default)]
pub struct Batch {
    pub messages: Vec<Message>,
    /// The mark after each message.
    pub marks: Vec<Mark>,
    /// Why there is no more for now.
    pub stop: Option<Stop>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stop {
    End,
    /// The file ends in the middle of a message.
    Unfinished(String),
    /// Nothing more is read until someone mends the file.
    Stuck(String),
}

/// The end of a message in the file as it was last seen.
#[derive(Default)]
struct Place {
    byte: u64,
    /// Line ends before `byte`.
    lines: u64,
    mark: Mark,
    /// The bytes just before `byte`.
    guard: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    length: u64,
    created: Option<SystemTime>,
    modified: Option<SystemTime>,
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        Self { length: file.len(), created: file.created().ok(), modified: file.modified().ok() }
    }
}

pub struct Topic {
    files: Files,
    /// Everything delivered so far. `place` is behind it while the file is being compared.
    delivered: Mark,
    place: Place,
    stamp: Option<Stamp>,
    /// Where reading stopped, which holds for as long as the stamp does.
    stopped: Option<Stop>,
    packer: Packer,
}

impl Topic {
    pub fn new(files: &Files, delivered: Mark) -> Self {
        let (files, place, packer) = (files.clone(), Place::default(), Packer::default());
        Self { files, delivered, place, stamp: None, stopped: None, packer }
    }

    pub fn next_offset(&self) -> u64 {
        self.delivered.count
    }

    pub fn read(&mut self) -> Batch {
        let mut batch = Batch::default();
        batch.stop = self.fill(&mut batch).unwrap_or_else(|error| {
            self.stopped = None;
            let awaited = error.kind() == io::ErrorKind::NotFound && self.delivered.count == 0;
            let reason = format!("cannot read {}: {error}", self.files.topic.display());
            Some(if awaited { Stop::End } else { Stop::Stuck(reason) })
        });
        batch
    }

    fn fill(&mut self, batch: &mut Batch) -> io::Result<Option<Stop>> {
        let mut file = File::open(&self.files.topic)?;
        let stamp = Stamp::from(file.metadata()?);
        let before = self.stamp.replace(stamp).unwrap_or(stamp);
        if before == stamp && self.stopped.is_some() {
            return Ok(self.stopped.clone());
        }
        let grown = before.created == stamp.created && before.length < stamp.length;
        if !((before == stamp || grown) && self.find_place(&mut file)?) {
            self.place = Place::default();
            file.rewind()?;
        }
        self.stopped = self.read_lines(BufReader::with_capacity(64 << 10, file), batch)?;
        if self.place.mark != self.delivered {
            self.place = Place::default();
            self.stopped = Some(self.changed());
        }
        Ok(self.stopped.clone())
    }

    fn find_place(&self, file: &mut File) -> io::Result<bool> {
        let Place { byte, guard, .. } = &self.place;
        file.seek(SeekFrom::Start(byte - guard.len() as u64))?;
        let mut found = Vec::with_capacity(guard.len());
        file.take(guard.len() as u64).read_to_end(&mut found)?;
        Ok(found == *guard)
    }

    fn read_lines(
        &mut self,
        mut file: impl BufRead,
        batch: &mut Batch,
    ) -> io::Result<Option<Stop>> {
        let (mut byte, mut lines) = (self.place.byte, self.place.lines);
        let (mut text, mut size) = (Vec::new(), 0);
        while batch.messages.len() < BATCH_MESSAGES && size < BATCH_BYTES {
            text.clear();
            // Room for a CRLF, and one byte more to show that a line is too long.
            file.by_ref().take(MAX_LINE as u64 + 3).read_until(b'\n', &mut text)?;
            let ended = text.ends_with(b"\n");
            let content = text.strip_suffix(b"\n").unwrap_or(&text);
            let content = content.strip_suffix(b"\r").unwrap_or(content);
            if content.len() > MAX_LINE {
                let reason = format!("the line is longer than {} MiB", MAX_LINE >> 20);
                return Ok(Some(Stop::Stuck(self.at(lines, &reason))));
            }
            // A line appended to a file without a final newline joins the one before it, and a
            // file appended to another brings its byte order mark along.
            let mut rest = content;
            loop {
                rest = rest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(rest).trim_ascii_start();
                if rest.is_empty() {
                    break;
                }
                let length = match self.take(rest, batch) {
                    Ok(length) => length,
                    Err(Bad::Cut) if !ended => {
                        let reason = "the last line is unfinished: it is read once it is whole";
                        return Ok(Some(Stop::Unfinished(self.at(lines, reason))));
                    }
                    Err(Bad::Cut) => {
                        let reason = "the message does not end on its line";
                        return Ok(Some(Stop::Stuck(self.at(lines, reason))));
                    }
                    Err(Bad::Other(reason)) => {
                        return Ok(Some(Stop::Stuck(self.at(lines, &reason))));
                    }
                    Err(Bad::Changed) => return Ok(Some(self.changed())),
                };
                size += if batch.messages.is_empty() { 0 } else { length };
                self.place.guard.clear();
                self.place.guard.extend_from_slice(&rest[length.saturating_sub(GUARD)..length]);
                rest = &rest[length..];
                self.place.byte = byte + (content.len() - rest.len()) as u64;
                self.place.lines = lines;
                if batch.messages.len() >= MOST_MESSAGES {
                    return Ok(None);
                }
            }
            if !ended {
                return Ok(Some(Stop::End));
            }
            (byte, lines) = (byte + text.len() as u64, lines + 1);
        }
        Ok(None)
    }

    /// Passes the message at the start of `text`, and gives its length.
    fn take(&mut self, text: &[u8], batch: &mut Batch) -> Result<usize, Bad> {
        if self.place.mark.count < self.delivered.count {
            let (IgnoredAny, length) = parse(text)?;
            self.place.mark = self.place.mark.after(&text[..length]);
            return Ok(length);
        }
        if self.place.mark != self.delivered {
            return Err(Bad::Changed);
        }
        let (line, length) = parse::<Line<'_>>(text)?;
        let message = line.pack(&mut self.packer, &self.files.partition, self.delivered.count);
        batch.messages.push(message.map_err(Bad::Other)?);
        self.delivered = self.delivered.after(&text[..length]);
        self.place.mark = self.delivered;
        batch.marks.push(self.delivered);
        Ok(length)
    }

    fn at(&self, lines: u64, reason: &str) -> String {
        format!("{}:{}: {reason}", self.files.topic.display(), lines + 1)
    }

    /// Reading on could skip messages, and starting again would repeat them under new ids.
    fn changed(&self) -> Stop {
        Stop::Stuck(format!(
            "{} was truncated or replaced: it no longer starts with the {} messages already read. \
             Put them back; or, to read it from its start, stop retake and delete {}, which also \
             forgets its waiting and dead messages",
            self.files.topic.display(),
            self.delivered.count,
            self.files.ledger.display(),
        ))
    }
}

enum Bad {
    /// The text ends before the message does.
    Cut,
    /// What comes before it is not what was delivered.
    Changed,
    Other(String),
}

/// The object at the start of `text`, and its length.
fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<(T, usize), Bad> {
    if !text.starts_with(b"{") {
        let reason = r#"expected a message in UTF-8, as in {"key": "a", "body": "text"}"#;
        return Err(Bad::Other(reason.into()));
    }
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    // serde_json calls a number that is cut after one of these invalid, rather than unfinished.
    let in_number = text.last().is_some_and(|last| b"-+.eE".contains(last));
    let cut =
        |error: &serde_json::Error| error.is_eof() || in_number && error.column() == text.len();
    match values.next() {
        Some(Ok(value)) => Ok((value, values.byte_offset())),
        Some(Err(error)) if !cut(&error) => Err(Bad::Other(line::reason(&error))),
        _ => Err(Bad::Cut),
    }
}
