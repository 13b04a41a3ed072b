//! Owning topics: waiting for each one's lock, then restoring, reading and checkpointing it.

use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::{error, info, warn};

use super::store::Store;
use super::topic::{Mark, Stop, Topic};
use super::{Files, blocking};
use crate::broker::{Event, Intake, Link, Request};
use crate::ledger::{Checkpoint, Lease};

/// How often to look for a new line or a free lock. An idle host does little else.
const POLL: Duration = Duration::from_millis(50);
const COMMAND_POLL: Duration = Duration::from_millis(100);
/// The wait after a failed checkpoint.
const RETRY: Duration = Duration::from_secs(1);

static LEASES: AtomicU64 = AtomicU64::new(1);

/// Serves `link` until its requests end. A topic that is stuck at that moment makes it an error,
/// so that a drain which could not read everything does not look like a success.
pub async fn consume(sources: &[Files], link: Link) -> Result<()> {
    let Link { events, intake, mut requests } = link;
    let (owners, inboxes): (Vec<_>, Vec<_>) =
        sources.iter().map(|files| Owner::new(files, &events, &intake)).unzip();
    let owner_of = |lease| owners.iter().find(|owner| owner.lease == lease);
    let dispatch = async {
        while let Some(request) = requests.recv().await {
            match request {
                Request::Flow { lease, open } => {
                    owner_of(lease).map(|owner| owner.open.send_replace(open));
                }
                Request::Save(checkpoints) => {
                    for checkpoint in checkpoints {
                        owner_of(checkpoint.lease).map(|owner| owner.saves.send(checkpoint));
                    }
                }
            }
        }
    };
    let serve = async {
        let mut serving = Vec::new();
        for (owner, inbox) in owners.iter().zip(inboxes) {
            serving.push(owner.serve(owner.try_own().await?, inbox));
        }
        let _ = events.send(Event::Settled(true)).await;
        try_join_all(serving).await?;
        std::future::pending::<Result<()>>().await
    };
    tokio::select! {
        () = dispatch => {}
        result = serve => result?,
    }
    match owners.iter().find_map(|owner| owner.progress().stuck.take()) {
        Some(reason) => bail!(reason),
        None => Ok(()),
    }
}

/// One topic's side of the link. A lock is never lost or given back early, so one lease is enough.
struct Owner<'a> {
    files: &'a Files,
    lease: Lease,
    events: &'a mpsc::Sender<Event>,
    intake: &'a mpsc::Sender<Intake>,
    open: watch::Sender<bool>,
    saves: mpsc::UnboundedSender<Checkpoint>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// One for each offset from the last cut to the end of what has been read.
    marks: VecDeque<Mark>,
    stuck: Option<String>,
}

/// The lock travels with the database, so that it outlasts a write whose caller has gone.
struct Owned {
    store: Store,
    _lock: File,
}

impl<'a> Owner<'a> {
    fn new(
        files: &'a Files,
        events: &'a mpsc::Sender<Event>,
        intake: &'a mpsc::Sender<Intake>,
    ) -> (Self, mpsc::UnboundedReceiver<Checkpoint>) {
        let lease = Lease(LEASES.fetch_add(1, Ordering::Relaxed));
        let (saves, inbox) = mpsc::unbounded_channel();
        let (open, progress) = (watch::Sender::new(true), Mutex::default());
        (Self { files, lease, events, intake, open, saves, progress }, inbox)
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A closed channel means that the host is stopping, which ends the requests too.
    async fn tell(&self, event: Event) {
        let _ = self.events.send(event).await;
    }

    async fn try_own(&self) -> Result<Option<File>> {
        let path = &self.files.lock;
        let failed = || format!("cannot lock {}", path.display());
        let lock = File::options().append(true).create(true).open(path).with_context(failed)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            result => result.with_context(failed)?,
        }
        let partition = Arc::clone(&self.files.partition);
        self.tell(Event::Assigned { lease: self.lease, partition, siblings: 1 }).await;
        Ok(Some(lock))
    }

