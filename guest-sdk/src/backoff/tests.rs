use crate::prelude::*;
use crate::{MAX_DELAY, settings};

fn at(attempt: u32) -> Failure {
    Failure::http(503).with_attempt(attempt)
}

/// Every delay in milliseconds, up to the dead letter.
fn schedule(backoff: Backoff) -> Vec<u128> {
    let backoff = backoff.jitter(Jitter::None);
    (1..).map_while(|n| backoff.decide(&at(n)).delay()).map(|delay| delay.as_millis()).collect()
}

#[test]
fn spring_framework() {
    // The javadoc of ExponentialBackOff prints 22780 for the seventh delay, because Spring
    // truncates at every step. The closed formula truncates once.
    let backoff = exponential(secs(2)).factor(1.5).cap(secs(30)).attempts(11);
    let expected = [2000, 3000, 4500, 6750, 10125, 15187, 22781, 30000, 30000, 30000];
    assert_eq!(schedule(backoff), expected);
}

#[test]
fn spring_kafka() {
    let with_max_retries = exponential(secs(1)).cap(secs(10)).attempts(7);
    assert_eq!(schedule(with_max_retries), [1000, 2000, 4000, 8000, 10000, 10000]);
    let default_error_handler = fixed(secs(0)).attempts(10);
    assert_eq!(schedule(default_error_handler), [0; 9]);
    let retryable_topic = fixed(secs(1)).attempts(3);
    assert_eq!(schedule(retryable_topic), [1000, 1000]);
    let retry_topics = exponential(secs(1)).attempts(4);
    assert_eq!(schedule(retry_topics), [1000, 2000, 4000]);
}

#[test]
fn cenkalti_backoff() {
    // Its doc comment truncates to milliseconds at every step, and so drifts up to 7 ms below.
    let printed = [500, 750, 1125, 1687, 2530, 3795, 5692, 8538, 12807];
    let ours = schedule(exponential(millis(500)).factor(1.5).attempts(10));
    let drift: Vec<_> = ours.iter().zip(printed).map(|(ours, printed)| ours - printed).collect();
    assert_eq!(drift, [0, 0, 0, 0, 1, 1, 3, 4, 7]);

    let unit_test = exponential(millis(500)).cap(secs(5)).attempts(7);
    assert_eq!(schedule(unit_test), [500, 1000, 2000, 4000, 5000, 5000]);
}

#[test]
fn nservicebus_and_dapr() {
    assert_eq!(schedule(linear(secs(10)).attempts(4)), [10000, 20000, 30000]);
    assert_eq!(schedule(fixed(secs(5)).attempts(4)), [5000; 3]);
}

#[test]
fn a_factor_that_floats_cannot_hold_gives_whole_delays() {
    assert_eq!(schedule(exponential(millis(100)).factor(1.15).attempts(3)), [100, 115]);
}

#[test]
fn a_list_repeats_its_last_delay() {
    assert_eq!(schedule(listed([secs(1), secs(7)])), [1000, 7000]);
    assert_eq!(schedule(listed([secs(1), secs(7)]).attempts(5)), [1000, 7000, 7000, 7000]);
    assert_eq!(schedule(listed([])), []);
}

#[test]
fn jitter_fills_its_range_even_at_the_cap() {
    let ranges =
        [(Jitter::Full, 0, 60), (Jitter::Equal, 30, 60), (Jitter::Decorrelated, 2, 60_u64)];
    for (jitter, low, high) in ranges {
        let backoff = Backoff::default().jitter(jitter);
        let failure = |seed| at(30).with_previous_delay(secs(50)).with_seed(seed);
        let mut delays: Vec<_> = (0..4000).map(|seed| backoff.delay(&failure(seed))).collect();
        delays.sort();
        assert!(delays[0] >= secs(low) && delays[3999] <= secs(high));
        for quarter in 1..4 {
            let expected = secs(low) + secs(high - low) * quarter / 4;
            let found = delays[quarter as usize * 1000];
            assert!(found.abs_diff(expected) < secs(2), "{jitter:?}: {found:?} for {expected:?}");
        }
    }
}

#[test]
fn decorrelated_jitter_stays_within_three_times_the_previous_delay() {
    let backoff = Backoff::default().jitter(Jitter::Decorrelated);
    for (previous, high) in [(0, 6), (5, 15)] {
        let delay =
            |seed| backoff.delay(&at(2).with_previous_delay(secs(previous)).with_seed(seed));
        let longest = (0..1000).map(delay).max().unwrap();
        assert!((secs(high - 1)..=secs(high)).contains(&longest));
    }
}

#[test]
fn no_input_overflows_or_passes_the_cap() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut any = || random.u64(..) >> random.u32(..64);
        let (initial, cap) = (millis(any()), millis(any()));
        let failure = at(any() as u32).with_previous_delay(millis(any())).with_seed(any());
        let factors = [f64::NAN, f64::INFINITY, -2.0, 1.0001, 1e300];
        let backoff = match random.u8(..3) {
            0 => linear(initial),
            1 => exponential(initial).factor(random.choice(factors).unwrap()),
            _ => listed([initial, cap]),
        };
        let jitters = [Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated];
        let backoff = backoff.cap(cap).jitter(random.choice(jitters).unwrap());
        assert!(backoff.delay(&failure) <= cap.min(MAX_DELAY), "{backoff:?}");
    }
}

#[test]
fn retry_after_wins_up_to_what_a_host_accepts() {
    let delay = |hint| Backoff::default().delay(&at(1).with_retry_after(hint));
    assert!(delay(millis(1)) >= secs(1));
    assert_eq!(delay(hours(2)), hours(2));
    assert_eq!(delay(days(9000)), MAX_DELAY);
}

#[test]
fn tables_give_every_shape() {
    let read = |json| schedule(settings::from_json(json).unwrap());
    assert_eq!(read(r#"{"initial": "1s", "factor": 1}"#), [1000; 4]);
    assert_eq!(read(r#"{"step": "1s", "max": "4s"}"#), [2000, 3000, 4000, 4000]);
    assert_eq!(read(r#"{"delays": ["1s", "2h"]}"#), [1000, 7_200_000]);
    assert_eq!(read(r#"{"initial": "5m"}"#), [300_000; 4]);
}
