//! MassTransit's usual pipeline: each delivery gets a few immediate retries, each failed delivery
//! is redelivered after a longer delay, and what still fails goes to the error route while its
//! successors go on.

use retake_sdk::prelude::*;

#[derive(serde::Deserialize)]
#[serde(default)]
struct Settings {
    /// Retries within one delivery.
    immediate: u32,
    /// The wait before each further delivery.
    redeliveries: Vec<Delay>,
    /// Error types that are never retried.
    ignore: Vec<String>,
    /// The error route; the default route if not given.
    route: Option<Route>,
}

impl Default for Settings {
    fn default() -> Self {
        let redeliveries = [5, 15, 30].map(|count| Delay(mins(count))).into();
        Self { immediate: 5, redeliveries, ignore: Vec::new(), route: None }
    }
}

#[policy]
fn decide(failure: &Failure, settings: &Settings) -> Decision {
    let per_delivery = settings.immediate.saturating_add(1);
    let (deliveries, calls) = (failure.attempt() / per_delivery, failure.attempt() % per_delivery);
    let ignored = settings.ignore.iter().any(|name| name == failure.type_name());
    if !ignored {
        if failure.looks_like_outage() {
            return standard(failure);
        } else if calls > 0 && deliveries as usize <= settings.redeliveries.len() {
            return retry("retry", fixed(secs(0)).delay(failure));
        } else if let Some(wait) = settings.redeliveries.get(deliveries.saturating_sub(1) as usize)
        {
            return retry("redelivery", fixed(**wait).delay(failure));
        }
    }
    let fault = dead_letter("fault").because(failure.message()).then(Continue);
    match &settings.route {
        Some(route) => fault.to(route),
        None => fault,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn makes_24_calls_in_four_deliveries() {
        let decision = |n| decide(&Failure::http(500).with_attempt(n), &Settings::default());
        let minutes: Vec<_> =
            (1..24).map(|n| decision(n).delay().unwrap().as_secs() / 60).collect();
        assert_eq!(
            minutes,
            [0, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 15, 0, 0, 0, 0, 0, 30, 0, 0, 0, 0, 0]
        );
        assert_eq!(decision(24), dead_letter("fault").then(Continue));
        // A reload can lower the limit below what a waiting message has already had.
        assert_eq!(decision(25), dead_letter("fault").then(Continue));
    }

    #[test]
    fn an_ignored_type_goes_straight_to_the_error_route() {
        let json = r#"{"ignore": ["Invalid"], "route": "error"}"#;
        let settings = retake_sdk::settings::from_json(json).unwrap();
        let decision = decide(&Failure::http(500).with_type("Invalid"), &settings);
        assert_eq!(decision, dead_letter("fault").to("error").then(Continue));
    }
}
