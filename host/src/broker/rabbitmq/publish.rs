//! Writes that need no ownership: copies for routes, and commands for ledgers.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use lapin::message::BasicReturnMessage;
use lapin::{BasicProperties, Channel, Confirmation};
use tokio::sync::Mutex;
use tracing::warn;

use super::connect::{Line, patiently, send, short, stored};
use super::convert::{Content, PERSISTENT};
use super::copy::{copy, routing_key};
use super::outflow::envelope;
use super::wire::{Note, Writer};
use super::{Site, mend, sweep, topology};
use crate::broker::Letter;
use crate::config::Destination;
use crate::ledger::Record;

/// One connection, and a channel for each call, so that one route's failure spares the others.
#[derive(Default)]
pub struct Publisher {
    line: Mutex<Option<Arc<Line>>>,
}

impl Publisher {
    async fn line(&self, site: &Site) -> Result<Arc<Line>> {
        let mut kept = self.line.lock().await;
        let line = match kept.take().filter(|line| line.is_open()) {
            Some(line) => line,
            None => Arc::new(site.dialer.dial("publishing").await?),
        };
        Ok(Arc::clone(kept.insert(line)))
    }

    pub async fn copy(&self, site: &Site, to: &Destination, letters: &[Letter]) -> Vec<Result<()>> {
        let attempt = async {
            let line = self.line(site).await?;
            // Copies would pile up unsent, and all arrive when the alarm ends.
            anyhow::ensure!(!line.is_blocked(), "RabbitMQ has a memory or disk alarm");
            // Any other name was typed on a command line, perhaps wrongly.
            if let Destination::Named(queue) = to
                && site.config.destinations().contains(to)
                && let arguments = topology::arguments_of(&site.config, queue)
                && topology::create_if_missing(&line, queue, arguments).await?
            {
                warn!(queue, "the dead-letter queue was missing, and has been created");
            }
            // A body that is too large closes its channel, so one that may be is sent alone.
            let sure = site.size_limit.sure(&line).await?;
            let fits = |letter: &Letter| letter.message.body().len() <= sure;
            let mut results = Vec::with_capacity(letters.len());
            for run in letters.chunk_by(|one, next| fits(one) && fits(next)) {
                let channel = line.confirming_channel().await?;
                results.extend(send_copies(site, &line, &channel, to, run).await);
            }
            Ok(results)
        };
        let results = patiently(attempt)
            .await
            .unwrap_or_else(|error| letters.iter().map(|_| Err(anyhow!("{error:#}"))).collect());
        // Even a failed write may have been stored.
        site.copies.note(site, to, letters);
        results
    }

    pub async fn append(&self, site: &Site, source: &str, records: Vec<Record>) -> Result<()> {
        let ledger = site.config.ledger_name(source);
        patiently(async {
            let line = self.line(site).await?;
            let size_limit = site.size_limit.ask(&line).await?;
            topology::ensure_ledger(&line, &ledger).await?;
            let channel = line.confirming_channel().await?;
            let (mut writer, mut sent) = (Writer::new(size_limit), Vec::new());
            for Record { key, value } in records {
                for body in writer.encode(&Note::Append { key: key.to_string(), value }) {
                    let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
                    sent.push(send(&channel, ("".into(), short(&ledger)?), properties, body));
                }
            }
            join_all(sent).await.into_iter().try_for_each(|confirmed| stored(&confirmed?, &ledger))
        })
        .await
    }
}

async fn send_copies(
    site: &Site,
    line: &Line,
    channel: &Channel,
    to: &Destination,
    letters: &[Letter],
) -> Vec<Result<()>> {
    let swept = sweep::is_swept(&site.config, to);
    let start = |letter: &Letter| {
        let label =
            letter.seq.filter(|_| swept).map(|seq| sweep::label(site, &letter.message, seq));
        let label = label.iter().map(|label| (sweep::HEADER, label.as_bytes()));
        let added = letter.headers.iter().map(|(name, value)| (name.as_str(), &value[..]));
        let native =
            Content::of(&letter.message).context("cannot read the message's properties")?;
        let original = routing_key(&letter.message, native);
        // The envelope must carry a routing key that lapin cannot write.
        let keeps_key = matches!(to, Destination::Exchange { routing_key: None, .. });
        let binary = native.map(|it| it.routing_key).filter(|key| keeps_key && !mend::is_text(key));
        let binary = binary.unwrap_or_default();
        let properties =
            copy(&letter.message, native, label.chain(added), line.frame_max() - binary.len())?;
        let (exchange, key) = match to {
            Destination::Named(queue) => ("".into(), short(queue)?),
            Destination::Exchange { exchange, routing_key } => {
                (short(exchange)?, routing_key.as_deref().map_or(Ok(mend::name(original)), short)?)
            }
        };
        let properties = envelope(binary, &properties);
        let sent = send(channel, (exchange, key.clone()), properties, letter.message.body_bytes());
        anyhow::Ok(async move { anyhow::Ok((key, sent.await?)) })
    };
    let started: Vec<_> = letters.iter().map(start).collect();
    let mut outcomes = join_all(started.into_iter().map(|sent| async { sent?.await })).await;

    // lapin attaches a returned message to whichever publish is confirmed next.
    let mut returned: Vec<BasicReturnMessage> = Vec::new();
    for (_, confirmation) in outcomes.iter_mut().flatten() {
        if let Confirmation::Ack(message) | Confirmation::Nack(message) = confirmation {
            returned.extend(message.take());
        }
    }
    let place = match to {
        Destination::Named(queue) => queue,
        Destination::Exchange { exchange, .. } => exchange,
    };
    let judge = |(outcome, letter): (Result<(_, Confirmation)>, &Letter)| {
        let (key, confirmation) = outcome?;
        let same = |back: &BasicReturnMessage| {
            back.routing_key == key && back.data == letter.message.body()
        };
        anyhow::ensure!(
            !returned.iter().any(same),
            "no queue took a message for {place} with routing key {key}"
        );
        stored(&confirmation, place)
    };
    outcomes.into_iter().zip(letters).map(judge).collect()
}