    async fn serve(
        &self,
        mut lock: Option<File>,
        inbox: mpsc::UnboundedReceiver<Checkpoint>,
    ) -> Result<()> {
        if lock.is_none() {
            info!(source = self.files.partition.source, "another host owns the topic: standing by");
        }
        let lock = loop {
            if let Some(lock) = lock {
                break lock;
            }
            sleep(POLL).await;
            lock = self.try_own().await?;
        };
        let (owned, mark) = self.restore(lock).await?;
        tokio::select! {
            result = self.keep(owned, inbox) => result?,
            result = self.follow(Topic::new(self.files, mark)) => result?,
        }
        self.tell(Event::Saved { lease: self.lease }).await;
        Ok(())
    }

    async fn restore(&self, lock: File) -> Result<(Owned, Mark)> {
        let (lease, events, path) = (self.lease, self.events.clone(), self.files.ledger.clone());
        let (owned, mark) = blocking(move || {
            let mut store = Store::open(&path)?;
            store
                .scan(|records| events.blocking_send(Event::Records { lease, records }).is_ok())?;
            let mark = store.mark()?;
            Ok((Owned { store, _lock: lock }, mark))
        })
        .await?;
        self.progress().marks.push_back(mark);
        self.tell(Event::Restored { lease, cut: mark.count }).await;
        Ok((owned, mark))
    }

    /// Saves checkpoints and passes on commands. Returns, without the lock, once the last
    /// checkpoint is durable.
    async fn keep(
        &self,
        mut owned: Owned,
        mut inbox: mpsc::UnboundedReceiver<Checkpoint>,
    ) -> Result<()> {
        let lease = self.lease;
        let mut poll = interval(COMMAND_POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(checkpoint) = inbox.recv() => {
                    let last = checkpoint.last;
                    owned = self.save(owned, checkpoint).await?;
                    if last {
                        return blocking(move || { drop(owned); Ok(()) }).await;
                    }
                    self.tell(Event::Saved { lease }).await;
                }
                _ = poll.tick() => {
                    let records;
                    (records, owned) = blocking(|| Ok((owned.store.new_commands()?, owned))).await?;
                    if !records.is_empty() {
                        self.tell(Event::Records { lease, records }).await;
                    }
                }
            }
        }
    }

    async fn save(&self, mut owned: Owned, checkpoint: Checkpoint) -> Result<Owned> {
        let Checkpoint { mut records, cut, .. } = checkpoint;
        let mark = cut.map(|cut| self.mark_at(cut)).transpose()?;
        loop {
            let result;
            (result, owned, records) =
                blocking(move || Ok((owned.store.save(&records, mark), owned, records))).await?;
            let Err(error) = result else { return Ok(owned) };
            error!("a checkpoint failed and will be tried again: {error:#}");
            sleep(RETRY).await;
        }
    }

    fn mark_at(&self, cut: u64) -> Result<Mark> {
        let marks = &mut self.progress().marks;
        marks.drain(..marks.partition_point(|mark| mark.count < cut));
        let mark = marks.front().filter(|mark| mark.count == cut).copied();
        mark.with_context(|| format!("{} has no unsaved offset {cut}", self.files.partition))
    }

    async fn follow(&self, mut topic: Topic) -> Result<()> {
        let (lease, mut open) = (self.lease, self.open.subscribe());
        let (mut reported, mut caught_up) = (Stop::End, false);
        loop {
            open.wait_for(|open| *open).await?;
            let batch;
            (batch, topic) = blocking(|| Ok((topic.read(), topic))).await?;
            if !batch.messages.is_empty() {
                self.progress().marks.extend(batch.marks);
                let messages =
                    Intake::Messages { lease, messages: batch.messages, redelivered: false };
                let _ = self.intake.send(messages).await;
                caught_up = false;
            }
            let Some(stop) = batch.stop else { continue };
            if stop != reported {
                self.report(&stop);
                reported = stop;
            }
            if !std::mem::replace(&mut caught_up, true) {
                let next = Some(topic.next_offset());
                let _ = self.intake.send(Intake::CaughtUp { lease, next }).await;
            }
            sleep(POLL).await;
        }
    }

    fn report(&self, stop: &Stop) {
        let was_stuck = self.progress().stuck.take().is_some();
        match stop {
            Stop::Stuck(reason) => {
                error!("{reason}; nothing after it is read until the file is mended");
                self.progress().stuck = Some(reason.clone());
            }
            Stop::Unfinished(reason) => warn!("{reason}"),
            Stop::End if was_stuck => info!("{} is readable again", self.files.topic.display()),
            Stop::End => {}
        }
    }
}
