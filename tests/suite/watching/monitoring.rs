//! The alert rules, the dashboard and the manual, against what a host really exposes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use super::metrics::Admin;
use crate::support::{Kind, Rig, repository};

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// From a host that has made a decision, so that every metric has a series.
fn scrape() -> String {
    let rig = Rig::new(Kind::Local);
    let admin = Admin::of(&rig);
    rig.service.fail("A1", 400);
    rig.produce("A1");
    let _host = rig.start();
    admin.wait_for(&[("dead_letters_total", "", 1), ("lag_messages", "", 0)]);
    admin.text()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

fn starting<'a>(prefix: &str, text: &'a str) -> BTreeSet<&'a str> {
    words(text).filter(|word| word.starts_with(prefix) && *word != prefix).collect()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(&read("examples/monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

/// Each `metric{label="value"}` and `metric{label!="value"}` whose value is fixed.
fn selectors(text: &str) -> Vec<(&str, String)> {
    let mut found = Vec::new();
    for (at, _) in text.match_indices("retake_") {
        let name = words(&text[at..]).next().unwrap();
        let Some(rest) = text[at + name.len()..].strip_prefix('{') else { continue };
        let labels = rest[..rest.find('}').unwrap()].split(',').filter(|it| !it.contains('$'));
        found.extend(labels.map(|label| (name, label.trim().replace("!=", "="))));
    }
    found
}

#[test]
fn every_metric_and_label_value_that_is_named_exists() {
    let scraped = scrape();
    let series: Vec<_> = scraped.lines().filter(|line| !line.starts_with('#')).collect();
    let exposed = starting("retake_", &scraped);
    let files = ["alerts.yml", "alerts.test.yml", "dashboard.json"];
    let files = files.map(|file| format!("examples/monitoring/{file}"));
    for file in files.iter().map(|file| &**file).chain(["docs/operations.md", "docs/runbook.md"]) {
        let text = read(file);
        let named = starting("retake_", &text);
        assert!(!named.is_empty(), "{file}");
        assert_eq!(Vec::from_iter(named.difference(&exposed)), [&""; 0], "in {file}");
    }

    let queries = read(&files[0]) + &dashboard_queries().join("\n");
    assert!(selectors(&queries).len() > 5);
    for (name, label) in selectors(&queries) {
        let has = |line: &&str| line.starts_with(&format!("{name}{{")) && line.contains(&label);
        assert!(series.iter().any(has), "no {name} has {label}");
    }

    let manual = read("docs/operations.md");
    for family in scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = words(family).next().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[test]
fn every_alert_has_a_test_and_an_entry_in_the_runbook() {
    let (rules, runbook) = (read("examples/monitoring/alerts.yml"), read("docs/runbook.md"));
    let alerts = starting("Retake", &rules);
    assert_eq!(starting("Retake", &read("examples/monitoring/alerts.test.yml")), alerts);
    let entries = runbook.lines().filter_map(|line| line.strip_prefix("## "));
    assert_eq!(BTreeSet::from_iter(entries), alerts);
    for alert in alerts {
        assert!(rules.contains(&format!("runbook.md#{}\n", alert.to_lowercase())), "{alert}");
    }
}

#[track_caller]
fn promtool(arguments: &str, input: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let mut command = Command::new("promtool");
    command.args(arguments.replace("INPUT", file.path().to_str().unwrap()).split(' '));
    command.current_dir(repository("examples/monitoring")).stdin(File::open(&file).unwrap());
    let output = command.output().expect("promtool is not on the PATH");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_passes_the_rules_the_dashboard_and_a_scrape() {
    promtool("check rules alerts.yml", "");
    promtool("test rules alerts.test.yml", "");
    promtool("check metrics", &scrape());
    let rule = |(number, query): (usize, String)| json!({"record": format!("query{number}"), "expr": query.replace("$__rate_interval", "1m")});
    let rules: Vec<_> = dashboard_queries().into_iter().enumerate().map(rule).collect();
    promtool(
        "check rules INPUT",
        &json!({"groups": [{"name": "all", "rules": rules}]}).to_string(),
    );
}
