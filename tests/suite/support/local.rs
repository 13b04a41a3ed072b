//! The local broker's folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Msg, Site};

pub struct Local {
    dir: TempDir,
    width: usize,
}

impl Local {
    pub fn new(width: usize) -> Self {
        Self { dir: TempDir::new().unwrap(), width }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(format!("{name}.jsonl"))
    }

    /// The lines that have been written whole.
    fn lines(&self, name: &str) -> String {
        let mut text = fs::read(self.file(name)).unwrap_or_default();
        text.truncate(text.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
        String::from_utf8(text).unwrap()
    }
}

impl Site for Local {
    fn sources(&self) -> Vec<String> {
        (0..self.width).map(|index| format!("orders-{index}")).collect()
    }

    fn config(&self) -> String {
        let (dir, topics) = (self.dir.path(), self.sources());
        format!("[source]\nkind = 'local'\ndir = {dir:?}\ntopics = {topics:?}")
    }

    fn produce(&self, messages: &[Msg]) {
        let mut texts = vec![String::new(); self.width];
        for message in messages {
            texts[message.stream(self.width)] += &write(message);
        }
        for (source, text) in self.sources().iter().zip(texts) {
            let file = File::options().append(true).create(true).open(self.file(source));
            file.unwrap().write_all(text.as_bytes()).unwrap();
        }
    }

    fn read(&self, destination: &str) -> Vec<Msg> {
        self.lines(destination).lines().map(read).collect()
    }

    fn lag(&self, consumer: &str) -> u64 {
        let lag = |source: &String| {
            let ledger = self.dir.path().join(format!("{source}.{consumer}.ledger.db"));
            let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE;
            let cut = rusqlite::Connection::open_with_flags(ledger, flags)
                .and_then(|db| db.query_one("SELECT cut FROM progress", [], |row| row.get(0)));
            self.lines(source).lines().count() as u64 - u64::from(cut.unwrap_or(0_u32))
        };
        self.sources().iter().map(lag).sum()
    }

    fn break_route(&self, destination: &str) {
        fs::create_dir(self.file(destination)).unwrap();
    }

    fn mend_route(&self, destination: &str) {
        fs::remove_dir(self.file(destination)).unwrap();
    }
}

fn write(Msg { key, headers, body }: &Msg) -> String {
    let header = |(name, value): &(String, Option<Vec<u8>>)| {
        format!("{}:{}", json!(name), json!(value.as_deref().map(String::from_utf8_lossy)))
    };
    let headers = headers.iter().map(header).collect::<Vec<_>>().join(",");
    let (field, body) = match body.as_deref().map(|body| (body, str::from_utf8(body))) {
        Some((body, Err(_))) => ("body_base64", json!(BASE64_STANDARD.encode(body))),
        other => ("body", json!(other.and_then(|(_, text)| text.ok()))),
    };
    format!("{{\"key\":{},\"headers\":{{{headers}}},\"{field}\":{body}}}\n", json!(key))
}

fn read(line: &str) -> Msg {
    let fields: Value = serde_json::from_str(line).unwrap();
    let encoded = fields["body_base64"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
    // A map would lose the headers' order and repeats, so they are read token by token.
    let (mut headers, mut rest) = (Vec::new(), line.split_once("\"headers\":").unwrap().1);
    while !rest.starts_with('}') && !rest.starts_with("{}") {
        let (name, value) = (token(&mut rest).unwrap(), token(&mut rest));
        headers.push((name, value.map(String::into_bytes)));
    }
    let body = encoded.or(fields["body"].as_str().map(Vec::from));
    Msg { key: fields["key"].as_str().map(String::from), headers, body }
}

/// Skips a separator, and takes the string or null after it.
fn token(rest: &mut &str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(&rest[1..]).into_iter();
    let value = values.next().unwrap().unwrap();
    *rest = &rest[1 + values.byte_offset()..];
    value
}
