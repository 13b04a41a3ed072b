//! The contenders' rates and CPU as bars, a panel for each row that has a peer.

use std::fmt::{self, Write};

use super::figures::{Metric, Series, short};
use crate::row::Contender;

const LINE: usize = 22;
const LONGEST_BAR: f64 = 230.0;
/// Each column's metric, title and left edge.
const COLUMNS: [(Metric, &str, f64); 2] = [
    (Metric::Rate, "messages a second", 250.0),
    (Metric::PerCpuSecond, "messages per CPU-second", 550.0),
];

pub fn draw(all: &[Series]) -> Result<String, fmt::Error> {
    let (mut shapes, mut y) = (String::new(), LINE);
    for (_, title, x) in COLUMNS {
        writeln!(shapes, r##"<text x="{x}" y="{y}" fill="#57606a">{title}</text>"##)?;
    }
    let rows = all.chunk_by(|a, b| a.row.name == b.row.name);
    for panel in rows.filter(|panel| panel.iter().any(|one| one.contender.is_peer())) {
        y += LINE * 3 / 2;
        writeln!(
            shapes,
            r#"<text x="12" y="{y}" font-weight="600">{}</text>"#,
            panel[0].row.about
        )?;
        for one in panel.iter().filter(|one| one.samples().next().is_some()) {
            y += LINE;
            let remark = if one.lost_order() { " (loses order)" } else { "" };
            writeln!(shapes, r#"<text x="24" y="{y}">{}{remark}</text>"#, one.contender)?;
            for (metric, _, x) in COLUMNS {
                let widest = panel.iter().map(|one| one.figure(metric).most).fold(0.0, f64::max);
                bar(&mut shapes, one, metric, (x, y), LONGEST_BAR / widest)?;
            }
        }
    }
    let height = y + LINE;
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 850 {height}\" role=\"img\" \
         font-family=\"system-ui, sans-serif\" font-size=\"13\">\n\
         <title>retake beside its peers and a bare client; longer is better</title>\n\
         <rect width=\"850\" height=\"{height}\" fill=\"#fff\"/>\n{shapes}</svg>\n"
    ))
}

/// The bar is the median, and the line across its end is the spread.
fn bar(
    out: &mut String,
    one: &Series,
    metric: Metric,
    at: (f64, usize),
    scale: f64,
) -> fmt::Result {
    let ((x, y), figure) = (at, one.figure(metric));
    let fill = match one.contender {
        Contender::Retake => "#0969da",
        Contender::Bare => "#afb8c1",
        _ => "#d4a72c",
    };
    let (top, middle, width) = (y - 12, y - 5, (figure.median * scale).max(1.0));
    let (left, right) = (x + figure.least * scale, x + figure.most * scale);
    writeln!(out, r#"<rect x="{x}" y="{top}" width="{width:.1}" height="14" fill="{fill}"/>"#)?;
    writeln!(out, r##"<path d="M{left:.1} {middle}H{right:.1}" stroke="#24292f"/>"##)?;
    writeln!(out, r#"<text x="{:.1}" y="{y}">{}</text>"#, right + 6.0, short(figure.median))
}
