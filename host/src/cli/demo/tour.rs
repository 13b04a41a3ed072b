//! The demo's steps. Each does what a user would do, and waits for what it then expects.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::CONFIG;
use super::shop::{Call, Shop};
use crate::cli::dlq::print_letters;
use crate::cli::output::{inert, stdout};
use crate::triage::{Filter, Overview, Pacing, Progress, Selection, Triage, Verb};

/// Far longer than any step takes.
const PATIENCE: Duration = Duration::from_secs(45);

const NEW_RULE: &str = r#"
[[policy.settings.rules]]
class = "declined"
when = { status = 402 }
action = "dead-letter"
then = "continue"
"#;

pub struct Tour<'a> {
    pub dir: &'a Path,
    pub triage: Triage,
    pub shop: Arc<Shop>,
    pub calls: mpsc::UnboundedReceiver<Call>,
}

fn say(text: &str) -> Result<()> {
    let mut out = stdout();
    writeln!(out, "{text}")?;
    Ok(out.flush()?)
}

impl Tour<'_> {
    pub async fn give(mut self) -> Result<()> {
        say("retake reads orders from a file and posts each to an HTTP service, which prints its")?;
        say("calls below. An order's key is its customer.")?;

        say(
            "\n1. A retry. The bank is busy: alice's next order waits its turn, and bob's does not.\n",
        )?;
        self.publish(&[
            ("alice", json!({ "order": 1, "card": "busy" })),
            ("alice", json!({ "order": 2 })),
            ("bob", json!({ "order": 3 })),
        ])?;
        self.show_calls(true, 3).await?;

        say("\n2. A dead letter. The service has a bug that no retry can cure.\n")?;
        self.publish(&[("bob", json!({ "order": 4, "currency": "CHF" }))])?;
        self.show_calls(false, 1).await?;

        say(
            "\n3. A parked key. Orders 5 and 6 are bob's, and wait behind his dead letter. Others flow.\n",
        )?;
        self.publish(&[
            ("bob", json!({ "order": 5 })),
            ("bob", json!({ "order": 6 })),
            ("carol", json!({ "order": 7 })),
        ])?;
        self.show_calls(true, 1).await?;
        self.until(|now| now.sources[0].ledger.parked == 2).await?;
        self.show_letters().await?;

        self.swap_policy().await?;
        self.redrive().await
    }

    async fn swap_policy(&mut self) -> Result<()> {
        say(
            "\n4. A live policy swap. A declined card should not park its customer, so this is added",
        )?;
        say("   to retake.toml, with no restart:")?;
        say(NEW_RULE.replace('\n', "\n   ").trim_end())?;
        let policy = |now: &Overview| now.hosts.first().map(|host| host.policy.clone());
        let old = policy(&self.until(|now| policy(now).is_some()).await?);
        self.append(CONFIG, NEW_RULE)?;
        let new = policy(&self.until(|now| policy(now) != old).await?);
        say(&format!(
            "\n   policy {} is now {}\n",
            old.unwrap_or_default(),
            new.unwrap_or_default()
        ))?;
        self.publish(&[
            ("dave", json!({ "order": 8, "card": "declined" })),
            ("dave", json!({ "order": 9 })),
        ])?;
        self.show_calls(true, 1).await?;
        self.until(|now| now.sources[0].ledger.dead == 2).await.map(drop)
    }

    async fn redrive(&mut self) -> Result<()> {
        say("\n5. A redrive. The bug is fixed, and bob's orders go through in their order.")?;
        say("\n$ retake dlq redrive --key bob --yes\n")?;
        self.shop.knows_francs.store(true, Ordering::Relaxed);
        let bob = Selection::Filter(Filter { key: Some("bob".into()), ..Filter::default() });
        let plan = self.triage.plan(Verb::Redrive { body: None }, &bob, false).await?;
        self.triage
            .apply(&plan, Pacing::default(), &watch::Sender::new(Progress::default()))
            .await?;
        self.show_calls(true, 3).await?;
        self.until(|now| now.sources[0].ledger.total() == 1).await?;
        self.show_letters().await
    }

    fn publish(&self, orders: &[(&str, Value)]) -> Result<()> {
        let line =
            |(key, body): &(&str, Value)| format!("{{\"key\": \"{key}\", \"body\": {body}}}\n");
        self.append("data/orders.jsonl", &orders.iter().map(line).collect::<String>())
    }

    fn append(&self, file: &str, text: &str) -> Result<()> {
        let path = self.dir.join(file);
        let file = OpenOptions::new().append(true).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Prints calls until `count` of them have been accepted, or refused.
    async fn show_calls(&mut self, accepted: bool, mut count: usize) -> Result<()> {
        while count > 0 {
            let call = timeout(PATIENCE, self.calls.recv()).await.ok().flatten();
            let call = call.context("the demo's service was not called")?;
            say(&format!("   {}", inert(&call.line)))?;
            count -= usize::from(call.accepted == accepted);
        }
        Ok(())
    }

    async fn show_letters(&self) -> Result<()> {
        say("\n$ retake dlq list")?;
        let (letters, mut out) = (self.triage.list(&Filter::default()).await?, stdout());
        print_letters(&mut out, letters)?;
        Ok(out.flush()?)
    }

    async fn until(&self, expected: impl Fn(&Overview) -> bool) -> Result<Overview> {
        let poll = async {
            loop {
                match self.triage.status().await? {
                    now if expected(&now) => return Ok(now),
                    _ => sleep(Duration::from_millis(50)).await,
                }
            }
        };
        timeout(PATIENCE, poll).await.context("the ledger did not change as the demo expects")?
    }
}
