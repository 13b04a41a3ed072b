//! The overview's two charts, as inline SVG.

use super::parts::{count, number};
use crate::console::html::{Html, html};
use crate::console::params::link;
use crate::model::Millis;
use crate::model::time::{format_duration, format_moment};
use crate::triage::Counts;

// The plot's edges, in a picture of 560 by 160.
const LEFT: f64 = 62.0;
const RIGHT: f64 = 552.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 138.0;

const BARS: u64 = 40;
/// Round lengths for a bar, in seconds. Past the last, it is whole days.
const BAR_LENGTHS: [u64; 16] =
    [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1_800, 3_600, 7_200, 14_400, 43_200, 86_400];
/// How far back the first sample is drawn, so that it shows when it is the only one.
const LEAD_IN: Millis = 10_000;

struct Plot {
    from: Millis,
    to: Millis,
    ceiling: usize,
}

impl Plot {
    fn new(from: Millis, to: Millis, highest: usize) -> Self {
        // Half of each of these is a whole number too.
        let round = (0..18).flat_map(|power| [2, 4, 6, 8, 10].map(|it| it * 10usize.pow(power)));
        Self { from, to, ceiling: round.into_iter().find(|&it| it >= highest).unwrap_or(highest) }
    }

    fn x(&self, at: Millis) -> f64 {
        LEFT + (RIGHT - LEFT) * (at - self.from) as f64 / (self.to - self.from) as f64
    }

    fn y(&self, value: usize) -> f64 {
        BOTTOM - (BOTTOM - TOP) * value as f64 / self.ceiling as f64
    }

    fn draw(&self, title: &str, legend: Html, marks: Html) -> Html {
        let lines = [0, self.ceiling / 2, self.ceiling].map(|value| {
            html!(
                r#"<path class="grid" d="M{LEFT} {y}H{RIGHT}"/>
                <text x="{LEFT}" y="{y}" dx="-8" dy="4" text-anchor="end">{value}</text>"#,
                y = self.y(value),
                value = number(value),
                LEFT,
                RIGHT,
            )
        });
        let span = self.to - self.from;
        let ticks = [(self.from, "start"), (self.from + span / 2, "middle"), (self.to, "end")];
        let ticks = ticks.map(|(at, anchor)| {
            let moment = format_moment(at);
            let time = moment.get(if span < 86_400_000 { 11..19 } else { 0..16 });
            html!(
                r#"<text x="{x}" y="156" text-anchor="{anchor}">{time}{zone}</text>"#,
                x = self.x(at),
                time = time.map(|time| time.replace('T', " ")),
                zone = (at == self.to).then_some(" UTC"),
                anchor,
            )
        });
        html!(
            r#"<figure class="card"><figcaption><b>{title}</b><span>{legend}</span></figcaption>
            <svg viewBox="0 0 560 160" aria-label="{title}">{axes}{marks}</svg></figure>"#,
            axes = lines.into_iter().chain(ticks).collect::<Html>(),
            title,
            legend,
            marks,
        )
    }
}

/// The entries in each state, stacked. `samples` is in order, and not empty.
pub(super) fn depth(samples: &[(Millis, Counts)]) -> Html {
    let highest = samples.iter().map(|(_, depth)| depth.total()).max().unwrap_or(0);
    let plot = Plot::new(samples[0].0 - LEAD_IN, samples[samples.len() - 1].0, highest);
    let area = |state: &str, height: fn(Counts) -> usize| {
        let points = samples
            .iter()
            .map(|&(at, depth)| html!("L{x:.1} {y:.1}", x = plot.x(at), y = plot.y(height(depth))));
        html!(
            r#"<path class="{state}" d="M{LEFT} {BOTTOM}V{first:.1}{points}V{BOTTOM}Z"/>"#,
            first = plot.y(height(samples[0].1)),
            points = points.collect::<Html>(),
            state,
            LEFT,
            BOTTOM,
        )
    };
    let areas = [
        area("waiting", Counts::total),
        area("parked", |depth| depth.dead + depth.parked),
        area("dead", |depth| depth.dead),
    ];
    let legend = html!(
        r#"<i class="dead"></i>dead<i class="parked"></i>parked<i class="waiting"></i>waiting"#
    );
    plot.draw("Depth since the console started", legend, areas.into_iter().collect())
}

/// Open dead letters by their time of death, which the ledger knows. A bar leads to its causes.
pub(super) fn deaths(sorted: &[Millis], now: Millis) -> Html {
    // Another host's clock may be ahead of this one.
    let latest = sorted.last().map_or(now, |&last| last.max(now));
    let span = latest - sorted.first().map_or(latest - 3_600_000, |&first| first);
    let least = span.div_ceil((BARS - 1) * 1000);
    let round = BAR_LENGTHS.into_iter().find(|&length| length >= least);
    let length = 1000 * round.unwrap_or(least.next_multiple_of(86_400));

    let bars: Vec<_> = sorted.chunk_by(|a, b| a / length == b / length).collect();
    let end = (latest / length + 1) * length;
    let highest = bars.iter().map(|bar| bar.len()).max().unwrap_or(0);
    let plot = Plot::new(end.saturating_sub(BARS * length), end, highest);
    let bar = |deaths: &&[Millis]| {
        let start = deaths[0] / length * length;
        let (since, until) = (format_moment(start), format_moment(start + length));
        // One letter beside a hundred thousand must still show.
        let y = plot.y(deaths.len()).min(BOTTOM - 2.0);
        html!(
            r#"<a href="{href}"><title>{letters} from {since}</title>
            <path class="reach" d="M{x:.1} {TOP}h{width:.1}V{BOTTOM}H{x:.1}Z"/>
            <path class="dead" d="M{x:.1} {y:.1}h{width:.1}V{BOTTOM}H{x:.1}Z"/></a>"#,
            href = link("causes", &[("since", &since), ("until", &until)]),
            letters = count(deaths.len(), "dead letter"),
            x = plot.x(start) + 1.0,
            width = (RIGHT - LEFT) / BARS as f64 - 2.0,
            since,
            y,
            TOP,
            BOTTOM,
        )
    };
    let legend = match bars.len() {
        0 => html!("none are open"),
        _ => html!("each bar is {length}, and a link", length = format_duration(length)),
    };
    plot.draw("When the open letters died", legend, bars.iter().map(bar).collect())
}
