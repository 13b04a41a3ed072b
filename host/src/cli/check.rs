//! `retake check`: everything that a run needs, without changing anything.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::output::{inert, inert_lines, stdout};
use super::run::http_handler;
use crate::broker::{self, Finding, Severity};
use crate::config::Config;
use crate::policy;

#[derive(Args)]
pub struct Check {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Check only the config and the policy, and connect to nothing
    #[arg(long)]
    offline: bool,
}

impl Check {
    pub async fn run(self, config: Config) -> Result<()> {
        let handler = config.handler.http.as_ref().map(|_| http_handler(&config)).transpose()?;
        let mut findings = vec![
            Finding::new(Severity::Ok, format!("config of {}", config.name)),
            Finding::new(Severity::Ok, format!("policy {}", policy::check(&config)?)),
        ];
        match handler {
            None => {
                let text = "no handler.url: this config suits a library consumer, not `retake run`";
                findings.push(Finding::new(Severity::Warning, text));
            }
            Some(_) if self.offline => {}
            Some(handler) => findings.push(match handler.probe().await {
                Ok(address) => Finding::new(Severity::Ok, format!("handler at {address}")),
                // A run waits for its handler, so this stops no deploy.
                Err(error) => {
                    Finding::new(Severity::Warning, format!("handler: {}", error.message))
                }
            }),
        }
        if !self.offline {
            let prepared = broker::open(&config)?.prepare(false).await;
            let failed = |error| vec![Finding::new(Severity::Error, format!("{error:#}"))];
            findings.extend(prepared.unwrap_or_else(failed));
        }

        let printed = self.print(&findings);
        let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        ensure!(errors == 0, "{errors} of {} checks failed", findings.len());
        printed
    }

    fn print(&self, findings: &[Finding]) -> Result<()> {
        let mut out = stdout();
        for Finding { severity, text, definition } in findings {
            let word = match severity {
                Severity::Ok => "ok",
                Severity::Missing => "missing",
                Severity::Warning => "warning",
                Severity::Error => "error",
            };
            if self.json {
                out.json(&json!({ "severity": word, "text": text, "definition": definition }))?;
                continue;
            }
            writeln!(out, "{word:8} {}", inert(text))?;
            for line in inert_lines(definition.as_deref().unwrap_or_default()).lines() {
                writeln!(out, "{:11}{line}", "")?;
            }
        }
        if !self.json && findings.iter().any(|finding| finding.severity == Severity::Missing) {
            writeln!(out, "\n`retake run` creates what is missing.")?;
        }
        Ok(out.flush()?)
    }
}
