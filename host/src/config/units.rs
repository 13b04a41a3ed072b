//! Rates and sizes as people write them. No error repeats its input.

use crate::model::time::parse_duration;

/// Reads `200/s`, `10/min` or `5/100ms` as a count a second. A number alone is a second's.
pub(crate) fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let (count, period) = text.split_once('/').unwrap_or((text, "s"));
    let period = parse_duration(period).or_else(|_| parse_duration(&format!("1{period}")));
    let rate = count.trim().parse::<f64>().ok().zip(period.ok());
    rate.map(|(count, period)| count / period.as_secs_f64())
        .filter(|rate| (1e-5..=1e9).contains(rate))
        .ok_or("expected a rate such as 200/s or 10/min, of at least 1/day")
}

/// Reads `64MiB` or `1.5 GB` as bytes.
pub(crate) fn parse_size(text: &str) -> Result<usize, &'static str> {
    const EXPECTED: &str = "expected a size with its unit, such as 512KiB, 64MiB or 1GB";
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).ok_or(EXPECTED)?);
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "b" => 1,
        "kb" => 1000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "kib" | "ki" => 1 << 10,
        "mib" | "mi" => 1 << 20,
        "gib" | "gi" => 1 << 30,
        _ => return Err(EXPECTED),
    };
    let bytes = count.trim().parse::<f64>().or(Err(EXPECTED))? * f64::from(unit);
    (0.0..1e15).contains(&bytes).then_some(bytes as usize).ok_or(EXPECTED)
}
