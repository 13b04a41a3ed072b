//! What hosts have logged. At the debug level every decision has a line, written before it is stored.

use std::collections::{BTreeMap, BTreeSet};

/// The policy's answer to one failed call.
#[derive(Debug)]
pub struct Decision<'a> {
    pub id: &'a str,
    pub attempt: u32,
    /// As `http 503` or `connect: refused`.
    pub error: &'a str,
    pub class: &'a str,
    pub died: bool,
}

pub fn decisions(log: &str) -> impl Iterator<Item = Decision<'_>> {
    log.lines().filter_map(|line| {
        let mut actions = [" retrying id=", " holding off id=", " dead-lettered id="].into_iter();
        let action = actions.find(|action| line.contains(action))?;
        let field = |name| field(line, name).unwrap_or_else(|| panic!("no {name} in {line}"));
        Some(Decision {
            id: field("id"),
            attempt: field("attempt").parse().unwrap(),
            error: field("error"),
            class: field("class"),
            died: action.contains("dead"),
        })
    })
}

/// The partitions that a host believes to be its own.
pub fn owned(log: &str) -> BTreeSet<String> {
    // Counted, in case an old lease's end is logged after a new one's start.
    let mut leases = BTreeMap::<_, u32>::new();
    for line in log.lines() {
        let Some(partition) = field(line, "partition") else { continue };
        let count = leases.entry(partition).or_default();
        if line.contains("took over") {
            *count += 1;
        } else if line.contains("handed over") || line.contains("lost the partition") {
            *count = count.saturating_sub(1);
        }
    }
    leases.into_iter().filter(|&(_, count)| count > 0).map(|(name, _)| name.into()).collect()
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = line.split_once(&format!(" {name}="))?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split(' ').next(),
    }
}
