//! Mends incoming frames that lapin could not read.
//!
//! RabbitMQ relays any bytes in a routing key, a property or a header's name, such as a binary
//! correlation id. lapin fails the connection on one that is not UTF-8, so that one message would
//! block its queue for good, and it will not send a NUL. Such names are percent-encoded here.
//! It fails likewise on tables and arrays that are nested too deeply, so those become byte arrays.
//!
//! This loses information, so no message is made from a mended frame: those come from the siphon.

use lapin::types::parsing::parse_value;
use lapin::types::{AMQPValue, ShortString};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::frame::{CONTENT_HEAD, DELIVER, Kind, short_text};
use super::properties::{Layout, Value};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// The tables and arrays that lapin reads inside one another, besides the headers' own table.
const MAX_DEPTH: usize = lapin::types::MAX_FIELD_NESTING - 1;

/// Whether lapin can read and write it.
pub fn is_text(name: &[u8]) -> bool {
    std::str::from_utf8(name).is_ok_and(|name| !name.contains('\0'))
}

pub fn escape(name: &[u8]) -> String {
    percent_encode(name, ESCAPED).to_string()
}

/// What lapin is shown in place of a short string.
pub fn name(name: &[u8]) -> ShortString {
    let text = if is_text(name) { String::from_utf8_lossy(name).into() } else { escape(name) };
    ShortString::truncated(text)
}

/// Adds a whole frame to `out`.
pub fn frame(kind: Kind, whole: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    if (Mender { input: whole, out }).frame(kind).is_none() {
        out.truncate(start);
        out.extend_from_slice(whole);
    }
}

/// `None` if it is malformed.
pub fn value(value: Value<'_>) -> Option<AMQPValue> {
    let (mut input, mut out) = (Vec::new(), Vec::new());
    value.put(&mut input);
    Mender { input: &input, out: &mut out }.value(0)?;
    Some(parse_value(&out[..]).ok()?.1)
}

/// Copies one frame. `None` means that it is malformed, or has nothing to mend.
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
        let content = match kind {
            Kind::Deliver => Self::deliver,
            Kind::Return => Self::returned,
            Kind::Header => Self::properties,
            _ => return None,
        };
        self.copy(3)?;
        self.sized(content)?;
        self.copy(1).map(drop)
    }

    fn deliver(&mut self) -> Option<()> {
        self.copy(DELIVER.len())?;
        self.name()?; // consumer tag
        self.copy(9)?; // delivery tag, redelivered
        self.name()?; // exchange
        self.name()
    }

    fn returned(&mut self) -> Option<()> {
        self.copy(6)?; // class, method, reply code
        self.name()?; // reply text
        self.name()?; // exchange
        self.name()
    }

    fn properties(&mut self) -> Option<()> {
        self.copy(CONTENT_HEAD)?;
        let flags = u16::from_be_bytes(self.copy(2)?.try_into().ok()?);
        Layout::of_flags(flags).try_for_each(|(_, layout)| match layout {
            Layout::Fixed(length) => self.copy(length).map(drop),
            Layout::Short => self.name(),
            Layout::Long => self.table(0),
        })
    }

    fn name(&mut self) -> Option<()> {
        let original = short_text(&mut self.input)?;
        Layout::Short.put(name(original).as_str().as_bytes(), self.out);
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
            kind => match Layout::of_value(kind)? {
                Layout::Fixed(length) => length,
                _ => self.length()?,
            },
        };
        self.copy(length).map(drop)
    }
}
