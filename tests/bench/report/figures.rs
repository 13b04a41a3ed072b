//! From samples to medians, and how they are written.

use std::fmt;

use crate::meter::Sample;
use crate::row::{Contender, Row};

/// One contender's runs of one row.
pub struct Series {
    pub row: Row,
    pub contender: Contender,
    /// A run that failed has no sample.
    pub rounds: Vec<Option<Sample>>,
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
    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.rounds.iter().flatten()
    }

    pub fn missed(&self) -> usize {
        self.rounds.len() - self.samples().count()
    }

    /// Says so if `count` is not all of the rounds.
    pub fn shortfall(&self, count: usize) -> Option<String> {
        (count < self.rounds.len()).then(|| format!("{count} of {} rounds", self.rounds.len()))
    }

    pub fn figure(&self, metric: Metric) -> Figure {
        Figure::of(self.samples().map(|sample| metric.of(sample)))
    }

    /// Each sample is set against the other's of the same round, so a drift cancels out.
    pub fn ratio(&self, other: &Self, metric: Metric) -> Figure {
        let pairs = self.rounds.iter().zip(&other.rounds);
        let pairs = pairs.filter_map(|(own, theirs)| own.as_ref().zip(theirs.as_ref()));
        Figure::of(pairs.map(|(own, theirs)| metric.of(own) / metric.of(theirs)))
    }

    pub fn lost_order(&self) -> bool {
        self.samples().any(|sample| sample.out_of_order > Some(0))
    }
}

/// Of no rounds, it is not a number, and is written as nothing.
#[derive(Clone, Copy)]
pub struct Figure {
    pub rounds: usize,
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Figure {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let Some(last) = values.len().checked_sub(1) else {
            return Self { rounds: 0, median: f64::NAN, least: f64::NAN, most: f64::NAN };
        };
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { rounds: values.len(), median, least: values[0], most: values[last] }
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
