//! Judges a run by what was produced and what the handler saw, and by nothing that retake says.
//!
//! Nothing lost: every message succeeded. Key order: a key's calls never overlap, and each is for
//! the key's next message or starts a repeat from an earlier one; the last is for the newest. A fault
//! during a repeat may start another, from any message that the key had reached.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use super::{Call, Msg};

/// A time in which a host may have lost its partitions without knowing. For each key, one of its
/// calls may land after the next owner has begun.
#[derive(Debug, Clone)]
pub struct Doubt {
    pub host: String,
    pub from: Instant,
    pub until: Instant,
}

impl Doubt {
    /// The host has just been killed or frozen.
    pub fn now(host: &str) -> Self {
        let now = Instant::now();
        Self { host: host.into(), from: now, until: now }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Successes of a message after its first.
    pub duplicates: usize,
}

/// Each message needs a key, and a body that is its own.
pub fn check(produced: &[Msg], calls: &[Call], doubts: &[Doubt]) -> Result<Tally, String> {
    let mut keys: HashMap<&str, (usize, Vec<_>)> = HashMap::new();
    let mut places = HashMap::with_capacity(produced.len());
    for message in produced {
        let key = message.key.as_deref().unwrap();
        let (count, _) = keys.entry(key).or_default();
        assert!(places.insert(message.body.as_deref().unwrap(), (key, *count)).is_none());
        *count += 1;
    }
    for call in calls {
        match places.get(call.body.as_bytes()) {
            Some(&(key, place)) if call.key.as_deref() == Some(key) => {
                keys.get_mut(key).unwrap().1.push((place, call));
            }
            _ => return Err(format!("this was never produced: {call:?}")),
        }
    }
    let mut tally = Tally::default();
    for (key, (count, calls)) in keys {
        tally.duplicates += check_key(count, &calls, doubts).map_err(|(at, fault)| {
            let show = |(_, call): &(usize, &Call)| {
                format!("\n  {} by {}: {:?}", call.body, call.host, call.status)
            };
            let near = &calls[at.saturating_sub(10)..calls.len().min(at + 4)];
            format!("key {key}: {fault}{}", near.iter().map(show).collect::<String>())
        })?;
    }
    Ok(tally)
}

/// Gives the key's duplicates, or the call at which it went wrong and how.
fn check_key(
    count: usize,
    calls: &[(usize, &Call)],
    doubts: &[Doubt],
) -> Result<usize, (usize, String)> {
    // A doubtful call may or may not be the owner's, so several positions can be right.
    let mut next = BTreeSet::from([0]);
    let (mut finished, mut duplicates) = (0, 0);
    // Each host's latest call, and whether it was doubtful.
    let mut latest: HashMap<&str, (&Call, bool)> = HashMap::new();
    let doubts_of =
        |call: &Call| doubts.iter().filter(|doubt| doubt.host == call.host).collect::<Vec<_>>();
    for (at, &(place, call)) in calls.iter().enumerate() {
        let fault = |what: &str| Err((at, format!("{} {what}", call.body)));
        let before = latest.get(&*call.host).map(|(before, _)| before.began);
        let doubtful = doubts_of(call).iter().any(|doubt| {
            let since = calls[..at].iter().rev().take_while(|(_, other)| other.began >= doubt.from);
            let mut from_last_own = since.skip_while(|(_, other)| other.host != call.host);
            call.began >= doubt.from
                && before.is_none_or(|before| before <= doubt.until)
                && from_last_own.all(|(_, other)| other.host == call.host)
        });
        let overlaps = |&(other, other_doubtful): &(&Call, bool)| {
            let ended = other.ended.unwrap_or(call.began + super::PATIENCE);
            let cut_off = |doubt: &&Doubt| doubt.from <= ended && other.began <= doubt.until;
            let late = doubtful || other_doubtful;
            let excused = other.host != call.host
                && (late || other.status.is_none() || doubts_of(other).iter().any(cut_off));
            ended > call.began && !excused
        };
        if latest.values().any(overlaps) {
            return fault("began while another call was running");
        }
        // The host of the key's last call may have lost the partition since.
        let resumes = calls[..at].last().is_some_and(|(_, last)| {
            let between = |doubt: &&Doubt| last.began <= doubt.until && doubt.from <= call.began;
            latest[&*last.host].1 || doubts_of(last).iter().any(between)
        });
        latest.insert(&call.host, (call, doubtful));

        let in_turn = resumes || next.last().is_some_and(|&next| place <= next);
        if place > finished || !(in_turn || doubtful) {
            return fault("overtook an earlier message");
        }
        if !doubtful {
            next.clear();
        }
        if in_turn {
            next.insert(place + usize::from(call.succeeded()));
        }
        if call.succeeded() {
            duplicates += usize::from(place < finished);
            finished = finished.max(place + 1);
        }
    }
    if finished < count {
        return Err((calls.len(), format!("only {finished} of {count} messages succeeded")));
    }
    if !next.contains(&count) {
        return Err((calls.len(), "it ended on a stale message".into()));
    }
    Ok(duplicates)
}

/// Calls of key A, as in `x:A1! y:A1`; `x:dies` puts a host in doubt, and `~` outlasts the run.
#[test]
fn the_checker_tells_right_from_wrong() {
    let judge = |story: &str| {
        let (start, mut calls, mut doubts) = (Instant::now(), Vec::new(), Vec::new());
        let moment = |step: u64| start + std::time::Duration::from_millis(step);
        for (step, word) in (0..).step_by(2).zip(story.split(' ')) {
            let (host, what) = word.split_once(':').unwrap_or(("x", word));
            if what == "dies" {
                doubts.push(Doubt { host: host.into(), from: moment(step), until: moment(step) });
                continue;
            }
            calls.push(Call {
                host: host.into(),
                id: String::new(),
                key: Some("A".into()),
                body: what.trim_end_matches(['!', '~']).into(),
                attempt: 1,
                began: moment(step),
                ended: Some(moment(if what.ends_with('~') { 999 } else { step + 1 })),
                status: Some(if what.ends_with('!') { 500 } else { 200 }),
            });
        }
        check(&super::msgs("A1 A2 A3"), &calls, &doubts).map(|tally| tally.duplicates)
    };
    assert_eq!(judge("A1! A1 A2 A3"), Ok(0));
    assert_eq!(judge("A1 A2 x:dies y:A1 y:A2 y:A3"), Ok(2));
    assert_eq!(judge("A1 x:dies y:A1 y:A2 y:A3 x:A2"), Ok(2));
    assert_eq!(judge("A1 x:dies y:A1 y:A2 x:A2~ y:A3"), Ok(2));
    assert_eq!(judge("A1 A2 A3 x:dies y:A1 y:dies z:A3"), Ok(2));
    for (story, fault) in [
        ("A1 A2 A3 x:dies y:A1 y:A3", "A3 overtook"),
        ("A1 A2 A3 x:dies y:A1 z:dies y:A3", "A3 overtook"),
        ("A1 A2 A3 x:dies y:A1 y:dies z:A1 z:A3", "A3 overtook"),
        ("A1 A2", "only 2 of 3"),
        ("A1 A2 A3!", "only 2 of 3"),
        ("A1 A3 A2", "A3 overtook"),
        ("A1! A2 A1 A3", "A2 overtook"),
        ("A1 A2 A3 A1 A3", "A3 overtook"),
        ("A1 x:dies x:A3 y:A2 y:A3", "A3 overtook"),
        ("A1 A2 A3 y:A2", "stale"),
        ("x:dies y:A1 y:A2 y:A3 x:A1 x:A2", "stale"),
        ("A1~ A2 A3", "A2 began while"),
        ("A1~ y:A2 y:A3", "A2 began while"),
        ("A1 A2 A3 A4", "never produced"),
    ] {
        assert!(judge(story).is_err_and(|found| found.contains(fault)), "{story}");
    }
}
