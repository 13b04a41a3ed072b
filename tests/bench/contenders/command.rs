//! One command of the `retake` binary, from its start to its exit.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::Job;
use crate::meter::Sample;

pub fn run(job: &Job, line: &str) -> Result<Sample> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_retake"));
    command.args(line.split(' ')).current_dir(&job.dir).env("BENCH_SERVER", &job.server);
    let start = Instant::now();
    let output = command.stdout(Stdio::null()).output()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    // SAFETY: the structure is all numbers, and the call only writes it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let cpu =
        [usage.ru_utime, usage.ru_stime].map(|cpu| cpu.tv_sec as f64 + cpu.tv_usec as f64 / 1e6);
    let peak_bytes = (usage.ru_maxrss as u64) << 10;
    Ok(Sample { count: 1, seconds, cpu_seconds: cpu.iter().sum(), peak_bytes, ..Sample::default() })
}
