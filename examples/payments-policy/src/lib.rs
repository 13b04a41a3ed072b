//! A policy for card payments, doing what `standard`'s rules cannot: it weighs the amount in the
//! body, the message's earlier errors and its age.

use retake_sdk::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default)]
struct Settings {
    /// From this amount on, a person checks a charge whose outcome is in doubt.
    review_from_cents: u64,
    /// After this long, a customer no longer expects the charge.
    expires_after: Delay,
    /// Decides the rest, with its own settings and rules.
    standard: Standard,
}

impl Default for Settings {
    fn default() -> Self {
        let expires_after = Delay(hours(24));
        Self { review_from_cents: 50_000, expires_after, standard: Standard::default() }
    }
}

#[derive(Deserialize)]
struct Payment {
    amount_cents: u64,
}

#[policy(routes = ["fraud", "review"])]
fn decide(failure: &Failure, settings: &Settings) -> Decision {
    if failure.type_name() == "fraud" {
        // The customer's later payments stay parked until an analyst has looked.
        return dead_letter("fraud").to("fraud").because(failure.message());
    }
    if failure.looks_like_outage() {
        return settings.standard.decide(failure);
    }
    let Ok(Payment { amount_cents }) = failure.json() else {
        return dead_letter("malformed").because("the body has no amount_cents");
    };

    // After a timeout or a crash, the charge may have gone through.
    let kinds = failure.history().iter().map(|past| past.kind).chain([failure.kind()]);
    let in_doubt = kinds.filter(|kind| matches!(kind, Kind::Timeout | Kind::Crash)).count();
    let review = |class| dead_letter(class).to("review");
    match failure.status() {
        Some(402) if in_doubt > 0 => {
            review("in-doubt").because("declined, but an earlier try may have been charged")
        }
        Some(402) => dead_letter("declined").because(failure.message()).then(Continue),
        _ if in_doubt >= 2 && amount_cents >= settings.review_from_cents => review("in-doubt")
            .because(format!("{in_doubt} tries to charge {amount_cents} cents had no answer")),
        // An operator who redrives an old payment has already weighed its age.
        _ if failure.age() > *settings.expires_after && failure.redrives() == 0 => {
            review("expired").then(Continue)
        }
        _ => settings.standard.decide(failure),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(failure: Failure, cents: u64) -> String {
        let failure = failure.with_body(format!(r#"{{"amount_cents": {cents}}}"#));
        decide(&failure, &Settings::default()).class().to_owned()
    }

    #[test]
    fn only_a_large_payment_in_doubt_needs_a_person() {
        let timeout = || Failure::of(Kind::Timeout);
        assert_eq!(class(timeout(), 90_000), "transient");
        assert_eq!(class(timeout().after(&timeout()), 90_000), "in-doubt");
        assert_eq!(class(timeout().after(&timeout()), 900), "transient");
    }

    #[test]
    fn a_decline_after_a_timeout_is_not_final() {
        assert_eq!(class(Failure::http(402), 900), "declined");
        assert_eq!(class(Failure::http(402).after(&Failure::of(Kind::Timeout)), 900), "in-doubt");
    }

    #[test]
    fn an_old_payment_expires_unless_it_was_redriven() {
        let old = || Failure::http(503).with_age(days(2));
        assert_eq!(class(old(), 900), "expired");
        assert_eq!(class(old().with_redrives(1), 900), "transient");
    }
}
