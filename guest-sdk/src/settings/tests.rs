use std::collections::BTreeMap;

use serde::Deserialize;

use super::{from_json, take_routes};
use crate::prelude::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Settings {
    limit: Option<u8>,
    ratio: f64,
    modes: Vec<Mode>,
    by_status: BTreeMap<u16, Delay>,
    pair: (bool, i32),
    route: Option<Route>,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Mode {
    Off,
    Wait { delay: Delay },
}

#[test]
fn reads_the_usual_serde_shapes() {
    let json = r#"{"limit": 3, "ratio": 2, "modes": ["Off", {"Wait": {"delay": "1s"}}],
        "by_status": {"429": "1m"}, "pair": [true, -4]}"#;
    let expected = Settings {
        limit: Some(3),
        ratio: 2.0,
        modes: vec![Mode::Off, Mode::Wait { delay: Delay(secs(1)) }],
        by_status: [(429, Delay(mins(1)))].into(),
        pair: (true, -4),
        route: None,
    };
    assert_eq!(from_json(json), Ok(expected));
}

#[test]
fn a_mistake_has_its_path_and_quotes_no_value() {
    let mistakes = [
        (r#"{"limt": 3}"#, "limt: unknown field `limt`, expected one of: limit, ratio"),
        (r#"{"limit": "hunter2"}"#, "limit: expected a whole number from 0, found text"),
        (r#"{"limit": 300}"#, "limit: out of range"),
        (r#"{"modes": ["Off", "hunter2"]}"#, "modes.1: expected one of: Off, Wait"),
        (r#"{"modes": [{"Wait": {"delay": 5}}]}"#, "modes.0.Wait.delay: expected a length of time"),
        (r#"{"modes": [{"Wait": {}}]}"#, "modes.0.Wait: missing field `delay`"),
        (r#"{"modes": [{"Wait": {"for": 1}}]}"#, "modes.0.Wait.for: unknown field"),
        (r#"{"by_status": {"busy": "1s"}}"#, "by_status.busy: expected a whole number"),
        (r#"{"pair": [true, 1, 2]}"#, "pair: too many items"),
    ];
    for (json, expected) in mistakes {
        let error = from_json::<Settings>(json).unwrap_err().to_string();
        assert!(error.starts_with(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn routes_are_collected() {
    from_json::<Vec<Settings>>(r#"[{"route": "a"}, {}, {"route": "b"}]"#).unwrap();
    assert_eq!(take_routes(), ["a", "b"]);
}

#[test]
fn delays_are_read_as_people_write_them() {
    let read = |text: &str| from_json::<Delay>(&format!("{text:?}")).ok().map(|d| d.as_millis());
    for text in ["90s", "1.5m", "1m30s", " 1 min 30 Seconds ", "90000ms", "0.025H"] {
        assert_eq!(read(text), Some(90_000), "{text}");
    }
    for text in ["", "90", "s", "-1s", "1m30", "1,5s", "1.2.3s", "1y", "99999999999999999d", "9秒"]
    {
        assert_eq!(read(text), None, "{text}");
    }
}
