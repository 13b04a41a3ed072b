//! A simulation as one page that needs no script and nothing from elsewhere.

use std::fmt::{self, Write};

use super::tally::Second;
use super::{ASSUMPTIONS, Outcome, Simulation};
use crate::model::Millis;
use crate::model::time::format_duration;
use crate::offline::markup::Escaped;

const STYLE: &str = include_str!("page.css");
/// The most steps along a timeline.
const COLUMNS: u64 = 240;
/// A chart's plot, and the room for labels to its left and below, in its own units.
const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 130.0;
const LEFT: f64 = 46.0;
const BELOW: f64 = 20.0;
/// Seconds between the labels of a time axis.
const TICKS: [u64; 12] = [1, 2, 5, 10, 30, 60, 300, 900, 3_600, 10_800, 43_200, 86_400];

/// A line's label, its class in the style sheet, and its value.
type Series = (&'static str, &'static str, fn(&Second) -> u64);

const CHARTS: [(&str, [Series; 2]); 2] = [
    ("Calls a second", [("all", "calls", |it| it.calls), ("failed", "failed", |it| it.failed)]),
    (
        "Messages",
        [
            ("waiting to retry", "waiting", |it| it.waiting),
            ("dead or discarded", "dead", |it| it.given_up),
        ],
    ),
];

pub fn page(simulation: &Simulation) -> String {
    let mut page = String::new();
    write_page(&mut page, simulation).expect("a String takes every write");
    page
}

fn write_page(out: &mut String, simulation: &Simulation) -> fmt::Result {
    write!(
        out,
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>Policy simulation</title>\n<style>\n{STYLE}</style>\n\
         <h1>Policy simulation</h1>\n<p>{}.</p>\n",
        Escaped(&simulation.summary())
    )?;
    write_table(out, simulation)?;

    let axis = Axis::new(simulation);
    let steps: Vec<_> = simulation.columns().map(|outcome| axis.steps(outcome)).collect();
    for (outcome, own) in simulation.columns().zip(&steps) {
        let (name, policy) = (Escaped(&outcome.name), Escaped(&outcome.policy));
        writeln!(out, "<h2>{name} <small>{policy}</small></h2>\n<div class=\"charts\">")?;
        for (title, series) in CHARTS {
            // One scale for every policy, so that they can be compared by eye.
            let values = series.iter().flat_map(|(.., of)| steps.iter().flatten().map(of));
            let chart = Chart { axis, top: round_up(values.max().unwrap_or(0)) };
            write!(out, "<figure><figcaption><b>{title}</b>")?;
            let bands = [("outage", "outage"), ("paused", "paused")];
            for (label, class) in
                series.map(|(label, class, _)| (label, class)).iter().chain(&bands)
            {
                write!(out, " <span><i class=\"{class}\"></i>{label}</span>")?;
            }
            writeln!(out, "</figcaption>")?;
            chart.write(out, title, [&simulation.outages, &outcome.pauses], own, series)?;
            writeln!(out, "</figure>")?;
        }
        writeln!(out, "</div>")?;
        for (what, count) in outcome.lacking.list() {
            writeln!(out, "<p>In {count} decisions this policy read {}.</p>", Escaped(what))?;
        }
    }
    writeln!(out, "<h2>What this assumes</h2>\n<ul>")?;
    ASSUMPTIONS.iter().try_for_each(|text| writeln!(out, "<li>{text}"))?;
    writeln!(out, "</ul>\n</html>")
}

fn write_table(out: &mut String, simulation: &Simulation) -> fmt::Result {
    write!(out, "<div class=\"wide\"><table>\n<tr><td>")?;
    for outcome in simulation.columns() {
        write!(out, "<th scope=\"col\">{}", Escaped(&outcome.name))?;
    }
    let columns: Vec<_> = simulation.columns().map(Outcome::rows).collect();
    for (row, (label, _)) in columns.iter().take(1).flatten().enumerate() {
        write!(out, "\n<tr><th scope=\"row\">{label}")?;
        columns.iter().try_for_each(|column| write!(out, "<td>{}", column[row].1))?;
    }
    writeln!(out, "\n</table></div>")
}

/// The next round number whose half is whole too.
fn round_up(value: u64) -> u64 {
    let unit = 10_u64.pow(value.max(1).ilog10());
    let rounds = [1, 2, 4, 6, 8, 10].map(|times| unit.saturating_mul(times));
    rounds.into_iter().find(|&round| round >= value.max(2)).unwrap_or(value)
}

