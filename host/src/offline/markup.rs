//! Users' text in XML and HTML.

use std::fmt::{self, Write};

/// Text that stays text, in an element or a quoted attribute.
pub(super) struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            '\n' | '\t' => f.write_char(c),
            // XML cannot hold these, even as references.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => write!(f, "{}", c.escape_unicode()),
            _ => f.write_char(c),
        })
    }
}
