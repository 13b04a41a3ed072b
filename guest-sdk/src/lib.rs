//! Write retake policies in Rust.
