//! `retake policy test`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::cli::Usage;
use crate::cli::output::{Out, count, inert, inert_lines, note, reader_has_left, stdout};
use crate::cli::progress::{Reading, warn_of_gaps};
use crate::offline::Subject;
use crate::offline::test::{self, Case, Junit, Totals};
use crate::policy::stamp;

/// The failed cases that are printed in full. A recording can have millions.
const SHOWN: u64 = 20;
const POLL: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
pub struct Args {
    /// A shipped policy's name, a module's path, or a config file
    module: String,
    /// Files of cases, or recordings; - is standard input
    #[arg(required = true)]
    cases: Vec<PathBuf>,
    /// The policy's settings, as TOML or JSON
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Write the policy's decisions into the files, where they differ from `expect`
    #[arg(long, conflicts_with = "watch")]
    update: bool,
    /// Run again whenever the policy, its settings or the cases change
    #[arg(long)]
    watch: bool,
    /// Also write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print JSON Lines: every failed case, then the totals
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let from_stdin = args.cases.iter().any(|path| path == Path::new("-"));
    if from_stdin && (args.watch || args.update) {
        bail!(Usage("--watch and --update need files, not standard input".into()));
    }
    super::spare_inputs(args.junit.as_deref(), &args.cases)?;
    if args.watch { watch(args) } else { once(args) }
}

fn watch(args: &Args) -> Result<()> {
    let stamps = || {
        let files = Subject::files(&args.module).into_iter().chain(args.cases.clone());
        files.chain(args.settings.clone()).map(|path| stamp(&path)).collect::<Vec<_>>()
    };
    let mut tested = stamps();
    loop {
        if let Err(error) = once(args) {
            ensure!(!reader_has_left(&error), error);
            note(format!("error: {}", inert_lines(&format!("{error:#}"))));
        }
        note("watching for changes; Ctrl-C stops\n");
        // A file that is still being written changes again before the next look.
        let mut seen = tested.clone();
        tested = loop {
            std::thread::sleep(POLL);
            let before = std::mem::replace(&mut seen, stamps());
            if seen != tested && seen == before {
                break seen;
            }
        };
    }
}

fn once(args: &Args) -> Result<()> {
    let Some(path) = &args.junit else { return verdict(&check(args, None)?) };
    let unwritable = || format!("cannot write {}", path.display());
    let mut junit = Junit::new().with_context(unwritable)?;
    let totals = check(args, Some(&mut junit));
    let problem = match &totals {
        Ok(totals) => totals.emptiness().map(str::to_owned),
        Err(error) => Some(format!("{error:#}")),
    };
    problem.map_or(Ok(()), |problem| junit.add_failure(&problem)).with_context(unwritable)?;
    junit.save(path, &args.module).with_context(unwritable)?;
    verdict(&totals?)
}

fn verdict(totals: &Totals) -> Result<()> {
    ensure!(totals.failed == 0, "{} failed", count(totals.failed as usize, "case"));
    totals.emptiness().map_or(Ok(()), |why| bail!(why))
}

fn check(args: &Args, mut junit: Option<&mut Junit>) -> Result<Totals> {
    let subject = Subject::load(&args.module, args.settings.as_deref())?;
    let (reading, mut out, mut failed) = (Reading::new(&args.cases), stdout(), 0);
    let (run, all) = (if args.update { test::update } else { test::run }, junit.is_some());
    let totals = run(&subject, &reading.inputs(), all, &mut |case| {
        junit.iter_mut().try_for_each(|junit| junit.add(case))?;
        failed += u64::from(case.problem.is_some());
        if case.problem.is_some() && args.json {
            out.json(case)?;
        } else if case.problem.is_some() && failed <= SHOWN {
            reading.bar.suspend(|| print_case(&mut out, case))?;
        }
        Ok(())
    })?;
    drop(reading);

    warn_of_gaps(&subject, totals.lacking);
    if args.json {
        out.json(&json!({ "policy": subject.policy.label(), "totals": totals }))?;
    } else {
        print_totals(&mut out, subject.policy.label(), &totals)?;
    }
    out.flush()?;
    Ok(totals)
}

fn print_case(out: &mut Out, case: &Case) -> std::io::Result<()> {
    if let Some(problem) = &case.problem {
        writeln!(out, "{}", inert(&format!("{case}: {}", problem.problem)))?;
        problem.details().try_for_each(|line| writeln!(out, "  {}", inert(&line)))?;
    }
    out.flush()
}

fn print_totals(out: &mut Out, policy: &str, totals: &Totals) -> std::io::Result<()> {
    if totals.failed > SHOWN {
        writeln!(out, "and {} more; --json lists them all", totals.failed - SHOWN)?;
    }
    write!(out, "{policy}: {} passed, {} failed", totals.passed, totals.failed)?;
    let rest = [(totals.updated, "updated"), (totals.unchecked, "with no expectation")];
    rest.iter().filter(|(n, _)| *n > 0).try_for_each(|(n, what)| write!(out, ", {n} {what}"))?;
    writeln!(out)?;
    let Some(fuel) = &totals.fuel else { return Ok(()) };
    let (used, limit, percent) = (fuel.used, fuel.limit, fuel.share() * 100.0);
    let place = format!("{}:{}", inert(&fuel.file), fuel.line);
    writeln!(out, "fuel: at most {used} of a limit of {limit} ({percent:.2}%), at {place}")
}
