use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use super::diff::{self, Change};
use super::simulate::{self, Options};
use super::test::{self, Case, Totals};
use super::{Inputs, Listener, Subject};
use crate::mutate::fuzz;
use crate::policy::Policy;
use crate::recording::{BadLine, Line, Reader, Scrub};
use crate::secrets::Secrets;

/// Written by the first release. Every later one must read it.
const SAMPLE: &str = include_str!("sample-v1.jsonl");

pub struct Files {
    _dir: TempDir,
    paths: Vec<PathBuf>,
    half_written: RefCell<Vec<usize>>,
}

impl Files {
    pub fn of<const N: usize>(texts: [impl AsRef<[u8]>; N]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let paths: Vec<_> = (0..N).map(|n| dir.path().join(n.to_string())).collect();
        paths.iter().zip(texts).for_each(|(path, text)| fs::write(path, text).unwrap());
        Self { _dir: dir, paths, half_written: RefCell::default() }
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs { paths: &self.paths, listener: self }
    }

    fn test(&self, settings: &str, update: bool) -> (Totals, Vec<Case>) {
        let (run, mut failed) = (if update { test::update } else { test::run }, Vec::new());
        let totals = run(&subject(settings), &self.inputs(), false, &mut |case| {
            failed.push(case.clone());
            Ok(())
        });
        (totals.unwrap(), failed)
    }
}

impl Listener for Files {
    fn advanced(&self, _: u64) {}

    fn half_written(&self, line: &BadLine) {
        self.half_written.borrow_mut().push(line.number);
    }
}

/// `standard`, with settings in JSON.
pub fn subject(settings: &str) -> Subject {
    let policy = Policy::load("standard", &settings.parse::<Value>().unwrap()).unwrap();
    Subject {
        name: "standard".into(),
        policy,
        source: "orders".into(),
        options: Options::default(),
    }
}

#[test]
fn a_recording_of_format_1_reads_as_it_was_written() {
    let mut written = Vec::new();
    Reader::new("", SAMPLE.as_bytes()).for_each(|line| line.unwrap().1.write(&mut written));
    assert_eq!(String::from_utf8(written).unwrap(), SAMPLE);
    let inputs = Files::of([SAMPLE]);
    let simulation = simulate::run(&[], &inputs.inputs(), Options::default()).unwrap();
    let recorded = simulation.recorded.unwrap();
    assert_eq!((recorded.calls, recorded.recovered, recorded.parked_keys), (24, 3, 1));
}

#[test]
fn failures_keep_their_line_numbers_across_chunks_and_files() {
    let good = "{\"error\":{\"status\":503},\"expect\":{\"action\":\"retry\"}}\n".repeat(9_999);
    let wrong = "{\"error\":{\"status\":400},\"expect\":{\"action\":\"retry\"}}\n";
    let files = Files::of([format!("{good}{wrong}\n{good}nonsense\n{{\"err"), wrong.into()]);
    let (totals, failed) = files.test("{}", false);
    assert_eq!((totals.passed, totals.failed), (19_998, 3));
    assert_eq!(failed.iter().map(|case| case.line).collect::<Vec<_>>(), [10_000, 20_001, 1]);
    assert_eq!(*files.half_written.borrow(), [20_002]);
}

#[test]
fn a_run_that_checks_nothing_says_so() {
    for (text, why) in [("\n", "no cases"), ("{\"error\":{}}", "no case has an `expect`")] {
        let (totals, _) = Files::of([text]).test("{}", false);
        assert!(totals.emptiness().unwrap().contains(why), "{text}");
    }
}

