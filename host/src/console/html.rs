//! The one way to make markup: a literal template, into which every value goes escaped.

use std::fmt::{self, Display, Formatter, Write};

/// Markup. Only [`html!`] makes any, so none of it comes from a message.
#[derive(Debug, Clone, Default)]
pub(super) struct Html(String);

/// Like `format!` with named values. Attributes must be in double quotes.
///
/// `concat!` keeps the template from capturing a variable behind the escaping's back.
macro_rules! html {
    ($template:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        $crate::console::html::Html::of_template(format_args!(
            concat!($template)
            $(, $name = $crate::console::html::Filled(&html!(@value $name $($value)?)))*
        ))
    };
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
}
pub(super) use html;

impl Html {
    /// For the macro alone.
    pub fn of_template(filled: fmt::Arguments<'_>) -> Self {
        Self(filled.to_string())
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// What can stand in a template.
pub(super) trait Fill {
    fn fill(&self, out: &mut Formatter<'_>) -> fmt::Result;
}

pub(super) struct Filled<'a, T>(pub &'a T);

impl<T: Fill> Display for Filled<'_, T> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.0.fill(out)
    }
}

impl Fill for Html {
    fn fill(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl Fill for str {
    fn fill(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(c)),
            // A browser would drop it without a trace.
            '\0' => out.write_char('\u{2400}'),
            _ => out.write_char(c),
        })
    }
}

impl Fill for String {
    fn fill(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.as_str().fill(out)
    }
}

impl<T: Fill + ?Sized> Fill for &T {
    fn fill(&self, out: &mut Formatter<'_>) -> fmt::Result {
        T::fill(self, out)
    }
}

impl<T: Fill> Fill for Option<T> {
    fn fill(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.as_ref().map_or(Ok(()), |value| value.fill(out))
    }
}

macro_rules! fill_as_displayed {
    ($($number:ty),*) => {$(
        impl Fill for $number {
            fn fill(&self, out: &mut Formatter<'_>) -> fmt::Result {
                self.fmt(out)
            }
        }
    )*};
}
fill_as_displayed!(u32, u64, usize, f64);
