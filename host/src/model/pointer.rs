//! Finds a key in a JSON body without building the rest of it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// The value at an RFC 6901 pointer. `17` and `"17"` are the same key, and null is none.
pub(super) fn key(body: &[u8], pointer: &str) -> Option<Arc<[u8]>> {
    let mut json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    for step in pointer.split('/').skip(1) {
        let step: Cow<'_, str> = match step.contains('~') {
            true => step.replace("~1", "/").replace("~0", "~").into(),
            false => step.into(),
        };
        let mut parser = serde_json::Deserializer::from_slice(json);
        json = parser.deserialize_any(Child(&step)).ok()??.get().as_bytes();
        parser.end().ok()?;
    }
    if json.starts_with(b"\"") {
        return Some(serde_json::from_slice::<Text<'_>>(json).ok()?.0.as_bytes().into());
    }
    let value = serde_json::from_slice::<Option<Value>>(json).ok()??;
    Some(value.to_string().as_bytes().into())
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Picks the member or the item of this name.
struct Child<'a>(&'a str);

impl<'de> Visitor<'de> for Child<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    /// Of a repeated name the last counts, as it does for most handlers' parsers.
    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Text(name)) = members.next_key()? {
            if name == self.0 {
                found = Some(members.next_value()?);
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let plain = self.0 == "0" || !self.0.starts_with(['0', '+']);
        let Some(index) = self.0.parse::<usize>().ok().filter(|_| plain) else { return Ok(None) };
        for _ in 0..index {
            if items.next_element::<IgnoredAny>()?.is_none() {
                return Ok(None);
            }
        }
        let found = items.next_element()?;
        while found.is_some() && items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn pick<'a>(rng: &mut Rng, options: &[&'a str]) -> &'a str {
        options[rng.usize(..options.len())]
    }

    fn document(rng: &mut Rng, depth: u32) -> String {
        let names = ["a", r"\u0061", "0", "", "a/b", "~1"];
        let scalars = ["null", "true", "17", "1.50", "1e3", r#""17""#, r#""é\n\u00e9""#, r#""""#];
        let size = 0..rng.usize(..5);
        match if depth == 0 { 0 } else { rng.u32(..5) } {
            0 => pick(rng, &scalars).to_owned(),
            1 => format!("[ {}]", Vec::from_iter(size.map(|_| document(rng, depth - 1))).join(",")),
            _ => {
                let member = |_| format!("\"{}\": {}", pick(rng, &names), document(rng, depth - 1));
                format!("{{{} }}", Vec::from_iter(size.map(member)).join(",\r\n"))
            }
        }
    }

    #[test]
    fn it_finds_what_a_full_parse_finds() {
        let steps = ["/a", "/a", "/0", "/1", "/01", "/+1", "/", "/a~1b", "/~01"];
        let (mut rng, mut keys) = (Rng::with_seed(1), 0);
        for _ in 0..10_000 {
            let mut body = document(&mut rng, 3);
            match rng.u32(..10) {
                0 => body.push('x'),
                1 => _ = body.pop(),
                _ => {}
            }
            let pointer: String = (0..rng.u32(1..4)).map(|_| pick(&mut rng, &steps)).collect();
            let parsed = serde_json::from_str(&body).unwrap_or(Value::Null);
            let expected = parsed.pointer(&pointer).filter(|value| !value.is_null());
            let expected =
                expected.map(|value| value.as_str().map_or(value.to_string(), Into::into));
            let found = key(body.as_bytes(), &pointer);
            assert_eq!(
                found.as_deref(),
                expected.as_deref().map(str::as_bytes),
                "{pointer} {body}"
            );
            keys += u32::from(found.is_some());
        }
        assert!(keys > 300, "only {keys} bodies had the key");
    }

    #[test]
    fn a_byte_order_mark_or_deep_nesting_elsewhere_does_not_hide_the_key() {
        let deep = ["[".repeat(100_000), "]".repeat(100_000)].concat();
        let body = format!("\u{feff}{{\"rest\":{deep},\"id\":17}}");
        assert_eq!(key(body.as_bytes(), "/id").as_deref(), Some(&b"17"[..]));
    }
}
