//! What retake needs of its topics: checks those that exist, and creates those that it owns.

use anyhow::Result;

use super::admin::{Admin, Shape, TopicConfig};
use super::pieces::PIECE;
use crate::broker::{Finding, Severity};
use crate::config::{CLIENT_ID, Config};

/// Kafka's default, for a source whose settings cannot be read.
const DEFAULT_RECORD_LIMIT: u64 = 1_048_588;
/// Room for failure details beside the largest record.
const HEADROOM: u64 = 64 << 10;
/// The source's limit counts compressed bytes, and its producers may compress better than we do.
const GENEROUS_RECORD_LIMIT: u64 = 32 << 20;
const DEAD_LETTER_RETENTION: u64 = 30 * 24 * 60 * 60 * 1000;

/// What a ledger or a route takes after.
struct Source {
    shape: Shape,
    record_limit: u64,
    min_in_sync: u64,
}

/// A topic that retake writes to.
struct Plan<'a> {
    topic: &'a str,
    source: &'a Source,
    is_ledger: bool,
}

pub(super) async fn prepare(admin: &Admin, config: &Config, create: bool) -> Result<Vec<Finding>> {
    let (mut findings, mut sources) = (Vec::new(), Vec::new());
    for name in &config.source.names {
        let Some(shape) = admin.shape(name).await? else {
            findings.push(Finding::new(
                Severity::Error,
                format!("the topic {name} does not exist: create it, or correct `source.topics`"),
            ));
            continue;
        };
        let text = format!("source {name}: {} partitions", shape.partitions);
        findings.push(Finding::new(Severity::Ok, text));
        let settings = admin.config(name).await.unwrap_or_default();
        let limit = number(&settings, "max.message.bytes").unwrap_or(DEFAULT_RECORD_LIMIT);
        let source = Source {
            shape,
            record_limit: limit.max(PIECE as u64),
            min_in_sync: number(&settings, "min.insync.replicas").unwrap_or(1),
        };
        let plan = Plan { topic: &config.ledger_name(name), source: &source, is_ledger: true };
        findings.extend(plan.ensure(admin, create).await?);
        sources.push(source);
    }
    if let Some(source) = sources.iter().max_by_key(|source| source.record_limit) {
        for topic in config.destinations().iter().filter_map(|to| to.name()) {
            findings.extend(Plan { topic, source, is_ledger: false }.ensure(admin, create).await?);
        }
    }
    findings.extend(strangers(admin, &config.name).await);
    Ok(findings)
}

/// Another kind of consumer would commit past messages that the ledger holds, and ignore the ledger.
async fn strangers(admin: &Admin, group: &str) -> Option<Finding> {
    match admin.members(group).await {
        Ok(members) => members.into_iter().find(|id| !id.starts_with(CLIENT_ID)).map(|id| {
            let text = format!(
                "the group {group} has a member that is not retake, with client id {id:?}: \
                 stop it, or choose another name"
            );
            Finding::new(Severity::Error, text)
        }),
        Err(error) => {
            let text = format!("cannot see who else is in the group {group}: {error:#}");
            Some(Finding::new(Severity::Warning, text))
        }
    }
}

fn number(settings: &TopicConfig, name: &str) -> Option<u64> {
    settings.get(name)?.parse().ok()
}

