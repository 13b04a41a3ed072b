//! `retake policy simulate`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::cli::output::{Out, inert, stdout};
use crate::cli::progress::{Reading, warn_of_gaps};
use crate::config::units::parse_rate;
use crate::model::Ordering;
use crate::offline::Subject;
use crate::offline::simulate::{self, ASSUMPTIONS, Options, Outcome, Simulation};

const LINE: usize = 92;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, in any order; - is standard input
    #[arg(required = true)]
    recording: Vec<PathBuf>,
    /// Shipped policies' names, modules' paths, or config files
    #[arg(long, required = true, num_args = 1.., value_name = "MODULE")]
    policy: Vec<String>,
    /// Settings for every policy, as TOML or JSON
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// What is kept in order [default: as the config files say, or else key]
    #[arg(long, value_parser = PossibleValuesParser::new(["key", "partition", "none"]).map(ordering))]
    ordering: Option<Ordering>,
    /// The most calls, as 200/s [default: as the config files say, or else no limit]
    #[arg(long, value_parser = parse_rate)]
    rate: Option<f64>,
    /// Also write one page with timelines
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON Lines: the recording's own outcome, then one for each policy
    #[arg(long)]
    json: bool,
}

fn ordering(word: String) -> Ordering {
    serde_json::from_value(word.into()).expect("only its variants are offered")
}

pub fn run(args: &Args) -> Result<()> {
    super::spare_inputs(args.html.as_deref(), &args.recording)?;
    let load = |name: &String| Subject::load(name, args.settings.as_deref());
    let subjects = args.policy.iter().map(load).collect::<Result<Vec<_>>>()?;
    let options = Options { ordering: args.ordering, rate: args.rate };
    let simulation = simulate::run(&subjects, &Reading::new(&args.recording).inputs(), options)?;
    for (subject, outcome) in subjects.iter().zip(&simulation.outcomes) {
        warn_of_gaps(subject, outcome.lacking);
    }
    if let Some(path) = &args.html {
        let written = std::fs::write(path, simulate::page(&simulation));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }

    let mut out = stdout();
    if args.json {
        simulation.columns().try_for_each(|outcome| out.json(outcome))?;
    } else {
        print(&mut out, &simulation)?;
    }
    Ok(out.flush()?)
}

fn print(out: &mut Out, simulation: &Simulation) -> io::Result<()> {
    let names: Vec<_> = simulation.columns().map(|outcome| inert(&outcome.name)).collect();
    let columns: Vec<_> = simulation.columns().map(Outcome::rows).collect();
    let widths: Vec<_> = names.iter().map(|name| name.chars().count().max(8) + 2).collect();
    write!(out, "{}\n\n{:25}", simulation.summary(), "")?;
    names.iter().zip(&widths).try_for_each(|(name, &width)| write!(out, "{name:>width$}"))?;
    for (row, (label, _)) in columns.iter().take(1).flatten().enumerate() {
        write!(out, "\n{label:25}")?;
        for (column, &width) in columns.iter().zip(&widths) {
            write!(out, "{:>width$}", column[row].1)?;
        }
    }
    write!(out, "\n\nThis assumes:")?;
    for assumption in ASSUMPTIONS {
        let mut used = 0;
        write!(out, "\n-")?;
        for word in assumption.split(' ') {
            used += word.len() + 1;
            if used > LINE {
                write!(out, "\n ")?;
                used = word.len() + 1;
            }
            write!(out, " {word}")?;
        }
    }
    writeln!(out)
}
