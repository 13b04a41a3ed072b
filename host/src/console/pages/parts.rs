//! What several pages show.

use anyhow::Result;

use crate::console::html::{Fill, Html, html};
use crate::console::params::{Params, link};
use crate::model::shorten;
use crate::triage::{ErrorView, Moment, Queued};

const PAGE_SIZE: usize = 50;

/// As `1,234,567`.
pub fn number(value: usize) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn count(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

/// A cell for a count, in which zero is faint.
pub fn amount(value: usize) -> Html {
    let faint = (value == 0).then_some(" muted");
    html!(r#"<td class="number{faint}">{text}</td>"#, faint, text = number(value))
}

pub fn ago(at: Moment) -> Html {
    html!(r#"<time title="{at}">{age} ago</time>"#, at = at.to_string(), age = at.age())
}

/// `tone` is `good`, `bad`, `warn` or `plain`.
pub fn badge(tone: &str, text: impl Fill) -> Html {
    html!(r#"<span class="badge {tone}">{text}</span>"#, tone, text)
}

pub fn notice(tone: &str, text: impl Fill) -> Html {
    html!(r#"<p class="notice {tone}">{text}</p>"#, tone, text)
}

pub fn queued(queued: Option<Queued>) -> Option<Html> {
    queued.map(|queued| badge("warn", format!("{} queued", queued.as_str())))
}

pub fn empty(title: &str, hint: &str) -> Html {
    html!(r#"<div class="card empty"><b>{title}</b><p>{hint}</p></div>"#, title, hint)
}

pub fn figure(tone: &str, label: &str, value: impl Fill) -> Html {
    html!(r#"<div class="card figure {tone}">{label}<b>{value}</b></div>"#, tone, label, value)
}

/// A heading that starts with `#` is that of a column of numbers.
pub fn table(heads: &[&str], rows: impl IntoIterator<Item = Html>) -> Html {
    let head = |head: &&str| match head.strip_prefix('#') {
        Some(head) => html!(r#"<th class="number">{head}</th>"#, head),
        None => html!("<th>{head}</th>", head),
    };
    html!(
        r#"<div class="card table"><table><thead><tr>{heads}</tr></thead>
        <tbody>{rows}</tbody></table></div>"#,
        heads = heads.iter().map(head).collect::<Html>(),
        rows = rows.into_iter().map(|row| html!("<tr>{row}</tr>", row)).collect::<Html>(),
    )
}

pub fn error(error: &ErrorView) -> String {
    shorten(&error.to_string(), 200)
}

pub fn letter_link(id: &str, text: &str) -> Html {
    let (href, text) = (link("letter", &[("id", id)]), shorten(text, 60));
    html!(r#"<a class="code" href="{href}">{text}</a>"#, href, text)
}

/// Buttons for the form around them. `scope` is `matching` or `chosen`.
pub fn verbs(scope: &str, object: &str) -> Html {
    html!(
        r#"<button name="do" value="redrive-{scope}">Redrive{object}…</button>
        <button name="do" value="discard-{scope}" class="risky">Discard{object}…</button>"#,
        scope,
        object,
    )
}

/// A page's heading, with buttons for all the `letters` that its filter matches.
pub fn heading(title: &str, query: &Params, letters: usize) -> Html {
    let form = html!(
        r#"<form method="post" action="{action}" class="buttons">{verbs}</form>"#,
        action = query.link("plan", &[]),
        verbs = verbs("matching", &format!(" all {}", number(letters))),
    );
    html!(
        r#"<div class="heading"><h1>{title}</h1>{form}</div>"#,
        title,
        form = (letters > 0).then_some(form),
    )
}

/// Left out when there is nothing to filter.
pub fn filter_form(page: &str, query: &Params, matches: usize) -> Option<Html> {
    let fields = [
        ("key", "Key", ""),
        ("error", "Error contains", ""),
        ("class", "Class", ""),
        ("status", "Status", "as 503 or 4xx"),
        ("source", "Source", ""),
        ("policy", "Policy", ""),
        ("cause", "Cause id", ""),
        ("since", "Since", "as 2h, or a date"),
        ("until", "Until", ""),
        ("limit", "Only the oldest", "a number"),
    ];
    let fields = fields.into_iter().map(|(name, label, example)| {
        html!(
            r#"<label>{label}<input name="{name}" value="{value}" placeholder="{example}"></label>"#,
            value = query.get(name),
            name,
            label,
            example,
        )
    });
    let clear = query.conditions().next().map(|_| html!(r#"<a href="{page}">Clear</a>"#, page));
    (matches > 0 || clear.is_some()).then(|| {
        html!(
            r#"<form action="{page}" class="card filter">{fields}
            <div class="buttons"><button>Filter</button>{clear}</div></form>"#,
            fields = fields.collect::<Html>(),
            page,
            clear,
        )
    })
}

/// The items of the page that the query asks for, and the links to its neighbours.
pub fn paged<T>(
    page: &str,
    query: &Params,
    items: impl ExactSizeIterator<Item = T>,
) -> Result<(Vec<T>, Option<Html>)> {
    let total = items.len();
    let last = total.div_ceil(PAGE_SIZE).max(1);
    let at = query.number("page")?.unwrap_or(1).clamp(1, last);
    let to = |text, other: usize| {
        let href = query.link(page, &[("page", &other.to_string())]);
        html!(r#"<a href="{href}">{text}</a>"#, href, text)
    };
    let links = html!(
        r#"<nav class="pages">{back}<span>{from} to {to} of {total}</span>{forth}</nav>"#,
        back = (at > 1).then(|| Html::from_iter([to("First", 1), to("Previous", at - 1)])),
        forth = (at < last).then(|| Html::from_iter([to("Next", at + 1), to("Last", last)])),
        from = number((at - 1) * PAGE_SIZE + 1),
        to = number(total.min(at * PAGE_SIZE)),
        total = number(total),
    );
    Ok((items.skip((at - 1) * PAGE_SIZE).take(PAGE_SIZE).collect(), (last > 1).then_some(links)))
}

/// Stands in for an empty list of dead letters.
pub fn no_letters(query: &Params) -> Html {
    match query.conditions().next() {
        Some(_) => empty("Nothing matches", "No open dead letter meets every condition."),
        None => empty("No dead letters", "A message shows here once the policy gives up on it."),
    }
}
