//! Checks the cases of one chunk.

use std::sync::Arc;

use super::update::with_expectation;
use super::{Batch, Case, Fuel, Mode, Problem};
use crate::model::{Decision, Failure};
use crate::offline::input::Chunk;
use crate::offline::{Gaps, Subject};
use crate::policy::{ERROR_CLASS, LogLevel, LogLine, Policy, Report};
use crate::recording::{Expect, Line};

/// A new instance costs as much as dozens of decisions. So past these first lines of a file, one
/// decision in `SAMPLE` is made again on one.
const THOROUGH: usize = 1_000;
const SAMPLE: usize = 1_024;

pub(super) struct Runner {
    policy: Policy,
    /// Only ever decides on a new instance.
    fresh: Policy,
    source: String,
    mode: Mode,
}

enum Outcome {
    Passed,
    Unchecked,
    Updated(Expect),
    Failed(Box<Problem>),
}

impl Runner {
    pub fn new(subject: &Subject, mode: Mode) -> Self {
        let (policy, fresh) = (subject.policy.twin(), subject.policy.twin());
        Self { policy, fresh, source: subject.source.clone(), mode }
    }

    pub fn run(&mut self, chunk: &Chunk) -> Batch {
        // Results must not depend on which thread got which chunk.
        self.policy.reset();
        let (mut batch, mut updates) = (Batch::default(), Vec::new());
        for line in chunk.lines() {
            let (number, name, outcome) = match line {
                Ok((number, line)) => match self.check(chunk, number, &line, &mut batch) {
                    Some(outcome) => (number, line.name, outcome),
                    None => continue,
                },
                Err(bad) if bad.half_written => {
                    batch.half_written.push(bad);
                    continue;
                }
                Err(bad) => {
                    let problem = Problem { problem: bad.problem, ..Problem::default() };
                    (bad.number, None, Outcome::Failed(problem.into()))
                }
            };
            let (totals, mut problem) = (&mut batch.totals, None);
            match outcome {
                Outcome::Passed => totals.passed += 1,
                Outcome::Unchecked => {
                    totals.unchecked += 1;
                    continue;
                }
                Outcome::Updated(expect) => {
                    totals.updated += 1;
                    updates.push((number, expect));
                }
                Outcome::Failed(found) => {
                    (totals.failed, problem) = (totals.failed + 1, Some(found))
                }
            }
            if problem.is_some() || self.mode.report_passed {
                batch.cases.push(Case {
                    file: Arc::clone(&chunk.file),
                    line: number,
                    name,
                    problem,
                });
            }
        }
        if self.mode.update {
            batch.text = rewrite(chunk, updates);
        }
        batch
    }

    /// `None` for a line that is no failure.
    fn check(
        &mut self,
        chunk: &Chunk,
        number: usize,
        line: &Line,
        batch: &mut Batch,
    ) -> Option<Outcome> {
        let input = line.input(&self.source)?;
        let (failure, expected) = (input.failure(), line.expectation());
        let decision = self.policy.decide(&failure).decision;
        let (report, totals) = (self.policy.report(), &mut batch.totals);
        let gaps = Gaps::in_line(line).met_by(report.reads);
        totals.lacking.add(gaps);
        let (used, limit) = (report.fuel, report.fuel_limit);
        if totals.fuel.as_ref().is_none_or(|most| used as f64 > most.share() * limit as f64) {
            totals.fuel = Some(Fuel { used, limit, file: Arc::clone(&chunk.file), line: number });
        }

        let met = expected.is_some_and(|expected| expected.matches(&decision));
        let fail = |problem: String, report: &Report| {
            let (expected, got) = (expected.cloned(), Some(Expect::from(&decision)));
            let lacks = gaps.list().map(|(what, _)| what).collect();
            let log = report.log.iter().map(log_line).collect();
            Some(Outcome::Failed(Problem { problem, expected, got, log, lacks }.into()))
        };
        // A fault's dead letter would satisfy a case that expects any dead letter.
        let fault_expected =
            met && expected.is_some_and(|it| it.class.as_deref() == Some(ERROR_CLASS));
        if let Some(fault) = report.fault.as_ref().filter(|_| !fault_expected) {
            return fail(format!("the policy {fault}"), report);
        }
        if number <= THOROUGH || number.is_multiple_of(SAMPLE) {
            let report = report.clone();
            if let Some(other) = self.other_answer(&failure, &decision) {
                let other = Expect::from(&other);
                let problem = format!("the policy keeps state: asked again, it gave {other}");
                return fail(problem, &report);
            }
        }
        match expected {
            _ if met => Some(Outcome::Passed),
            _ if self.mode.update => Some(Outcome::Updated(revised(line, &decision))),
            Some(_) => fail("the decision differs".into(), self.policy.report()),
            None => Some(Outcome::Unchecked),
        }
    }

    /// Another decision on the same failure: from a new instance, or from one that has just seen it.
    fn other_answer(&mut self, failure: &Failure<'_>, decision: &Decision) -> Option<Decision> {
        self.fresh.reset();
        (0..2).map(|_| self.fresh.decide(failure).decision).find(|other| other != decision)
    }
}

fn log_line(LogLine { level, text }: &LogLine) -> String {
    match level {
        LogLevel::Debug => format!("debug: {text}"),
        LogLevel::Info => format!("info: {text}"),
        LogLevel::Warn => format!("warn: {text}"),
    }
}

/// A case that checked a few fields goes on checking those, and keeps a range that still holds.
fn revised(line: &Line, decision: &Decision) -> Expect {
    let new = Expect::from(decision);
    let Some(old) = &line.expect else { return new };
    let reason = new.reason.clone().filter(|_| old.reason.is_some());
    if old.action != new.action && old.action.is_some() {
        return Expect { reason, ..new };
    }
    let range = Expect { delay: old.delay, ..Expect::default() };
    Expect {
        action: new.action,
        delay: if range.matches(decision) { old.delay } else { new.delay },
        route: old.route.as_ref().and(new.route),
        then: old.then.and(new.then),
        class: old.class.as_ref().and(new.class),
        reason,
    }
}

/// The chunk with `updates`, which are in order, and every other byte as it was.
fn rewrite(chunk: &Chunk, updates: Vec<(usize, Expect)>) -> Vec<u8> {
    let (mut text, mut updates) = (Vec::new(), updates.into_iter().peekable());
    let lines = chunk.bytes.split_inclusive(|&byte| byte == b'\n');
    for (line, number) in lines.zip(chunk.lines_before + 1..) {
        match updates.next_if(|(updated, _)| *updated == number) {
            Some((_, expect)) => text.extend(with_expectation(line, &expect)),
            None => text.extend_from_slice(line),
        }
    }
    text
}
