//! One topic's ledger and progress, in a SQLite database that several processes may open.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, TransactionBehavior, params};

use super::topic::Mark;
use crate::ledger::{Key, Record};

/// The database's `user_version`.
const FORMAT: i64 = 1;
/// How long to wait for another process's write.
const PATIENCE: Duration = Duration::from_secs(20);
const PAGE_RECORDS: usize = 1024;
const PAGE_BYTES: usize = 1 << 20;

/// SQLite has only signed numbers, so ours are stored with the same bits. `AUTOINCREMENT` keeps
/// a new command's `arrival` above that of any removed one.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS entries (seq INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS commands (
        arrival INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER NOT NULL UNIQUE, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS status (id INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS progress AS SELECT 0 AS cut, 0 AS digest;";

pub struct Store {
    path: PathBuf,
    db: Connection,
    /// The latest command that has been handed out.
    arrival: i64,
}

impl Store {
    /// Creates the database if there is none.
    pub fn open(path: &Path) -> Result<Self> {
        let db = connect(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path: path.into(), db, arrival: 0 })
    }

    pub fn existing(path: &Path) -> Result<Option<Self>> {
        path.exists().then(|| Self::open(path)).transpose()
    }

    /// How far the source has been checkpointed.
    pub fn mark(&self) -> Result<Mark> {
        let read = |row: &Row<'_>| Ok(Mark { count: number(row, 0)?, digest: number(row, 1)? });
        self.db
            .query_one("SELECT cut, digest FROM progress", [], read)
            .with_context(|| self.failed("read"))
    }

    /// Hands out one snapshot of the whole ledger, in pages, for as long as `take` says so.
    pub fn scan(&mut self, mut take: impl FnMut(Vec<Record>) -> bool) -> Result<()> {
        let mut read = || -> rusqlite::Result<()> {
            let snapshot = self.db.transaction()?;
            let mut entries = snapshot.prepare("SELECT seq, value FROM entries ORDER BY seq")?;
            let (mut page, mut size) = (Vec::new(), 0);
            for entry in entries.query_map([], |row| record(row, Key::Entry))? {
                let entry = entry?;
                size += entry.value.as_ref().map_or(0, |value| value.len());
                page.push(entry);
                if page.len() == PAGE_RECORDS || size >= PAGE_BYTES {
                    size = 0;
                    if !take(std::mem::take(&mut page)) {
                        return Ok(());
                    }
                }
            }
            let status = |row: &Row<'_>| record(row, |_| Key::Status);
            page.extend(snapshot.query_one("SELECT id, value FROM status", [], status).optional()?);
            page.extend(commands_after(&snapshot, &mut self.arrival)?);
            if !page.is_empty() {
                take(page);
            }
            Ok(())
        };
        read().with_context(|| self.failed("read"))
    }

    /// The commands that have arrived since the last scan or call.
    pub fn new_commands(&mut self) -> Result<Vec<Record>> {
        commands_after(&self.db, &mut self.arrival).with_context(|| self.failed("read"))
    }

    /// Makes all of it durable, or none.
    pub fn save(&mut self, records: &[Record], mark: Option<Mark>) -> Result<()> {
        let mut write = || {
            let change = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for Record { key, value } in records {
                let (id, put, remove) = match key {
                    Key::Entry(seq) => (
                        seq.cast_signed(),
                        "REPLACE INTO entries VALUES (?, ?)",
                        "DELETE FROM entries WHERE seq = ?",
                    ),
                    Key::Command(id) => (
                        id.cast_signed(),
                        "REPLACE INTO commands (id, value) VALUES (?, ?)",
                        "DELETE FROM commands WHERE id = ?",
                    ),
                    Key::Status => {
                        (0, "REPLACE INTO status VALUES (?, ?)", "DELETE FROM status WHERE id = ?")
                    }
                };
                match value {
                    Some(value) => change.prepare_cached(put)?.execute(params![id, &value[..]])?,
                    None => change.prepare_cached(remove)?.execute([id])?,
                };
            }
            if let Some(Mark { count, digest }) = mark {
                let values = [count.cast_signed(), digest.cast_signed()];
                change
                    .prepare_cached("UPDATE progress SET cut = ?, digest = ?")?
                    .execute(values)?;
            }
            change.commit()
        };
        write().with_context(|| self.failed("write"))
    }

    fn failed(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.path.display())
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(PATIENCE)?;
    db.pragma_update(None, "synchronous", "FULL")?;
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        FORMAT => return Ok(db),
        0 => {}
        newer => bail!(
            "it has format version {newer} and this release reads up to {FORMAT}: upgrade retake"
        ),
    }
    // Two processes may create it together, and a change of journal does not wait its turn.
    let deadline = Instant::now() + PATIENCE;
    while let Err(error) = db.pragma_update(None, "journal_mode", "WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
            return Err(error.into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let creation = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    creation.execute_batch(SCHEMA)?;
    creation.pragma_update(None, "user_version", FORMAT)?;
    creation.commit()?;
    Ok(db)
}

fn commands_after(db: &Connection, arrival: &mut i64) -> rusqlite::Result<Vec<Record>> {
    let query = "SELECT id, value, arrival FROM commands WHERE arrival > ? ORDER BY arrival";
    let mut query = db.prepare_cached(query)?;
    let rows = query
        .query_map([*arrival], |row| Ok((record(row, Key::Command)?, row.get::<_, i64>(2)?)))?;
    let (commands, arrivals): (_, Vec<i64>) = rows.collect::<rusqlite::Result<_>>()?;
    *arrival = arrivals.last().copied().unwrap_or(*arrival);
    Ok(commands)
}

fn record(row: &Row<'_>, key: fn(u64) -> Key) -> rusqlite::Result<Record> {
    Ok(Record { key: key(number(row, 0)?), value: Some(row.get::<_, Vec<u8>>(1)?.into()) })
}

fn number(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
