//! One entry: its message, its attempts, and what waits behind it.

use axum::extract::{Query, State};

use super::parts::{self, ago, badge, count, letter_link, notice};
use super::{Failure, Page, Shared};
use crate::console::editor;
use crate::console::html::{Fill, Html, html};
use crate::console::params::{Params, link};
use crate::model::{Text, Then, shorten};
use crate::triage::{Detail, FailureView, Moment, Verb};

/// The most bytes shown of a body or a header.
const SHOWN: usize = 64 << 10;

pub(in crate::console) async fn letter(
    State(console): Shared,
    Query(query): Query<Params>,
) -> Result<Page, Failure> {
    let id = query.raw("id").unwrap_or_default();
    let details = console.triage.show(id).await?;
    let main = if details.is_empty() {
        let hint = "It has finished, or was discarded, or never failed.";
        let empty = parts::empty("Not in the ledger", hint);
        html!(r#"<div class="heading"><h1 class="code">{id}</h1></div>{empty}"#, id, empty)
    } else {
        details.iter().map(entry).collect()
    };
    Ok(Page::new("letters", shorten(id, 60), main))
}

fn entry(detail: &Detail) -> Html {
    let summary = &detail.summary;
    let dead = summary.then.is_some();
    let action = link("plan", &[("id", &summary.id)]);
    let buttons = html!(
        r#"<form method="post" action="{action}" class="buttons">{verbs}</form>"#,
        verbs = parts::verbs("chosen", ""),
        action,
    );
    html!(
        r#"<div class="heading"><h1><span class="code">{id}</span> {state} {queued}</h1>{buttons}</div>
        <div class="columns"><div><h2>Body</h2>{bodies}{editor}{failures}{headers}</div>
        <div><h2>Details</h2><dl class="card">{facts}</dl>{behind}</div></div>"#,
        id = summary.id,
        state = badge(if dead { "bad" } else { "warn" }, &summary.state),
        queued = parts::queued(summary.queued),
        buttons = dead.then_some(buttons),
        bodies = bodies(detail),
        editor = dead.then(|| edit(detail, &action)),
        failures = failures(&detail.failures),
        headers = headers(detail),
        facts = facts(detail),
        behind = behind(detail),
    )
}

fn facts(detail: &Detail) -> Html {
    fn fact(name: &str, value: Option<impl Fill>) -> Option<Html> {
        value.map(|value| html!("<dt>{name}</dt><dd>{value}</dd>", name, value))
    }
    let summary = &detail.summary;
    let code = |text: &String| html!(r#"<span class="code">{text}</span>"#, text);
    let moment = |at: Moment| html!("{at}", at = at.to_string());
    let copy = if summary.copied == Some(true) { "copied" } else { "not yet copied" };
    let then = summary.then.map(|then| match then {
        Then::Park => "park: its key waits",
        Then::Continue => "continue: its key goes on",
        Then::Supersede => "supersede: a newer success closes it",
        Then::Halt => "halt: its whole partition waits",
    });
    let facts = [
        fact("Key", summary.key.as_ref().map(code)),
        fact("Waits for", detail.held_by.as_ref().map(|id| letter_link(id, id))),
        fact("Source", Some(&summary.source)),
        fact("Published", detail.published_at.map(moment)),
        fact("Failed", summary.failed_at.map(moment)),
        fact("Due", detail.due_at.map(moment)),
        fact("Class", summary.class.as_ref()),
        fact("Reason", summary.reason.as_ref().filter(|reason| !reason.is_empty())),
        fact("Then", then),
        fact("Policy", summary.policy.as_ref().map(code)),
        fact("Route", summary.route.as_ref().map(|route| format!("{route}, {copy}"))),
        fact("Attempts", Some(summary.attempts)),
        fact("Redrives", Some(summary.redrives).filter(|&redrives| redrives > 0)),
    ];
    facts.into_iter().flatten().collect()
}

/// A browser drops the first line break in the element, so one is added.
pub(super) fn body(body: Option<&Text>) -> Html {
    match body.map(Text::to_string) {
        None => html!(r#"<p class="card muted">None: the message is a tombstone.</p>"#),
        Some(text) if text.is_empty() => html!(r#"<p class="card muted">Empty.</p>"#),
        Some(text) => html!(
            "<pre class=\"card\">\n{start}</pre>{cut}",
            start = shorten(&text, SHOWN),
            cut = (text.len() > SHOWN)
                .then(|| notice("plain", "This is its start. `retake dlq show` prints it all.")),
        ),
    }
}

fn bodies(detail: &Detail) -> Html {
    let edited = detail.edited_body.as_ref().map(|edited| {
        html!("<h2>Edited body, which the handler gets</h2>{edited}", edited = body(Some(edited)))
    });
    html!("{original}{edited}", original = body(detail.body.as_ref()), edited)
}

fn edit(detail: &Detail, action: &str) -> Html {
    let current = detail.edited_body.as_ref().or(detail.body.as_ref());
    let (encoding, text) = current.map_or(("lf", String::new()), editor::encode);
    let binary = encoding == editor::BASE64;
    if text.len() > if binary { Verb::MAX_BODY.div_ceil(3) * 4 } else { Verb::MAX_BODY } {
        let limit = Verb::MAX_BODY >> 10;
        return notice("plain", format!("A body of more than {limit} KiB cannot be edited."));
    }
    html!(
        r#"<details class="card"><summary>Edit and redrive</summary>
        <form method="post" action="{action}"><input type="hidden" name="encoding" value="{encoding}">
        <textarea name="body" rows="10" spellcheck="false" aria-label="Body">
{text}</textarea>
        <div class="buttons"><button name="do" value="redrive-chosen">Redrive with this body…</button>
        <span class="muted">{binary}The original stays in the letter's history.</span></div>
        </form></details>"#,
        binary = binary.then_some("This is base64, as a text field would alter the bytes. "),
        action,
        encoding,
        text,
    )
}

fn failures(failures: &[FailureView]) -> Option<Html> {
    let row = |failure: &FailureView| {
        let trace = (!failure.trace.is_empty()).then(|| {
            html!("<details><summary>Trace</summary><pre>{it}</pre></details>", it = failure.trace)
        });
        html!(
            r#"<td>{attempt}</td><td>{at}</td><td class="wide lines">{error}{trace}</td>"#,
            attempt = failure.attempt,
            at = ago(failure.at),
            error = failure.error.to_string(),
            trace,
        )
    };
    let table = parts::table(&["Attempt", "When", "Error"], failures.iter().rev().map(row));
    (!failures.is_empty()).then(|| html!("<h2>Failures, latest first</h2>{table}", table))
}

fn headers(detail: &Detail) -> Option<Html> {
    let row = |(name, value): &(Text, Option<Text>)| {
        html!(
            r#"<td class="key code">{name}</td><td class="wide code lines">{value}</td>"#,
            name = shorten(&name.to_string(), SHOWN),
            value =
                value.as_ref().map_or("(null)".to_owned(), |it| shorten(&it.to_string(), SHOWN)),
        )
    };
    let table = parts::table(&["Name", "Value"], detail.headers.iter().map(row));
    (!detail.headers.is_empty()).then(|| html!("<h2>Headers</h2>{table}", table))
}

fn behind(detail: &Detail) -> Option<Html> {
    let total = detail.summary.parked_behind as usize;
    let items = detail.behind.iter().map(|id| html!("<li>{it}</li>", it = letter_link(id, id)));
    let rest = total.saturating_sub(detail.behind.len());
    (total > 0).then(|| {
        html!(
            r#"<h2>{total} parked behind it</h2><ul class="card">{items}{rest}</ul>"#,
            total = count(total, "message"),
            items = items.collect::<Html>(),
            rest = (rest > 0).then(|| html!("<li>and {it} more</li>", it = parts::number(rest))),
        )
    })
}
