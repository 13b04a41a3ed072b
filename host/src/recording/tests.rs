use super::*;
use crate::model::{Action, Decision, Then, Verdict};

const FULL: &str = r#"{"v":1,"at":"2027-01-02T10:00:00.25Z","message":{"id":"orders/0/0","source":"orders","key":{"base64":"/w=="},"headers":{"a":"1","none":null,"a":"2"},"body":"{\"n\": 1}"},"attempt":3,"error":{"kind":"http","status":503,"type":"Busy","message":"später","retry_after":"18446744073709551615ms","permanent":true},"previous_delay":"61001ms","since_first_failure":"90s","age":"7200s","redrives":1,"history":[{"ago":"5s","attempt":2,"error":{"kind":"timeout"}}],"health":{"calls":9,"failures":8,"failing_messages":7,"failing_keys":6,"paused_for":"5ms"},"seed":"18446744073709551615","policy":"p@1","decision":{"action":"retry","delay":"2500ms","class":"busy"}}"#;

fn decision(action: Action) -> Decision {
    Decision { class: "busy".into(), reason: String::new(), action }
}

#[test]
fn a_line_survives_the_trip_through_a_failure() {
    let line = Line::parse(FULL).unwrap();
    let verdict =
        Verdict { decision: decision(Action::Retry { delay: 2500 }), policy: "p@1".into() };
    let mut written = Vec::new();
    Line::of(&line.input("").unwrap().failure(), true).decided(&verdict).write(&mut written);
    assert_eq!(String::from_utf8(written).unwrap(), format!("{FULL}\n"));
}

#[test]
fn only_the_error_is_required() {
    let line =
        Line::parse(r#"{"error": {"status": 503}, "message": {"key": 17, "body": {"n": 1}}}"#);
    let line = line.unwrap();
    let input = line.input("orders").unwrap();
    let failure = input.failure();
    assert_eq!((failure.attempt, failure.error.kind), (1, ErrorKind::Http));
    assert_eq!((failure.message.source(), failure.message.key()), ("orders", Some(&b"17"[..])));
    assert_eq!(failure.message.body(), br#"{"n": 1}"#);
    assert!(!Line::of(&failure, false).message.has_body());
}

#[test]
fn an_expectation_checks_the_fields_that_it_names() {
    let retry = decision(Action::Retry { delay: 3000 });
    let dead = decision(Action::DeadLetter { route: None, then: Then::Park });
    let cases = [
        (r#"{"action": "retry"}"#, [true, false]),
        (r#"{"delay": "3s"}"#, [true, false]),
        (r#"{"delay": ["2s", "3s"]}"#, [true, false]),
        (r#"{"delay": ["3001ms", "1h"]}"#, [false, false]),
        (r#"{"class": "busy"}"#, [true, true]),
        (r#"{"route": "default", "then": "park"}"#, [false, true]),
        (r#"{"action": "dead-letter", "route": "fraud"}"#, [false, false]),
        (r#"{"then": "halt"}"#, [false, false]),
        (r#"{"reason": "why"}"#, [false, false]),
    ];
    for (json, outcomes) in cases {
        let expect: Expect = serde_json::from_str(json).unwrap();
        assert_eq!([&retry, &dead].map(|decision| expect.matches(decision)), outcomes, "{json}");
    }
}

#[test]
fn a_mistake_names_its_cause() {
    let mistakes = [
        ("{}", "missing field `error`"),
        ("{\"error\": {}}\r{\"error\": {}}", "lone carriage return"),
        ("[1]", "one JSON object"),
        (r#"{"v": 2, "new": 1}"#, "format 2 needs a newer retake"),
        (r#"{"error": {}, "expct": {}}"#, "unknown field `expct`"),
        (r#"{"error": {}, "expect": {}}"#, "names nothing"),
        (r#"{"error": {}, "attempt": 0}"#, "starts at 1"),
        (r#"{"error": {}, "age": 5}"#, "duration"),
        (r#"{"error": {}, "at": "2027-01-02 10:00"}"#, "no zone"),
        (r#"{"error": {}, "expect": {"delay": ["4s", "2s"]}}"#, "the shorter first"),
        (r#"{"error": {}, "message": {"body_base64": "?"}}"#, "not base64"),
    ];
    for (text, cause) in mistakes {
        let error = Line::parse(text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let text =
        "\u{feff}{\"error\":{}}\r\n\r\n  \nnonsense\n{\"succeeded\":true}\n{\"error\":{\"mess";
    let read: Vec<_> = Reader::new("cases", text.as_bytes())
        .map(|line| line.map(|(number, _)| number).map_err(|bad| (bad.number, bad.half_written)))
        .collect();
    assert_eq!(read, [Ok(1), Err((4, false)), Ok(5), Err((6, true))]);
}

#[test]
fn every_list_of_a_line_is_bounded_but_its_body() {
    let read = |shape: &str, item: &str, count| {
        let text = shape.replace('@', &vec![item; count].join(","));
        Reader::new("cases", text.as_bytes()).next().unwrap().map_err(|bad| bad.to_string())
    };
    let headers = r#"{"error":{},"message":{"body":[1,2],"headers":{@}}}"#;
    for (shape, item) in [
        (headers, r#""\\":"""#),
        (r#"{"error":{},"history":[@]}"#, r#"{"error":{}}"#),
        (r#"{"error":{},"message":{"key":{"base64":"","body":[@]}}}"#, "0"),
        (r#"{"error":{},"expect":{"delay":[@]}}"#, "0"),
        (r#"{"error":{},"seed":[@]}"#, "0"),
    ] {
        let error = read(shape, item, 100_001).err().unwrap_or_default();
        assert!(error.starts_with("cases:1: a line may hold at most 100000 values"), "{shape}");
    }
    read(headers, r#""a":"\",,""#, 99_990).unwrap();
    read(r#"{"error":{},"message":{"body":[@]}}"#, "0", 200_000).unwrap();
}

#[test]
fn a_message_with_countless_headers_is_recorded_readably() {
    use crate::model::{Message, Partition, Parts};
    for count in [40_000, 100_001] {
        let headers = vec![(&b"a"[..], Some(&b"\xff"[..])); count];
        let message = Message::new(&Partition::new("orders", 0), Parts::default(), headers);
        let message = RecordedMessage::of(&message, false);
        let (line, mut text) = (Line { message, ..Line::parse(FULL).unwrap() }, Vec::new());
        line.write(&mut text);
        let read = Line::parse(str::from_utf8(&text).unwrap()).unwrap();
        assert_eq!(read.message.headers.is_some(), count == 40_000);
    }
}
