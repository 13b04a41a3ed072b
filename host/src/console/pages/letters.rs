//! The lists of dead letters and of parked keys.

use anyhow::Result;
use axum::extract::{Query, State};

use super::parts::{self, ago, amount, badge, letter_link};
use super::{Failure, Page, Shared};
use crate::console::html::{Html, html};
use crate::console::params::Params;
use crate::model::shorten;
use crate::triage::{Listing, Summary};

pub(in crate::console) async fn letters(
    State(console): Shared,
    Query(query): Query<Params>,
) -> Result<Page, Failure> {
    let listing = console.triage.list(&query.filter()?).await?;
    let heading = parts::heading("Dead letters", &query, listing.len());
    let filter = parts::filter_form("letters", &query, listing.len());
    let row = |letter: &Summary| {
        let key = letter.key.as_deref().map(|key| shorten(key, 60));
        html!(
            r#"<td>{id}</td><td class="key code">{key}</td>"#,
            id = letter_link(&letter.id, &letter.id),
            key,
        )
    };
    let list = list("letters", &query, listing, ["Letter", "Key"], row)?;
    let main = html!(
        "{heading}{filter}{list}",
        filter,
        list = list.unwrap_or_else(|| parts::no_letters(&query)),
        heading,
    );
    Ok(Page::new("letters", "Dead letters", main))
}

pub(in crate::console) async fn parked(
    State(console): Shared,
    Query(query): Query<Params>,
) -> Result<Page, Failure> {
    let listing = console.triage.list(&query.filter()?).await?.parked_keys();
    let about = (listing.len() > 0).then(|| {
        let keys = parts::count(listing.len(), "key");
        format!("{keys}, longest line first. Each waits until its dead letter is resolved.")
    });
    let row = |letter: &Summary| {
        html!(
            r#"<td class="key code">{key}</td><td>{id}</td>"#,
            key = letter.key.as_deref().map(|key| shorten(key, 60)),
            id = letter_link(&letter.id, &letter.id),
        )
    };
    let none = || match query.conditions().next() {
        Some(_) => parts::empty("Nothing matches", "No parked key meets every condition."),
        None => parts::empty("No parked keys", "No message waits for a dead letter."),
    };
    let main = html!(
        r#"<div class="heading"><h1>Parked keys</h1><span class="muted">{about}</span></div>
        {filter}{list}"#,
        filter = parts::filter_form("parked", &query, listing.len()),
        list = list("parked", &query, listing, ["Key", "Held by"], row)?.unwrap_or_else(none),
        about,
    );
    Ok(Page::new("parked", "Parked keys", main))
}

/// One page of letters to choose from, unless there are none. `lead` gives a row's first cells.
fn list(
    page: &str,
    query: &Params,
    listing: Listing,
    [first, second]: [&str; 2],
    lead: impl Fn(&Summary) -> Html,
) -> Result<Option<Html>> {
    let (letters, pages) = parts::paged(page, query, listing)?;
    let letters = letters.into_iter().collect::<Result<Vec<_>>>()?;
    let row = |letter: &Summary| {
        html!(
            r#"<td><input type="checkbox" name="id" value="{id}" aria-label="Select {id}"></td>
            {lead}<td class="wide">{queued} {error}</td><td>{class}</td>{behind}<td>{died}</td>"#,
            id = letter.id,
            lead = lead(letter),
            queued = parts::queued(letter.queued),
            error = letter.error.as_ref().map(parts::error),
            class = badge("plain", &letter.class),
            behind = amount(letter.parked_behind as usize),
            died = letter.failed_at.map(ago),
        )
    };
    let heads = ["", first, second, "Error", "Class", "#Behind", "Died"];
    let form = html!(
        r#"<form method="post" action="plan">{table}
        <div class="heading foot"><div class="buttons">{verbs}</div>{pages}</div></form>"#,
        table = parts::table(&heads, letters.iter().map(row)),
        verbs = parts::verbs("chosen", " selected"),
        pages,
    );
    Ok((!letters.is_empty()).then_some(form))
}
