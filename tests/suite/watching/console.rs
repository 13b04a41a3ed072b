//! The console as plain HTTP. `browser.rs` has it in Chromium.

use std::fs;

use http::Response;

use super::web;
use crate::support::{Host, Kind, Reply, Rig, wait_for, wait_until};

on_brokers!(a_cause_is_redriven_and_a_letter_discarded);

pub struct Console {
    /// With the token, and a slash after it.
    pub url: String,
    host: Host,
}

impl Console {
    pub fn of(rig: &Rig) -> Self {
        let host = rig.spawn(rig.command("console --port 0"));
        let printed = || fs::read_to_string(rig.dir().join(format!("{}.out", host.name))).unwrap();
        wait_until(|| printed().ends_with('\n'));
        Self { url: printed().trim().to_owned(), host }
    }

    fn origin(&self) -> &str {
        self.url.trim_end_matches('/').rsplit_once('/').unwrap().0
    }

    #[track_caller]
    fn page(&self, path: &str) -> String {
        let response = web::get(&format!("{}{path}", self.url));
        assert_eq!(response.status(), 200, "{}", response.body());
        response.into_body()
    }

    fn post(&self, path: &str, form: &str, headers: &[(&str, &str)]) -> Response<String> {
        let headers = [headers, &[("content-type", "application/x-www-form-urlencoded")]].concat();
        web::send("POST", &format!("{}{path}", self.url), &headers, form).unwrap()
    }

    /// Posts a form, and gives the page that it leads to.
    #[track_caller]
    fn submit(&self, path: &str, form: &str) -> String {
        let response = self.post(path, form, &[("origin", self.origin())]);
        assert_eq!(response.status(), 303, "{}", response.body());
        self.page(response.headers()["location"].to_str().unwrap())
    }

    #[track_caller]
    fn wait_for(&self, path: &str, text: &str) {
        wait_until(|| self.page(path).contains(text));
    }
}

#[track_caller]
fn assert_says(page: &str, text: &str) {
    assert!(page.contains(text), "no {text:?} in {page}");
}

fn a_cause_is_redriven_and_a_letter_discarded(kind: Kind) {
    let rig = Rig::new(kind);
    rig.service.answer(|call| match &*call.body {
        "A1" | "B1" => Reply::text(422, format!("no rate for {}", call.body)),
        "C1" => Reply::text(402, "declined"),
        _ => 200.into(),
    });
    rig.produce("A1 A2 B1 C1 C2");
    let _host = rig.start();
    rig.settle("A1:dead A2:parked B1:dead C1:dead C2:parked");
    rig.service.heal();

    let console = Console::of(&rig);
    let overview = console.page("");
    assert_says(&overview, "Parked keys<b>3</b>");
    assert_says(&overview, "no rate for #");
    let cause = &overview[overview.find("plan?cause=").unwrap()..][..19];
    assert_says(&console.submit(cause, "do=redrive-matching"), "Redrive 2 dead letters?");
    for _ in 0..2 {
        console.submit("start?n=1", "rate=100/s");
    }
    console.wait_for("change?n=1", "Finished<b>2</b>");
    rig.settle("C1:dead C2:parked");

    let id = rig.service.calls("C1")[0].id.clone();
    assert_says(&console.page(&format!("letter?id={id}")), "1 message parked behind it");
    assert_says(&console.submit("plan", &format!("do=discard-chosen&id={id}")), "cannot be undone");
    console.submit("start?n=2", "");
    rig.settle("");
    assert_eq!(
        ["A", "B", "C"].map(|key| rig.service.story(key)),
        ["A1! A1 A2", "B1! B1", "C1! C2"]
    );
}

/// A ledger of dead letters, with no host at work.
fn dead(policy: &str, words: &str) -> (Rig, Console) {
    let rig = Rig::new(Kind::Local);
    rig.configure(policy);
    rig.service.answer(|_| 400);
    rig.produce(words);
    rig.drain();
    let console = Console::of(&rig);
    (rig, console)
}

