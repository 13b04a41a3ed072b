//! For stories that are written by hand rather than drawn from a seed.

use retake::internals::model::{Action, Decision, Error, Failure, Message, Millis, Verdict};

use super::world::{Cast, World};

/// A handler and a policy, as two functions.
pub struct Script<H, P>(pub H, pub P);

impl<H, P> Cast for Script<H, P>
where
    H: FnMut(&Message, Millis) -> (Millis, Result<(), Error>),
    P: FnMut(&Failure<'_>) -> Verdict,
{
    fn handle(&mut self, message: &Message, now: Millis) -> (Millis, Result<(), Error>) {
        self.0(message, now)
    }

    fn decide(&mut self, failure: &Failure<'_>) -> Verdict {
        self.1(failure)
    }
}

pub fn verdict(action: Action) -> Verdict {
    let decision = Decision { class: "test".into(), reason: String::new(), action };
    Verdict { decision, policy: "test@0".into() }
}

impl World {
    /// Publishes to the first partition at a steady pace, going round `keys` keys.
    pub fn traffic(&mut self, every: Millis, length: Millis, keys: u32) {
        for key in (0..keys).cycle().take((length / every) as usize) {
            self.publish(0, Some(key));
            self.run_for(every);
        }
    }

    pub fn total(&self, what: &str) -> u64 {
        self.tally.get(what).copied().unwrap_or(0)
    }
}
