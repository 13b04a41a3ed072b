//! Progress on stderr, drawn only on a terminal.

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::{inert, note};
use crate::offline::{Gaps, Inputs, Listener, Subject, total_size};
use crate::recording::BadLine;

/// Clears itself when it is dropped. Without a `length` it only counts.
pub fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let template =
        format!("{} {template}", if length.is_some() { "{bar:24}" } else { "{spinner}" });
    let style = ProgressStyle::with_template(&template).expect("the templates are constants");
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// How far some recordings have been read.
pub struct Reading<'a> {
    paths: &'a [PathBuf],
    pub bar: ProgressBar,
}

impl<'a> Reading<'a> {
    pub fn new(paths: &'a [PathBuf]) -> Self {
        let size = total_size(paths);
        let template =
            if size.is_some() { "{bytes} of {total_bytes}, {eta} left" } else { "{bytes}" };
        Self { paths, bar: bar(size, template) }
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs { paths: self.paths, listener: self }
    }
}

impl Listener for Reading<'_> {
    fn advanced(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    fn half_written(&self, line: &BadLine) {
        self.bar
            .suspend(|| note(format!("warning: {}, which is left out", inert(&line.to_string()))));
    }
}

pub fn warn_of_gaps(subject: &Subject, gaps: Gaps) {
    for (what, count) in gaps.list() {
        let decisions = super::output::count(count as usize, "decision");
        note(format!("warning: in {decisions}, {} read {what}", inert(&subject.name)));
    }
}