#[test]
fn an_update_changes_only_the_expectations_that_differ() {
    let lines = [
        (
            "\u{feff}{ \"error\": {\"status\": 400}, \"expect\": ",
            "{\"then\": \"park\"}",
            " }\r\n\r\n",
        ),
        (
            r#"{"name": "\"expect\": é", "expect": "#,
            r#"{"delay":["1s","2s"],"class":"x"}"#,
            ", \"error\": {}}\n",
        ),
        (r#"{"error": {"status": 400}"#, "", "}\n{\"error\":"),
    ];
    let new = [
        r#"{"action":"dead-letter","then":"halt"}"#,
        r#"{"action":"retry","delay":["1s","2s"],"class":"transient"}"#,
        r#","expect":{"action":"dead-letter","route":"default","then":"halt","class":"permanent","reason":"another try cannot succeed"}"#,
    ];
    let files = Files::of([lines.map(|(start, old, end)| [start, old, end].concat()).concat()]);
    assert_eq!(files.test(r#"{"then":"halt"}"#, true).0.updated, 3);
    let expected = lines.iter().zip(new).map(|((start, _, end), new)| [*start, new, *end].concat());
    assert_eq!(fs::read_to_string(&files.paths[0]).unwrap(), expected.collect::<String>());
    assert_eq!(files.test(r#"{"then":"halt"}"#, false).0.passed, 3);
}

#[test]
fn a_policy_that_reads_what_was_not_recorded_is_reported() {
    let rule =
        r#"{"rules":[{"class":"vip","when":{"header":{"tier":"gold"}},"action":"discard"}]}"#;
    let files = Files::of([r#"{"v":1,"error":{},"decision":{"action":"discard"}}"#]);
    let (totals, failed) = files.test(rule, false);
    assert_eq!(totals.lacking.headers, 1);
    assert_eq!(failed[0].problem.as_ref().unwrap().lacks, ["the headers, which were not recorded"]);
}

#[test]
fn a_diff_puts_losses_first_and_groups_errors_without_their_ids() {
    let line =
        |status, n| format!("{{\"error\":{{\"status\":{status},\"message\":\"order {n}\"}}}}\n");
    let lines = (0..9).map(|n| line(503, n)).chain((0..4).map(|n| line(422, n)));
    let files = Files::of([lines.chain([line(410, 1), line(500, 1)]).collect::<String>()]);
    let new = subject(
        r#"{"then":"continue","rules":[{"class":"gone","when":{"status":410},"action":"discard"},
            {"class":"transient","when":{"status":503},"action":"retry","backoff":{"initial":"9s"}}]}"#,
    );
    let diff = diff::run([&subject("{}"), &new], &files.inputs()).unwrap();
    let groups =
        diff.groups.iter().map(|it| (it.kind.change, &*it.kind.error, it.count, it.example.line));
    let expected = [
        (Change::NewDiscard, "http 410: order #", 1, 14),
        (Change::NewlyUnparked, "http 422: order #", 4, 10),
        (Change::LongerDelay, "http 503: order #", 9, 1),
    ];
    assert_eq!((diff.failures, groups.collect::<Vec<_>>()), (15, expected.into()));
    assert!(diff::run([&new, &new], &files.inputs()).unwrap().groups.is_empty());
}

#[test]
fn fuzz_a_line_that_reads_is_decided_masked_and_written_back() {
    let (lines, mut policy): (Vec<_>, _) = (SAMPLE.lines().collect(), subject("{}").policy);
    let scrub = Scrub::new(Secrets::default(), Some("salt".into()));
    fuzz(|mutator| {
        let sample = mutator.pick(&lines);
        for (_, mut line) in Reader::new("", &mutator.mutate(sample.as_bytes())[..]).flatten() {
            line.input("").inspect(|input| drop(policy.decide(&input.failure())));
            scrub.apply(&mut line);
            let mut text = Vec::new();
            line.write(&mut text);
            assert_eq!(Line::parse(str::from_utf8(&text).unwrap()), Ok(line));
        }
    });
}

#[test]
fn fuzz_any_recording_can_be_simulated() {
    let (lines, subjects): (Vec<_>, _) = (SAMPLE.lines().collect(), [subject("{}")]);
    const HOUR: u64 = 3_600_000;
    let (start, mut round) = (Line::parse(lines[0]).unwrap().at.unwrap().0, 0);
    fuzz(|mutator| {
        // A simulation takes as long as dozens of other rounds.
        round += 1;
        if round % 20 != 1 {
            return;
        }
        let mut text = Vec::new();
        for _ in 0..200 {
            let sample = mutator.pick(&lines);
            let line = Line::parse(&String::from_utf8_lossy(&mutator.mutate(sample.as_bytes())));
            // Centuries of probes or millions of healthy messages are bounded, but take a while.
            let is_quick = |line: &Line| {
                let healthy =
                    line.healthy.map_or((0, 0), |healthy| (healthy.count, healthy.over.0));
                let lengths = line.history.iter().map(|past| past.ago.0).chain([healthy.1]);
                line.at.is_some_and(|at| at.0.abs_diff(start) < HOUR)
                    && lengths.max() < Some(HOUR)
                    && healthy.0 < 500
            };
            line.iter().filter(|line| is_quick(line)).for_each(|line| line.write(&mut text));
        }
        match simulate::run(&subjects, &Files::of([text]).inputs(), Options::default()) {
            Ok(simulation) => assert!(simulate::page(&simulation).ends_with("</html>\n")),
            Err(error) => assert_eq!(error.to_string(), "the recording has no failures"),
        }
    });
}
