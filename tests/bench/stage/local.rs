//! Folders for the local broker. Each is made once, and a run gets a copy.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use retake::{Config, Consumer, Error, Message};
use serde_json::json;

use crate::data::Data;

pub const TOPIC: &str = "orders";

const CONFIG: &str = "name = 'billing'\n[source]\ndir = '.'\ntopics = ['orders']\n";
const RECORD: &str = "[record]\npath = 'failures.jsonl'\n";
const HANDLER: &str = "[handler]\nurl = 'http://${BENCH_SERVER}/'\n";

/// Copies `original` to `dir`, after `make` has filled it if this is its first use.
pub async fn copy(
    original: &Path,
    dir: &Path,
    make: impl AsyncFnOnce(&Path) -> Result<()>,
) -> Result<()> {
    if !original.exists() {
        fs::create_dir(original)?;
        make(original).await?;
    }
    copy_tree(original, dir)
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &copy)?;
        } else {
            fs::copy(entry.path(), &copy)?;
            // Otherwise the run's first sync would pay for the copy.
            File::open(copy)?.sync_all()?;
        }
    }
    Ok(())
}

fn write_lines(path: &Path, lines: impl Iterator<Item = String>) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for line in lines {
        writeln!(file, "{line}")?;
    }
    Ok(file.flush()?)
}

pub fn backlog(dir: &Path, data: Data) -> Result<()> {
    let line = |stamp| {
        let body = String::from_utf8(data.body(stamp)).expect("it is JSON");
        format!(r#"{{"key":{},"body":{body}}}"#, json!(data.key(stamp)))
    };
    write_lines(&dir.join("orders.jsonl"), data.stamps().map(line))
}

/// A project after a bad day: `count` dead letters, each with a message parked behind it, their
/// recording, and as many dead letters of another system.
pub async fn incident(dir: &Path, count: u32) -> Result<()> {
    // The successes keep the dead letters within their budget.
    let keys =
        (0..count).flat_map(|n| ["dead", "dead", "fine", "fine"].map(|a| format!("{a}-{n}")));
    let messages = keys.map(|key| json!({"key": key, "body": "x".repeat(200)}).to_string());
    write_lines(&dir.join("orders.jsonl"), messages)?;
    let foreign = |n| json!({"key": format!("old-{n}"), "body": "x".repeat(200)}).to_string();
    write_lines(&dir.join("foreign.jsonl"), (0..count).map(foreign))?;
    fs::write(dir.join("retake.toml"), [CONFIG, HANDLER].concat())?;

    let handler = |message: Message| async move {
        if message.key().is_some_and(|key| key.starts_with(b"fine")) {
            return Ok(());
        }
        let text = format!("unknown currency in order {}", message.offset());
        Err(Error::from(text).with_status(402 + (message.offset() % 5) as u16))
    };
    let consumer = Consumer::new(Config::parse(&[CONFIG, RECORD].concat(), dir)?)
        .stop_on(std::future::pending());
    let dead = consumer.drain(true).run(handler).await?.open_dead_letters;
    ensure!(dead == count as usize, "{dead} dead letters were made, not {count}");
    Ok(())
}