fn keys(count: usize) -> String {
    (0..count).map(|key| format!("k{key}-1 ")).collect()
}

#[test]
fn it_needs_its_token_and_takes_changes_only_from_its_own_pages() {
    let (rig, console) = dead("", "A1");
    let (origin, other) = (console.origin(), Console::of(&rig));
    assert!(origin.starts_with("http://127.0.0.1:"));
    let others_token = &other.url[other.origin().len()..];
    for path in ["/", "/letters", "//letters", "/x/style.css", others_token] {
        assert_eq!(web::status(&format!("{origin}{path}")), 403, "{path}");
    }
    let renamed = web::send("GET", &console.url, &[("host", "localhost.example")], "").unwrap();
    assert_eq!(renamed.status(), 403);

    console.submit("plan", "do=discard-matching");
    for foreign in [("origin", other.origin()), ("origin", "null"), ("sec-fetch-site", "same-site")]
    {
        assert_eq!(console.post("start?n=1", "", &[foreign]).status(), 403, "{foreign:?}");
    }
    assert_eq!(web::status(&format!("{}start?n=1", console.url)), 405);
    assert_says(&console.page("change?n=1"), "Discard 1 dead letter?");

    let policy = web::get(&console.url).headers()["content-security-policy"].clone();
    assert_says(policy.to_str().unwrap(), "default-src 'none'");
    assert_says(policy.to_str().unwrap(), "frame-ancestors 'none'");
    assert!(!console.host.log().contains(&console.url[origin.len()..]));
}

#[test]
fn a_bad_request_is_explained_and_plans_nothing() {
    let (_rig, console) = dead("", "A1");
    for (path, form, said) in [
        ("plan", "do=redrive-chosen", "no letter is selected"),
        ("plan", "do=redrive-chosen&id=x/0/9", "x/0/9 is not an open dead letter"),
        ("plan?clas=x", "do=discard-matching", "there is no filter `clas`"),
        ("plan?since=soon", "do=discard-matching", "since: expected a moment"),
        ("plan?id=x", "do=redrive-chosen&encoding=base64&body=!", "the body is not base64"),
        ("start?n=1", "rate=fast", "rate: "),
        ("start?n=1", "", "this change is no longer kept"),
    ] {
        let response = console.post(path, form, &[]);
        assert_eq!(response.status(), 422, "{path}");
        assert_says(response.body(), said);
    }
}

#[test]
fn a_stale_redrive_needs_force_and_waits_for_a_host() {
    let (rig, console) = dead("policy.settings.then = 'continue'", "A1");
    let refused = console.submit("plan", "do=redrive-matching");
    assert_says(&refused, "1 left out");
    assert!(!refused.contains("start?n="));
    assert_says(&console.submit("force?n=1", ""), "No host is at work");
    console.submit("start?n=2", "");
    console.wait_for("change?n=2", "takes effect once a host is at work");
    assert_says(&console.page("letters"), "redrive queued");

    rig.service.heal();
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1! A1");
}

#[test]
fn a_long_list_is_paged_and_a_bulk_redrive_stops_by_itself_or_on_request() {
    let (rig, console) = dead("", &keys(160));
    let last = console.page("letters?class=permanent&page=4");
    assert_says(&last, "151 to 160 of 160");
    assert_says(&last, "letters?class=permanent&#38;page=3");
    assert_eq!(last.matches("type=\"checkbox\"").count(), 10);

    let _host = rig.start();
    console.wait_for("", ">running<");
    console.submit("plan", "do=redrive-matching");
    console.submit("start?n=1", "");
    console.wait_for("change?n=1", "Most letters died again");
    wait_for(260, || rig.service.inspect(<[_]>::len));

    console.submit("plan", "do=discard-matching");
    console.submit("start?n=2", "rate=1/h");
    console.wait_for("change?n=2", "Finished<b>1</b>");
    assert_says(&console.submit("stop?n=2", ""), "the rest is untouched");
    assert_eq!(rig.ledger().unwrap().len(), 159);
}
