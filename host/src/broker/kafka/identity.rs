//! Who a consumer is to its group. The crate does not say.

use std::ffi::CStr;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Identity {
    /// Empty while it is no member.
    pub id: Vec<u8>,
    generation: i32,
}

impl Identity {
    pub fn of<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> Self {
        // SAFETY: the metadata is null or ours to destroy, and its id is a C string within it.
        unsafe {
            let metadata = c::rd_kafka_consumer_group_metadata(consumer.client().native_ptr());
            if metadata.is_null() {
                return Self::default();
            }
            let id = CStr::from_ptr(c::rd_kafka_consumer_group_metadata_member_id(metadata));
            let generation = c::rd_kafka_consumer_group_metadata_generation_id(metadata);
            let identity = Self { id: id.to_bytes().to_vec(), generation };
            c::rd_kafka_consumer_group_metadata_destroy(metadata);
            identity
        }
    }
}
