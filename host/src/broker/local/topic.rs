//! Follows a topic's file.
//!
//! Progress is a count of messages and a digest of them, not a place in the file. So the file may
//! be saved again with other line endings or blank lines, and a change to what was already read is
//! noticed. What is not a message counts as an undecodable one.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::time::SystemTime;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::damage::{self, Damage, Doubt};
use super::line::{self, Line};
use super::{Files, salvage};
use crate::model::{Message, Packer, shorten};

/// The longest message, in bytes of the file.
pub const MAX_LINE: usize = 16 << 20;
/// How much of a longer one its dead letter keeps.
pub const EXCERPT: usize = 64 << 10;
/// A parser's complaint can quote a name of any length.
const MAX_CAUSE: usize = 200;
const BATCH_MESSAGES: usize = 1024;
/// A batch ends here even within a line. The rest of that line is then read again, so not sooner.
pub const MOST_MESSAGES: usize = 64 * BATCH_MESSAGES;
const BATCH_BYTES: usize = 512 << 10;
/// How much of the latest text is kept, to find the place again.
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
    /// The offset of each undecodable one, and the reason.
    pub flaws: Vec<(u64, String)>,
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

/// How far the file has been read, as it was last seen.
#[derive(Default)]
struct Place {
    byte: u64,
    /// Line ends before `byte`.
    lines: u64,
    mark: Mark,
    /// The bytes just before `byte`.
    guard: Vec<u8>,
    /// It is within a message that is too long, and the rest of the line is to be passed over.
    skipping: bool,
    damage: Damage,
}

impl Place {
    fn pass(&mut self, bytes: &[u8]) {
        self.guard.extend_from_slice(&bytes[bytes.len().saturating_sub(GUARD)..]);
        self.guard.drain(..self.guard.len().saturating_sub(GUARD));
        self.byte += bytes.len() as u64;
    }
}

