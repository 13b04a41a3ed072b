use super::*;
use crate::model::Millis;
use crate::observe::samples::{config, dead_letter, stats};

const MINUTE: Millis = 60_000;

fn webhook() -> Webhook {
    let limits = "depth = 60\nage = \"30m\"\nrepeat = \"1h\"";
    let config = config(&format!("[webhook]\nurl = \"http://localhost/\"\n{limits}"));
    Webhook::new(&config, config.webhook.as_ref().unwrap()).unwrap()
}

fn take(webhook: &Webhook) -> Vec<String> {
    let alerts = webhook.lock().pending();
    webhook.lock().posted(alerts.clone());
    assert!(!json!(alerts).to_string().contains("private"));
    alerts.iter().map(ToString::to_string).collect()
}

#[test]
fn a_kind_of_dead_letter_is_news_once_in_a_while() {
    let webhook = webhook();
    let dies = |after, class, status| {
        webhook.record(Event::Tick(&stats(after, 0)));
        dead_letter(after, class, status, |event| webhook.record(event));
        take(&webhook).len()
    };
    assert_eq!([dies(0, "a", 400), dies(1, "a", 400), dies(2, "a", 422)], [1, 0, 1]);
    assert_eq!([dies(3, "b", 400), dies(59 * MINUTE, "a", 400)], [1, 0]);
    assert_eq!(dies(60 * MINUTE, "a", 400), 1);
}

#[test]
fn depth_and_age_are_raised_when_crossed_and_flapping_does_not_repeat_them() {
    let webhook = webhook();
    let at = |minutes, dead| {
        webhook.record(Event::Tick(&stats(minutes * MINUTE, dead)));
        take(&webhook).join("; ")
    };
    let deep = "orders: the ledger holds 60 messages (dead: 20, parked keys: 20)";
    assert_eq!([at(0, 9), at(1, 10), at(2, 9), at(3, 10)], ["", deep, "", ""]);
    assert_eq!(at(30, 10), "orders: the oldest dead letter has been open for 30m");
    assert_eq!([at(60, 10), at(61, 10), at(200, 0)], ["", deep, ""]);
}

#[test]
fn a_flood_of_kinds_makes_one_short_post_and_later_ones_wait_for_the_next() {
    let webhook = webhook();
    let dies = |class: &str| dead_letter(0, class, 400, |event| webhook.record(event));
    (0..5_000).for_each(|class| dies(&format!("<!here> @all {class}")));
    let alerts = webhook.lock().pending();
    assert_eq!(alerts.len(), 21);
    assert!(alerts[0].to_string().contains("of class ??here? ?all 0"), "{}", alerts[0]);
    dies("during the post");
    webhook.lock().posted(alerts);
    assert_eq!(take(&webhook), ["dead letters of other kinds: 1"]);
}

#[test]
fn a_kind_is_listed_once_however_long_posts_fail() {
    let webhook = webhook();
    for hour in 0..30 {
        webhook.record(Event::Tick(&stats(hour * 60 * MINUTE, 0)));
        dead_letter(hour * 60 * MINUTE, "a", 400, |event| webhook.record(event));
    }
    dead_letter(30 * 60 * MINUTE, "pay.example", 400, |event| webhook.record(event));
    let line = |class| format!("orders: a dead letter of class {class} (http 400)");
    assert_eq!(take(&webhook), ["a", "pay?example"].map(line));
}
