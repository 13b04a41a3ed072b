//! The source's records, a batch at a time. The crate polls for one at a time, and does not say
//! which partition an error is about.

use std::ffi::{CStr, CString};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::BorrowedMessage;

use super::headers;
use crate::model::{Message, Packer, Partition, Parts};

/// A queue apart from the consumer's own, whose poll then brings only rebalances and errors.
pub struct Queue<C: ConsumerContext> {
    queue: NonNull<c::rd_kafka_queue_t>,
    consumer: Arc<BaseConsumer<C>>,
}

// SAFETY: librdkafka's queues lock themselves.
unsafe impl<C: ConsumerContext> Send for Queue<C> {}
// SAFETY: as above.
unsafe impl<C: ConsumerContext> Sync for Queue<C> {}

impl<C: ConsumerContext> Queue<C> {
    pub fn new(consumer: Arc<BaseConsumer<C>>) -> Result<Self> {
        // SAFETY: the client outlives the queue, which holds on to it.
        let queue = NonNull::new(unsafe { c::rd_kafka_queue_new(consumer.client().native_ptr()) });
        Ok(Self { queue: queue.context("cannot make a queue")?, consumer })
    }

    /// Has a partition's records come here. Call it before each assignment of the partition.
    pub fn attach(&self, topic: &str, index: i32) {
        let topic = CString::new(topic).expect("it came from a C string");
        let client = self.consumer.client().native_ptr();
        // SAFETY: a consumer has a queue for any partition. The forwarding outlives our handle.
        unsafe {
            let own = c::rd_kafka_queue_get_partition(client, topic.as_ptr(), index);
            if !own.is_null() {
                c::rd_kafka_queue_forward(own, self.queue.as_ptr());
                c::rd_kafka_queue_destroy(own);
            }
        }
    }

    /// A partition's end as the latest fetch reported it, or 0.
    pub fn known_end(&self, partition: &Partition) -> u64 {
        let topic = CString::new(&*partition.source).expect("it came from a C string");
        let (client, index) = (self.consumer.client().native_ptr(), partition.index as i32);
        let (mut start, mut end) = (0, 0);
        // SAFETY: it only writes the two offsets, and leaves them for an unknown partition.
        unsafe {
            c::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), index, &mut start, &mut end);
        }
        end.try_into().unwrap_or(0)
    }

    /// Visits up to `MOST` records, or waits for one, and counts them.
    /// See [`super::position`] for what it gets wrong.
    pub fn take<const MOST: usize>(
        &self,
        wait: Duration,
        mut visit: impl FnMut(Fetched<'_>),
    ) -> usize {
        let mut batch = [std::ptr::null_mut(); MOST];
        // SAFETY: librdkafka writes at most `room.len()` records, and says how many.
        let fill = |wait: Duration, room: &mut [_]| unsafe {
            let (queue, wait) = (self.queue.as_ptr(), wait.as_millis() as i32);
            let count = c::rd_kafka_consume_batch_queue(queue, wait, room.as_mut_ptr(), room.len());
            count.max(0) as usize
        };
        // A wait lasts until the batch is full.
        let ready = fill(Duration::ZERO, &mut batch);
        let count = if ready > 0 { ready } else { fill(wait, &mut batch[..1]) };
        for &record in &batch[..count] {
            // SAFETY: the record is ours, and no borrow of it outlives the visit.
            unsafe {
                visit(Fetched(&*record));
                c::rd_kafka_message_destroy(record);
            }
        }
        count
    }
}

impl<C: ConsumerContext> Drop for Queue<C> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { c::rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

/// A record, or news of its partition.
#[derive(Clone, Copy)]
pub struct Fetched<'a>(&'a c::rd_kafka_message_t);

impl<'a> Fetched<'a> {
    pub fn of(record: &'a BorrowedMessage<'_>) -> Self {
        // SAFETY: the pointer is valid for as long as the message.
        Self(unsafe { &*record.ptr() })
    }

    /// Equal for two records of one partition, and cheaper than the topic's name.
    pub fn origin(self) -> (*const (), i32) {
        (self.0.rkt.cast_const().cast(), self.0.partition)
    }

    pub fn is_from(self, partition: &Partition) -> bool {
        // SAFETY: a record keeps its topic alive, whose name ends in NUL.
        let name = |topic| unsafe { CStr::from_ptr(c::rd_kafka_topic_name(topic)) }.to_bytes();
        self.0.partition == partition.index as i32
            && !self.0.rkt.is_null()
            && name(self.0.rkt) == partition.source.as_bytes()
    }

    /// For the end of a partition, the next offset.
    pub fn offset(self) -> u64 {
        self.0.offset as u64
    }

    /// With a code, it is no record.
    pub fn code(self) -> Option<Code> {
        (self.0.err as i32 != 0).then(|| self.0.err.into())
    }

    pub fn reason(self) -> String {
        // SAFETY: the text is null, or ends in NUL and lives as long as the record.
        let text =
            unsafe { c::rd_kafka_message_errstr(self.0).as_ref().map(|at| CStr::from_ptr(at)) };
        text.unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn body(self) -> Option<&'a [u8]> {
        self.bytes(self.0.payload, self.0.len)
    }

    fn bytes(self, start: *mut std::ffi::c_void, len: usize) -> Option<&'a [u8]> {
        // SAFETY: key and payload are null, or that many bytes which live as long as the record.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
    }

    pub fn pack(self, packer: &mut Packer, partition: &Arc<Partition>) -> Message {
        let (record, body) = (self.0, self.body());
        let key = self.bytes(record.key, record.key_len);
        // SAFETY: the record is live, and the kind of timestamp need not be asked for.
        let timestamp = unsafe { c::rd_kafka_message_timestamp(record, std::ptr::null_mut()) };
        let (offset, timestamp) = (self.offset(), timestamp.try_into().unwrap_or(0));
        let parts = Parts { offset, timestamp, key, body, ..Parts::default() };
        packer.pack(partition, parts, headers::read(record))
    }
}
