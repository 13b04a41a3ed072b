//! A client's queue of logs, errors and rebalances. One that cannot connect adds dozens a second,
//! so a queue that is served slowly or never is a leak, and hides a rebalance behind stale errors.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;

use super::client::Reporter;

const SWEEP: Duration = Duration::from_secs(1);

pub(super) fn queued<C: ClientContext>(client: &Client<C>) -> i32 {
    // SAFETY: it only counts, under the queue's own lock.
    unsafe { c::rd_kafka_outq_len(client.native_ptr()) }
}

/// Serves all that is queued now, or waits for one. The crate's poll gives `None` after most kinds
/// of event, so that does not mean that the queue is empty.
pub(super) fn serve<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    mut wait: Duration,
    mut hear: impl FnMut(KafkaResult<BorrowedMessage<'_>>) -> Result<()>,
) -> Result<()> {
    for _ in 0..queued(consumer.client()).max(1) {
        consumer.poll(std::mem::take(&mut wait)).map_or(Ok(()), &mut hear)?;
    }
    Ok(())
}

/// Has the context hear of all that is queued.
pub(super) fn report(consumer: &BaseConsumer<Reporter>) {
    let _ = serve(consumer, Duration::ZERO, |_| Ok(()));
}

/// For a client whose failures show in its answers. The crate has no poll for an admin client.
pub(super) fn discard<C: ClientContext>(client: &Client<C>) {
    // SAFETY: the handle and each event are ours to destroy, and a null event may be.
    unsafe {
        let queue = c::rd_kafka_queue_get_main(client.native_ptr());
        (0..queued(client))
            .for_each(|_| c::rd_kafka_event_destroy(c::rd_kafka_queue_poll(queue, 0)));
        c::rd_kafka_queue_destroy(queue);
    }
}

/// Serves clients that nothing else polls, for as long as they exist.
pub(super) fn sweep<T: Send + Sync + 'static>(clients: &Arc<T>, serve: fn(&T)) -> Result<()> {
    let clients = Arc::downgrade(clients);
    let work = move || {
        while clients.upgrade().map(|clients| serve(&clients)).is_some() {
            std::thread::sleep(SWEEP);
        }
    };
    let thread = std::thread::Builder::new().name("retake-events".into()).spawn(work);
    thread.map(drop).context("cannot start a thread")
}
