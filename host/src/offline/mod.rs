//! Work on recorded failures, with no broker and no handler.

pub mod diff;
mod input;
mod markup;
pub mod simulate;
mod subject;
pub mod test;
#[cfg(test)]
mod tests;

pub use input::{Inputs, Listener, total_size};
pub use subject::{Gaps, Subject};
