//! How sure a member is of its place in the group, and when a new one should take that place.

use std::time::{Duration, Instant};

use super::identity::Identity;

/// With no timeout or rebalance for this long, the group is taken to be in working order again.
pub(super) const CALM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Standing {
    /// Since when commits have been tried with none succeeding.
    pub unanswered: Option<Instant>,
    /// Only the classic protocol has generations, and tells of every one.
    pub round: Round,
    spent_at: Option<Instant>,
}

/// Where a classic member is in the cycle of rebalances.
#[derive(Default)]
pub(super) enum Round {
    #[default]
    Quiet,
    /// It holds nothing, and has waited since then to be let in.
    Joining(Instant),
    /// Who it was when the revoke under way began. If a source gains partitions meanwhile,
    /// librdkafka joins the next generation at once, in which others may own what is being revoked.
    Revoking(Identity),
    /// Who it was at a cooperative revoke, until the assignment that belongs with that has come. If
    /// a generation gets in between, librdkafka ignores every later rebalance.
    Revoked(Identity),
    /// When it was given an assignment, unless the sources have been looked at since.
    Assigned(Instant),
}

impl Standing {
    pub fn is_spent(&self) -> bool {
        self.spent_at.is_some_and(|at| at <= Instant::now())
    }

    /// Has a new member take this one's place, which settles what the host owns. The latest
    /// call decides when, unless it is already due.
    pub fn spend_in(&mut self, delay: Duration) {
        if !self.is_spent() {
            self.spent_at = Some(Instant::now() + delay);
        }
    }

    pub fn revoking(&self) -> Option<Identity> {
        match &self.round {
            Round::Revoking(identity) => Some(identity.clone()),
            _ => None,
        }
    }

    /// True once for each wait to be let in that has lasted this long.
    pub fn is_shut_out(&mut self, patience: Duration) -> bool {
        self.end_round_if(matches!(self.round, Round::Joining(at) if at.elapsed() > patience))
    }

    /// True once for each run of rebalances, when it has ended.
    pub fn has_calmed(&mut self) -> bool {
        self.end_round_if(matches!(self.round, Round::Assigned(at) if at.elapsed() > CALM))
    }

    fn end_round_if(&mut self, over: bool) -> bool {
        if over {
            self.round = Round::Quiet;
        }
        over
    }
}
