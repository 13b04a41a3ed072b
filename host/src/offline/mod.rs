//! Work on recorded failures, with no broker and no handler; and the making of recordings.

pub mod diff;
pub mod foreign;
mod input;
pub mod line;
mod markup;
pub mod record;
mod scrub;
pub mod simulate;
mod subject;
pub mod test;
#[cfg(test)]
mod tests;

pub use input::{Inputs, Listener, total_size};
pub use scrub::Scrub;
pub use subject::{Gaps, Subject};
