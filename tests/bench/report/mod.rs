//! Writes the results as Markdown tables and a chart.

mod chart;
mod figures;
mod targets;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub use self::figures::Series;
use self::figures::{Metric, short};
use self::targets::{Reading, TARGETS, Target};
use crate::meter::Sample;
use crate::row::{Contender, Work};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

/// One run, as it finishes.
pub fn progress(sample: &Sample) -> String {
    let units = [
        (Metric::Millis, "ms"),
        (Metric::Rate, "a second"),
        (Metric::CpuMicros, "µs of CPU each"),
        (Metric::Megabytes, "MB"),
        (Metric::P99Millis, "ms at p99"),
    ];
    let parts = units.map(|(metric, unit)| (short(metric.of(sample)), unit));
    let parts = parts.iter().filter(|(value, _)| !value.is_empty());
    parts.map(|(value, unit)| format!("{value:>7} {unit}")).collect()
}

/// Each table with its name in the docs. One with nothing to show is empty.
pub fn tables(all: &[Series]) -> [(&'static str, String); 3] {
    [("ratios", ratios(all)), ("runs", runs(all)), ("commands", commands(all))]
}

/// Lists the runs that failed, or is empty.
pub fn gaps(all: &[Series]) -> String {
    let line = |one: &Series| {
        let rounds = one.shortfall(one.samples().count())?;
        Some(format!("- `{}`: {} finished {rounds}.\n", one.row.name, one.contender))
    };
    let lines: String = all.iter().filter_map(line).collect();
    if lines.is_empty() {
        return lines;
    }
    format!("Some runs failed. A ratio covers the rounds that both sides finished.\n\n{lines}")
}

fn ratios(all: &[Series]) -> String {
    let line = |target: &Target| {
        let Reading { own, base, figure } = target.read(all)?;
        let measure = match target.metric {
            Metric::Rate => "rate",
            Metric::CpuMicros => "CPU",
            Metric::PerCpuSecond => "messages per CPU-second",
            Metric::PercentOfCore => "% of a core",
            Metric::Megabytes if base.is_some() => "peak memory",
            Metric::Megabytes => "peak MB",
            Metric::Millis => "ms",
            Metric::P99Millis => "p99 latency",
        };
        let sign = if target.metric.more_is_better() { '≥' } else { '≤' };
        let shortfall = own.shortfall(figure.rounds).filter(|_| figure.rounds > 0);
        Some([
            format!("`{}`: {}", own.row.name, own.row.about),
            base.map_or(measure.into(), |base| format!("{measure} ÷ {base}")),
            shortfall.map_or(figure.to_string(), |rounds| format!("{figure}, in {rounds}")),
            target.bound.map(|bound| format!("{sign} {bound}")).unwrap_or_default(),
            target.verdict(figure).into(),
        ])
    };
    let own = all.iter().filter(|one| one.contender == Contender::Retake);
    let others: Vec<_> = own.filter_map(|one| targets::comparison(&one.row)).collect();
    let lines = TARGETS.iter().chain(&others).filter_map(line);
    table(["Work", "Measure", "retake", "Target", ""], lines)
}

fn runs(all: &[Series]) -> String {
    let line = |one: &Series| {
        let any = |test: fn(&Sample) -> bool| one.samples().any(test);
        let remarks = [
            any(|sample| sample.p99_micros.is_some())
                .then(|| format!("p99 {} ms", one.figure(Metric::P99Millis))),
            any(|sample| sample.cut_short).then(|| "part of the span".into()),
            any(|sample| sample.repeats > 0).then(|| "repeated messages".into()),
            one.shortfall(one.samples().count()).map(|rounds| format!("finished {rounds}")),
        ];
        let order = match any(|sample| sample.out_of_order.is_some()) {
            true if one.lost_order() => "**lost**",
            true => "kept",
            false => "",
        };
        [
            format!("`{}`", one.row.name),
            one.contender.to_string(),
            one.figure(Metric::Rate).to_string(),
            one.figure(Metric::CpuMicros).to_string(),
            one.figure(Metric::Megabytes).to_string(),
            order.into(),
            remarks.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]
    };
    let consumers = all.iter().filter(|one| !matches!(one.row.work, Work::Command(_)));
    table(
        ["Row", "Who", "Per second", "µs of CPU each", "Peak MB", "Key order", ""],
        consumers.map(line),
    )
}

fn commands(all: &[Series]) -> String {
    let line = |pair: &[Series]| match pair {
        [usual, tenfold] if tenfold.contender == Contender::Tenfold => Some([
            format!("`{}`", usual.row.about),
            usual.figure(Metric::Millis).to_string(),
            tenfold.figure(Metric::Millis).to_string(),
            short(tenfold.ratio(usual, Metric::Millis).median),
            short(usual.figure(Metric::Megabytes).median),
            short(tenfold.figure(Metric::Megabytes).median),
        ]),
        _ => None,
    };
    let lines = all.chunk_by(|a, b| a.row.name == b.row.name).filter_map(line);
    table(["Command", "ms", "ms, tenfold", "Growth", "MB", "MB, tenfold"], lines)
}

fn table<const N: usize>(head: [&str; N], lines: impl Iterator<Item = [String; N]>) -> String {
    let mut lines: Vec<_> = [head.map(String::from)].into_iter().chain(lines).collect();
    if lines.len() == 1 {
        return String::new();
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0).max(1));
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let write = |line: &[String; N]| {
        let cells = line.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "));
        cells.chain(["|\n".into()]).collect::<String>()
    };
    lines.iter().map(write).collect()
}

fn machine(rounds: usize) -> Result<String> {
    let fact = |file, name| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let found = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
        Ok(found.map_or("unknown", |(_, value)| value.trim()).to_owned())
    };
    let (cores, model) =
        (std::thread::available_parallelism()?, fact("/proc/cpuinfo", "model name")?);
    let memory: f64 = fact("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    Ok(format!(
        "Measured in {rounds} rounds on Linux, with {cores} cores ({model}) and {:.0} GiB.\n",
        memory / f64::from(1 << 20)
    ))
}

/// Replaces what lies between each `<!-- name -->` of the docs and the next `<!-- end -->`.
pub fn publish(all: &[Series], rounds: usize) -> Result<()> {
    let path = Path::new(DOCS).join("performance.md");
    let mut page = fs::read_to_string(&path)?;
    let chart = ("chart", "![retake beside its peers](performance.svg)\n".to_owned());
    let machine = ("machine", format!("{}\n{}", machine(rounds)?, gaps(all)));
    for (name, text) in tables(all).into_iter().chain([chart, machine]) {
        let opening = format!("<!-- {name} -->\n");
        let place = page.split_once(&opening);
        let place =
            place.and_then(|(before, rest)| Some((before, &rest[rest.find("<!-- end")?..])));
        let (before, after) = place.with_context(|| format!("the page has no place for {name}"))?;
        page = format!("{before}{opening}\n{}\n\n{after}", text.trim_end());
    }
    fs::write(Path::new(DOCS).join("performance.svg"), chart::draw(all)?)?;
    Ok(fs::write(path, page)?)
}
