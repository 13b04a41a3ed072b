//! Writes outside any transaction: dead letters to their routes, and commands to a ledger.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::admin::refresh;
use super::client::{Clients, Reporter, code_of, create};
use super::{blocking, headers};
use crate::broker::Letter;
use crate::ledger::Record;

/// The added headers that a letter keeps when it is too large with all of them.
const ESSENTIAL_HEADERS: usize = 2;

type Shared = Arc<FutureProducer<Reporter>>;

pub(super) struct Publisher {
    clients: Arc<Clients>,
    producer: Mutex<Option<Shared>>,
}

impl Publisher {
    pub fn new(clients: Arc<Clients>) -> Self {
        Self { clients, producer: Mutex::default() }
    }

    pub async fn letters(&self, topic: &str, letters: &[Letter]) -> Vec<Result<()>> {
        let sent = letters.iter().map(|letter| self.letter(topic, letter, usize::MAX));
        let mut results = join_all(sent).await;
        // The broker refuses a whole batch for its size, so those letters go again one by one.
        for (letter, result) in letters.iter().zip(&mut results) {
            for headers in [usize::MAX, ESSENTIAL_HEADERS] {
                if matches!(
                    code(result),
                    Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
                ) {
                    *result = self.letter(topic, letter, headers).await;
                }
            }
        }
        results
    }

    pub async fn records(&self, topic: &str, partition: u32, records: &[Record]) -> Result<()> {
        for Record { key, value } in records {
            let key = key.to_string();
            let send = || {
                let record =
                    FutureRecord::to(topic).partition(partition as i32).key(key.as_bytes());
                self.send(FutureRecord { payload: value.as_deref(), ..record })
            };
            if let Err(error) = send().await {
                let (producer, name) = (self.producer()?, topic.to_owned());
                blocking(move || refresh(producer.client(), &name, error)).await?;
                send().await?;
            }
        }
        Ok(())
    }

    /// The copy is stamped with the present time, so that retention counts from now.
    async fn letter(&self, topic: &str, letter: &Letter, added: usize) -> Result<()> {
        let replaced = |name: &[u8]| letter.headers.iter().any(|(ours, _)| ours.as_bytes() == name);
        let own = letter.message.headers().filter(|(name, _)| !replaced(name));
        let added = letter.headers.iter().take(added);
        let all = own.chain(added.map(|(name, value)| (name.as_bytes(), Some(&**value))));
        let record = FutureRecord::to(topic).headers(headers::build(all));
        let parts = letter.message.parts();
        self.send(FutureRecord { key: parts.key, payload: parts.body, ..record }).await
    }

    async fn send(&self, record: FutureRecord<'_, [u8], [u8]>) -> Result<()> {
        let (topic, producer) = (record.topic, self.producer()?);
        let sent = producer.send(record, std::time::Duration::ZERO).await;
        // librdkafka can keep writing to the leader of a deleted topic that had the same name.
        if matches!(sent, Err((KafkaError::MessageProduction(Code::MessageTimedOut), _))) {
            self.slot().take_if(|now| Arc::ptr_eq(now, &producer));
        }
        let_go(producer);
        sent.map(drop)
            .map_err(|(error, _)| error)
            .with_context(|| format!("cannot write to {topic}"))
    }

    fn slot(&self) -> MutexGuard<'_, Option<Shared>> {
        self.producer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A producer that has met a fatal error is of no more use, and is replaced.
    fn producer(&self) -> Result<Shared> {
        let mut slot = self.slot();
        if let Some(spent) = slot.take_if(|producer| producer.client().fatal_error().is_some()) {
            let_go(spent);
        }
        let producer = match slot.take() {
            Some(producer) => producer,
            None => Arc::new(create(&self.clients.producer(), Reporter::default())?),
        };
        Ok(Arc::clone(slot.insert(producer)))
    }
}

/// Closing a client waits for its threads, which the engine's task must not.
fn let_go<T: Send + 'static>(client: Arc<T>) {
    if let Some(last) = Arc::into_inner(client) {
        tokio::task::spawn_blocking(move || drop(last));
    }
}

fn code(result: &Result<()>) -> Option<Code> {
    code_of(result.as_ref().err()?)
}

pub(super) fn lacks_topic(result: &Result<()>) -> bool {
    use Code::{MessageTimedOut, UnknownPartition, UnknownTopic, UnknownTopicOrPartition};
    // Writes to a topic that was deleted under us can also just time out.
    matches!(
        code(result),
        Some(UnknownTopic | UnknownPartition | UnknownTopicOrPartition | MessageTimedOut)
    )
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread::{ThreadId, current};

    use super::*;

    struct Client(mpsc::Sender<ThreadId>);

    impl Drop for Client {
        fn drop(&mut self) {
            self.0.send(current().id()).unwrap();
        }
    }

    #[tokio::test]
    async fn the_last_holder_closes_a_client_on_another_thread() {
        let (closes, closed) = mpsc::channel();
        let client = Arc::new(Client(closes));
        let_go(Arc::clone(&client));
        assert!(closed.try_recv().is_err());
        let_go(client);
        assert_ne!(closed.recv().unwrap(), current().id());
    }
}
