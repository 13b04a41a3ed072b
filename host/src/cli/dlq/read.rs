//! `retake dlq list` and `stats`.

use std::io::Write;

use anyhow::Result;
use clap::Args;

use super::filters::Filters;
use crate::cli::output::{Out, count, note, stdout, to_the_second};
use crate::model::shorten;
use crate::triage::{ErrorView, Group, Listing, Queued, Summary, Triage};

/// The most causes in a table.
const CAUSES: usize = 40;

#[derive(Args)]
pub struct Query {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Query {
    pub async fn list(self, triage: Triage) -> Result<()> {
        let (letters, mut out) = (triage.list(&self.filters.into_filter()?).await?, stdout());
        if self.json {
            for letter in letters {
                out.json(&letter?)?;
            }
        } else if letters.len() == 0 {
            note("no dead letters");
        } else {
            print_letters(&mut out, letters)?;
        }
        Ok(out.flush()?)
    }

    pub async fn stats(self, triage: Triage) -> Result<()> {
        let (groups, mut out) = (triage.stats(&self.filters.into_filter()?).await?, stdout());
        if self.json {
            groups.iter().try_for_each(|group| out.json(group))?;
        } else if groups.is_empty() {
            note("no dead letters");
        } else {
            print_groups(&mut out, &groups)?;
            let total = |of: fn(&Group) -> usize| groups.iter().map(of).sum::<usize>();
            writeln!(
                out,
                "\n{}; {}, with {} behind",
                count(total(|group| group.count), "dead letter"),
                count(total(|group| group.parked_keys), "parked key"),
                count(total(|group| group.parked_behind), "message"),
            )?;
        }
        Ok(out.flush()?)
    }
}

pub fn print_letters(out: &mut Out, letters: Listing) -> Result<()> {
    let mut failure = None;
    let letters = letters.map_while(|letter| letter.map_err(|error| failure = Some(error)).ok());
    let head = ["ID", "KEY", "DIED", "ATTEMPTS", "CLASS", "THEN", "BEHIND", "ERROR"];
    out.table(head, letters.map(row))?;
    failure.map_or(Ok(()), Err)
}

fn row(letter: Summary) -> [String; 8] {
    let error = letter.error.map(|error| error.to_string()).unwrap_or_default();
    let queued = letter.queued.map(|queued| format!("({} queued) ", Queued::as_str(queued)));
    [
        letter.id,
        letter.key.map_or("-".to_owned(), |key| shorten(&key, 48)),
        letter.failed_at.map(|at| to_the_second(at.0)).unwrap_or_default(),
        letter.attempts.to_string(),
        letter.class.unwrap_or_default(),
        letter.then.unwrap_or_default().as_str().to_owned(),
        letter.parked_behind.to_string(),
        queued.unwrap_or_default() + &shorten(&error, 120),
    ]
}

pub fn print_groups(out: &mut Out, groups: &[Group]) -> Result<()> {
    let row = |group: &Group| {
        let cause = group.cause.clone();
        let (kind, status, type_name) = (cause.kind, cause.status, cause.type_name);
        [
            group.id.clone(),
            group.count.to_string(),
            group.parked_keys.to_string(),
            to_the_second(group.first_at.0),
            to_the_second(group.last_at.0),
            cause.source,
            cause.class,
            ErrorView { kind, status, type_name, message: cause.error }.to_string(),
        ]
    };
    let head = ["CAUSE", "LETTERS", "PARKED KEYS", "FIRST", "LAST", "SOURCE", "CLASS", "ERROR"];
    let (shown, rest) = groups.split_at(groups.len().min(CAUSES));
    out.table(head, shown.iter().map(row))?;
    if !rest.is_empty() {
        let letters = count(rest.iter().map(|group| group.count).sum(), "letter");
        writeln!(out, "and {letters} of {}; --json lists all", count(rest.len(), "rarer cause"))?;
    }
    Ok(())
}
