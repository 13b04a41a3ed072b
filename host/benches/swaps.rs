//! A consumer's throughput and memory while its policy is swapped 200 times.
//!
//! `cargo bench --bench swaps`
//!
//! One run alternates between spells with swaps and spells without, so that other load on the
//! machine falls on both alike. Every module is new to the host and has to be compiled.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use retake::internals::policy::shipped;
use retake::{Config, Consumer, Error, Message};

const SPELLS: u64 = 40;
const SWAPS_PER_SPELL: u64 = 5;
const KEYS: u64 = 10_000;
const BACKLOG: u64 = 300_000;
const CONFIG: &str = r#"
name = "swaps"
source = { kind = "local", dir = ".", topics = ["orders"] }
handler.concurrency = 256
[policy]
module = "policy.wasm"
settings = { backoff = { initial = "10ms" }, pause = { after = 1000000 } }
"#;

static HANDLED: AtomicU64 = AtomicU64::new(0);
static OUT_OF_TURN: AtomicU64 = AtomicU64::new(0);
static NEXT: [AtomicU64; KEYS as usize] = [const { AtomicU64::new(0) }; KEYS as usize];
static APPLIED: AtomicU64 = AtomicU64::new(0);
static REFUSED: AtomicU64 = AtomicU64::new(0);
static DONE: AtomicBool = AtomicBool::new(false);

/// Takes a millisecond, and fails every tenth message once.
async fn handle(message: Message) -> Result<(), Error> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    let number: u64 = message.json()?;
    if (number + number / KEYS).is_multiple_of(10) && message.attempt() == 1 {
        return Err(Error::from("busy").with_status(503));
    }
    let turn = NEXT[(number % KEYS) as usize].fetch_add(1, SeqCst);
    OUT_OF_TURN.fetch_add((turn != number / KEYS).into(), SeqCst);
    HANDLED.fetch_add(1, SeqCst);
    Ok(())
}

/// Counts the outcomes of reloads in the host's log.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        APPLIED.fetch_add(text.contains("policy reloaded").into(), SeqCst);
        REFUSED.fetch_add(text.contains("policy refused").into(), SeqCst);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps a backlog until the run is done, and gives the number of messages.
fn produce(mut topic: File) -> Result<u64> {
    let mut produced = 0;
    while !DONE.load(SeqCst) {
        let (mut lines, goal) = (String::new(), HANDLED.load(SeqCst) + BACKLOG);
        for number in produced..goal {
            writeln!(lines, r#"{{"key":"{}","body":"{number}"}}"#, number % KEYS)?;
        }
        topic.write_all(lines.as_bytes())?;
        produced = goal;
        sleep(Duration::from_millis(100));
    }
    Ok(produced)
}

/// Every third module is broken: cut short, or compiled and then found to refuse the settings.
fn swap(dir: &Path, number: u64) -> Result<()> {
    let name = ["strict-order", "standard", "service-bus"][number as usize % 3];
    let mut module = shipped(name).context("it is shipped")?.to_vec();
    // A custom section, which changes the digest.
    module.extend([0, 9, 0].into_iter().chain(number.to_le_bytes()));
    if number % 6 == 2 {
        module.truncate(module.len() / 2);
    }
    fs::write(dir.join("next"), module)?;
    fs::rename(dir.join("next"), dir.join("policy.wasm"))?;
    let began = Instant::now();
    while APPLIED.load(SeqCst) + REFUSED.load(SeqCst) <= number {
        ensure!(began.elapsed().as_secs() < 60, "swap {number} was neither applied nor refused");
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn resident_megabytes() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status").context("this needs Linux")?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(size.context("no VmRSS")?.trim().parse::<u64>()? / 1000)
}

fn measure(dir: &Path) -> Result<()> {
    sleep(Duration::from_secs(3));
    let (mut swapping, mut quiet, mut time) = (0, 0, Duration::ZERO);
    for spell in 0..SPELLS {
        let (began, first) = (Instant::now(), HANDLED.load(SeqCst));
        (0..SWAPS_PER_SPELL).try_for_each(|n| swap(dir, spell * SWAPS_PER_SPELL + n))?;
        let (length, middle) = (began.elapsed(), HANDLED.load(SeqCst));
        sleep(length);
        swapping += middle - first;
        quiet += HANDLED.load(SeqCst) - middle;
        time += length;
        if (spell + 1) % 4 == 0 {
            println!(
                "after {:3} swaps: {} MB",
                (spell + 1) * SWAPS_PER_SPELL,
                resident_megabytes()?
            );
        }
    }
    let [with, without] = [swapping, quiet].map(|count| count as f64 / time.as_secs_f64());
    println!("{} applied and {} refused in {time:.0?}", APPLIED.load(SeqCst), REFUSED.load(SeqCst));
    println!(
        "{with:.0} messages/s with swaps, {without:.0} without: {:.1}%",
        100.0 * with / without
    );
    Ok(())
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    tracing_subscriber::fmt().with_writer(|| Log).init();
    let dir = tempfile::tempdir()?;
    let (path, topic) = (dir.path().to_owned(), File::create(dir.path().join("orders.jsonl"))?);
    fs::write(path.join("policy.wasm"), shipped("standard").context("it is shipped")?)?;
    let consumer = Consumer::new(Config::parse(CONFIG, &path)?);

    let driver = thread::spawn(move || {
        let producer = thread::spawn(|| produce(topic));
        let measured = measure(&path);
        DONE.store(true, SeqCst);
        let produced = producer.join().expect("it does not panic")?;
        let began = Instant::now();
        while HANDLED.load(SeqCst) < produced && began.elapsed().as_secs() < 60 {
            sleep(Duration::from_millis(100));
        }
        measured.map(|()| produced)
    });
    let (sender, outcome) = std::sync::mpsc::channel();
    let stop = async move {
        let _ = tokio::task::spawn_blocking(move || sender.send(driver.join())).await;
    };
    tokio::runtime::Runtime::new()?.block_on(consumer.stop_on(stop).run(handle))?;

    let produced = outcome.recv()?.expect("it does not panic")?;
    let (handled, out_of_turn) = (HANDLED.load(SeqCst), OUT_OF_TURN.load(SeqCst));
    println!("{produced} produced, {handled} handled, {out_of_turn} out of turn");
    ensure!(handled == produced && out_of_turn == 0, "messages were lost, repeated or reordered");
    Ok(())
}
