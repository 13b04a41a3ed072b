//! Redrives and discards: each is planned, shown, and sent only once it is confirmed.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::extract::{Form, Query, State};
use axum::response::Redirect;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tracing::info;

use super::pages::Failure;
use super::params::Params;
use super::{Console, editor, lock};
use crate::config::units::parse_rate;
use crate::model::Millis;
use crate::triage::{self, Pacing, Plan, Progress, Selection, Verb};

/// Past this many, the oldest that is not running is forgotten.
const KEPT: usize = 50;

#[derive(Default)]
pub(super) struct Changes {
    pub by_number: BTreeMap<usize, Change>,
    count: usize,
}

#[derive(Clone)]
pub(super) struct Change {
    pub request: Request,
    pub plan: Arc<Plan>,
    pub at: Millis,
    pub stage: Stage,
    pub progress: watch::Sender<Progress>,
}

#[derive(Clone)]
pub(super) struct Request {
    pub verb: Verb,
    pub selection: Selection,
    /// The selection, in words.
    pub subject: String,
    pub force: bool,
}

#[derive(Clone)]
pub(super) enum Stage {
    Planned,
    Running(AbortHandle),
    Ended,
    Interrupted,
    Failed(String),
}

impl Changes {
    pub fn named(&mut self, query: &Params) -> Result<(usize, &mut Change)> {
        let number = query.number("n")?.unwrap_or_default();
        let change = self.by_number.get_mut(&number).context("this change is no longer kept")?;
        Ok((number, change))
    }

    fn add(&mut self, change: Change) -> usize {
        let idle = self.by_number.iter().find(|(_, it)| !matches!(it.stage, Stage::Running(_)));
        if let Some((&oldest, _)) = idle.filter(|_| self.by_number.len() >= KEPT) {
            self.by_number.remove(&oldest);
        }
        self.count += 1;
        self.by_number.insert(self.count, change);
        self.count
    }
}

impl Request {
    /// `do` names the verb, and whether it is for the `id` fields or for the query's filter.
    fn read(query: &Params, form: &Params) -> Result<Self> {
        let (verb, scope) = form.get("do").and_then(|it| it.split_once('-')).unwrap_or_default();
        let verb = match verb {
            "redrive" => {
                let encoding = form.get("encoding").unwrap_or_default();
                let body = form.raw("body").map(|text| editor::decode(encoding, text));
                Verb::Redrive { body: body.transpose()? }
            }
            "discard" => Verb::Discard,
            _ => bail!("do: expected a redrive or a discard"),
        };
        let (selection, subject) = match scope {
            "matching" => {
                let words = query.conditions().map(|(name, value)| format!("{name} = {value}"));
                let subject = words.reduce(|all, next| format!("{all}, {next}"));
                let subject = subject.unwrap_or_else(|| "every open dead letter".to_owned());
                (Selection::Filter(query.filter()?), subject)
            }
            _ => {
                let ids = [query.all("id"), form.all("id")].concat();
                ensure!(!ids.is_empty(), "no letter is selected");
                let subject = ids.join(", ");
                (Selection::Ids(ids), subject)
            }
        };
        Ok(Self { verb, selection, subject, force: false })
    }
}

type Shared = State<Arc<Console>>;

fn show(number: usize) -> Redirect {
    Redirect::to(&format!("change?n={number}"))
}

async fn propose(console: &Console, request: Request) -> Result<Redirect, Failure> {
    let plan = console.triage.plan(request.verb.clone(), &request.selection, request.force).await?;
    let (at, stage, progress) = (triage::now(), Stage::Planned, watch::Sender::default());
    let change = Change { request, plan: Arc::new(plan), at, stage, progress };
    Ok(show(lock(&console.changes).add(change)))
}

pub(super) async fn plan(
    State(console): Shared,
    Query(query): Query<Params>,
    Form(form): Form<Params>,
) -> Result<Redirect, Failure> {
    propose(&console, Request::read(&query, &form)?).await
}

/// Plans again, this time with the letters that could put their key out of order.
pub(super) async fn force(
    State(console): Shared,
    Query(query): Query<Params>,
) -> Result<Redirect, Failure> {
    let request = lock(&console.changes).named(&query)?.1.request.clone();
    propose(&console, Request { force: true, ..request }).await
}

pub(super) async fn start(
    State(console): Shared,
    Query(query): Query<Params>,
    Form(form): Form<Params>,
) -> Result<Redirect, Failure> {
    let rate = form.parsed("rate", parse_rate)?;
    let mut changes = lock(&console.changes);
    let (number, change) = changes.named(&query)?;
    // A second click finds it started.
    if matches!(change.stage, Stage::Planned) {
        let (plan, progress) = (Arc::clone(&change.plan), change.progress.clone());
        let keep_going = form.get("keep-going").is_some();
        let pacing = Pacing { rate, wait: plan.running, keep_going, ..Pacing::default() };
        info!(letters = plan.letters, "{} from the console", change.request.verb.name());
        let console = Arc::clone(&console);
        let task = tokio::spawn(async move {
            let end = console.triage.apply(&plan, pacing, &progress).await;
            if let Some(change) = lock(&console.changes).by_number.get_mut(&number) {
                change.stage =
                    end.map_or_else(|e| Stage::Failed(format!("{e:#}")), |_| Stage::Ended);
            }
        });
        (change.stage, change.at) = (Stage::Running(task.abort_handle()), triage::now());
    }
    Ok(show(number))
}

pub(super) async fn stop(
    State(console): Shared,
    Query(query): Query<Params>,
) -> Result<Redirect, Failure> {
    let mut changes = lock(&console.changes);
    let (number, change) = changes.named(&query)?;
    if let Stage::Running(task) = &change.stage {
        task.abort();
        change.stage = Stage::Interrupted;
    }
    Ok(show(number))
}
