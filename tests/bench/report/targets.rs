//! The ratios that retake aims for, and those by which the other inputs are compared.

use super::figures::Metric::*;
use super::figures::{Figure, Metric, Series};
use crate::row::Contender::{self, Bare, ParallelConsumer, Retake, SpringAmqp};
use crate::row::{Faults, Row, Work};

#[derive(Clone, Copy)]
pub enum Base {
    /// The metric stands by itself.
    Nothing,
    /// The concurrency divided by the handler's nominal time.
    Ceiling,
    /// Another contender of the same row.
    Beside(Contender),
    /// Whichever peer did best by the metric.
    BestPeer,
    /// A contender of another row.
    Other(&'static str, Contender),
}

pub struct Target {
    pub row: &'static str,
    pub metric: Metric,
    pub base: Base,
    /// The least or the most, by whether more of the metric is better.
    pub bound: Option<f64>,
}

const fn goal(row: &'static str, metric: Metric, base: Base, bound: f64) -> Target {
    Target { row, metric, base, bound: Some(bound) }
}

const fn note(row: &'static str, metric: Metric, base: Base) -> Target {
    Target { row, metric, base, bound: None }
}

pub const TARGETS: &[Target] = &[
    goal("healthy", Rate, Base::Beside(Bare), 0.6),
    goal("healthy", PerCpuSecond, Base::Beside(ParallelConsumer), 3.0),
    goal("healthy", Megabytes, Base::Beside(ParallelConsumer), 0.2),
    note("healthy", Rate, Base::BestPeer),
    note("healthy", PerCpuSecond, Base::BestPeer),
    goal("failing", Rate, Base::Other("healthy", Retake), 0.8),
    goal("failing", Rate, Base::BestPeer, 2.0),
    goal("slow", Rate, Base::Ceiling, 0.9),
    note("slow", Rate, Base::Beside(Bare)),
    note("slow", Rate, Base::BestPeer),
    goal("steady-failing", P99Millis, Base::Other("steady", Retake), 1.2),
    goal("rabbitmq", Rate, Base::Beside(Bare), 0.9),
    goal("rabbitmq", PerCpuSecond, Base::Beside(SpringAmqp), 2.0),
    note("rabbitmq", Rate, Base::Beside(SpringAmqp)),
    goal("http", Rate, Base::Beside(Bare), 0.7),
    goal("decision", CpuMicros, Base::Beside(Bare), 3.0),
    goal("park", Megabytes, Base::Nothing, 256.0),
    goal("parked", Megabytes, Base::Nothing, 256.0),
    goal("parked", Rate, Base::Other("healthy", Retake), 0.9),
    goal("restore", Rate, Base::Beside(Bare), 0.5),
    goal("idle", PercentOfCore, Base::Nothing, 1.0),
    goal("idle-rabbitmq", PercentOfCore, Base::Nothing, 1.0),
    goal("idle-local", PercentOfCore, Base::Nothing, 1.0),
];

/// The comparison for a row that has no target: with its bare loop, or with the plainest row.
pub fn comparison(row: &Row) -> Option<Target> {
    let (metric, base) = match row.work {
        _ if TARGETS.iter().any(|target| target.row == row.name) => return None,
        Work::Command(_) | Work::Steady { .. } => return None,
        Work::Start => (Millis, Base::Nothing),
        Work::Decide(_) => (CpuMicros, Base::Other("decision", Retake)),
        _ if row.contenders.contains(&Bare) => (Rate, Base::Beside(Bare)),
        _ if row.faults == Faults::None => (Rate, Base::Other("healthy", Retake)),
        _ => (Rate, Base::Other("failing", Retake)),
    };
    Some(note(row.name, metric, base))
}

pub struct Reading<'a> {
    pub own: &'a Series,
    /// What the figure is a multiple of.
    pub base: Option<String>,
    pub figure: Figure,
}

impl Target {
    /// Nothing, unless both sides were run.
    pub fn read<'a>(&self, all: &'a [Series]) -> Option<Reading<'a>> {
        let find = |row, who| all.iter().find(|one| one.row.name == row && one.contender == who);
        let (own, metric) = (find(self.row, Retake)?, self.metric);
        let against = |other: &Series, name| (Some(name), own.ratio(other, metric));
        let (base, figure) = match self.base {
            Base::Nothing => (None, own.figure(metric)),
            Base::Ceiling => {
                let ceiling = own.row.concurrency as f64 / own.row.delay.as_secs_f64();
                let Figure { rounds, median, least, most } = own.figure(metric);
                let [median, least, most] = [median, least, most].map(|rate| rate / ceiling);
                (Some("the ceiling".into()), Figure { rounds, median, least, most })
            }
            Base::Beside(who) => against(find(self.row, who)?, who.to_string()),
            Base::Other(row, who) => against(find(row, who)?, format!("`{row}`")),
            Base::BestPeer => {
                let peers = own.row.contenders.iter().filter(|who| who.is_peer());
                let peers: Vec<_> = peers.map(|&who| find(self.row, who)).collect::<Option<_>>()?;
                // A peer that finished no round may be the best, and leaves the ratio unmeasured.
                let score = |peer: &Series| match peer.figure(metric) {
                    Figure { rounds: 0, .. } => f64::INFINITY,
                    figure => figure.median,
                };
                let best = peers.into_iter().max_by(|a, b| score(a).total_cmp(&score(b)))?;
                against(best, format!("the best peer, {}", best.contender))
            }
        };
        Some(Reading { own, base, figure })
    }

    pub fn verdict(&self, figure: Figure) -> &'static str {
        let reaches = |bound| {
            if self.metric.more_is_better() {
                figure.median >= bound
            } else {
                figure.median <= bound
            }
        };
        let of_peer = match self.base {
            Base::Beside(who) => who.is_peer(),
            base => matches!(base, Base::BestPeer),
        };
        match self.bound {
            _ if figure.rounds == 0 => "**not measured**",
            Some(bound) if reaches(bound) => "met",
            Some(_) if of_peer && !reaches(1.0) => "**missed; the peer wins**",
            Some(_) => "**missed**",
            None if of_peer && !reaches(1.0) => "**the peer wins**",
            None => "",
        }
    }
}
