//! Work on recorded failures, with no broker and no handler.

pub mod line;
