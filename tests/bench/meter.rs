//! Measures the process that it runs in.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// What one run measured. A contender prints it as its last line.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// The messages, calls or decisions in the measured span.
    pub count: u64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_bytes: u64,
    pub p99_micros: Option<u32>,
    /// Messages that were finished out of their key's order, where there is one to keep.
    pub out_of_order: Option<u64>,
    /// Messages that were handled again after they were finished.
    pub repeats: u64,
    /// Messages that were refused for good, and so belong in the dead-letter topic.
    pub poisoned: u64,
    /// The contender was too slow to cover the span, so this is of a part.
    pub cut_short: bool,
}

#[derive(Clone, Copy)]
pub struct Mark {
    pub count: u64,
    pub at: Instant,
    cpu_seconds: f64,
}

impl Mark {
    pub fn now(count: u64) -> Self {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        let cpu_seconds = time.tv_sec as f64 + time.tv_nsec as f64 / 1e9;
        Self { count, at: Instant::now(), cpu_seconds }
    }

    pub fn until(self, end: Self) -> Result<Sample> {
        Ok(Sample {
            count: end.count - self.count,
            seconds: (end.at - self.at).as_secs_f64(),
            cpu_seconds: end.cpu_seconds - self.cpu_seconds,
            peak_bytes: peak_bytes()?,
            ..Sample::default()
        })
    }
}

fn peak_bytes() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this needs Linux")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("/proc/self/status has no VmHWM")?.trim().parse::<u64>()? << 10)
}

/// A clock that two processes share.
pub fn wrapping_micros() -> u32 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u32
}
