//! Tells which text near a broken line may look like a message without being one.
//!
//! A verdict rests on the text before it and on its own line, never on a later line. So it is the
//! same whenever the file is read.

use serde::de::IgnoredAny;

use super::line::{Line, first};

const JOINED: &str = "it follows broken text on its line, and may be part of it";
const FRAGMENT: &str = "it seems to continue a message that does not end on its line";

#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    None,
    /// It must not be handled, for this reason.
    Held(&'static str),
    /// A message, unless the rest of its line shows otherwise.
    Pending,
}

/// What broken text has left open.
#[derive(Default)]
pub struct Damage {
    /// Brackets that are not closed.
    depth: usize,
    /// The depth of the fields of the latest message that did not end, and its line's indent.
    fields_depth: usize,
    first_indent: usize,
    /// A value could come next.
    wants_value: bool,
    line: LineSoFar,
}

#[derive(Default)]
struct LineSoFar {
    indent: usize,
    begun: bool,
    damaged: bool,
}

impl Damage {
    /// Judges the start of `text`, which is all that there is of the line's rest.
    pub fn doubt(&self, text: &[u8]) -> Doubt {
        if self.line.damaged {
            return Doubt::Held(JOINED);
        } else if self.depth == 0 {
            return Doubt::None;
        } else if self.line.indent > self.first_indent || !text.starts_with(b"{") {
            return Doubt::Held(FRAGMENT);
        }
        match first(text) {
            Ok((IgnoredAny, length)) if self.wants_value => {
                match text[length..].trim_ascii_start() {
                    [b',' | b']' | b'}', ..] => Doubt::Held(FRAGMENT),
                    _ if !is_message(&text[..length]) => Doubt::Held(FRAGMENT),
                    [] => Doubt::Pending,
                    _ => Doubt::None,
                }
            }
            _ => Doubt::None,
        }
    }

    /// `text` as the start of an object, if it has fields of a message that began on an earlier line.
    pub fn reopen(&self, text: &[u8]) -> Option<Vec<u8>> {
        let fields = text.strip_prefix(b",").unwrap_or(text).trim_ascii_start();
        (self.depth > 0 && self.depth == self.fields_depth && fields.starts_with(b"\""))
            .then(|| [b"{", fields, b"\n"].concat())
    }

    pub fn pass_space(&mut self, space: &[u8]) {
        if !self.line.begun {
            self.line.indent += space.iter().filter(|byte| byte.is_ascii_whitespace()).count();
        }
    }

    pub fn end_line(&mut self) {
        self.line = LineSoFar::default();
    }

    /// Passes what counted as one message. It is `whole` if it is a JSON object.
    pub fn pass(&mut self, text: &[u8], whole: bool, doubt: Doubt) {
        let held = matches!(doubt, Doubt::Held(_));
        (self.line.begun, self.line.damaged) = (true, held || !whole);
        if !held {
            let opened = match text {
                [b'{', ..] if !whole => 1,
                // A list of messages.
                [b'[', ..] if !whole => 2,
                _ => {
                    self.depth = 0;
                    return;
                }
            };
            (self.fields_depth, self.first_indent) = (self.depth + opened, self.line.indent);
        }
        let (mut quoted, mut bytes) = (false, text.trim_ascii_end().iter());
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => quoted = !quoted,
                b'\\' if quoted => _ = bytes.next(),
                b'{' | b'[' if !quoted => self.depth += 1,
                b'}' | b']' if !quoted => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            let in_list = *byte == b',' && self.depth != self.fields_depth;
            self.wants_value = !quoted && (in_list || b":[".contains(byte));
        }
    }
}

/// How much of `line`, whose syntax is broken, precedes the messages that were appended to it.
pub fn broken_length(mut line: &[u8]) -> usize {
    while let Some(start) = last_object(line).filter(|&at| at > 0 && is_message(&line[at..])) {
        line = &line[..start];
    }
    line.len()
}

/// Where the object that ends `text` would start. Going backwards gives one place to try, where
/// trying each `{` would take quadratic time.
fn last_object(text: &[u8]) -> Option<usize> {
    let inside = text.trim_ascii_end().strip_suffix(b"}")?;
    let escapes = |at: usize| inside[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
    let (mut depth, mut quoted) = (1_usize, false);
    (0..inside.len()).rfind(|&at| {
        match inside[at] {
            b'"' if escapes(at) % 2 == 0 => quoted = !quoted,
            b'}' if !quoted => depth += 1,
            b'{' if !quoted => depth -= 1,
            _ => {}
        }
        depth == 0
    })
}

/// `{}` is a message too, but here it is more likely a value. One without `key` may have its key in
/// a header or in the body.
fn is_message(text: &[u8]) -> bool {
    serde_json::from_slice::<Line<'_>>(text).is_ok_and(|line| {
        !matches!(line, Line { key: None, headers: None, body: None, body_base64: None })
    })
}
