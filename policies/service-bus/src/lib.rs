//! Azure Service Bus's behaviour: a failed message is delivered again at once, ten times in all,
//! and then dead-lettered while its successors go on. The class and the reason stand for
//! `DeadLetterReason` and `DeadLetterErrorDescription`.

use std::num::NonZeroU32;

use retake_sdk::prelude::*;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Settings {
    max_delivery_count: Option<NonZeroU32>,
    delay: Delay,
}

#[policy]
fn decide(failure: &Failure, settings: &Settings) -> Decision {
    let deliveries = settings.max_delivery_count.map_or(10, NonZeroU32::get);
    if failure.looks_like_outage() {
        // Immediate redelivery would otherwise empty the source into the dead letters.
        standard(failure)
    } else if failure.attempt() < deliveries {
        retry("abandoned", fixed(*settings.delay).delay(failure))
    } else {
        let description = format!("not handled in {deliveries} deliveries: {}", failure.message());
        dead_letter("MaxDeliveryCountExceeded").because(description).then(Continue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delivers_ten_times_whatever_the_error() {
        let failure = |attempt| Failure::http(400).with_message("no sku").with_attempt(attempt);
        for attempt in 1..10 {
            assert_eq!(
                decide(&failure(attempt), &Settings::default()),
                retry("abandoned", secs(0))
            );
        }
        let dead = dead_letter("MaxDeliveryCountExceeded").then(Continue);
        let dead = dead.because("not handled in 10 deliveries: no sku");
        assert_eq!(decide(&failure(10), &Settings::default()), dead);
    }

    #[test]
    fn an_outage_spends_no_deliveries() {
        let decision = decide(&Failure::of(Kind::Connect).with_attempt(10), &Settings::default());
        assert!(matches!(decision.action(), Action::Pause(_)));
    }
}
