//! A rule's `when`.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde::de::value::StrDeserializer;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::classify::GRPC_CODES;
use crate::{Failure, Kind};

/// Every condition that is given must hold.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct When {
    pub status: AnyOf<Statuses>,
    kind: AnyOf<AnyCase>,
    #[serde(rename = "type")]
    pub type_name: AnyOf<Pattern>,
    pub message: AnyOf<Phrase>,
    pub source: AnyOf<Pattern>,
    pub header: Headers,
}

impl When {
    /// Tests all but `message`, which the index does for every rule at once. The numbers come
    /// first, because each text costs a call to the host.
    pub fn holds_but_for_message(&self, failure: &Failure) -> bool {
        self.status.allows(|range| failure.status().is_some_and(|status| range.0.contains(&status)))
            && self.kind.allows(|kind| kind.0 == failure.kind())
            && self.type_name.allows(|pattern| pattern.matches(failure.type_name()))
            && self.source.allows(|pattern| pattern.matches(failure.source()))
            && self.header.0.iter().all(|(name, patterns)| {
                failure.header(name).is_some_and(|value| patterns.allows(|p| p.matches(value)))
            })
    }
}

/// One value or a list of them; empty when the condition is not given.
#[derive(Debug)]
pub(super) struct AnyOf<T>(pub Vec<T>);

impl<T> Default for AnyOf<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> AnyOf<T> {
    fn allows(&self, test: impl FnMut(&T) -> bool) -> bool {
        self.0.is_empty() || self.0.iter().any(test)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AnyOf<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Values { nested: false, of: PhantomData })
    }
}

/// Reads numbers and booleans as their text, so `402` and `"402"` mean the same.
struct Values<T> {
    nested: bool,
    of: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> de::DeserializeSeed<'de> for Values<T> {
    type Value = AnyOf<T>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<AnyOf<T>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Values<T> {
    type Value = AnyOf<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.nested { "a value" } else { "a value or a list of values" })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<AnyOf<T>, E> {
        T::deserialize(StrDeserializer::new(text)).map(|value| AnyOf(vec![value]))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<AnyOf<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<AnyOf<T>, E> {
        self.visit_str(if value { "true" } else { "false" })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<AnyOf<T>, A::Error> {
        let mut all = Vec::new();
        while let Some(one) = list.next_element_seed(Self { nested: true, of: PhantomData })? {
            all.extend(one.0);
        }
        if all.is_empty() {
            return Err(de::Error::custom("an empty list matches nothing"));
        }
        Ok(AnyOf(all))
    }
}

#[derive(Debug)]
struct AnyCase(Kind);

impl<'de> Deserialize<'de> for AnyCase {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?.to_ascii_lowercase();
        Kind::deserialize(StrDeserializer::new(&name)).map(Self)
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Statuses(pub RangeInclusive<u16>);

impl TryFrom<String> for Statuses {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.to_ascii_uppercase();
        let number = |text: &str| text.trim_ascii().parse::<u16>().ok();
        let (low, high) = if let Some(code) = GRPC_CODES.iter().position(|name| *name == text) {
            (u16::try_from(code).ok(), u16::try_from(code).ok())
        } else if let Some((low, high)) = text.split_once('-') {
            (number(low), number(high))
        } else {
            let digits = text.trim_end_matches('X');
            let fill = |digit: &str| digits.to_owned() + &digit.repeat(text.len() - digits.len());
            let whole = digits == text || text.len() == 3;
            (number(&fill("0")).filter(|_| whole), number(&fill("9")))
        };
        match (low, high) {
            (Some(low @ 0..=16), Some(high @ 0..=16))
            | (Some(low @ 100..=999), Some(high @ 100..=999))
                if low <= high =>
            {
                Ok(Self(low..=high))
            }
            _ => Err(r#"expected a status, such as 402, "5xx", "500-504" or "UNAVAILABLE""#),
        }
    }
}

/// Text to be found anywhere, in any letter case.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Phrase(pub String);

impl TryFrom<String> for Phrase {
    type Error = &'static str;

    /// An empty variable would otherwise widen a rule, which may discard, to every failure.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() {
            return Err("an empty phrase would match every error");
        }
        Ok(Self(text.to_lowercase()))
    }
}

/// A whole text, in which `*` stands for anything.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Pattern(String);

impl Pattern {
    /// The only text that it matches, if there is just one.
    pub fn exact(&self) -> Option<&str> {
        (!self.0.contains('*')).then_some(&self.0)
    }

    fn matches(&self, text: &str) -> bool {
        let Some((first, rest)) = self.0.split_once('*') else { return self.0 == text };
        let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
        let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
        let find_parts = |inner| {
            middle.split('*').try_fold(inner, |left: &str, part| Some(left.split_once(part)?.1))
        };
        inner.and_then(find_parts).is_some()
    }
}

/// `header.NAME = VALUE`, for any number of names.
#[derive(Debug, Default)]
pub(super) struct Headers(pub Vec<(String, AnyOf<Pattern>)>);

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Headers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of header names and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut table: A) -> Result<Self, A::Error> {
        while let Some(entry) = table.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
