//! Streams the lines of a file.

use std::io::{BufRead, Read};

use super::Line;
use crate::model::without_bom;

/// Room for the largest message that a broker delivers by default, written out as JSON.
pub const MAX_LINE: u64 = 128 << 20;

/// Gives each line that is not blank, with its number. It can go on after a bad line.
pub struct Reader<R> {
    input: R,
    name: String,
    number: usize,
    buffer: Vec<u8>,
    broken: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{number}: {problem}")]
pub struct BadLine {
    pub file: String,
    pub number: usize,
    pub problem: String,
    /// The input ends in the middle of this line, as a crash leaves a recording.
    pub half_written: bool,
}

impl<R: BufRead> Reader<R> {
    /// Errors call the input `name`.
    pub fn new(name: impl Into<String>, input: R) -> Self {
        Self { input, name: name.into(), number: 0, buffer: Vec::new(), broken: false }
    }

    /// For an input that is the rest of a file, after so many lines.
    #[must_use]
    pub fn after(self, lines: usize) -> Self {
        Self { number: lines, ..self }
    }

    fn bad(&self, problem: String, half_written: bool) -> BadLine {
        BadLine { file: self.name.clone(), number: self.number, problem, half_written }
    }

    fn is_half_written(&self) -> bool {
        let json = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer);
        !json.ends_with(b"\n")
            && serde_json::from_slice::<serde::de::IgnoredAny>(json).is_err_and(|why| why.is_eof())
    }
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<(usize, Line), BadLine>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.broken {
            self.buffer.clear();
            self.number += 1;
            let problem =
                match self.input.by_ref().take(MAX_LINE).read_until(b'\n', &mut self.buffer) {
                    Ok(0) => return None,
                    Ok(length) if (length as u64) < MAX_LINE => None,
                    Ok(_) => Some(format!("a line may hold at most {} MiB", MAX_LINE >> 20)),
                    Err(error) => Some(format!("cannot be read: {error}")),
                };
            if let Some(problem) = problem {
                self.broken = true;
                return Some(Err(self.bad(problem, false)));
            }
            let parsed = match str::from_utf8(&self.buffer).map(|text| without_bom(text).trim_end())
            {
                Ok("") => continue,
                Ok(text) => Line::parse(text),
                Err(_) => Err("not UTF-8; save the file as UTF-8".into()),
            };
            return Some(match parsed {
                Ok(line) => Ok((self.number, line)),
                Err(_) if self.is_half_written() => {
                    Err(self.bad("the file ends in the middle of this line".into(), true))
                }
                Err(problem) => Err(self.bad(problem, false)),
            });
        }
        None
    }
}
