//! Record headers as bytes. The crate's own accessors take names to be UTF-8 and panic otherwise,
//! which would let one record crash every host in turn.

use std::ffi::CStr;
use std::ptr;

use rdkafka::bindings::{
    rd_kafka_header_add, rd_kafka_header_get_all, rd_kafka_message_headers, rd_kafka_message_t,
};
use rdkafka::message::{BorrowedHeaders, OwnedHeaders};
use rdkafka::types::RDKafkaHeaders;

use crate::model::Header;

/// The crate makes a `&BorrowedHeaders` from librdkafka's pointer by a cast; this is the reverse.
fn native(headers: &BorrowedHeaders) -> *mut RDKafkaHeaders {
    ptr::from_ref(headers).cast_mut().cast()
}

pub(super) fn read(record: &rd_kafka_message_t) -> impl Iterator<Item = Header<'_>> {
    let mut headers = ptr::null_mut();
    // SAFETY: the record is live. The list stays null if there is none.
    unsafe { rd_kafka_message_headers(record, &mut headers) };
    let headers = (!headers.is_null()).then_some(headers);
    (0..).map_while(move |index| {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the list lives as long as the message. On success librdkafka has set a
        // NUL-terminated name, and a value of `size` bytes or null.
        unsafe {
            let result = rd_kafka_header_get_all(headers?, index, &mut name, &mut value, &mut size);
            (result as i32 == 0).then(|| {
                let value =
                    (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
                (CStr::from_ptr(name).to_bytes(), value)
            })
        }
    })
}

pub(super) fn build<'a>(headers: impl Iterator<Item = Header<'a>>) -> OwnedHeaders {
    let list = OwnedHeaders::new();
    for (name, value) in headers {
        let (value, size) = value.map_or((ptr::null(), 0), |value| (value.as_ptr(), value.len()));
        let (name, name_size) = (name.as_ptr().cast(), name.len() as isize);
        // SAFETY: the list is ours and writable, and librdkafka copies both slices.
        unsafe {
            rd_kafka_header_add(
                native(list.as_borrowed()),
                name,
                name_size,
                value.cast(),
                size as isize,
            );
        }
    }
    list
}
