//! Judges a history against the guarantees. It knows the promises and nothing of the engine.
//!
//! Two views are kept. A [`Stream`] follows a partition through all its owners. A [`Tenure`] is
//! what one owner has been told, from which its every call and checkpoint can be judged exactly.

mod calls;
mod checkpoints;
mod commands;
pub mod facts;
mod liveness;
mod stream;
mod tenure;
mod tests;

use std::collections::BTreeMap;

use retake::internals::ledger::Lease;
use retake::internals::model::Millis;

use self::calls::Host;
use self::facts::{Deed, Fact, HostId, News, Sight, Terms};
use self::stream::Stream;
use self::tenure::Tenure;

/// The promise that a history has broken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    NothingLost,
    KeyOrder,
    Isolation,
    BoundedRetries,
    Faithful,
    NoDuplicates,
    Then,
    Pause,
    Budget,
    Limits,
    Ledger,
    Commands,
    Ownership,
    Liveness,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

pub type Verdict = Result<(), Violation>;

macro_rules! require {
    ($holds:expr, $rule:ident, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            let rule = $crate::simulation::checker::Rule::$rule;
            return Err($crate::simulation::checker::Violation { rule, detail: format!($($detail)+) });
        }
    };
}
use require;

pub struct Checker {
    terms: Terms,
    now: Millis,
    /// Orders facts that share a millisecond.
    moment: u64,
    streams: Vec<Stream>,
    /// The leases that some engine is serving, or is about to.
    tenures: BTreeMap<Lease, Tenure>,
    hosts: BTreeMap<HostId, Host>,
}

impl Checker {
    pub fn new(terms: Terms) -> Self {
        let streams = terms.sources.iter().map(|_| Stream::default()).collect();
        let (tenures, hosts) = Default::default();
        Self { terms, now: 0, moment: 0, streams, tenures, hosts }
    }

    pub fn check(&mut self, now: Millis, fact: Fact) -> Verdict {
        (self.now, self.moment) = (now, self.moment + 1);
        match fact {
            Fact::Published { partition, line } => self.streams[partition].publish(line),
            Fact::Offered { partition, number, line } => {
                self.streams[partition].offer(number, line);
            }
            Fact::Granted { lease, host, partition } => {
                self.hosts.entry(host).or_insert_with(|| Host::new(&self.terms));
                let stream = &mut self.streams[partition];
                stream.grant(lease);
                self.tenures.insert(lease, Tenure::restore(host, partition, stream));
            }
            Fact::Deposed { lease } => {
                for stream in self.streams.iter_mut().filter(|each| each.owner == Some(lease)) {
                    (stream.owner, stream.may_repeat) = (None, true);
                }
            }
            Fact::Landed { partition, changes, unread } => {
                self.streams[partition].land(changes, unread)?;
            }
            Fact::Rewound { partition, unread } => self.streams[partition].rewind(unread),

            Fact::Told { lease, news } => self.told(lease, news),
            Fact::Delivered { lease, sight, position, offset, redelivered } => {
                self.delivered(lease, sight, position, offset, redelivered);
            }
            Fact::Commanded { lease, id, wish } => {
                if let Some(tenure) = self.tenures.get_mut(&lease) {
                    tenure.wishes.retain(|(other, _)| *other != id);
                    tenure.wishes.extend(wish.map(|wish| (id, wish)));
                }
            }
            Fact::Succeeded { lease, delivery } => self.succeeded(lease, delivery),
            Fact::Failed { lease, delivery, ruling } => self.failed(lease, delivery, ruling)?,
            Fact::Confirmed { lease, delivery, redrives } => {
                if let Some(tenure) = self.tenures.get_mut(&lease) {
                    let stream = &mut self.streams[tenure.partition];
                    tenure.confirm((delivery, redrives), &self.terms, (lease, stream));
                }
            }
            Fact::Thawed { host } => self.each_of(host, |tenure| {
                tenure.doubts = 1 + u8::from(tenure.saving.is_some());
            }),
            Fact::Stopping { host } => {
                self.hosts.entry(host).or_insert_with(|| Host::new(&self.terms)).stopping = true;
                self.each_of(host, |tenure| _ = tenure.releasing.get_or_insert(now));
            }
            Fact::Gone { host } => {
                self.hosts.remove(&host);
                self.tenures.retain(|_, tenure| tenure.host != host);
            }

            Fact::Obeyed { host, deeds } => self.obeyed(host, &deeds)?,
            Fact::Called { lease, sight, attempt, crashed } => {
                self.called(lease, sight, attempt, crashed)?
            }
            Fact::Copying { lease, route, rows } => {
                serving(&mut self.tenures, lease)?.copying(route.as_deref(), &rows)?;
            }
            Fact::Checkpointed { lease, changes, cut, last } => {
                self.checkpointed(lease, changes, cut, last)?;
            }
            Fact::Polled { host, poll } => self.polled(host, poll)?,
            Fact::Silence => self.silence()?,
            Fact::End => self.streams.iter().try_for_each(Stream::end)?,
        }
        Ok(())
    }

