//! The console in a real browser. With `RETAKE_SCREENSHOTS=DIR`, each view is saved there.

use std::path::Path;

use serde_json::json;

use super::chromium::Chromium;
use super::console::Console;
use crate::support::{Kind, Msg, Reply, Rig, wait_for, wait_until};

const KEY: &str = r#""><img src=x onerror=alert(1)>&amp;"#;
const BODY: &str = "\n</pre></textarea><script>alert(2)</script>\n<b class=leak>&lt; é";
const ERROR: &str = r#"</td><iframe src="x"></iframe><b class=leak>'no rate'"#;
const HEADER: &str = "<style>main{display:none}</style>";

/// Waits for a view to say all of `texts`, and checks that none of it has become markup.
#[track_caller]
fn see(browser: &Chromium, view: &str, texts: &[&str]) {
    for &text in texts {
        wait_for(text, || {
            let page = browser.text();
            if page.contains(text) { text.to_owned() } else { page }
        });
    }
    let leaks = "document.querySelectorAll('script, iframe, style, main img, .leak').length";
    assert_eq!(browser.evaluate(leaks), 0, "in {view}");
    assert_eq!(browser.complaints(), json!([]), "in {view}");
    let overflows = "document.documentElement.scrollWidth > innerWidth";
    assert_eq!(browser.evaluate(overflows), false, "in {view}");
    if let Some(dir) = std::env::var_os("RETAKE_SCREENSHOTS") {
        browser.screenshot(&Path::new(&dir).join(format!("{view}.png")));
    }
}

#[test]
#[ignore = "needs Chromium"]
fn from_the_overview_to_a_redrive_with_markup_everywhere() {
    let rig = Rig::new(Kind::Local);
    let _host = rig.start();
    let (console, browser) = (Console::of(&rig), Chromium::start());
    browser.open(&console.url);
    see(&browser, "empty-overview", &["Dead letters\n0", "running"]);
    for (tab, said) in [
        ("Causes", "No dead letters"),
        ("Dead letters", "No dead letters"),
        ("Parked keys", "No parked keys"),
        ("Changes", "No changes yet"),
    ] {
        browser.follow(tab);
        see(&browser, &format!("empty-{}", tab.to_lowercase().replace(' ', "-")), &[said]);
    }

    rig.service.answer(|call| match &*call.body {
        BODY | "A1" | "B1" => Reply::text(422, ERROR),
        "C1" => Reply::text(402, "declined"),
        _ => 200.into(),
    });
    rig.site.produce(&[Msg::new(KEY, BODY).with_header(HEADER, HEADER), Msg::new(KEY, "next")]);
    rig.produce("A1 A2 B1 C1 C2");
    let dead = || rig.ledger().unwrap().iter().filter(|entry| entry.death().is_some()).count();
    wait_until(|| dead() == 4 && rig.ledger().unwrap().len() == 7);
    rig.service.heal();

    browser.follow("Overview");
    see(&browser, "overview", &["Dead letters\n4", "Parked keys\n4", ERROR]);
    browser.follow_path("(//*[name()='svg']/*[name()='a'])[1]");
    see(&browser, "causes-of-a-bar", &["Redrive all"]);
    browser.follow("Clear");
    see(&browser, "causes", &[ERROR, "declined"]);
    browser.follow("http 422");
    see(&browser, "letters", &["Redrive all 3", KEY, ERROR]);
    browser.write("key", KEY);
    browser.follow("Filter");
    see(&browser, "letters-of-a-key", &["Redrive all 1"]);
    assert_eq!(browser.evaluate("document.querySelector('[name=key]').value"), KEY);

    browser.follow_path("//tbody//a");
    browser.click("//summary[.='Edit and redrive']");
    see(&browser, "letter", &[KEY, ERROR, HEADER, "1 message parked behind it"]);
    assert_eq!(browser.evaluate("document.querySelector('pre').textContent"), BODY);
    browser.write("body", "\n<i>fixed");
    browser.follow("Redrive with this body");
    let fixed = format!("{BODY}\n<i>fixed");
    see(&browser, "confirm-an-edit", &["Redrive 1 dead letter?", fixed.trim(), ERROR]);
    browser.follow("Redrive 1 dead letter");
    see(&browser, "edited", &["Every letter has left the ledger"]);
    rig.settle("A1:dead A2:parked B1:dead C1:dead C2:parked");
    let calls = |body| rig.service.calls(body).iter().map(|call| call.began).collect::<Vec<_>>();
    let (&[edited], &[next]) = (&calls(&fixed)[..], &calls("next")[..]) else { panic!() };
    assert!(edited < next);

    browser.follow("Parked keys");
    see(&browser, "parked", &["3 keys", ERROR]);
    browser.click("//tr[td[.='C']]//input");
    browser.follow("Discard selected");
    see(&browser, "confirm-a-discard", &["Discard 1 dead letter?", "cannot be undone"]);
    browser.follow("Discard 1 dead letter");
    rig.settle("A1:dead A2:parked B1:dead");

    browser.follow("Overview");
    browser.follow("Redrive");
    browser.write("rate", "50/s");
    see(&browser, "confirm", &["Redrive 2 dead letters?", "next in line: 1 message"]);
    browser.follow("Redrive 2 dead letters");
    see(&browser, "redriven", &["Every letter has left the ledger", "Finished\n2"]);
    rig.settle("");
    assert_eq!(
        ["A", "B", "C"].map(|key| rig.service.story(key)),
        ["A1! A1 A2", "B1! B1", "C1! C2"]
    );
    browser.follow("Changes");
    see(&browser, "changes", &["Redrive 2 dead letters", "Discard 1 dead letter"]);
}
