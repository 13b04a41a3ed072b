//! Spreads queues over hosts, with no coordinator.
//!
//! A standby tells each queue's owner how many queues it owns. An owner with at least two more
//! gives that queue up and joins the back of its line. The next in line does the same if it has
//! to, so the queue reaches the standby.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::seat::BEAT;

/// After a handover, until standbys report the loads that it has left them with.
const CALM: Duration = BEAT.saturating_mul(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Connecting, or waiting to learn who the owner is.
    Unknown,
    Standby,
    Restoring,
    Owner,
    /// Still the owner, but handing over.
    Leaving,
}

/// This host's role for each queue.
pub struct Share(Mutex<State>);

struct State {
    roles: Vec<Role>,
    calm_at: Instant,
}

impl State {
    fn load(&self) -> usize {
        self.roles.iter().filter(|role| matches!(role, Role::Restoring | Role::Owner)).count()
    }
}

impl Share {
    pub fn new(queues: usize) -> Self {
        Self(Mutex::new(State { roles: vec![Role::Unknown; queues], calm_at: Instant::now() }))
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub fn load(&self) -> usize {
        self.state().load()
    }

    pub fn is_settled(&self) -> bool {
        self.state().roles.iter().all(|role| matches!(role, Role::Standby | Role::Owner))
    }

    pub fn set(&self, queue: usize, role: Role, now: Instant) {
        let mut state = self.state();
        if std::mem::replace(&mut state.roles[queue], role) == Role::Leaving {
            state.calm_at = now + CALM;
        }
    }

    /// Whether to give `queue` up to a standby that owns `theirs`. If so, it is now `Leaving`.
    pub fn yields(&self, queue: usize, theirs: usize, now: Instant) -> bool {
        let mut state = self.state();
        let calm = now >= state.calm_at && !state.roles.contains(&Role::Leaving);
        let yields = calm && state.roles[queue] == Role::Owner && state.load() > theirs + 1;
        if yields {
            state.roles[queue] = Role::Leaving;
        }
        yields
    }
}
