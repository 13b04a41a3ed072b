//! Dead letters grouped by their error.

use axum::extract::{Query, State};

use super::parts::{self, ago, amount, badge};
use super::{Failure, Page, Shared};
use crate::console::html::{Html, html};
use crate::console::params::Params;
use crate::triage::{ErrorView, Group};

pub(in crate::console) async fn causes(
    State(console): Shared,
    Query(query): Query<Params>,
) -> Result<Page, Failure> {
    let groups = console.triage.stats(&query.filter()?).await?;
    let letters = groups.iter().map(|group| group.count).sum();
    let (groups, pages) = parts::paged("causes", &query, groups.into_iter())?;
    let main = html!(
        "{heading}{filter}{list}{pages}",
        heading = parts::heading("Causes", &query, letters),
        filter = parts::filter_form("causes", &query, letters),
        list = if letters == 0 { parts::no_letters(&query) } else { table(&groups, Some(&query)) },
        pages,
    );
    Ok(Page::new("causes", "Causes", main))
}

/// With a `query`, each group has a link and buttons for those of its letters that match it.
pub(super) fn table(groups: &[Group], query: Option<&Params>) -> Html {
    let row = |group: &Group| {
        let cause = group.cause.clone();
        let (kind, status, type_name) = (cause.kind, cause.status, cause.type_name);
        let error = parts::error(&ErrorView { kind, status, type_name, message: cause.error });
        // A limit counts across all causes, and this one got so many of it.
        let limit = query.and_then(|query| query.get("limit")).map(|_| group.count.to_string());
        let narrowed = [("cause", &*group.id), ("limit", limit.as_deref().unwrap_or_default())];
        let to = |page| query.map(|query| query.link(page, &narrowed));
        html!(
            r#"<td class="wide">{error}<div class="muted">{class} {source}</div></td>
            {letters}{keys}<td>{first}</td><td>{last}</td>{actions}"#,
            error = match to("letters") {
                Some(href) => html!(r#"<a href="{href}">{error}</a>"#, href, error),
                None => html!("{error}", error),
            },
            class = badge("plain", cause.class),
            source = cause.source,
            letters = amount(group.count),
            keys = amount(group.parked_keys),
            first = ago(group.first_at),
            last = ago(group.last_at),
            actions = to("plan").map(|action| html!(
                r#"<td><form method="post" action="{action}" class="buttons">{verbs}</form></td>"#,
                verbs = parts::verbs("matching", ""),
                action,
            )),
        )
    };
    let heads = ["Error", "#Letters", "#Parked keys", "First", "Last", ""];
    parts::table(&heads[..heads.len() - usize::from(query.is_none())], groups.iter().map(row))
}
