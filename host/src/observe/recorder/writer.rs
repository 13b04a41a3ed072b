//! The recorder's thread: it masks lines and sends them where the config says.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tracing::warn;

use super::file;
use super::queue::Shared;
use crate::broker::{Broker, Letter};
use crate::config::{Destination, RecordTo};
use crate::model::{Message, Partition, Parts};
use crate::recording::{HEADER, Line, Scrub, VERSION};

/// Lines in one write.
const BATCH: usize = 1_000;
/// The least time between two warnings.
const QUIET: Duration = Duration::from_secs(30);

pub(super) struct Writer {
    pub shared: Arc<Shared>,
    pub scrub: Scrub,
    pub to: RecordTo,
    pub broker: Arc<dyn Broker>,
    pub runtime: Handle,
}

impl Writer {
    pub fn run(self) {
        let (mut text, mut warned) = (Vec::new(), None::<(Instant, u64)>);
        while let Some(mut lines) = self.shared.take() {
            for batch in lines.chunks_mut(BATCH) {
                let mut written = 0;
                let outcome = self.write(batch, &mut text, &mut written);
                let mut queue = self.shared.lock();
                queue.written += written as u64;
                queue.dropped += (batch.len() - written) as u64;
                let dropped = queue.dropped;
                drop(queue);

                let is_news = |(at, said): (Instant, u64)| dropped > said && at.elapsed() > QUIET;
                if warned.map_or(dropped > 0, is_news) {
                    warned = Some((Instant::now(), dropped));
                    let cause = outcome.err().map(|error| format!("{error:#}"));
                    let cause = cause.as_deref().unwrap_or("failures outpace the writes");
                    warn!(dropped, cause, "the recording is dropping lines");
                }
            }
        }
    }

    fn write(&self, lines: &mut [Line], text: &mut Vec<u8>, written: &mut usize) -> Result<()> {
        text.clear();
        for line in &mut *lines {
            self.scrub.apply(line);
            line.write(text);
        }
        match &self.to {
            RecordTo::File { path, max_size, keep } => {
                let written_to = file::append(path, (*max_size, *keep), text, written);
                written_to.with_context(|| format!("cannot write to {}", path.display()))
            }
            RecordTo::Stdout => {
                let mut out = io::stdout().lock();
                out.write_all(text).and_then(|()| out.flush()).context("cannot write to stdout")?;
                *written = lines.len();
                Ok(())
            }
            RecordTo::Broker(to) => self.publish(to, lines, text, written),
        }
    }

    /// Keyed by source, so that a topic keeps each source's lines in order.
    fn publish(
        &self,
        to: &Destination,
        lines: &[Line],
        text: &[u8],
        sent: &mut usize,
    ) -> Result<()> {
        let origin = Partition::new("", 0);
        let letters = lines.iter().zip(text.split(|&byte| byte == b'\n')).map(|(line, body)| {
            let key = line.message.source.as_ref().map(String::as_bytes);
            let parts = Parts { key, body: Some(body), ..Parts::default() };
            let headers = vec![(HEADER.to_owned(), VERSION.to_string().into())];
            Letter { message: Message::new(&origin, parts, []), headers, seq: None }
        });
        let (broker, to) = (Arc::clone(&self.broker), to.clone());
        let letters: Vec<_> = letters.collect();
        let task = self.runtime.spawn(async move { broker.publish(&to, &letters).await });
        let results = self.runtime.block_on(task).context("the consumer has stopped")?;
        *sent = results.iter().flatten().count();
        results.into_iter().collect()
    }
}
