//! Reads a dead-letter destination that is not a ledger, and adopts its letters.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use sha2::{Digest, Sha256};

use super::spool::{Spool, Spot};
use super::{Filter, Scope, Triage, now, siblings};
use crate::broker::Severity;
use crate::foreign::{self, Report};
use crate::ledger::{Command, Entry, Glance, Order};
use crate::model::{Message, Partition};
use crate::secrets::Secrets;

/// Bytes of letters in one command, unless a single one is larger.
const COMMAND_BYTES: usize = 256 << 10;

/// What [`Triage::browse`] found.
pub enum Found<'a> {
    Letter(&'a Message, &'a Report),
    /// A line that a host recorded there.
    Line(&'a [u8]),
}

/// The letters that an import will adopt, and those that it leaves.
pub struct Import {
    pub letters: usize,
    /// Open in the ledger already, or in the destination twice.
    pub known: usize,
    /// Since redriven or discarded: adopted before, or this consumer's own.
    pub resolved: usize,
    /// Counts of the letters that came from a topic or queue that this consumer does not read.
    pub strangers: BTreeMap<String, usize>,
    /// Counts of the letters that failed in another consumer group, which may share the source.
    pub other_groups: BTreeMap<String, usize>,
    /// Left for a later import by the filter's limit.
    pub remaining: usize,
    /// Counts of `letters` by the system whose headers they have.
    pub systems: BTreeMap<&'static str, usize>,
    /// Whether every ledger has a host to take them up.
    pub running: bool,
    again: bool,
    scope: Scope,
    /// For each partition of the scope, in the destination's order.
    spots: Vec<Vec<Spot>>,
    spool: Spool,
}

impl Triage {
    pub fn secrets(&self) -> Secrets {
        Secrets::of(&self.config)
    }

