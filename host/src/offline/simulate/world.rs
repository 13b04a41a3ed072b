//! What a recording shows of the handler: when each message came, and when calls failed.

use std::sync::Arc;

use crate::model::{Error, Health, Message, Millis};
use crate::offline::Gaps;
use crate::recording::Expect;

/// A time, and the place in the recording that orders what shares its millisecond.
pub(super) type Instant = (Millis, usize);

#[derive(Default)]
pub(super) struct World {
    pub from: Millis,
    pub to: Millis,
    pub healthy: u64,
    pub unplayed: u64,
    pub sources: Vec<Source>,
    pub stories: Vec<Story>,
}

#[derive(Default)]
pub(super) struct Source {
    pub name: String,
    pub partitions: Vec<u32>,
    pub keyed: bool,
    /// Every message, in order.
    pub arrivals: Vec<Arrival>,
    pub outages: Vec<Outage>,
    /// The recorded host's pauses, in which messages came that it saw only later.
    pub backlogs: Vec<Backlog>,
}

pub(super) struct Arrival {
    /// When its first call began, as far as one can tell.
    pub began: Instant,
    pub answered: Instant,
    /// `None` for a healthy message.
    pub story: Option<u32>,
}

pub(super) struct Outage {
    pub from: Millis,
    /// `Millis::MAX` if the recording ends first.
    pub to: Millis,
    pub errors: Vec<(Millis, Arc<Error>)>,
}

pub(super) struct Backlog {
    pub from: Millis,
    pub to: Millis,
    /// About how many messages came in that time.
    pub count: u64,
}

/// The recorded calls for a message that failed.
pub(super) struct Story {
    pub message: Message,
    /// Its place in its source's `partitions`.
    pub partition: usize,
    pub published: Option<Millis>,
    pub gaps: Gaps,
    /// Failures, and perhaps a success at the end.
    pub calls: Vec<Call>,
    /// The latest recorded decision.
    pub decision: Option<Expect>,
}

pub(super) struct Call {
    /// A call from this time on is taken for the same one. It is a little before `began`, since a
    /// real host is always a little late.
    pub from: Millis,
    pub began: Millis,
    pub answered: Instant,
    pub error: Option<Arc<Error>>,
    pub given: Option<Arc<Given>>,
    /// The outage that explains the failure.
    pub outage: Option<usize>,
}

/// What a host told its policy about a failure, and what it was answered.
pub(super) struct Given {
    pub attempt: u32,
    pub previous_delay: Millis,
    pub since_first_failure: Millis,
    pub age: Millis,
    pub health: Health,
    pub seed: u64,
    pub decision: Option<Expect>,
}

impl Story {
    /// The seed that this attempt had. With it, two policies differ by their rules and not by luck.
    pub fn seed(&self, attempt: u32) -> Option<u64> {
        let mut given = self.calls.iter().filter_map(|call| call.given.as_deref());
        given.rfind(|given| given.attempt == attempt).map(|given| given.seed)
    }

    pub fn is_from_host(&self) -> bool {
        self.calls.iter().filter_map(|call| call.given.as_ref()).any(|it| it.decision.is_some())
    }

    pub fn success(&self) -> Option<&Call> {
        self.calls.last().filter(|call| call.error.is_none())
    }

    /// The failures that no outage explains.
    pub fn own_failures(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.calls.iter().filter(|call| call.error.is_some() && call.outage.is_none())
    }

    /// Whether it was still to be tried again when the recording ended.
    pub fn is_open(&self) -> bool {
        self.success().is_none() && self.delay().is_some()
    }

    pub fn delay(&self) -> Option<Millis> {
        Some(self.decision.as_ref()?.delay?.low.0)
    }
}

impl Source {
    pub fn outage_at(&self, at: Millis) -> Option<&Outage> {
        let next = self.outages.partition_point(|outage| outage.to <= at);
        self.outages.get(next).filter(|outage| outage.from <= at)
    }
}
