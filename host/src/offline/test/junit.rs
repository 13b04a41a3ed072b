//! Results as JUnit XML, for CI.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use super::Case;
use crate::offline::markup::Escaped;

/// The counts come first in the document, so the cases wait in a temporary file.
pub struct Junit {
    cases: BufWriter<File>,
    tests: u64,
    failures: u64,
}

impl Junit {
    pub fn new() -> io::Result<Self> {
        Ok(Self { cases: BufWriter::new(tempfile::tempfile()?), tests: 0, failures: 0 })
    }

    pub fn add(&mut self, case: &Case) -> io::Result<()> {
        let (file, line) = (Escaped(&case.file), case.line);
        let name = match &case.name {
            Some(name) => format!("line {line}: {}", Escaped(name)),
            None => format!("line {line}"),
        };
        let attributes = format!(r#"classname="{file}" name="{name}" file="{file}" line="{line}""#);
        let failure = case.problem.as_ref().map(|problem| {
            (problem.problem.as_str(), problem.details().collect::<Vec<_>>().join("\n"))
        });
        self.write(&attributes, failure)
    }

    /// Something that failed the run as a whole, so that the report does not read as a pass.
    pub fn add_failure(&mut self, problem: &str) -> io::Result<()> {
        self.write(r#"classname="retake" name="policy test""#, Some((problem, String::new())))
    }

    fn write(&mut self, attributes: &str, failure: Option<(&str, String)>) -> io::Result<()> {
        self.tests += 1;
        let Some((message, details)) = failure else {
            return writeln!(self.cases, "    <testcase {attributes}/>");
        };
        self.failures += 1;
        let (message, details) = (Escaped(message), Escaped(&details));
        writeln!(self.cases, "    <testcase {attributes}>")?;
        writeln!(self.cases, r#"      <failure message="{message}">{details}</failure>"#)?;
        writeln!(self.cases, "    </testcase>")
    }

    pub fn save(self, path: &Path, suite: &str) -> io::Result<()> {
        let counts = format!(r#"tests="{}" failures="{}" errors="0""#, self.tests, self.failures);
        let (mut cases, mut out) = (self.cases.into_inner()?, File::create(path)?);
        writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(out, "<testsuites {counts}>\n  <testsuite name=\"{}\" {counts}>", Escaped(suite))?;
        cases.rewind()?;
        io::copy(&mut cases, &mut out)?;
        writeln!(out, "  </testsuite>\n</testsuites>")
    }
}
