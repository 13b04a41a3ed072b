//! A message's properties and headers, as the bytes that were sent.
//!
//! lapin's types cannot hold them all: it wants UTF-8 where RabbitMQ relays any bytes, limits
//! nesting, and keeps one header of each name.

use std::ops::{Index, IndexMut};

use super::frame::short_text;

const COUNT: usize = 14;

/// In the order of their flags. The last, `cluster_id`, is only ever carried along.
#[derive(Clone, Copy)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
}

/// How the end of a property or a value is found.
#[derive(Clone, Copy)]
pub enum Layout {
    Fixed(usize),
    /// After a length of one byte.
    Short,
    /// After a length of four.
    Long,
}

impl Layout {
    fn of_property(index: usize) -> Self {
        match index {
            _ if index == Property::Headers as usize => Self::Long,
            _ if index == Property::DeliveryMode as usize => Self::Fixed(1),
            _ if index == Property::Priority as usize => Self::Fixed(1),
            _ if index == Property::Timestamp as usize => Self::Fixed(8),
            _ => Self::Short,
        }
    }

    /// Of each property that `flags` announces, with its index.
    pub fn of_flags(flags: u16) -> impl Iterator<Item = (usize, Self)> {
        let present = (0..COUNT).filter(move |index| flags & (0x8000 >> index) != 0);
        present.map(|index| (index, Self::of_property(index)))
    }

    pub fn of_value(kind: u8) -> Option<Self> {
        Some(match kind {
            b'S' | b'x' | b'F' | b'A' => Self::Long,
            b'V' => Self::Fixed(0),
            b't' | b'b' | b'B' => Self::Fixed(1),
            b's' | b'u' | b'U' => Self::Fixed(2),
            b'I' | b'i' | b'f' => Self::Fixed(4),
            b'D' => Self::Fixed(5),
            b'l' | b'L' | b'd' | b'T' => Self::Fixed(8),
            _ => return None,
        })
    }

    pub fn take<'a>(self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Self::Fixed(length) => input.split_off(..length),
            Self::Short => short_text(input),
            Self::Long => {
                let length = u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?);
                input.split_off(..length as usize)
            }
        }
    }

    /// A short text is cut at 255 bytes. None that was read from AMQP is longer.
    pub fn put(self, mut data: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Fixed(_) => {}
            Self::Short => {
                data = &data[..data.len().min(u8::MAX.into())];
                out.push(data.len() as u8);
            }
            Self::Long => out.extend_from_slice(&(data.len() as u32).to_be_bytes()),
        }
        out.extend_from_slice(data);
    }
}

/// A header's value, or an item inside one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Value<'a> {
    kind: u8,
    pub data: &'a [u8],
}

pub type Field<'a> = (&'a [u8], Value<'a>);

impl<'a> Value<'a> {
    pub const VOID: Self = Self { kind: b'V', data: &[] };

    pub fn text(data: &'a [u8]) -> Self {
        Self { kind: b'S', data }
    }

    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let kind = *input.split_off_first()?;
        Some(Self { kind, data: Layout::of_value(kind)?.take(input)? })
    }

    pub fn put(self, out: &mut Vec<u8>) {
        out.push(self.kind);
        Layout::of_value(self.kind).expect("it was made with a known kind").put(self.data, out);
    }

    /// The bytes of a string or a byte array.
    pub fn as_text(self) -> Option<&'a [u8]> {
        matches!(self.kind, b'S' | b'x').then_some(self.data)
    }

    /// An array's items.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = if self.kind == b'A' { self.data } else { &[] };
        std::iter::from_fn(move || Self::take(&mut rest))
    }

    /// A table's value of this name.
    pub fn get(self, name: &str) -> Option<Self> {
        Fields(if self.kind == b'F' { self.data } else { &[] }).get(name)
    }
}

/// What is left of a table.
#[derive(Clone)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.filter(|(found, _)| *found == name.as_bytes()).last().map(|(_, value)| value)
    }

    /// Whether the fields fill the table. What is nested in them is not looked at.
    pub fn are_whole(mut self) -> bool {
        self.by_ref().for_each(drop);
        self.0.is_empty()
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let mut rest = self.0;
        let field = (short_text(&mut rest)?, Value::take(&mut rest)?);
        self.0 = rest;
        Some(field)
    }
}

pub fn table<'a>(fields: impl IntoIterator<Item = Field<'a>>) -> Vec<u8> {
    let mut out = Vec::new();
    for (name, value) in fields {
        Layout::Short.put(name, &mut out);
        value.put(&mut out);
    }
    out
}

/// Each without its length.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>([Option<&'a [u8]>; COUNT]);

impl<'a> Properties<'a> {
    /// From a header frame's flags on.
    pub fn parse(encoded: &'a [u8]) -> Option<Self> {
        let mut properties = Self::default();
        properties.fill(encoded).map(|()| properties)
    }

    /// Those that come before the place where `encoded` is cut short, if it is.
    pub fn salvage(encoded: &'a [u8]) -> Self {
        let mut properties = Self::default();
        properties.fill(encoded);
        properties
    }

    fn fill(&mut self, encoded: &'a [u8]) -> Option<()> {
        let (&flags, mut rest) = encoded.split_first_chunk()?;
        for (index, layout) in Layout::of_flags(u16::from_be_bytes(flags)) {
            if index == Property::Headers as usize {
                // A table that is cut short still has its first fields.
                self.0[index] = rest.get(4..);
            }
            self.0[index] = Some(layout.take(&mut rest)?);
        }
        Some(())
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        let present = self.0.iter().enumerate().filter_map(|(index, data)| Some((index, (*data)?)));
        let flags = present.clone().fold(0_u16, |flags, (index, _)| flags | 0x8000 >> index);
        out.extend_from_slice(&flags.to_be_bytes());
        present.for_each(|(index, data)| Layout::of_property(index).put(data, out));
    }

    pub fn headers(&self) -> Fields<'a> {
        Fields(self[Property::Headers].unwrap_or_default())
    }
}

impl<'a> Index<Property> for Properties<'a> {
    type Output = Option<&'a [u8]>;

    fn index(&self, property: Property) -> &Self::Output {
        &self.0[property as usize]
    }
}

impl IndexMut<Property> for Properties<'_> {
    fn index_mut(&mut self, property: Property) -> &mut Self::Output {
        &mut self.0[property as usize]
    }
}

/// The big-endian number in `data`.
pub fn number(data: &[u8]) -> u64 {
    data.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
