use std::time::Duration;

use super::Pool;
use crate::engine::{Call, CallId};
use crate::ledger::Lease;
use crate::model::{Error, ErrorKind, Message, Partition, Parts};

/// Runs one call for each body, as one batch, and gives the kinds of their errors.
async fn outcomes(pool: &Pool, bodies: &[&str]) -> Vec<Option<ErrorKind>> {
    let call = |(index, body): (usize, &&str)| {
        let parts = Parts { body: Some(body.as_bytes()), ..Parts::default() };
        let message = Message::new(&Partition::new("orders", 0), parts, []);
        Call { id: CallId { lease: Lease(index as u64), slot: 0 }, message, crashed: false }
    };
    pool.start(&mut bodies.iter().enumerate().map(call).collect());
    let mut all = Vec::new();
    while all.len() < bodies.len() {
        pool.has_outcomes().await;
        let mut some = Vec::new();
        pool.take_outcomes(&mut some);
        all.extend(some);
    }
    all.sort_by_key(|outcome| outcome.call);
    all.into_iter().map(|outcome| outcome.result.err().map(|error| error.kind)).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_panic_a_hang_and_a_blocked_thread_fail_alone() {
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let blocked = std::sync::Mutex::new(blocked);
    let handler = move |message: Message| {
        if message.body() == b"block" {
            let _ = blocked.lock().unwrap().recv();
        }
        async move {
            match message.body() {
                b"panic" => panic!("on purpose"),
                b"hang" => std::future::pending().await,
                b"error" => Err(Error::from("no")),
                _ => Ok(()),
            }
        }
    };
    let pool = Pool::new(handler, Duration::from_millis(500)).unwrap();
    // Quick calls first, so that one task takes on the next batch.
    assert_eq!(outcomes(&pool, &["ok"; 100]).await, [None; 100]);
    let kinds = outcomes(&pool, &["ok", "block", "panic", "ok", "hang", "error"]).await;
    drop(unblock);
    let [timeout, panic, error] =
        [ErrorKind::Timeout, ErrorKind::Panic, ErrorKind::Error].map(Some);
    assert_eq!(kinds, [None, timeout, panic, None, timeout, error]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_that_is_always_busy_is_dropped_at_its_timeout() {
    let (alive, mut dropped) = tokio::sync::mpsc::channel::<()>(1);
    let alive = std::sync::Mutex::new(Some(alive));
    let handler = move |_: Message| {
        let alive = alive.lock().unwrap().take();
        async move {
            while alive.is_some() {
                tokio::task::consume_budget().await;
            }
            Ok(())
        }
    };
    let pool = Pool::new(handler, Duration::from_millis(100)).unwrap();
    assert_eq!(outcomes(&pool, &["busy"]).await, [Some(ErrorKind::Timeout)]);
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), dropped.recv()).await, Ok(None));
}
