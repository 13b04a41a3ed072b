//! Hands every entry to another system. The group's offsets are already past them, so a consumer
//! that takes over would never see them.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;

use super::spool::{Spool, Spot};
use super::survey::Ledger;
use super::view::state_name;
use super::{Counts, Queued, Triage};
use crate::broker::Letter;
use crate::config::Destination;
use crate::ledger::{Entry, Glance, Order};
use crate::model::{KeySource, Ordering, Partition};

const BATCH: usize = 1_000;
const BATCH_BYTES: usize = 4 << 20;

/// Every entry of the ledgers, ready to be written elsewhere.
pub struct Ejection {
    pub entries: Counts,
    spool: Spool,
    key: KeySource,
    /// Each partition that has entries, with the last of them.
    ends: Vec<(Arc<Partition>, u64)>,
    /// Oldest first within each key, and the next to be taken last.
    queue: Vec<Leaving>,
}

struct Leaving {
    /// How many entries of its key go before it.
    rank: u32,
    /// Its partition's place in `ends`.
    at: usize,
    spot: Spot,
}

impl Ejection {
    /// The next entries, no two of one key; empty at the end.
    pub fn next_batch(&mut self) -> Result<Vec<Letter>> {
        let (mut letters, mut bytes) = (Vec::new(), 0);
        let rank = self.queue.last().map(|next| next.rank);
        while letters.len() < BATCH
            && bytes < BATCH_BYTES
            && let Some(next) = self.queue.pop_if(|next| Some(next.rank) == rank)
        {
            let entry = self.spool.entry(next.spot, &self.ends[next.at].0, &self.key)?;
            bytes += entry.message.size();
            letters.push(letter(&entry));
        }
        Ok(letters)
    }
}

/// The message as the handler would have got it, with what the ledger knew in headers.
fn letter(entry: &Entry) -> Letter {
    let message = &entry.message;
    let edited = entry.history.as_ref().and_then(|history| history.edited_body.as_ref());
    let headers = [
        ("retake-id", Some(message.id())),
        ("retake-source", Some(message.source().to_owned())),
        ("retake-state", Some(state_name(&entry.state).to_owned())),
        ("retake-then", entry.death().map(|death| death.then.as_str().to_owned())),
        ("retake-class", entry.death().map(|death| death.class.clone())),
    ];
    let headers =
        headers.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into())));
    Letter {
        message: edited.map_or_else(|| message.clone(), |body| message.with_body(body)),
        headers: headers.collect(),
        seq: None,
    }
}

impl Triage {
    /// Refuses while a host is running, which would go on changing the ledger, unless `force`.
    pub async fn plan_eject(&self, force: bool) -> Result<Ejection> {
        let mut spool = Spool::new(&self.config.ledger.cache_dir);
        let pick = |entry: &Glance<'_>| Ok(Some((spool.put(entry.value)?, entry.siblings)));
        let mut ledgers = self.survey(&self.scope(None).await?, pick).await?;
        if let Some(owner) = ledgers.iter().find_map(Ledger::owner).filter(|_| !force) {
            bail!(
                "{} is still running: stop every host first. One that was killed counts as \
                 running for a minute; --force skips that wait",
                owner.host
            );
        }
        ledgers.retain(|ledger| !ledger.rows.is_empty());

        let mut all = Vec::new();
        for (at, ledger) in ledgers.iter().enumerate() {
            let stays = |queued| !matches!(queued, Some(Queued::Discard | Queued::Purge));
            let rows = ledger.picked().filter(|(row, _)| stays(row.queued));
            all.extend(rows.map(|(row, &(spot, siblings))| (siblings, at, row, spot)));
        }
        // A key that moved when its source grew has its older entries under the lower count.
        all.sort_by_key(|&(siblings, ..)| siblings);
        let by_key = self.config.source.ordering == Ordering::Key;
        let mut ranks = HashMap::default();
        let queue = all.iter().map(|&(_, at, row, spot)| {
            let rank = row.lane.map_or(0, |lane| {
                let taken = ranks.entry((lane, (!by_key).then_some(at))).or_insert(0);
                std::mem::replace(taken, *taken + 1)
            });
            Leaving { rank, at, spot }
        });
        let mut queue: Vec<_> = queue.collect();
        queue.sort_by_key(|leaving| leaving.rank);
        queue.reverse();

        let end =
            |ledger: &Ledger<_>| Some((Arc::clone(&ledger.partition), ledger.rows.last()?.seq));
        Ok(Ejection {
            entries: Counts::of(all.iter().map(|&(_, _, row, _)| row)),
            ends: ledgers.iter().filter_map(end).collect(),
            key: self.config.source.key.clone(),
            spool,
            queue,
        })
    }

    /// Checks that a topic, queue or local file can take ejected entries.
    pub fn eject_destination(&self, name: &str) -> Result<Destination> {
        for source in &self.config.source.names {
            ensure!(name != source, "in {name} they would follow newer messages of their keys");
            ensure!(name != self.config.ledger_name(source), "{name} is a ledger");
        }
        Ok(Destination::Named(name.to_owned()))
    }

    /// Publishes the entries that are left. A batch waits until the one before is confirmed, so a
    /// failure leaves no gap in a key.
    pub async fn eject_to(&self, ejection: &mut Ejection, to: &Destination) -> Result<()> {
        loop {
            let letters = ejection.next_batch()?;
            if letters.is_empty() {
                return Ok(());
            }
            for (letter, outcome) in letters.iter().zip(self.broker.publish(to, &letters).await) {
                let id = || letter.message.id();
                outcome.with_context(|| {
                    format!("{to} did not take {}; the ledger is unchanged", id())
                })?;
            }
        }
    }

    /// Closes the entries, once all are durable elsewhere, so that no host handles them too.
    pub async fn close_ejected(&self, ejection: Ejection) -> Result<()> {
        ensure!(ejection.queue.is_empty(), "some entries have not been handed over");
        for (partition, through) in ejection.ends {
            self.send(&partition, vec![Order::Eject { through }]).await?;
        }
        Ok(())
    }
}
