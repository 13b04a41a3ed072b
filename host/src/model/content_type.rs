//! The header that gives a body's type.

const NAME: &[u8] = b"content-type";

pub const JSON: (&[u8], Option<&[u8]>) = (NAME, Some(b"application/json"));

pub fn is_named(header: &[u8]) -> bool {
    header.eq_ignore_ascii_case(NAME)
}
