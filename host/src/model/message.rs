//! A message, packed into one shared buffer so that a clone copies nothing.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};

use super::{Millis, content_type, undecodable};

/// One ordered stream: a partition of a Kafka topic, a RabbitMQ queue or a local file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Partition {
    /// The topic or queue.
    pub source: String,
    /// Always 0 for a queue or a file.
    pub index: u32,
}

impl Partition {
    pub fn new(source: impl Into<String>, index: u32) -> Arc<Self> {
        Arc::new(Self { source: source.into(), index })
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.source, self.index)
    }
}

/// A header's name and value. A null value differs from an empty one.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Everything of a message but its partition and headers, borrowed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Parts<'a> {
    pub offset: u64,
    /// 0 when the broker gives none.
    pub timestamp: Millis,
    pub key: Option<&'a [u8]>,
    pub body: Option<&'a [u8]>,
    /// The publisher's message id, where the offset does not survive a redelivery.
    pub id: Option<&'a [u8]>,
    /// What a faithful copy needs besides the above, in the broker module's own encoding.
    pub native: Option<&'a [u8]>,
}

#[derive(Clone, Copy)]
enum Field {
    Key,
    Body,
    Id,
    Native,
}

const FIELDS: usize = 4;
/// The length that stands for a null field or header value.
const NULL: u32 = u32::MAX;

/// A consumed message. Cloning it is cheap.
#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    partition: Arc<Partition>,
    offset: u64,
    timestamp: Millis,
    /// The fields in order, then the headers.
    data: Bytes,
    lengths: [u32; FIELDS],
    key: OrderingKey,
    attempt: u32,
    /// Whether it has the header that says so, which spares each call a search.
    undecodable: bool,
}

#[derive(Clone, PartialEq, Eq)]
enum OrderingKey {
    Record,
    Derived(Option<Arc<[u8]>>),
}

impl Message {
    /// Names the message, and is the same on every attempt: use it to recognise a repeat.
    pub fn id(&self) -> String {
        match self.field(Field::Id) {
            Some(id) => format!("{}/{}", self.source(), String::from_utf8_lossy(id)),
            None => format!("{}/{}", self.partition, self.offset),
        }
    }

    /// The topic or queue.
    pub fn source(&self) -> &str {
        &self.partition.source
    }

    /// The Kafka partition; 0 elsewhere.
    pub fn partition(&self) -> u32 {
        self.partition.index
    }

    /// The position in its partition or queue. It grows along each key, so a handler can refuse a
    /// call that arrives late.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// When it was published, in milliseconds since the Unix epoch, if the broker says.
    pub fn timestamp(&self) -> Option<u64> {
        (self.timestamp != 0).then_some(self.timestamp)
    }

    /// The configured key: by default the record's own.
    pub fn key(&self) -> Option<&[u8]> {
        match &self.key {
            OrderingKey::Record => self.record_key(),
            OrderingKey::Derived(key) => key.as_deref(),
        }
    }

    /// The key that the record was published with.
    pub fn record_key(&self) -> Option<&[u8]> {
        self.field(Field::Key)
    }

    /// The body; empty for a tombstone.
    pub fn body(&self) -> &[u8] {
        self.field(Field::Body).unwrap_or_default()
    }

    /// Whether the body is null, as opposed to empty.
    pub fn is_tombstone(&self) -> bool {
        self.lengths[Field::Body as usize] == NULL
    }

    /// The body as a shared buffer.
    pub fn body_bytes(&self) -> Bytes {
        self.range(Field::Body).map_or_else(Bytes::new, |range| self.data.slice(range))
    }

    /// The body, parsed as JSON. A body that does not parse is a permanent error.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, super::Error> {
        serde_json::from_slice(self.body()).map_err(super::Error::permanent)
    }

    /// Every header, in order, repeats included.
    pub fn headers(&self) -> Headers<'_> {
        Headers(&self.data[self.start(FIELDS)..])
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }

    /// Which try this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    fn start(&self, field: usize) -> usize {
        self.lengths[..field].iter().filter(|&&len| len != NULL).map(|&len| len as usize).sum()
    }

    fn range(&self, field: Field) -> Option<Range<usize>> {
        let (start, len) = (self.start(field as usize), self.lengths[field as usize]);
        (len != NULL).then(|| start..start + len as usize)
    }

    fn field(&self, field: Field) -> Option<&[u8]> {
        self.range(field).map(|range| &self.data[range])
    }
}

