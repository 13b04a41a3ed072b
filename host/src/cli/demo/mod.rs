//! `retake demo`: a real consumer on the local broker, with a real HTTP service.

mod shop;
mod tour;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use self::shop::Shop;
use self::tour::Tour;
use super::output::{inert, note, stdout};
use super::run::http_handler;
use super::{Usage, triage};
use crate::config::Config;
use crate::runtime::Consumer;

const CONFIG: &str = "retake.toml";

#[derive(Args)]
pub struct Demo {
    /// A new or empty folder to work in [default: retake-demo]
    dir: Option<PathBuf>,
    /// Run only the demo's HTTP service, at the address in the config
    #[arg(long, conflicts_with = "dir")]
    serve: bool,
}

impl Demo {
    pub async fn run(self, config: &Path) -> Result<()> {
        if self.serve {
            return serve(&Config::load(config)?).await;
        }
        let dir = self.dir.unwrap_or_else(unused_dir);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        create(&dir, listener.local_addr()?)?;
        let (shop, calls) = Shop::open(listener);
        let config = Config::load(dir.join(CONFIG))?;
        let handler = http_handler(&config)?;

        let (stop, stopped) = oneshot::channel::<()>();
        let consumer = Consumer::new(config).stop_on(async move { drop(stopped.await) });
        let mut consumer = std::pin::pin!(consumer.run(handler));
        let tour = Tour { triage: triage(&dir.join(CONFIG))?, dir: &dir, shop, calls };
        tokio::select! {
            ended = &mut consumer => bail!(ended.err().context("the consumer stopped early")?),
            toured = tour.give() => toured?,
        }
        drop(stop);
        consumer.await?;

        let mut out = stdout();
        writeln!(out, "\nNow try it yourself, and edit retake.toml while it runs:\n")?;
        if let Some(folder) = folder_off_the_path() {
            writeln!(out, "  export PATH={}:\"$PATH\"", shell_word(&folder))?;
        }
        writeln!(out, "  cd {}", shell_word(&dir))?;
        writeln!(out, "  retake demo --serve &    # the same HTTP service")?;
        writeln!(out, "  retake run &")?;
        let order = r#"{"key": "erin", "body": {"order": 10, "card": "busy"}}"#;
        writeln!(out, "  echo '{order}' >> data/orders.jsonl")?;
        writeln!(out, "  retake dlq list")?;
        Ok(out.flush()?)
    }
}

/// This binary's folder, if a shell would not find it there, as after `cargo run`.
fn folder_off_the_path() -> Option<PathBuf> {
    let called = std::path::absolute(std::env::args_os().next()?).ok()?;
    let folder = called.parent().filter(|_| called.is_file())?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).all(|listed| listed != folder).then(|| folder.to_owned())
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if plain { text.into() } else { format!("'{}'", inert(&text).replace('\'', r"'\''")) }
}

/// The user may have edited an earlier demo's folder, so it is never reused.
fn unused_dir() -> PathBuf {
    let (mut dir, mut number) = (PathBuf::from("retake-demo"), 1);
    while dir.exists() {
        number += 1;
        dir = format!("retake-demo-{number}").into();
    }
    dir
}

fn create(dir: &Path, address: SocketAddr) -> Result<()> {
    let occupied = dir.read_dir().is_ok_and(|mut files| files.next().is_some());
    ensure!(!occupied, Usage(format!("{} is not empty: name a new folder", dir.display())));
    let config = include_str!("retake.toml").replace("ADDRESS", &address.to_string());
    std::fs::create_dir_all(dir.join("data"))
        .and_then(|()| std::fs::write(dir.join("data/orders.jsonl"), ""))
        .and_then(|()| std::fs::write(dir.join(CONFIG), config))
        .with_context(|| format!("cannot write in {}", dir.display()))
}

async fn serve(config: &Config) -> Result<()> {
    let handler = http_handler(config)?;
    let address = handler.address().parse::<SocketAddr>().ok();
    let Some(address) = address.filter(|address| address.ip().is_loopback()) else {
        let problem = "the demo's service listens only at 127.0.0.1 and a port";
        bail!(config.document.mistake_at("handler.url", problem));
    };
    let listener = TcpListener::bind(address).await;
    let (shop, mut calls) =
        Shop::open(listener.with_context(|| format!("cannot listen at {address}"))?);
    shop.knows_francs.store(true, Ordering::Relaxed);
    note(format_args!("the demo's service listens at {address}"));
    let mut out = stdout();
    while let Some(call) = calls.recv().await {
        writeln!(out, "{}", inert(&call.line))?;
        out.flush()?;
    }
    Ok(())
}
