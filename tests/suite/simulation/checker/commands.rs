//! Commands take effect in order, once, and on just the messages that the operator meant.

use retake::internals::model::Millis;

use super::facts::{Deed, Delivery, Progress, Wish};
use super::tenure::{Item, Line, Tenure, Upstream};
use super::{Verdict, require};

impl Tenure {
    /// Takes the commands whose effect an engine does not report. Says whether one of them asks
    /// for a probe.
    pub fn obey_quietly(&mut self) -> bool {
        // A partition that has broken down may have done so only after these.
        let able = self.restored && self.releasing.is_none();
        let mut probe = false;
        while let Some((_, wish)) = self.wishes.front().filter(|_| able) {
            match wish {
                Wish::Pause(paused) if *paused == self.paused => {}
                Wish::Purge { targets, .. } | Wish::Eject { targets }
                    if !targets.iter().any(|target| self.items.contains_key(target)) => {}
                Wish::RetryNow { targets } => {
                    probe |= targets.is_none();
                    let named = |at| targets.as_ref().is_none_or(|targets| targets.contains(at));
                    self.items.iter_mut().for_each(|(at, item)| item.hastened |= named(at));
                }
                _ => break,
            }
            self.wishes.pop_front();
        }
        probe
    }

    pub fn obey(&mut self, deed: Deed, now: Millis, (lease, stream): Upstream<'_>) -> Verdict {
        // A new owner announces the pause that it has inherited.
        if deed == Deed::Paused(self.paused) {
            return Ok(());
        }
        let (id, wish) = self.wishes.pop_front().unzip();
        let (hit, finished) = match (&wish, deed) {
            (Some(Wish::Redrive { targets, edited }), Deed::Redriven(count)) => {
                let letters = self.still_dead(targets);
                letters.iter().for_each(|&letter| self.redrive(letter, *edited, now));
                (letters.len() == count, Vec::new())
            }
            (Some(Wish::Discard { targets }), Deed::Discarded(count)) => {
                let letters = self.still_dead(targets);
                (letters.len() == count, letters)
            }
            (Some(Wish::Pause(paused)), Deed::Paused(_)) => {
                self.paused = *paused;
                (true, Vec::new())
            }
            (Some(Wish::Purge { targets, whole_key }), Deed::Erased(count)) => {
                let mut doomed = self.idle(targets.iter());
                let line = targets.iter().filter_map(|target| self.items.get(target));
                let line = line.map(|item| item.line).find(|line| matches!(line, Line::Key(_)));
                let line = line.filter(|_| *whole_key).and_then(|line| self.lines.get(&line));
                let mut behind = self.idle(line.into_iter().flatten());
                behind.retain(|other| !targets.contains(other));
                // Those that wait with them may go too, oldest first.
                doomed.extend(behind.into_iter().take(count.saturating_sub(doomed.len())));
                (doomed.len() == count, doomed)
            }
            (Some(Wish::Eject { targets }), Deed::Erased(count)) => {
                // What blocks a key must go last, or a crash midway would release the rest.
                let mut doomed = self.idle(targets.iter().rev());
                doomed.truncate(count);
                (doomed.len() == count, doomed)
            }
            (Some(Wish::Import { letters }), Deed::Imported(count)) => {
                let new =
                    letters.iter().filter(|(identity, row)| self.adopt(*identity, row, stream));
                (new.count() == count, Vec::new())
            }
            _ => (false, Vec::new()),
        };
        require!(hit || self.broken, Commands, "{deed:?} is not what {wish:?} asks for");
        finished.into_iter().for_each(|at| stream.erase(self.take(at).position, lease));
        if let Deed::Erased(_) = deed {
            // It lasts until all its targets have gone.
            id.zip(wish).into_iter().for_each(|command| self.wishes.push_front(command));
        }
        Ok(())
    }

    fn still_dead(&self, targets: &[(Delivery, u32)]) -> Vec<Delivery> {
        let dead = |(at, redrives): &&(Delivery, u32)| {
            self.items.get(at).is_some_and(|item| item.is_death(*redrives))
        };
        targets.iter().filter(dead).map(|&(at, _)| at).collect()
    }

    fn idle<'a>(&self, among: impl Iterator<Item = &'a Delivery>) -> Vec<Delivery> {
        among.filter(|at| self.items.get(at).is_some_and(|item| !item.running)).copied().collect()
    }

    fn redrive(&mut self, letter: Delivery, edited: Option<u64>, now: Millis) {
        let item = self.take(letter);
        let progress = Progress {
            redrives: item.progress.redrives + 1,
            due: Some(now),
            redriven_from: item.then(),
            edited: edited.or(item.progress.edited),
            ..Progress::default()
        };
        self.put(Item { progress, failed: None, ..item });
    }
}
