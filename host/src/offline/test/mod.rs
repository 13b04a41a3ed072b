//! Runs cases through a policy, in the sandbox and with the limits that a host uses.

mod junit;
mod runner;
mod update;

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

pub use self::junit::Junit;
use self::runner::Runner;
pub use self::update::update;
use super::{Gaps, Inputs, Subject};
use crate::recording::{BadLine, Expect};

/// One line that was checked, or could not be read.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Case {
    pub file: Arc<str>,
    pub line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// `None` if it passed.
    #[serde(flatten)]
    pub problem: Option<Box<Problem>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Problem {
    /// One line on what is wrong.
    pub problem: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<Expect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub got: Option<Expect>,
    pub log: Vec<String>,
    /// What the policy read that the line lacks.
    pub lacks: Vec<&'static str>,
}

impl Problem {
    /// Everything below the first line, with the policy's own text as it is.
    pub fn details(&self) -> impl Iterator<Item = String> {
        let expected = self.expected.iter().map(|expected| format!("expected  {expected}"));
        let got = self.got.iter().map(|got| format!("got       {got}"));
        let log = self.log.iter().map(|line| format!("log       {line}"));
        let lacks = self.lacks.iter().map(|what| format!("note      the policy read {what}"));
        expected.chain(got).chain(log).chain(lacks)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        self.name.iter().try_for_each(|name| write!(f, " ({name})"))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Totals {
    pub passed: u64,
    pub failed: u64,
    /// Failures with no `expect` and no `decision`.
    pub unchecked: u64,
    /// Expectations that were written.
    pub updated: u64,
    /// The decision that came closest to its limit.
    pub fuel: Option<Fuel>,
    pub lacking: Gaps,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Fuel {
    pub used: u64,
    pub limit: u64,
    pub file: Arc<str>,
    pub line: usize,
}

impl Fuel {
    pub fn share(&self) -> f64 {
        self.used as f64 / self.limit.max(1) as f64
    }
}

impl Totals {
    /// Why a run with no failed case still proves nothing.
    pub fn emptiness(&self) -> Option<&'static str> {
        match (self.passed + self.failed + self.updated, self.unchecked) {
            (0, 0) => Some("there are no cases"),
            (0, _) => Some("no case has an `expect` or a `decision`; --update writes them"),
            _ => None,
        }
    }

    fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.unchecked += other.unchecked;
        self.updated += other.updated;
        self.lacking.add(other.lacking);
        if other.fuel.as_ref().map(Fuel::share) > self.fuel.as_ref().map(Fuel::share) {
            self.fuel = other.fuel;
        }
    }
}

/// What one chunk came to.
#[derive(Default)]
struct Batch {
    totals: Totals,
    cases: Vec<Case>,
    half_written: Vec<BadLine>,
    /// The chunk with new expectations, if they are wanted.
    text: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Mode {
    report_passed: bool,
    update: bool,
}

/// Passes each failed case to `visit` in order, and each other one too with `report_passed`.
pub fn run(
    subject: &Subject,
    inputs: &Inputs<'_>,
    report_passed: bool,
    visit: &mut dyn FnMut(&Case) -> Result<()>,
) -> Result<Totals> {
    scan(subject, inputs, Mode { report_passed, update: false }, visit, |_| Ok(()))
}

fn scan(
    subject: &Subject,
    inputs: &Inputs<'_>,
    mode: Mode,
    visit: &mut dyn FnMut(&Case) -> Result<()>,
    mut rewritten: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Totals> {
    let mut totals = Totals::default();
    let hire = || {
        let mut runner = Runner::new(subject, mode);
        Ok(move |chunk| runner.run(&chunk))
    };
    inputs.scan(hire, |batch: Batch| {
        totals.add(batch.totals);
        batch.cases.iter().try_for_each(&mut *visit)?;
        inputs.tolerate(batch.half_written)?;
        rewritten(&batch.text)
    })?;
    Ok(totals)
}