    fn told(&mut self, lease: Lease, news: News) {
        let Some(tenure) = self.tenures.get_mut(&lease) else { return };
        match news {
            News::Assigned => {
                tenure.assigned = true;
                tenure.releasing = self.hosts[&tenure.host].stopping.then_some(self.now);
            }
            News::Restored => tenure.restored = true,
            News::Revoking => _ = tenure.releasing.get_or_insert(self.now),
            News::Saved => tenure.saved(),
            News::Lost => self.close(lease),
            News::Broken => tenure.broken = true,
        }
    }

    fn delivered(&mut self, lease: Lease, sight: Sight, position: usize, offset: u64, again: bool) {
        if let Some(tenure) = self.tenures.get_mut(&lease) {
            let stream = &mut self.streams[tenure.partition];
            stream.positions.insert(sight.delivery, position);
            tenure.receive(sight, (offset, self.now), again, stream);
        }
    }

    fn obeyed(&mut self, host: HostId, deeds: &[(Lease, Deed)]) -> Verdict {
        for (&lease, tenure) in self.tenures.iter_mut().filter(|(_, tenure)| tenure.host == host) {
            let mut probe = tenure.obey_quietly();
            for &(_, deed) in deeds.iter().filter(|(by, _)| *by == lease) {
                tenure.obey(deed, self.now, (lease, &mut self.streams[tenure.partition]))?;
                probe |= tenure.obey_quietly();
            }
            let sources = &mut self.hosts.get_mut(&host).expect("it has a lease").sources;
            let pause = sources[self.terms.sources[tenure.partition]].pause.as_mut();
            if let Some((_, next_probe)) = pause.filter(|_| probe) {
                *next_probe = 0;
            }
        }
        Ok(())
    }

    /// The engine has let go of a lease. A pause ends with the host's last lease of its source.
    fn close(&mut self, lease: Lease) {
        let Some(Tenure { host, partition, .. }) = self.tenures.remove(&lease) else { return };
        let source = self.terms.sources[partition];
        if self.tenures_of(host).all(|other| self.terms.sources[other.partition] != source) {
            self.hosts.get_mut(&host).expect("it had a lease").sources[source].pause = None;
        }
    }

    fn tenures_of(&self, host: HostId) -> impl Iterator<Item = &Tenure> {
        self.tenures.values().filter(move |tenure| tenure.host == host && tenure.assigned)
    }

    fn each_of(&mut self, host: HostId, action: impl FnMut(&mut Tenure)) {
        let tenures = self.tenures.values_mut();
        tenures.filter(|tenure| tenure.host == host && tenure.assigned).for_each(action);
    }
}

fn serving(tenures: &mut BTreeMap<Lease, Tenure>, lease: Lease) -> Result<&mut Tenure, Violation> {
    let detail = || format!("the engine acts on {lease:?}, which has ended");
    tenures.get_mut(&lease).ok_or_else(|| Violation { rule: Rule::Ownership, detail: detail() })
}
