//! From samples to medians, and how they are written.

use std::fmt;

use crate::meter::Sample;
use crate::row::{Contender, Row};

/// One contender's samples of one row, a round each.
pub struct Series {
    pub row: Row,
    pub contender: Contender,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    Rate,
    CpuMicros,
    PerCpuSecond,
    PercentOfCore,
    Megabytes,
    Millis,
    P99Millis,
}

impl Metric {
    pub fn of(self, sample: &Sample) -> f64 {
        let count = sample.count as f64;
        match self {
            Self::Rate => count / sample.seconds,
            Self::CpuMicros => sample.cpu_seconds * 1e6 / count,
            Self::PerCpuSecond => count / sample.cpu_seconds,
            Self::PercentOfCore => sample.cpu_seconds / sample.seconds * 100.0,
            Self::Megabytes => sample.peak_bytes as f64 / 1e6,
            Self::Millis => sample.seconds * 1e3,
            Self::P99Millis => sample.p99_micros.map_or(f64::NAN, |p99| f64::from(p99) / 1e3),
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Rate | Self::PerCpuSecond)
    }
}

impl Series {
    pub fn figure(&self, metric: Metric) -> Figure {
        Figure::of(self.samples.iter().map(|sample| metric.of(sample)))
    }

    /// Each sample is set against the other's of the same round, so a drift cancels out.
    pub fn ratio(&self, other: &Self, metric: Metric) -> Figure {
        let pairs = self.samples.iter().zip(&other.samples);
        Figure::of(pairs.map(|(own, theirs)| metric.of(own) / metric.of(theirs)))
    }

    pub fn lost_order(&self) -> bool {
        self.samples.iter().any(|sample| sample.out_of_order > Some(0))
    }
}

#[derive(Clone, Copy)]
pub struct Figure {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Figure {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { median, least: values[0], most: values[last] }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(short);
        if least == most { f.write_str(&median) } else { write!(f, "{median} ({least}–{most})") }
    }
}

/// About three digits; nothing for a value that does not apply.
pub fn short(value: f64) -> String {
    let (scaled, suffix) = match value {
        _ if !value.is_finite() || value == 0.0 => return String::new(),
        999_500.0.. => (value / 1e6, "M"),
        9_999.5.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = match scaled {
        99.95.. => 0,
        9.995.. => 1,
        0.0995.. => 2,
        _ => 3,
    };
    format!("{scaled:.decimals$}{suffix}")
}