/// The time that every chart spans, in whole steps.
#[derive(Clone, Copy)]
struct Axis {
    from: Millis,
    step: Millis,
    steps: u64,
}

impl Axis {
    fn new(simulation: &Simulation) -> Self {
        let times = simulation.columns().flat_map(|it| [it.seconds.first(), it.seconds.last()]);
        let times = times.flatten().map(|second| second.at).chain([simulation.from]);
        let (from, to) = (times.clone().min().unwrap_or(0), times.max().unwrap_or(0));
        let seconds = (to - from) / 1000 + 1;
        let step = seconds.div_ceil(COLUMNS);
        Self { from, step: step * 1000, steps: seconds.div_ceil(step) }
    }

    /// Each step's highest values.
    fn steps(self, outcome: &Outcome) -> Vec<Second> {
        let (mut seconds, mut last) = (outcome.seconds.iter().peekable(), Second::default());
        let step = |end: u64| {
            let mut peak = Second { calls: 0, failed: 0, ..last };
            let mut waiting = None;
            while let Some(&second) = seconds.next_if(|it| it.at < self.from + end * self.step) {
                (peak.calls, peak.failed) =
                    (peak.calls.max(second.calls), peak.failed.max(second.failed));
                (waiting, last) = (waiting.max(Some(second.waiting)), second);
            }
            Second { waiting: waiting.unwrap_or(last.waiting), given_up: last.given_up, ..peak }
        };
        (1..=self.steps).map(step).collect()
    }

    fn x(self, at: Millis) -> f64 {
        let share = at.saturating_sub(self.from) as f64 / (self.step * self.steps) as f64;
        LEFT + WIDTH * share.min(1.0)
    }
}

struct Chart {
    axis: Axis,
    top: u64,
}

impl Chart {
    fn y(&self, value: u64) -> f64 {
        HEIGHT * (1.0 - value as f64 / self.top as f64)
    }

    fn write(
        &self,
        out: &mut String,
        title: &str,
        [outages, pauses]: [&[(Millis, Millis)]; 2],
        steps: &[Second],
        series: [Series; 2],
    ) -> fmt::Result {
        let (axis, right) = (self.axis, LEFT + WIDTH);
        let size = format!("0 -12 {} {}", right + 16.0, HEIGHT + BELOW + 12.0);
        write!(out, "<svg viewBox=\"{size}\" role=\"img\" aria-label=\"{title}\">")?;
        for (class, bands, y, height) in
            [("outage", outages, 0, HEIGHT), ("paused", pauses, -9, 5.0)]
        {
            let mut drawn = f64::MIN;
            write!(out, "<path class=\"{class}\" d=\"")?;
            for &(from, to) in bands {
                let (left, right) = (axis.x(from), axis.x(to).max(axis.x(from) + 1.0));
                if (right - std::mem::replace(&mut drawn, right)).abs() >= 0.05 {
                    write!(out, "M{left:.1} {y}H{right:.1}v{height}H{left:.1}z")?;
                }
            }
            write!(out, "\"/>")?;
        }
        for value in [0, self.top / 2, self.top] {
            let (x, y) = (LEFT - 6.0, self.y(value));
            write!(out, "<path class=\"grid\" d=\"M{LEFT} {y:.1}H{right}\"/>")?;
            write!(out, "<text x=\"{x}\" y=\"{:.1}\" text-anchor=\"end\">{value}</text>", y + 3.5)?;
        }
        let span = axis.step * axis.steps;
        let tick = TICKS.map(|seconds| seconds * 1000).into_iter().find(|tick| span / tick <= 8);
        let tick = tick.unwrap_or((span / 8).next_multiple_of(86_400_000));
        for at in (0..=span / tick).map(|number| number * tick) {
            let (x, y, label) = (axis.x(axis.from + at), HEIGHT + 15.0, format_duration(at));
            write!(out, "<text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\">{label}</text>")?;
        }
        for (_, class, of) in series {
            write!(out, "<path class=\"line {class}\" d=\"M{LEFT} {HEIGHT}")?;
            for (second, end) in steps.iter().zip(1..) {
                write!(
                    out,
                    "V{:.1}H{:.1}",
                    self.y(of(second)),
                    axis.x(axis.from + end * axis.step)
                )?;
            }
            write!(out, "V{HEIGHT}\"/>")?;
        }
        writeln!(out, "</svg>")
    }
}
