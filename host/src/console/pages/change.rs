//! A redrive or a discard: what it will touch, and then how it goes.

use axum::extract::{Query, State};

use super::parts::{self, ago, amount, badge, count, figure, notice, number};
use super::{Failure, Page, Shared, causes, letter};
use crate::console::changes::{Change, Stage};
use crate::console::html::{Html, html};
use crate::console::lock;
use crate::console::params::Params;
use crate::model::{Text, shorten};
use crate::triage::{Moment, Progress, Stop, Verb};

/// The most causes that are listed for one change.
const CAUSES: usize = 20;

pub(in crate::console) async fn changes(State(console): Shared) -> Page {
    let changes = lock(&console.changes);
    let started = changes.by_number.iter().rev().filter(|it| !matches!(it.1.stage, Stage::Planned));
    let row = |(number, change): (&usize, &Change)| {
        let (progress, (tone, state, _)) = (*change.progress.borrow(), outcome(change));
        html!(
            r#"<td class="wide"><a href="change?n={number}">{title}</a>
            <div class="muted">{subject}</div></td><td>{state}</td>{finished}{dead}<td>{at}</td>"#,
            title = title(change),
            subject = shorten(&change.request.subject, 200),
            state = badge(tone, state),
            finished = amount(progress.finished),
            dead = amount(progress.dead_again),
            at = ago(Moment(change.at)),
            number,
        )
    };
    let rows: Vec<_> = started.map(row).collect();
    let list = if rows.is_empty() {
        parts::empty("No changes yet", "Redrives and discards from this console show here.")
    } else {
        parts::table(&["Change", "State", "#Finished", "#Dead again", "Started"], rows)
    };
    let main = html!(r#"<div class="heading"><h1>Changes</h1></div>{list}"#, list);
    Page { refresh: Some(5), ..Page::new("changes", "Changes", main) }
}

pub(in crate::console) async fn change(
    State(console): Shared,
    Query(query): Query<Params>,
) -> Result<Page, Failure> {
    let (number, change) = lock(&console.changes).named(&query).map(|(n, it)| (n, it.clone()))?;
    let (plan, planned) = (&change.plan, matches!(change.stage, Stage::Planned));
    let shown = &plan.causes[..plan.causes.len().min(CAUSES)];
    let rest = plan.causes.len() - shown.len();
    let body = match &change.request.verb {
        Verb::Redrive { body: Some(body) } => Some(letter::body(Some(&Text::from(&**body)))),
        _ => None,
    };
    let main = html!(
        r#"<div class="heading"><h1>{title}{mark}</h1><span class="muted">{subject}</span></div>
        {state}{body}{causes}{rest}"#,
        title = title(&change),
        mark = (planned && plan.letters > 0).then_some("?"),
        subject = shorten(&change.request.subject, 200),
        state = if planned { question(number, &change) } else { progress(number, &change) },
        body = body.map(|body| html!("<h2>New body</h2>{body}", body)),
        causes = (plan.letters > 0)
            .then(|| html!("<h2>By cause</h2>{it}", it = causes::table(shown, None))),
        rest = (rest > 0).then(|| html!("<p>and {it}</p>", it = count(rest, "rarer cause"))),
    );
    let refresh = matches!(change.stage, Stage::Running(_)).then_some(1);
    Ok(Page { refresh, ..Page::new("changes", title(&change), main) })
}

fn title(change: &Change) -> String {
    let verb = if change.request.verb == Verb::Discard { "Discard" } else { "Redrive" };
    format!("{verb} {}", count(change.plan.letters, "dead letter"))
}

fn question(number: usize, change: &Change) -> Html {
    let (plan, discard) = (&change.plan, change.request.verb == Verb::Discard);
    let refusal = |text: String| notice("warn", text.replace("--force", "forcing"));
    let mut warnings: Vec<_> = plan.refusals().into_iter().map(refusal).collect();
    if plan.overtaken + plan.moved > 0 {
        warnings.push(html!(
            r#"<form method="post" action="force?n={number}" class="buttons spaced">
            <button class="risky">Force: include them…</button></form>"#,
            number,
        ));
    }
    if change.request.force {
        warnings.push(notice("warn", "Forced: this may handle a key's messages out of order."));
    }
    if plan.letters == 0 {
        warnings.push(parts::empty("Nothing to do", "No dead letter is left for this change."));
        return warnings.into_iter().collect();
    }
    if !plan.running {
        let text = "No host is at work on some of them. Those wait until one starts or is resumed.";
        warnings.push(notice("warn", text));
    }
    let behind = (plan.parked_behind > 0).then(|| {
        format!("Parked behind, and next in line: {}.", count(plan.parked_behind, "message"))
    });
    let options = html!(
        r#"<label>Rate <input name="rate" placeholder="no limit, or 200/s"></label>{keep_going}"#,
        keep_going = (!discard).then(|| html!(
            r#"<label><input type="checkbox" name="keep-going"> Go on even if most die again</label>"#
        )),
    );
    html!(
        r#"{warnings}<form method="post" action="start?n={number}" class="card"><p>{effect} {behind}</p>
        <div class="buttons">{options}<button id="confirm" class="main {tone}">{title}</button>
        <a href="./">Cancel</a></div></form>"#,
        warnings = warnings.into_iter().collect::<Html>(),
        effect = match discard {
            true => "A discarded letter never reaches the handler. This cannot be undone.",
            false => "A redriven letter goes to the handler again, with fresh attempts.",
        },
        options = (plan.letters > 1).then_some(options),
        tone = discard.then_some("risky"),
        title = title(change),
        number,
        behind,
    )
}

/// A tone, a word and a sentence.
fn outcome(change: &Change) -> (&'static str, &'static str, String) {
    let progress = *change.progress.borrow();
    let rest = "What was sent still takes effect, and the rest is untouched.";
    match (&change.stage, progress.stopped) {
        (Stage::Planned | Stage::Running(_), _) => {
            ("plain", "running", "You can leave this page, but keep the console running.".into())
        }
        (Stage::Failed(error), _) => ("bad", "failed", format!("{error}. {rest}")),
        (Stage::Interrupted, _) => ("warn", "stopped", rest.into()),
        (Stage::Ended, Some(Stop::MostlyFailing)) => {
            ("bad", "stopped", format!("Most letters died again. {rest}"))
        }
        (Stage::Ended, Some(Stop::Stalled)) => {
            ("warn", "stalled", format!("Nothing has moved for a while. {rest}"))
        }
        (Stage::Ended, None) if !change.plan.running => (
            "warn",
            "queued",
            "It is in the ledger, and takes effect once a host is at work.".into(),
        ),
        (Stage::Ended, None) if progress.dead_again > 0 => {
            ("bad", "done", format!("{} died again.", count(progress.dead_again, "letter")))
        }
        (Stage::Ended, None) => ("good", "done", "Every letter has left the ledger.".into()),
    }
}

fn progress(change_number: usize, change: &Change) -> Html {
    let progress = *change.progress.borrow();
    let Progress { sent, finished, retrying, dead_again, .. } = progress;
    let (tone, state, sentence) = outcome(change);
    let next = match change.stage {
        Stage::Running(_) => html!(
            r#"<form method="post" action="stop?n={n}"><button class="risky">Stop</button></form>"#,
            n = change_number,
        ),
        _ => html!(r#"<a href="./">Back to the overview</a>"#),
    };
    let figures = [
        figure("", "Sent", number(sent)),
        figure("", "Finished", number(finished)),
        figure(if retrying > 0 { "warn" } else { "" }, "Retrying", number(retrying)),
        figure(if dead_again > 0 { "bad" } else { "" }, "Dead again", number(dead_again)),
    ];
    html!(
        r#"<div class="card"><div class="heading"><span id="state">{state} {sentence}</span>{next}</div>
        <progress value="{settled}" max="{total}"></progress></div>
        <div class="figures">{figures}</div>"#,
        state = badge(tone, state),
        settled = progress.settled(),
        total = change.plan.letters,
        figures = figures.into_iter().collect::<Html>(),
        sentence,
        next,
    )
}
