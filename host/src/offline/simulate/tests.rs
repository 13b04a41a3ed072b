use std::fmt::Write;

use super::*;
use crate::offline::tests::{Files, subject};

const START: Millis = 1_800_000_000_000;

fn line(at: Millis, id: &str, key: &str, rest: &str) -> String {
    let (at, message) = (format_moment(START + at), format!(r#""id":"{id}","key":"{key}""#));
    format!("{{\"at\":\"{at}\",\"message\":{{{message}}},{rest}}}\n")
}

fn simulate(recording: &str, settings: &[&str]) -> Simulation {
    let subjects: Vec<_> = settings.iter().map(|settings| subject(settings)).collect();
    run(&subjects, &Files::of([recording]).inputs(), Options::default()).unwrap()
}

fn every(delay: &str, attempts: u32, more: &str) -> String {
    let backoff = format!(r#"{{"initial":"{delay}","factor":1,"jitter":"none"}}"#);
    format!(r#"{{"max_attempts":{attempts},"backoff":{backoff}{more}}}"#)
}

const BUSY: &str = r#""error":{"status":503}"#;
const DONE: &str = r#""succeeded":true"#;

#[test]
fn a_message_succeeds_from_the_time_it_was_seen_to() {
    let recording = line(0, "a", "k", BUSY) + &line(60_000, "a", "k", DONE);
    let policies = [&every("1s", 3, ""), &every("25s", 5, ""), &every("1h", 2, "")];
    let [hasty, patient, slow] = &simulate(&recording, &policies.map(|it| &**it)).outcomes[..]
    else {
        panic!("one outcome for each policy");
    };
    assert_eq!((hasty.dead_lettered, hasty.parked_keys, hasty.calls, hasty.unknown), (1, 1, 3, 1));
    assert_eq!((patient.recovered, patient.calls, patient.unknown), (1, 4, 0));
    assert_eq!(slow.recovery.unwrap().longest_ms, 3_600_000);
}

#[test]
fn a_dead_letter_parks_the_later_messages_of_its_key() {
    let recording = [
        line(0, "a", "k", r#""error":{"status":422}"#),
        line(10, "b", "k", BUSY),
        line(20, "c", "other", BUSY),
        line(1_000, "b", "k", DONE),
        line(1_000, "c", "other", DONE),
    ];
    let policies = ["park", "continue", "halt"].map(|then| format!(r#"{{"then":"{then}"}}"#));
    let outcomes = simulate(&recording.concat(), &policies.each_ref().map(|it| &**it)).outcomes;
    let counts = outcomes.iter().map(|it| (it.dead_lettered, it.parked, it.recovered, it.unknown));
    assert_eq!(counts.collect::<Vec<_>>(), [(1, 1, 1, 0), (1, 0, 2, 0), (1, 2, 0, 0)]);
}

#[test]
fn an_outage_hits_the_traffic_that_a_pause_held_back() {
    // Ten messages a second, and nothing works from the 10th second to the 30th.
    let healthy = |at, count, over| {
        let at = format_moment(START + at);
        format!("{{\"at\":\"{at}\",\"healthy\":{{\"count\":{count},\"over\":\"{over}s\"}}}}\n")
    };
    let mut recording = healthy(10_000, 100, 10);
    let down = r#""error":{"status":503},"seed":1,"health":{"failing_messages":9}"#;
    for second in 10..30 {
        let rest = format!(r#"{down},"decision":{{"action":"pause","delay":"1s"}}"#);
        recording += &line(second * 1000, &format!("m{second}"), &format!("k{second}"), &rest);
        recording += &line(30_000, &format!("m{second}"), "", DONE);
    }
    recording += &(healthy(30_000, 180, 0) + &healthy(40_000, 100, 10));

    let never_pauses = every("1s", 2, r#","pause":{"after":100000}"#);
    let simulation = simulate(&recording, &[r#"{"pause":{"after":1}}"#, &never_pauses]);
    assert_eq!(simulation.outages, [(START + 10_000, START + 29_900)]);
    let [pausing, hasty] = &simulation.outcomes[..] else { panic!("one outcome for each policy") };
    assert_eq!((pausing.dead_lettered, pausing.parked, pausing.unfinished), (0, 0, 0));
    assert!((19_000..23_000).contains(&pausing.paused_ms), "{pausing:?}");
    assert!((180..=200).contains(&hasty.dead_lettered), "{hasty:?}");
}

#[test]
fn a_policy_that_never_gives_up_is_cut_short() {
    let outcome = &simulate(&line(0, "a", "k", BUSY), &[&every("0s", u32::MAX, "")]).outcomes[0];
    assert_eq!((outcome.unfinished, outcome.unknown, outcome.dead_lettered), (1, 1, 0));

    let unreachable = line(0, "a", "k", r#""error":{"kind":"connect"}"#);
    assert_eq!(simulate(&unreachable, &["{}"]).outcomes[0].unfinished, 1);
}

#[test]
fn a_retry_that_the_recording_ends_before_is_not_made_a_dead_letter() {
    let rest = format!(r#"{BUSY},"decision":{{"action":"retry","delay":"2s"}}"#);
    let simulation = simulate(&line(0, "a", "k", &rest), &["{}"]);
    let counts = simulation.columns().map(|it| (it.unfinished, it.dead_lettered, it.calls));
    assert_eq!(counts.collect::<Vec<_>>(), [(1, 0, 1); 2]);
}

#[test]
fn files_may_come_in_any_order() {
    let (mut first, mut second) = (String::new(), String::new());
    for n in 0..50 {
        write!(first, "{}", line(n * 700, &n.to_string(), &n.to_string(), BUSY)).unwrap();
        write!(second, "{}", line(n * 900 + 1, &n.to_string(), "", DONE)).unwrap();
    }
    let outcomes = [[&*first, &second], [&second, &first]].map(|texts| {
        run(&[subject("{}")], &Files::of(texts).inputs(), Options::default()).unwrap().outcomes
    });
    assert_eq!(outcomes[0], outcomes[1]);
    let Outcome { recovered, dead_lettered, unfinished, .. } = outcomes[0][0];
    assert!(recovered > 40 && dead_lettered + unfinished == 0, "{outcomes:?}");
}

#[test]
fn the_page_keeps_names_as_text_and_loads_nothing() {
    let mut simulation = simulate(&line(0, "a", "k", BUSY), &["{}"]);
    simulation.outcomes[0].name = "<script src=x>".into();
    let page = page(&simulation);
    assert!(page.contains("&#60;script src=x&#62;") && page.contains("<svg"));
    assert!(!page.contains("<script") && !page.contains("://"));
}
