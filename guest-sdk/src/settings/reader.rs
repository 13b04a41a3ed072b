//! A serde reader over parsed JSON that refuses unknown fields and tracks the path to an error.
//!
//! Stacking serde's adapters for these two jobs copies the whole JSON parser into the module for
//! each type that is read.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};
use serde_json::{Map, Value, map};

use super::Error;

pub(super) struct Reader<'de>(pub &'de Value);

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (_, Some(number)) => visitor.visit_i64(number),
                _ => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => {
                let mut list = List { items, next: 0 };
                let value = visitor.visit_seq(&mut list)?;
                if list.next < items.len() { Err(Error::new("too many items")) } else { Ok(value) }
            }
            Value::Object(table) => visitor.visit_map(Table::new(table)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        table_of(self.0, &[])?;
        visitor.visit_unit()
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(table_of(self.0, fields)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            // Any letter case will do, as in the rest of the config, if just one variant fits.
            Value::String(text) => {
                let mut alike = variants.iter().filter(|name| name.eq_ignore_ascii_case(text));
                let name = alike.next().filter(|_| alike.next().is_none());
                visitor
                    .visit_enum(BorrowedStrDeserializer::new(name.map_or(text.as_str(), |it| it)))
            }
            Value::Object(table) if table.len() == 1 => visitor.visit_enum(Table::new(table)),
            _ => Err(Error::unknown_variant("", variants)),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        seq tuple tuple_struct map identifier ignored_any
    }
}

fn table_of<'de>(value: &'de Value, fields: &'static [&'static str]) -> Result<Table<'de>, Error> {
    let table = value.as_object().ok_or_else(|| Error::new("expected a table"))?;
    match table.keys().find(|key| !fields.contains(&key.as_str())) {
        Some(key) => Err(Error::unknown_field(key, fields).under(key)),
        None => Ok(Table::new(table)),
    }
}

struct List<'de> {
    items: &'de [Value],
    next: usize,
}

impl<'de> SeqAccess<'de> for List<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let index = self.next;
        let Some(item) = self.items.get(index) else { return Ok(None) };
        self.next += 1;
        seed.deserialize(Reader(item)).map(Some).map_err(|error| error.under(&index.to_string()))
    }
}

struct Table<'de> {
    entries: map::Iter<'de>,
    current: (&'de str, &'de Value),
}

impl<'de> Table<'de> {
    fn new(table: &'de Map<String, Value>) -> Self {
        Self { entries: table.iter(), current: ("", &Value::Null) }
    }
}

impl<'de> MapAccess<'de> for Table<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        let Some((key, value)) = self.entries.next() else { return Ok(None) };
        self.current = (key, value);
        seed.deserialize(Key(key)).map(Some).map_err(|error| error.under(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (key, value) = self.current;
        seed.deserialize(Reader(value)).map_err(|error| error.under(key))
    }
}

/// A variant with data is a table of one entry.
impl<'de> EnumAccess<'de> for Table<'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(mut self, seed: V) -> Result<(V::Value, Self), Error> {
        Ok((self.next_key_seed(seed)?.ok_or_else(|| Error::new("the table is empty"))?, self))
    }
}

impl<'de> VariantAccess<'de> for Table<'de> {
    type Error = Error;

    fn unit_variant(mut self) -> Result<(), Error> {
        self.next_value()
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(mut self, seed: T) -> Result<T::Value, Error> {
        self.next_value_seed(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        let (key, value) = self.current;
        Reader(value).deserialize_any(visitor).map_err(|error| error.under(key))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (key, value) = self.current;
        Reader(value).deserialize_struct("", fields, visitor).map_err(|error| error.under(key))
    }
}

/// A table's key: always text in the file, though the author's map may want a status or an enum.
struct Key<'de>(&'de str);

macro_rules! whole_number_keys {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_i64(self.0.parse().map_err(|_| Error::new("expected a whole number"))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Key<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    whole_number_keys! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
    }

    serde::forward_to_deserialize_any! {
        bool i128 u128 f32 f64 char str string bytes byte_buf unit option unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}