/// For brokers, the engine and tests, rather than handlers.
#[doc(hidden)]
impl Message {
    /// Packs one message into a buffer of its own. Use a [`Packer`] for many.
    pub fn new<'a>(
        partition: &Arc<Partition>,
        parts: Parts<'_>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) -> Self {
        Packer { buffer: BytesMut::new(), chunk: 0 }.pack(partition, parts, headers)
    }

    pub fn parts(&self) -> Parts<'_> {
        Parts {
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.field(Field::Key),
            body: self.field(Field::Body),
            id: self.field(Field::Id),
            native: self.field(Field::Native),
        }
    }

    pub fn origin(&self) -> &Arc<Partition> {
        &self.partition
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.data.len()
    }

    pub fn is_undecodable(&self) -> bool {
        self.undecodable
    }

    /// The same message with another body. An undecodable one thereby counts as mended.
    pub fn with_body(&self, body: &[u8]) -> Self {
        let parts = Parts { body: Some(body), ..self.parts() };
        let headers =
            self.headers().filter(|(name, _)| !(self.undecodable && undecodable::is_mark(name)));
        let lost_type = (self.undecodable && undecodable::lacks_json_type(self, body))
            .then_some(content_type::JSON);
        let edited = Self::new(&self.partition, parts, headers.chain(lost_type));
        Self { key: self.key.clone(), attempt: self.attempt, ..edited }
    }

    pub fn set_key(&mut self, key: Option<Arc<[u8]>>) {
        self.key = OrderingKey::Derived(key);
    }

    pub fn set_attempt(&mut self, attempt: u32) {
        self.attempt = attempt;
    }
}

impl Message {
    /// Starts to bring its first bytes into this core's cache. Done for many messages in a row, the
    /// waits for memory overlap.
    pub(crate) fn warm(&self) {
        std::hint::black_box([self.data.first().copied(), self.data.get(63).copied()]);
    }

    /// The same, with the counts that a clone changes.
    pub(crate) fn warm_all(&self) {
        self.warm();
        std::hint::black_box((Arc::strong_count(&self.partition), self.data.is_unique()));
    }

    /// The layout that a ledger entry stores: the lengths of key, body, id and native part, then
    /// those fields and the headers.
    pub(crate) fn packed(&self) -> ([u32; FIELDS], &[u8]) {
        (self.lengths, &self.data)
    }

    /// The reverse of `packed`; `None` if the lengths and the data disagree.
    pub(crate) fn unpack(
        partition: &Arc<Partition>,
        (offset, timestamp): (u64, Millis),
        lengths: [u32; FIELDS],
        data: Bytes,
    ) -> Option<Self> {
        let message = Self::assemble(partition, (offset, timestamp), lengths, data);
        let mut headers = Headers(message.data.get(message.start(FIELDS)..)?);
        let undecodable = headers.by_ref().filter(|(name, _)| is_reason(name)).count() > 0;
        headers.0.is_empty().then_some(Self { undecodable, ..message })
    }

    fn assemble(
        partition: &Arc<Partition>,
        (offset, timestamp): (u64, Millis),
        lengths: [u32; FIELDS],
        data: Bytes,
    ) -> Self {
        let (partition, key) = (Arc::clone(partition), OrderingKey::Record);
        Self { partition, offset, timestamp, data, lengths, key, attempt: 1, undecodable: false }
    }
}

fn is_reason(name: &[u8]) -> bool {
    name == undecodable::REASON.as_bytes()
}

/// Leaves out the headers and the body, which may hold secrets.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("id", &self.id())
            .field("key", &self.key().map(String::from_utf8_lossy))
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}

/// The headers of a [`Message`], as name and value.
#[derive(Clone)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        let (name, rest) = take_text(self.0)?;
        let (value, rest) = take_text(rest)?;
        let header = (name?, value);
        self.0 = rest;
        Some(header)
    }
}

fn take_text(data: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let (len, rest) = data.split_first_chunk()?;
    match u32::from_le_bytes(*len) {
        NULL => Some((None, rest)),
        len => rest.split_at_checked(len as usize).map(|(text, rest)| (Some(text), rest)),
    }
}

fn length(text: Option<&[u8]>) -> u32 {
    text.map_or(NULL, |text| u32::try_from(text.len()).expect("no broker delivers 4 GiB"))
}

/// Packs many messages into shared chunks, so that a message costs no allocation.
pub struct Packer {
    buffer: BytesMut,
    chunk: usize,
}

impl Default for Packer {
    /// A slow message keeps its whole chunk alive, so chunks stay small.
    fn default() -> Self {
        Self { buffer: BytesMut::new(), chunk: 16 << 10 }
    }
}

impl Packer {
    pub fn pack<'a>(
        &mut self,
        partition: &Arc<Partition>,
        parts: Parts<'_>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) -> Message {
        let fields = [parts.key, parts.body, parts.id, parts.native];
        let size: usize = fields.iter().flatten().map(|field| field.len()).sum();
        if self.buffer.capacity() < size + self.chunk / 16 {
            self.buffer = BytesMut::with_capacity(self.chunk.max(size + self.chunk / 16));
        }
        for field in fields.into_iter().flatten() {
            self.buffer.extend_from_slice(field);
        }
        let mut undecodable = false;
        for (name, value) in headers {
            undecodable |= is_reason(name);
            for text in [Some(name), value] {
                self.buffer.put_u32_le(length(text));
                self.buffer.extend_from_slice(text.unwrap_or_default());
            }
        }
        let (position, data) = ((parts.offset, parts.timestamp), self.buffer.split().freeze());
        Message { undecodable, ..Message::assemble(partition, position, fields.map(length), data) }
    }
}
