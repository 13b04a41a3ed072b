//! Lists, shows and exports dead letters.

use std::sync::Arc;

use anyhow::Result;

use super::spool::{Spool, Spot};
use super::survey::{Ledger, Row, oldest};
use super::{Detail, Filter, Queued, Summary, Triage};
use crate::ledger::{Entry, Glance};

/// The most ids that a [`Detail`] gives of what is parked behind it.
const BEHIND: usize = 20;

/// Dead letters, read from a spool one at a time. Its `len` is known at once.
pub struct Listing {
    spool: Spool,
    letters: std::vec::IntoIter<Listed>,
}

struct Listed {
    spot: Spot,
    behind: u32,
    holds_key: bool,
    queued: Option<Queued>,
}

impl Listing {
    /// Only the letters that park a key, those with the most behind them first.
    #[must_use]
    pub fn parked_keys(self) -> Self {
        let mut letters: Vec<_> = self.letters.filter(|letter| letter.holds_key).collect();
        letters.sort_by_key(|letter| std::cmp::Reverse(letter.behind));
        Self { letters: letters.into_iter(), ..self }
    }
}

impl Iterator for Listing {
    type Item = Result<Summary>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        let Listed { spot, behind, queued, .. } = self.letters.nth(skipped)?;
        let summary = self.spool.get(spot).and_then(|bytes| Ok(postcard::from_bytes(&bytes)?));
        Some(summary.map(|summary| Summary { parked_behind: behind, queued, ..summary }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.letters.size_hint()
    }
}

impl ExactSizeIterator for Listing {}

impl Triage {
    /// The matching dead letters, in the order that they died.
    pub async fn list(&self, filter: &Filter) -> Result<Listing> {
        let encode = |entry: &Glance<'_>| Ok(postcard::to_stdvec(&Summary::from(&entry.entry()?))?);
        let (spool, ledgers) = self.spool_letters(filter, encode).await?;
        let letters = oldest(&ledgers, filter.limit).into_iter().map(|(_, row, &spot)| Listed {
            spot,
            behind: row.behind,
            holds_key: row.holds_key(),
            queued: row.queued,
        });
        Ok(Listing { spool, letters: letters.collect::<Vec<_>>().into_iter() })
    }

    /// The matching dead letters in full, in the order that they died.
    pub async fn export(
        &self,
        filter: &Filter,
    ) -> Result<impl Iterator<Item = Result<Entry>> + use<>> {
        let (mut spool, ledgers) =
            self.spool_letters(filter, |entry| Ok(entry.value.clone())).await?;
        let letters = oldest(&ledgers, filter.limit).into_iter();
        let letters: Vec<_> =
            letters.map(|(at, _, &spot)| (Arc::clone(&ledgers[at].partition), spot)).collect();
        let key = self.config.source.key.clone();
        Ok(letters.into_iter().map(move |(partition, spot)| spool.entry(spot, &partition, &key)))
    }

    async fn spool_letters<B: AsRef<[u8]>>(
        &self,
        filter: &Filter,
        encode: impl Fn(&Glance<'_>) -> Result<B> + Send + Sync,
    ) -> Result<(Spool, Vec<Ledger<Spot>>)> {
        let scope = self.scope(filter.source.as_deref()).await?;
        let mut spool = Spool::new(&self.config.ledger.cache_dir);
        let pick = |entry: &Glance<'_>| {
            filter.matches(entry).then(|| spool.put(encode(entry)?.as_ref())).transpose()
        };
        let ledgers = self.survey(&scope, pick).await?;
        Ok((spool, ledgers))
    }

    /// The entries with this id, in any state. There are several only if a publisher reused an id.
    pub async fn show(&self, id: &str) -> Result<Vec<Detail>> {
        let scope = self.scope_of(&[id.to_owned()]).await?;
        let pick = |entry: &Glance<'_>| {
            (entry.message.id() == id)
                .then(|| Ok(Box::new(Detail::from(&entry.entry()?))))
                .transpose()
        };
        let mut details = Vec::new();
        for ledger in self.survey(&scope, pick).await? {
            for (row, detail) in ledger.picked() {
                let mut detail = Detail::clone(detail);
                (detail.summary.parked_behind, detail.summary.queued) = (row.behind, row.queued);
                let (holder, behind) = neighbours(&ledger, row);
                if holder.is_some() || !behind.is_empty() {
                    // Rows hold no ids, and which ones matter was not known in the first reading.
                    let wanted = |seq| holder == Some(seq) || behind.contains(&seq);
                    let pick =
                        |entry: &Glance<'_>| Ok(wanted(entry.seq).then(|| entry.message.id()));
                    let again = self.survey(&[Arc::clone(&ledger.partition)], pick).await?;
                    let id_of = |seq: u64| again[0].row(seq)?.picked.clone();
                    detail.held_by = holder.and_then(id_of);
                    detail.behind = behind.iter().copied().filter_map(id_of).collect();
                }
                details.push(detail);
            }
        }
        Ok(details)
    }
}

/// The head of the line that `row` waits in, and the first of those that it parks.
fn neighbours<T>(ledger: &Ledger<T>, row: &Row<T>) -> (Option<u64>, Vec<u64>) {
    let line = ledger.rows.iter().filter(|other| row.lane.is_some() && other.lane == row.lane);
    let mut line =
        line.filter(|other| other.holds_key() || !other.is_dead()).map(|other| other.seq);
    let holder = line.clone().next().filter(|&head| head < row.seq && !row.is_dead());
    let behind = line.by_ref().filter(|&seq| seq > row.seq).take(BEHIND.min(row.behind as usize));
    (holder, behind.collect())
}
