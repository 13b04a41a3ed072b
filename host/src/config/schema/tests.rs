//! The loader takes its names from the tables. These hold it to their bounds, words and defaults.

use serde_json::{Value, json};

use super::{Shape, Spec, json_schema, tables};
use crate::Config;

/// Between them, these have every table.
fn samples() -> [Value; 3] {
    let kafka = json!({
        "name": "billing",
        "source": { "kind": "kafka", "brokers": "kafka:9092", "topics": ["orders"] },
        "handler": {}, "policy": {}, "ledger": {},
        "routes": { "fraud": { "topic": "review" } },
        "record": { "path": "failures.jsonl" },
        "admin": { "listen": "127.0.0.1:9464" },
        "webhook": { "url": "https://chat/hook" },
    });
    let rabbitmq = json!({
        "name": "billing",
        "source": {
            "kind": "rabbitmq", "url": "amqps://mq", "queues": ["orders"],
            "key": { "property": "app_id" }, "tls": {},
        },
        "routes": { "fraud": { "queue": "review" } },
    });
    let local = json!({ "name": "billing", "source": { "dir": "data", "topics": ["orders"] } });
    [kafka, rabbitmq, local]
}

/// Loads `sample` with one field of the table at `pointer` set or removed.
fn load(sample: &Value, pointer: &str, name: &str, value: Option<Value>) -> Option<Config> {
    let mut sample = sample.clone();
    let table = sample.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
    match value {
        Some(value) => table.insert(name.to_owned(), value),
        None => table.remove(name),
    };
    Config::parse(&toml::to_string(&sample).unwrap(), "/etc/retake").ok()
}

/// Probes each field at and under `pointer`. Gives how many there were.
fn probe(sample: &Value, pointer: &str, shape: Shape) -> usize {
    let Some(table) = sample.pointer(pointer).and_then(Value::as_object) else { return 0 };
    let under = |name: &str, shape| probe(sample, &format!("{pointer}/{name}"), shape);
    match shape {
        Shape::Table(fields) => {
            fields.iter().for_each(|field| probe_field(sample, pointer, field));
            fields.iter().map(|field| 1 + under(field.name, field.shape)).sum()
        }
        Shape::Each(each) => table.keys().map(|name| under(name, *each)).sum(),
        Shape::Either(shapes) => {
            let knows = |fields: &[Spec], name: &str| fields.iter().any(|field| field.name == name);
            let fits = |shape: &&Shape| match shape {
                Shape::Table(fields) => table.keys().all(|name| knows(fields, name.as_str())),
                _ => false,
            };
            probe(sample, pointer, *shapes.iter().find(fits).unwrap())
        }
        _ => 0,
    }
}

fn probe_field(sample: &Value, pointer: &str, field: &Spec) {
    let with = |value| load(sample, pointer, field.name, value);
    let place = format!("{pointer}/{}", field.name);
    let (good, bad) = match field.shape {
        Shape::Flag => (json!([true, false, "true"]), json!([2])),
        Shape::Number(least, most) => (json!([least, most]), json!([least - 1, most + 1])),
        Shape::Rate => (json!([5, "5/s"]), json!([true])),
        Shape::Choice(words) => (json!(words), json!(["another"])),
        Shape::Text | Shape::Texts => (json!([]), json!([7, []])),
        _ => (json!([]), json!([7])),
    };
    for (values, loads) in [(good, true), (bad, false)] {
        for value in values.as_array().unwrap() {
            assert_eq!(with(Some(value.clone())).is_some(), loads, "{place} = {value}");
        }
    }
    assert!(!field.required || with(None).is_none(), "{place} is not required");
    if let Some(default) = field.default() {
        let (given, left_out) = (with(Some(default)).expect(&place), with(None).expect(&place));
        assert_eq!(Config { document: left_out.document.clone(), ..given }, left_out, "{place}");
    }
}

#[test]
fn the_loader_agrees_with_each_field() {
    for sample in samples() {
        assert!(probe(&sample, "", Shape::Table(tables::TOP)) > tables::TOP.len());
    }
}

#[test]
fn the_schema_has_bounds_defaults_and_no_other_fields() {
    let schema = json_schema();
    assert_eq!(schema["required"], json!(["name", "source"]));
    let handler = &schema["properties"]["handler"];
    assert_eq!(handler["additionalProperties"], false);
    let concurrency = &handler["properties"]["concurrency"];
    assert_eq!(concurrency["default"], 64);
    assert_eq!(concurrency["anyOf"][0]["maximum"], 100_000);
}
