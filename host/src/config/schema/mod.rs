//! The fields of `retake.toml`. The loader accepts just these, and the JSON Schema is made of them.

pub(super) mod tables;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

/// One field of a table.
#[derive(Clone, Copy)]
pub(super) struct Spec {
    pub name: &'static str,
    shape: Shape,
    about: &'static str,
    required: bool,
    /// As JSON.
    default: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Shape {
    Text,
    /// One text, or a list of them.
    Texts,
    Flag,
    Number(i64, i64),
    /// Text such as `5/s`, or a bare number.
    Rate,
    Choice(&'static [&'static str]),
    Table(&'static [Spec]),
    /// A table whose fields someone else defines.
    Open,
    /// A table of these, under names that the user picks.
    Each(&'static Shape),
    Either(&'static [Shape]),
}

impl Spec {
    const fn new(name: &'static str, shape: Shape, about: &'static str) -> Self {
        Self { name, shape, about, required: false, default: None }
    }

    const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    fn default(&self) -> Option<Value> {
        self.default.map(|text| serde_json::from_str(text).expect("a default is JSON"))
    }

    fn schema(&self) -> Value {
        let mut schema = self.shape.schema();
        schema["description"] = self.about.into();
        if let Some(default) = self.default() {
            schema["default"] = default;
        }
        schema
    }
}

impl Shape {
    fn schema(self) -> Value {
        // A scalar may be in quotes, and any text may hold a variable.
        let or_text = |plain: Value, pattern: &str| {
            let text = json!({ "type": "string", "pattern": format!(r"\$\{{{pattern}") });
            json!({ "anyOf": [plain, text] })
        };
        match self {
            Self::Text => json!({ "type": "string" }),
            Self::Texts => {
                json!({ "type": ["string", "array"], "items": { "type": "string" }, "minItems": 1 })
            }
            Self::Flag => or_text(json!({ "type": "boolean" }), "|^(true|false)$"),
            Self::Number(least, most) => or_text(
                json!({ "type": "integer", "minimum": least, "maximum": most }),
                "|^[0-9]+$",
            ),
            Self::Rate => json!({ "type": ["string", "number"] }),
            Self::Choice(words) => or_text(json!({ "enum": words }), ""),
            Self::Table(fields) => {
                let properties: Map<_, _> =
                    fields.iter().map(|field| (field.name.to_owned(), field.schema())).collect();
                let required = fields.iter().filter(|field| field.required);
                json!({
                    "type": "object",
                    "properties": properties,
                    "required": required.map(|field| field.name).collect::<Vec<_>>(),
                    "additionalProperties": false,
                })
            }
            Self::Open => json!({ "type": "object" }),
            Self::Each(each) => json!({ "type": "object", "additionalProperties": each.schema() }),
            Self::Either(shapes) => {
                json!({ "anyOf": shapes.iter().map(|shape| shape.schema()).collect::<Value>() })
            }
        }
    }
}

/// The JSON Schema of `retake.toml`, in the draft that editors know best.
pub fn json_schema() -> Value {
    let mut schema = Shape::Table(tables::TOP).schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "retake.toml".into();
    schema
}
