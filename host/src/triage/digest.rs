//! Everything for an overview, from one reading of the ledgers.

use anyhow::Result;

use super::cause::Causes;
use super::survey::oldest;
use super::{Group, Overview, Triage};
use crate::ledger::Glance;
use crate::model::Millis;

pub struct Digest {
    pub overview: Overview,
    /// The most common first.
    pub causes: Vec<Group>,
    /// When each open dead letter died, in order.
    pub deaths: Vec<Millis>,
}

impl Triage {
    pub async fn digest(&self) -> Result<Digest> {
        let (scope, mut causes) = (self.scope(None).await?, Causes::default());
        let pick = |entry: &Glance<'_>| Ok(entry.death().map(|_| causes.number(entry)));
        let (ledgers, backlogs) =
            tokio::try_join!(self.survey(&scope, pick), self.broker.backlog(&scope))?;
        let letters = oldest(&ledgers, None);
        Ok(Digest {
            overview: Overview::of(&ledgers, backlogs),
            causes: causes.group(letters.iter().map(|&(_, row, &number)| (row, number))),
            deaths: letters.iter().map(|(_, row, _)| row.died_at).collect(),
        })
    }
}
