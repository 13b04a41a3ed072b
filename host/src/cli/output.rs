//! Data on stdout and notes on stderr, with users' text kept inert.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use crate::model::Millis;
use crate::model::time::format_moment;
use crate::triage::Moment;

static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Standard output. Unlike `println!`, it ends a command quietly when its pipe is closed.
pub struct Out(BufWriter<io::Stdout>);

/// Flush it at the end, or a full disk goes unnoticed.
pub fn stdout() -> Out {
    Out(BufWriter::with_capacity(64 << 10, io::stdout()))
}

/// Whether `error` is only stdout's closed pipe, and not a broker's or the command's own verdict.
pub(super) fn reader_has_left(error: &anyhow::Error) -> bool {
    let cause = error.root_cause();
    READER_HAS_LEFT.load(Ordering::Relaxed)
        && (cause.is::<io::Error>() || cause.is::<serde_json::Error>())
}

fn watch(error: &io::Error) {
    READER_HAS_LEFT.fetch_or(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(watch)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect_err(watch)
    }
}

impl Out {
    /// Writes one line of JSON Lines.
    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut *self, value)?;
        writeln!(self)
    }

    /// Writes columns, aligned to fit the first rows, and makes each cell inert.
    pub fn table<const N: usize>(
        &mut self,
        head: [&str; N],
        mut rows: impl Iterator<Item = [String; N]>,
    ) -> io::Result<()> {
        let first: Vec<_> =
            std::iter::once(head.map(str::to_owned)).chain(rows.by_ref().take(1000)).collect();
        let mut widths = [0; N];
        for line in &first {
            for (width, cell) in widths.iter_mut().zip(line) {
                *width = inert(cell).chars().count().clamp(*width, 200);
            }
        }
        for line in first.into_iter().chain(rows) {
            let cells = line.iter().zip(widths);
            let cells: Vec<_> = cells.map(|(cell, to)| format!("{:to$}", inert(cell))).collect();
            writeln!(self, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// Writes a line for the operator to stderr. Nothing depends on anyone reading it.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// `text` on one line, with whatever a terminal would act on spelled out as an escape.
pub fn inert(text: &str) -> Cow<'_, str> {
    let active =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(active) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if active(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Like [`inert`], but it keeps the line breaks.
pub fn inert_lines(text: &str) -> String {
    text.lines().map(inert).collect::<Vec<_>>().join("\n")
}

/// As "1 letter" or "2 letters".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn to_the_second(at: Millis) -> String {
    format_moment(at - at % 1000)
}

pub fn ago(at: Moment) -> String {
    format!("{} ago", at.age())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(inert("a\n\x1b[2J\u{9b}\u{202e}é"), "a\\n\\u{1b}[2J\\u{9b}\\u{202e}é");
        assert_eq!(inert_lines("a\r\nb\rc"), "a\nb\\rc");
    }
}