    /// Visits what `from` holds and `filter` matches, with credentials masked in each error. The
    /// filter's `source` is where a letter came from, and its `limit` is left to `visit`.
    pub async fn browse(
        &self,
        from: &str,
        filter: &Filter,
        mut visit: impl FnMut(Found<'_>) -> Result<()> + Send,
    ) -> Result<()> {
        let (config, secrets) = (&self.config, self.secrets());
        let ledger_or_source =
            |source: &String| source == from || config.ledger_name(source) == from;
        ensure!(
            !config.source.names.iter().any(ledger_or_source),
            "{from} is a source or a ledger of {}, not a place for dead letters",
            config.name
        );
        let is_filtered = *filter != Filter { limit: filter.limit, ..Filter::default() };
        let mut each = |mut letter: Message| {
            if let Some(line) = foreign::recorded_line(&letter) {
                ensure!(!is_filtered, "{from} holds a recording, to which only --limit applies");
                return visit(Found::Line(line));
            }
            config.source.key.apply(&mut letter);
            let mut report = Report::of(&letter);
            secrets.mask_error(&mut report.error, &letter);
            let matches = || {
                let value = report.entry(&letter, letter.origin(), None).encode();
                let mut entry =
                    Glance::decode(letter.origin(), &value).expect("it was just encoded");
                config.source.key.apply(&mut entry.message);
                (filter.source.is_none() || filter.source == report.source)
                    && filter.matches(&entry)
            };
            if !is_filtered || matches() { visit(Found::Letter(&letter, &report)) } else { Ok(()) }
        };
        self.broker.browse(from, &mut each).await
    }

    /// Each letter goes to the source that its headers name, or else to the only one; with `into`,
    /// all go there. `groups` are consumer groups whose letters count as this one's. With `again`,
    /// letters that have been resolved are adopted too.
    pub async fn plan_import(
        &self,
        from: &str,
        into: Option<&str>,
        groups: &[String],
        again: bool,
        filter: &Filter,
    ) -> Result<Import> {
        let scope = self.scope(into).await?;
        let Holdings { mut open, adopted, mut sizes, running } = self.holdings(&scope).await?;
        let mut plan = Import {
            letters: 0,
            known: 0,
            strangers: BTreeMap::new(),
            other_groups: BTreeMap::new(),
            resolved: 0,
            remaining: 0,
            again,
            systems: BTreeMap::new(),
            running,
            spots: vec![Vec::new(); scope.len()],
            spool: Spool::new(&self.config.ledger.cache_dir),
            scope,
        };
        let (sources, mut alike) = (&self.config.source.names, HashMap::default());
        let only = into.or(sources.first().filter(|_| sources.len() == 1).map(String::as_str));
        let capacity = self.broker.pace().ledger_capacity.min(self.config.ledger.max_entries);
        let is_own_route = self.keeps_copies_in(from);
        self.browse(from, filter, |found| {
            let Found::Letter(letter, report) = found else {
                bail!("{from} holds a recording, not dead letters");
            };
            let source = into.or(report.source.as_deref()).or(only).unwrap_or("(not stated)");
            let Some(first) = plan.scope.iter().position(|it| it.source == source) else {
                *plan.strangers.entry(source.to_owned()).or_default() += 1;
                return Ok(());
            };
            let is_other = |group: &&String| **group != self.config.name && !groups.contains(group);
            if let Some(group) = report.group.as_ref().filter(is_other) {
                *plan.other_groups.entry(group.clone()).or_default() += 1;
                return Ok(());
            }
            let count = siblings(&plan.scope, &plan.scope[first]);
            let at = first + (report.partition.unwrap_or(letter.partition()) % count) as usize;
            let id = name(letter, report, &plan.scope[at], count, &mut alike);
            let dated = Report { failed_at: report.failed_at.or(Some(now())), ..report.clone() };
            let entry = dated.entry(letter, &plan.scope[at], id.as_deref());
            let entry = Entry { siblings: count, ..entry };
            let identity = entry.identity();
            let is_own = letter.header("retake-consumer") == Some(self.config.name.as_bytes());
            if !open.insert(identity) {
                plan.known += 1;
            } else if !again && (adopted.contains(&identity) || (is_own && is_own_route)) {
                plan.resolved += 1;
            } else if filter.limit.is_some_and(|limit| plan.letters >= limit) {
                plan.remaining += 1;
            } else {
                sizes[at] += 1;
                // A full ledger would stop live traffic.
                ensure!(
                    sizes[at] <= capacity / 2,
                    "that would fill over half the ledger of {}, which holds {capacity} entries: \
                     there is room for --limit {}; resolve those, then import the next part",
                    plan.scope[at],
                    plan.letters
                );
                plan.letters += 1;
                *plan.systems.entry(report.system.unwrap_or("no known system")).or_default() += 1;
                plan.spots[at].push(plan.spool.put(&entry.encode())?);
            }
            Ok(())
        })
        .await?;
        Ok(plan)
    }

    /// Each command is durable or was never sent. The owner checks its receipts too, so a plan
    /// that has gone stale adopts nothing twice.
    pub async fn import(&self, mut plan: Import, mut sent: impl FnMut(usize)) -> Result<()> {
        // Dead letters are often adopted before the first run, which would create the ledgers.
        let findings = self.broker.prepare(true).await?;
        if let Some(finding) = findings.iter().find(|it| it.severity == Severity::Error) {
            bail!("{}", finding.text);
        }
        for (partition, spots) in plan.scope.iter().zip(plan.spots) {
            let mut spots = spots.into_iter().peekable();
            let (mut entries, mut bytes) = (Vec::<Bytes>::new(), 0);
            while let Some(spot) = spots.next() {
                entries.push(plan.spool.get(spot)?.into());
                bytes += spot.length;
                let fits = |next: &Spot| bytes + next.length <= COMMAND_BYTES;
                if entries.len() == Command::MAX_TARGETS || !spots.peek().is_some_and(fits) {
                    let count = entries.len();
                    let order =
                        Order::Import { entries: std::mem::take(&mut entries), again: plan.again };
                    self.send(partition, vec![order]).await?;
                    sent(count);
                    bytes = 0;
                }
            }
        }
        Ok(())
    }

    /// Whether this consumer's letters in `place` are mere copies of what its ledgers have held.
    fn keeps_copies_in(&self, place: &str) -> bool {
        let config = &self.config;
        let defaults = config.source.names.iter().map(|source| config.route(source, None));
        let mut routes = defaults.chain(config.routes.values().cloned());
        routes.any(|route| !route.handoff && route.to.name().is_some_and(|name| name == place))
    }

    async fn holdings(&self, scope: &Scope) -> Result<Holdings> {
        let ledgers = self.survey(scope, |entry| Ok(Some(entry.entry()?.identity()))).await?;
        let running = ledgers.iter().all(|ledger| ledger.owner().is_some());
        let mut all = Holdings { running, ..Holdings::default() };
        for ledger in &ledgers {
            let before = all.open.len();
            all.open.extend(ledger.picked().map(|(_, identity)| *identity));
            for (_, command) in &ledger.commands {
                let Order::Import { entries, .. } = &command.order else { continue };
                for entry in entries {
                    all.open.insert(Entry::decode(&ledger.partition, entry)?.identity());
                }
            }
            all.sizes.push(all.open.len() - before);
            all.adopted.extend(ledger.receipts.values().flatten());
        }
        Ok(all)
    }
}

/// What some ledgers know, as identities.
#[derive(Default)]
struct Holdings {
    /// What they hold, or are about to.
    open: HashSet<u128>,
    /// What any import has adopted.
    adopted: HashSet<u128>,
    /// How many of `open` each has.
    sizes: Vec<usize>,
    /// Whether each has an owner.
    running: bool,
}

/// What follows the source in an adopted letter's id; `None` for the original's own place.
///
/// A handler knows a repeat by its id, so it must be the same in every import and no other
/// message's. A place in a queue is neither, which leaves the content. `alike` tells equal letters
/// apart.
fn name(
    letter: &Message,
    report: &Report,
    partition: &Arc<Partition>,
    siblings: u32,
    alike: &mut HashMap<[u8; 8], u32>,
) -> Option<Vec<u8>> {
    if let Some(id) = letter.parts().id.filter(|_| siblings == 1) {
        return Some(id.to_vec());
    }
    let origin = (report.source.as_deref(), report.partition);
    if origin == (Some(&partition.source), Some(partition.index)) && report.offset.is_some() {
        return None;
    }
    let mut digest = Sha256::new_with_prefix(letter.source());
    // These say how it got to where it was found, which can change while it lies there.
    let is_lasting = |name: &[u8]| !name.starts_with(b"amqp-") && !name.starts_with(b"retake-");
    let headers = letter.headers().filter(|(name, _)| is_lasting(name));
    let headers = headers.flat_map(|(name, value)| [Some(name), value]);
    for part in headers.chain([letter.record_key(), letter.parts().body]) {
        digest.update(part.map_or(u64::MAX, |part| part.len() as u64).to_le_bytes());
        digest.update(part.unwrap_or_default());
    }
    digest.update(letter.timestamp().unwrap_or(0).to_le_bytes());
    let digest: [u8; 8] = *digest.finalize().first_chunk().expect("it has 32 bytes");
    let number = alike.entry(digest).and_modify(|number| *number += 1).or_insert(1);
    Some(format!("{}/import-{:016x}-{number}", partition.index, u64::from_be_bytes(digest)).into())
}
