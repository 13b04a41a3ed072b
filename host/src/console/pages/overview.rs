//! The first page: how deep the ledgers are, why, and who serves them.

use axum::extract::State;

use super::parts::{self, ago, amount, badge, count, figure, number};
use super::{Failure, Page, Shared, causes, chart};
use crate::console::html::{Html, html};
use crate::console::params::Params;
use crate::console::{history, lock};
use crate::model::shorten;
use crate::triage::{self, Digest, Group, HostStatus, Moment, Overview, SourceStatus};

const TOP_CAUSES: usize = 5;

pub(in crate::console) async fn overview(State(console): Shared) -> Result<Page, Failure> {
    let start = triage::now();
    let Digest { overview, causes, deaths } = console.triage.digest().await?;
    let now = triage::now();
    let mut history = lock(&console.history);
    history.add(now, history::depth(&overview));
    let main = html!(
        r#"<div class="figures">{figures}</div><div class="charts">{depth}{deaths}</div>
        {causes}<h2>Sources</h2>{sources}{hosts}"#,
        figures = figures(&overview),
        depth = chart::depth(&history.samples),
        deaths = chart::deaths(&deaths, now),
        causes = top_causes(&causes),
        sources = sources(&overview.sources),
        hosts = hosts(&overview.hosts),
    );
    // Seldom enough that a page left open costs the broker little.
    let refresh = Some((now.saturating_sub(start) / 50).clamp(15, 3_600) as u32);
    Ok(Page { refresh, ..Page::new("./", "Overview", main) })
}

fn figures(overview: &Overview) -> Html {
    let (depth, sources) = (history::depth(overview), &overview.sources);
    let keys = sources.iter().map(|source| source.parked_keys).sum();
    let oldest = sources.iter().filter_map(|source| source.oldest_dead_at).min();
    let backlog: Option<u64> = sources.iter().map(|source| source.backlog).sum();
    let counted =
        |tone, label, value| figure(if value > 0 { tone } else { "" }, label, number(value));
    Html::from_iter([
        counted("bad", "Dead letters", depth.dead),
        counted("warn", "Parked keys", keys),
        counted("warn", "Parked messages", depth.parked),
        counted("", "Waiting to retry", depth.waiting),
        figure("", "Oldest dead letter", oldest.map_or("–".to_owned(), Moment::age)),
        figure("", "Backlog", backlog.map_or("–".to_owned(), |all| number(all as usize))),
    ])
}

fn top_causes(groups: &[Group]) -> Option<Html> {
    let top = &groups[..groups.len().min(TOP_CAUSES)];
    let more = html!(r#" <a href="causes">all {count}</a>"#, count = number(groups.len()));
    (!top.is_empty()).then(|| {
        html!(
            "<h2>Top causes{more}</h2>{table}",
            more = (top.len() < groups.len()).then_some(more),
            table = causes::table(top, Some(&Params::default())),
        )
    })
}

fn sources(sources: &[SourceStatus]) -> Html {
    let row = |source: &SourceStatus| {
        html!(
            r#"<td class="code">{name}</td><td class="wide">{states}</td>
            {partitions}{backlog}{waiting}{parked}{dead}"#,
            name = source.source,
            states = states(source),
            partitions = amount(source.partitions),
            backlog = match source.backlog {
                Some(backlog) => amount(backlog as usize),
                None => html!(r#"<td class="number muted">unknown</td>"#),
            },
            waiting = amount(source.ledger.waiting),
            parked = amount(source.ledger.parked),
            dead = amount(source.ledger.dead),
        )
    };
    let heads = ["Source", "State", "#Partitions", "#Backlog", "#Waiting", "#Parked", "#Dead"];
    parts::table(&heads, sources.iter().map(row))
}

fn states(source: &SourceStatus) -> Html {
    let some = |tone, what: &str, partitions: &[u32]| match partitions.len() {
        0 => None,
        all if all == source.partitions => Some(badge(tone, what)),
        part => Some(badge(tone, format!("{what}: {}", count(part, "partition")))),
    };
    let outage = |at: Moment| badge("bad", format!("handler down for {}", at.age()));
    let commands = format!("{} queued", count(source.queued_commands, "command"));
    let states = [
        some("bad", "no host", &source.unowned),
        some("bad", "halted", &source.halted),
        some("bad", "ledger full", &source.full),
        source.outage_at.map(outage),
        some("warn", "paused", &source.paused),
    ];
    let broken = source.broken.iter().map(|(partition, reason)| {
        parts::notice("bad", format!("partition {partition} is stopped: {reason}"))
    });
    let mut states: Vec<_> = states.into_iter().flatten().chain(broken).collect();
    if states.is_empty() {
        states.push(badge("good", "running"));
    }
    states.extend((source.queued_commands > 0).then(|| badge("plain", commands)));
    states.into_iter().collect()
}

fn hosts(hosts: &[HostStatus]) -> Option<Html> {
    let row = |host: &HostStatus| {
        html!(
            r#"<td class="code">{name}</td><td class="code">{policy}</td>
            <td class="wide">{partitions}</td><td>{seen}</td>"#,
            name = host.host,
            policy = host.policy,
            partitions = shorten(&host.partitions.join(", "), 300),
            seen = ago(host.seen_at),
        )
    };
    let table = parts::table(&["Host", "Policy", "Owns", "Seen"], hosts.iter().map(row));
    (!hosts.is_empty()).then(|| html!("<h2>Hosts</h2>{table}", table))
}
