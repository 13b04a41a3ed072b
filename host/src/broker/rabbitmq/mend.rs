//! Mends incoming frames that lapin could not read.
//!
//! RabbitMQ relays any bytes in a routing key, a property or a header's name, such as a binary
//! correlation id. lapin fails the connection on one that is not UTF-8, so that one message would
//! block its queue for good, and it will not send a NUL. Such names are percent-encoded here.
//! It fails likewise on tables and arrays that are nested too deeply, so those become byte arrays.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::frame::{self, DELIVER, Kind, short_text};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// The tables and arrays that lapin reads inside one another, besides the headers' own table.
const MAX_DEPTH: usize = lapin::types::MAX_FIELD_NESTING - 1;

/// Moves the whole frames at the start of `input` to `out`, and says how many bytes they took.
pub fn frames(input: &[u8], out: &mut Vec<u8>) -> usize {
    let mut rest = input;
    while let Some((kind, frame)) = frame::split_off(&mut rest) {
        let start = out.len();
        let has_names = matches!(kind, Kind::Deliver | Kind::Header);
        if !has_names || (Mender { input: frame, out }).frame(kind).is_none() {
            out.truncate(start);
            out.extend_from_slice(frame);
        }
    }
    input.len() - rest.len()
}

/// Copies one frame. `None` means that it is malformed.
struct Mender<'a> {
    input: &'a [u8],
    out: &'a mut Vec<u8>,
}

impl<'a> Mender<'a> {
    fn copy(&mut self, length: usize) -> Option<&'a [u8]> {
        let bytes = self.input.split_off(..length)?;
        self.out.extend_from_slice(bytes);
        Some(bytes)
    }

    fn length(&mut self) -> Option<usize> {
        Some(u32::from_be_bytes(self.copy(4)?.try_into().ok()?) as usize)
    }

    /// Something after a length, which `content` may change.
    fn sized(&mut self, content: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let length = self.length()?;
        let (inside, after) = self.input.split_at_checked(length)?;
        let start = self.out.len();
        self.input = inside;
        content(self).filter(|()| self.input.is_empty())?;
        self.input = after;
        let length = u32::try_from(self.out.len() - start).ok()?;
        self.out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        Some(())
    }

    fn frame(&mut self, kind: Kind) -> Option<()> {
        self.copy(3)?;
        self.sized(if kind == Kind::Header { Self::properties } else { Self::deliver })?;
        self.copy(1).map(drop)
    }

    fn deliver(&mut self) -> Option<()> {
        self.copy(DELIVER.len())?;
        self.name()?; // consumer tag
        self.copy(9)?; // delivery tag, redelivered
        self.name()?; // exchange
        self.name()
    }

    fn properties(&mut self) -> Option<()> {
        self.copy(12)?; // class, weight, body size
        let flags = u16::from_be_bytes(self.copy(2)?.try_into().ok()?);
        for property in (0..14).filter(|property| flags & (0x8000 >> property) != 0) {
            match property {
                2 => self.table(0)?,
                3 | 4 => _ = self.copy(1)?, // delivery mode, priority
                9 => _ = self.copy(8)?,     // timestamp
                _ => self.name()?,
            }
        }
        Some(())
    }

    fn name(&mut self) -> Option<()> {
        let name = short_text(&mut self.input)?;
        let escaped;
        let name = if std::str::from_utf8(name).is_ok_and(|name| !name.contains('\0')) {
            name
        } else {
            escaped = percent_encode(name, ESCAPED).to_string();
            &escaped.as_bytes()[..escaped.len().min(u8::MAX.into())]
        };
        self.out.push(name.len() as u8);
        self.out.extend_from_slice(name);
        Some(())
    }

    fn table(&mut self, depth: usize) -> Option<()> {
        self.each(|this| this.name().and_then(|()| this.value(depth)))
    }

    fn each(&mut self, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        self.sized(|this| {
            while !this.input.is_empty() {
                item(this)?;
            }
            Some(())
        })
    }

    fn value(&mut self, depth: usize) -> Option<()> {
        let length = match self.copy(1)?[0] {
            b'F' if depth < MAX_DEPTH => return self.table(depth + 1),
            b'A' if depth < MAX_DEPTH => return self.each(|this| this.value(depth + 1)),
            b'F' | b'A' => {
                // A byte array is laid out like them: a length, then that many bytes.
                *self.out.last_mut()? = b'x';
                self.length()?
            }
            b'S' | b'x' => self.length()?,
            b'V' => 0,
            b't' | b'b' | b'B' => 1,
            b's' | b'u' | b'U' => 2,
            b'I' | b'i' | b'f' => 4,
            b'D' => 5,
            b'l' | b'L' | b'd' | b'T' => 8,
            _ => return None,
        };
        self.copy(length).map(drop)
    }
}