impl Plan<'_> {
    async fn ensure(&self, admin: &Admin, create: bool) -> Result<Vec<Finding>> {
        let Some(shape) = admin.shape(self.topic).await? else {
            if !create {
                return Ok(vec![self.finding(Severity::Missing, "does not exist yet")]);
            }
            return Ok(vec![match self.create(admin).await {
                Ok(()) => self.finding(Severity::Ok, "created"),
                Err(error) => self.lack(&format!("cannot be created: {error:#}")),
            }]);
        };

        let mut findings = match admin.config(self.topic).await {
            Ok(settings) => self.check(shape, &settings),
            Err(error) => vec![self.finding(Severity::Warning, &format!("not checked: {error:#}"))],
        };
        let wanted = self.source.shape.partitions;
        if self.is_ledger && shape.partitions < wanted {
            let problem = format!("has {} partitions, and needs {wanted}", shape.partitions);
            if !create {
                findings.push(self.finding(Severity::Missing, &problem));
            } else if let Err(error) = admin.grow(self.topic, wanted).await {
                findings.push(self.lack(&format!("{problem}: {error:#}")));
            }
        }
        if findings.is_empty() {
            findings.push(self.finding(Severity::Ok, "in order"));
        }
        Ok(findings)
    }

    async fn create(&self, admin: &Admin) -> Result<()> {
        let needed = self.source.record_limit + HEADROOM;
        let generous = self.settings(needed.max(GENEROUS_RECORD_LIMIT));
        if admin.create(self.topic, self.source.shape, &generous).await.is_ok() {
            return Ok(());
        }
        // Hosted clusters cap the limit.
        admin.create(self.topic, self.source.shape, &self.settings(needed)).await
    }

    fn settings(&self, record_limit: u64) -> Vec<(&'static str, String)> {
        let replicas = u64::from(self.source.shape.replicas);
        let min_in_sync = self.source.min_in_sync.max(replicas / 2 + replicas % 2).min(replicas);
        let mut settings = vec![
            ("max.message.bytes", record_limit.to_string()),
            ("min.insync.replicas", min_in_sync.to_string()),
        ];
        if self.is_ledger {
            // A restore reads everything that compaction has yet to remove.
            settings.extend([
                ("cleanup.policy", "compact".to_owned()),
                ("segment.ms", "600000".to_owned()),
                ("max.compaction.lag.ms", "3600000".to_owned()),
                ("delete.retention.ms", "86400000".to_owned()),
            ]);
        } else {
            settings.push(("cleanup.policy", "delete".to_owned()));
            settings.push(("retention.ms", DEAD_LETTER_RETENTION.to_string()));
        }
        settings
    }

    fn check(&self, shape: Shape, settings: &TopicConfig) -> Vec<Finding> {
        let policy = settings.get("cleanup.policy").map_or("", String::as_str);
        let limit = number(settings, "max.message.bytes").unwrap_or(u64::MAX);
        let needed = self.source.record_limit + HEADROOM;
        let weak = shape.replicas < self.source.shape.replicas
            || (shape.replicas > 2 && number(settings, "min.insync.replicas") == Some(1));

        let mut findings = Vec::new();
        if self.is_ledger && policy != "compact" {
            let problem = format!("has cleanup.policy={policy}, which deletes waiting messages");
            findings.push(self.finding(Severity::Error, &problem));
        }
        if !self.is_ledger && policy.contains("compact") {
            let problem = "is compacted, so a key keeps only its latest dead letter";
            findings.push(self.finding(Severity::Warning, problem));
        }
        if limit < needed {
            findings.push(self.lack(&format!("has max.message.bytes={limit}, and needs {needed}")));
        }
        if weak {
            findings.push(self.finding(Severity::Warning, "can lose writes with a single broker"));
        }
        findings
    }

    /// Without its ledger a host cannot work; without a route, dead letters wait in the ledger.
    fn lack(&self, problem: &str) -> Finding {
        self.finding(if self.is_ledger { Severity::Error } else { Severity::Warning }, problem)
    }

    fn finding(&self, severity: Severity, text: &str) -> Finding {
        let role = if self.is_ledger { "ledger" } else { "route" };
        let finding = Finding::new(severity, format!("{role} {}: {text}", self.topic));
        if severity == Severity::Ok {
            return finding;
        }
        let Shape { partitions, replicas } = self.source.shape;
        let limit = (self.source.record_limit + HEADROOM).max(GENEROUS_RECORD_LIMIT);
        let settings = self.settings(limit).into_iter();
        let settings: String =
            settings.map(|(name, to)| format!(" --config {name}={to}")).collect();
        finding.defined_by(format!(
            "kafka-topics.sh --create --topic {} --partitions {partitions} \
             --replication-factor {replicas}{settings}",
            self.topic
        ))
    }
}