/// What follows the text that is being read.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    LineEnd,
    FileEnd,
    /// More of the line, past the limit.
    Limit,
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
        mut file: BufReader<File>,
        batch: &mut Batch,
    ) -> io::Result<Option<Stop>> {
        let (mut text, mut size) = (Vec::new(), 0);
        while batch.messages.len() < BATCH_MESSAGES && size < BATCH_BYTES {
            text.clear();
            // Room for a CRLF, and one byte more to show that a line is too long.
            file.by_ref().take(MAX_LINE as u64 + 3).read_until(b'\n', &mut text)?;
            let ended = text.ends_with(b"\n");
            let content = text.strip_suffix(b"\n").unwrap_or(&text);
            let content = content.strip_suffix(b"\r").unwrap_or(content);
            let (content, edge) = match ended {
                _ if content.len() > MAX_LINE => (&content[..MAX_LINE], Edge::Limit),
                true => (content, Edge::LineEnd),
                false => (content, Edge::FileEnd),
            };
            let start = self.place.byte;
            if self.place.skipping {
                self.place.pass(content);
            } else if let Some(stop) = self.read_line(content, edge, batch) {
                return Ok(Some(stop));
            }
            if batch.messages.len() >= MOST_MESSAGES {
                return Ok(None);
            }
            let passed = (self.place.byte - start) as usize;
            size += if batch.messages.is_empty() { 0 } else { passed };
            match edge {
                Edge::FileEnd => return Ok(Some(Stop::End)),
                // A line can be of any length, and a host must be able to stop meanwhile.
                Edge::Limit if self.place.mark == self.delivered => return Ok(None),
                Edge::Limit => _ = file.seek(SeekFrom::Start(self.place.byte))?,
                Edge::LineEnd => {
                    self.place.pass(&text[passed..]);
                    (self.place.lines, self.place.skipping) = (self.place.lines + 1, false);
                    self.place.damage.end_line();
                }
            }
        }
        Ok(None)
    }

    /// A line appended to a file without a final newline joins the one before it, and a file
    /// appended to another brings its byte order mark along.
    fn read_line(&mut self, mut text: &[u8], edge: Edge, batch: &mut Batch) -> Option<Stop> {
        while batch.messages.len() < MOST_MESSAGES {
            let rest = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start();
            let space = &text[..text.len() - rest.len()];
            self.place.pass(space);
            self.place.damage.pass_space(space);
            if rest.is_empty() {
                break;
            } else if rest.len() < text.len() {
                text = rest;
                continue;
            }
            let length = match self.take(rest, edge, batch) {
                Ok(Some(length)) => length,
                Ok(None) => break,
                Err(stop) => return Some(stop),
            };
            self.place.pass(&rest[..length]);
            text = &rest[length..];
        }
        None
    }

    /// Passes the message at the start of `text`, and gives its length. `None` means that it must
    /// be read again from its start, to see whether it fits.
    fn take(&mut self, text: &[u8], edge: Edge, batch: &mut Batch) -> Result<Option<usize>, Stop> {
        let is_new = self.place.mark.count >= self.delivered.count;
        if is_new && self.place.mark != self.delivered {
            return Err(self.changed());
        }
        let doubt = self.place.damage.doubt(text);
        let decoded = match doubt {
            _ if !is_new => None,
            Doubt::Pending if edge == Edge::FileEnd => {
                let cause = "the last line may continue the broken message before it: it is read \
                             once it has a line end";
                return Err(Stop::Unfinished(self.at(cause)));
            }
            Doubt::Held(cause) => Some(Err(cause.into())),
            Doubt::None | Doubt::Pending => Some(self.decode(text)),
        };
        let (length, whole) = match decoded {
            Some(Ok((message, length))) => {
                batch.messages.push(message);
                (length, true)
            }
            decoded => {
                let cause = decoded.and_then(Result::err);
                // Where a bad one ends must not depend on when it is read, or the digest would.
                let (length, whole) = match (parse(text), edge) {
                    (Ok((IgnoredAny, length)), _) => (length, true),
                    (Err(_), Edge::LineEnd) => (damage::broken_length(text), false),
                    (Err(_), Edge::FileEnd) => return Err(self.unfinished()),
                    (Err(_), Edge::Limit) if text.len() < MAX_LINE => return Ok(None),
                    (Err(_), Edge::Limit) => {
                        self.place.skipping = true;
                        (text.len(), false)
                    }
                };
                if let Some(cause) = cause {
                    self.add_undecodable(&text[..length], &cause, batch);
                }
                (length, whole)
            }
        };
        self.place.damage.pass(&text[..length], whole, doubt);
        self.place.mark = self.place.mark.after(text[..length].trim_ascii_end());
        if is_new {
            self.delivered = self.place.mark;
            batch.marks.push(self.delivered);
        }
        Ok(Some(length))
    }

    fn decode(&mut self, text: &[u8]) -> Result<(Message, usize), String> {
        let (line, length) = parse::<Line<'_>>(text)?;
        Ok((line.pack(&mut self.packer, &self.files.partition, self.delivered.count)?, length))
    }

    fn add_undecodable(&mut self, text: &[u8], cause: &str, batch: &mut Batch) {
        let (cause, kept) = if self.place.skipping {
            let cause = format!(
                "the line is longer than {} MiB: only its first {} KiB are kept, and the whole is \
                 in the file from byte {}",
                MAX_LINE >> 20,
                EXCERPT >> 10,
                self.place.byte
            );
            (cause, &text[..EXCERPT])
        } else {
            (shorten(cause, MAX_CAUSE), text)
        };
        let (reason, offset) = (self.at(&cause), self.delivered.count);
        let reopened = self.place.damage.reopen(text);
        let line = salvage::line(reopened.as_deref().unwrap_or(text), &reason, kept);
        let message = line.pack(&mut self.packer, &self.files.partition, offset);
        batch.messages.push(message.expect("its body was checked"));
        batch.flaws.push((offset, reason));
    }

    fn unfinished(&self) -> Stop {
        Stop::Unfinished(self.at("the last line is unfinished: it is read once it has its end"))
    }

    fn at(&self, reason: &str) -> String {
        format!("{}:{}: {reason}", self.files.topic.display(), self.place.lines + 1)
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

/// The object at the start of `text`, and its length.
fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<(T, usize), String> {
    if !text.starts_with(b"{") {
        return Err(r#"expected a message in UTF-8, as in {"key": "a", "body": "text"}"#.into());
    }
    line::first(text)
}
