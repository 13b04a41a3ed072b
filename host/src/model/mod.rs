//! The nouns that every other module shares. Nothing here does I/O.

pub mod content_type;
pub mod credential;
mod decision;
mod error;
mod failure;
mod message;
mod ordering;
mod pairs;
mod pointer;
mod text;
pub mod time;
pub mod undecodable;
mod wording;

pub use decision::{Action, Decision, Then, Verdict};
pub use error::{Details, Error, ErrorKind};
pub use failure::{Attempt, Failure, Health};
pub use message::{Header, Headers, Message, Packer, Partition, Parts};
pub use ordering::{KeySource, Ordering};
pub use pairs::Pairs;
pub use text::Text;
pub use time::Millis;
pub use wording::mask_variables;

/// The longest start of `text` that fits in `max` bytes and ends on a character boundary.
pub fn clip(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}

/// `text` without the byte order mark that some editors save.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// About `max` bytes of `text`, with an ellipsis if there is more.
pub fn shorten(text: &str, max: usize) -> String {
    if text.len() > max { format!("{}…", clip(text, max)) } else { text.to_owned() }
}
