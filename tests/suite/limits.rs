//! Each limit in docs/configuration.md, from just below and from far past it, with the real binary
//! under a cap on memory and processor time.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use retake::internals::policy::shipped;
use serde_json::json;

use crate::support::{Kind, Msg, Reply, Rig};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// Writable memory. Address space cannot be capped, as each policy instance reserves 4 GiB.
const MEMORY: usize = 512 * MIB;
const CPU_SECONDS: usize = 40;

fn cap(command: &mut Command, resource: libc::c_int, most: usize) {
    let limit = libc::rlimit { rlim_cur: most as _, rlim_max: most as _ };
    // SAFETY: `setrlimit` only reads `limit`, and may be called between a fork and an exec.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(resource as _, &limit) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        });
    }
}

fn capped(rig: &Rig, arguments: &str, memory: usize) -> Command {
    let mut command = rig.command(arguments);
    // Each thread's stack counts, so their number must not follow the machine's.
    command.env("TOKIO_WORKER_THREADS", "2");
    cap(&mut command, libc::RLIMIT_DATA as _, memory);
    cap(&mut command, libc::RLIMIT_CPU as _, CPU_SECONDS);
    cap(&mut command, libc::RLIMIT_CORE as _, 0);
    command
}

#[track_caller]
fn passes(rig: &Rig, arguments: &str) {
    rig.spawn(capped(rig, arguments, MEMORY)).exit().ok();
}

#[track_caller]
fn refuses(rig: &Rig, command: Command, cause: &str) {
    let exit = rig.spawn(command).exit();
    let said = exit.stdout + &exit.stderr;
    assert!(
        matches!(exit.code, Some(1 | 2)) && said.len() < 4 * KIB,
        "{:?} {said:.500}",
        exit.code
    );
    assert!(said.contains(cause), "{said}");
}

/// Writes `content` of exactly the limit, then a byte more, then grows the file to 64 GiB.
#[track_caller]
fn file_limit(rig: &Rig, arguments: &str, name: &str, content: &[u8], cause: &str) {
    fs::write(rig.dir().join(name), content).unwrap();
    passes(rig, arguments);
    outgrows(rig, arguments, name, content.len(), cause);
}

#[track_caller]
fn outgrows(rig: &Rig, arguments: &str, name: &str, limit: usize, cause: &str) {
    let path = rig.dir().join(name);
    for length in [limit as u64 + 1, 64 << 30] {
        File::options().write(true).open(&path).unwrap().set_len(length).unwrap();
        refuses(rig, capped(rig, arguments, MEMORY), cause);
    }
}

/// `start`, `x`s and `end`, in `length` bytes.
fn padded(start: &str, end: &str, length: usize) -> Vec<u8> {
    [start.as_bytes(), &vec![b'x'; length - start.len() - end.len()], end.as_bytes()].concat()
}

#[test]
fn a_config_or_a_settings_file() {
    let rig = Rig::new(Kind::Local);
    fs::write(rig.dir().join("cases"), r#"{"error":{"status":500},"expect":{"action":"retry"}}"#)
        .unwrap();
    let test = "policy test standard cases --settings settings.toml";
    let cause = "settings.toml: a config may hold at most 1 MiB";
    file_limit(&rig, test, "settings.toml", &padded("#", "", MIB), cause);

    let config = fs::read_to_string(rig.dir().join("retake.toml")).unwrap() + "#";
    let cause = "retake.toml: a config may hold at most 1 MiB";
    file_limit(&rig, "run --drain", "retake.toml", &padded(&config, "", MIB), cause);
    for deep in [format!("a = {}", "[".repeat(500_000)), "a.".repeat(500_000) + "a = 1"] {
        fs::write(rig.dir().join("retake.toml"), deep).unwrap();
        refuses(&rig, capped(&rig, "run --drain", MEMORY), "not valid TOML");
    }
}

#[test]
fn a_file_of_certificate_authorities() {
    let rig = Rig::new(Kind::Local);
    crate::support::certify(rig.dir(), "ca");
    rig.configure("handler.ca = 'ca.pem'");
    let pem = fs::read_to_string(rig.dir().join("ca.pem")).unwrap();
    file_limit(&rig, "run --drain", "ca.pem", &padded(&pem, "", 4 * MIB), "ca.pem is over 4 MiB");
}

#[test]
fn a_module() {
    let rig = Rig::new(Kind::Local);
    rig.configure("policy.module = 'policy.wasm'");
    // One custom section takes up the rest: its id, its size in four bytes, and an empty name.
    let mut module = shipped("standard").unwrap().to_vec();
    let size = 32 * MIB - module.len() - 5;
    module.push(0);
    module.extend([0, 7, 14, 21].map(|bit| (size >> bit) as u8 & 0x7f | u8::from(bit < 21) << 7));
    module.resize(32 * MIB, 0);
    file_limit(&rig, "run --drain", "policy.wasm", &module, "policy.wasm is over 32 MiB");
}

#[test]
fn a_cap_on_address_space_is_named_as_the_cause() {
    let rig = Rig::new(Kind::Local);
    let mut command = capped(&rig, "run --drain", MEMORY);
    cap(&mut command, libc::RLIMIT_AS as _, 2048 * MIB);
    refuses(&rig, command, "reserves 4 GiB of address space");
}

#[test]
fn a_line_of_cases_or_of_a_recording() {
    let rig = Rig::new(Kind::Local);
    let start = r#"{"error":{"status":500},"expect":{"action":"retry"},"message":{"body":""#;
    let (test, path) = ("policy test standard cases", rig.dir().join("cases"));
    fs::write(&path, padded(start, "\"}}\n", 127 * MIB)).unwrap();
    rig.spawn(capped(&rig, test, 2 * MEMORY)).exit().ok();

    File::create(&path).unwrap().set_len(64 << 30).unwrap();
    rig.configure("policy.cases = 'cases'");
    let others =
        ["policy diff standard latest-wins cases", "policy simulate cases --policy standard"];
    for arguments in [test, "run --drain"].into_iter().chain(others) {
        refuses(&rig, capped(&rig, arguments, MEMORY), "cases:1: a line may hold at most 128 MiB");
    }
    // The cap is real: below what this line needs, it ends the process.
    assert_eq!(rig.spawn(capped(&rig, test, 64 * MIB)).exit().code, None);
}

#[test]
fn a_local_message() {
    let rig = Rig::new(Kind::Local);
    rig.configure("source = { dir = '.', topics = ['orders'] }");
    rig.service.answer(|_| 400);
    let (start, end) = (r#"{"key":"A","body":""#, "\"}");
    fs::write(rig.dir().join("orders.jsonl"), padded(start, end, 16 * MIB)).unwrap();
    passes(&rig, "run --drain");
    let body = 16 * MIB - start.len() - end.len();
    assert_eq!(
        rig.service.inspect(|calls| Vec::from_iter(calls.iter().map(|it| it.body.len()))),
        [body]
    );
    assert_eq!(rig.ledger().unwrap()[0].message.body().len(), body);

    // The hole makes a line of twice the memory.
    rig.configure("name = 'another'");
    let mut file = File::create(rig.dir().join("orders.jsonl")).unwrap();
    file.write_all(start.as_bytes()).unwrap();
    file.seek(io::SeekFrom::Start(2 * MEMORY as u64)).unwrap();
    file.write_all(b"\n{\"key\":\"A\",\"body\":\"A2\"}\n{\"key\":\"B\",\"body\":\"B1\"}\n")
        .unwrap();
    rig.service.heal();
    passes(&rig, "run --drain");
    assert_eq!((rig.service.calls("A2").len(), rig.service.story("B")), (0, "B1".into()));
    let letter: serde_json::Value =
        serde_json::from_str(&rig.retake("dlq list --json").ok()).unwrap();
    let said = letter["error"]["message"].as_str().unwrap();
    assert!(said.contains("orders.jsonl:1: the line is longer than 16 MiB"), "{said}");
    assert!(said.ends_with("in the file from byte 0") && letter["parked_behind"] == 1, "{letter}");
}

/// Points the handler at a server that takes a request of any size, and answers it with the start
/// that `answer` gives for its body, and then with the second text over and over, if there is one.
fn serve(rig: &Rig, answer: fn(&str) -> (String, &'static str)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rig.configure(&format!("handler.url = 'http://{}'", listener.local_addr().unwrap()));
    let converse = move |mut stream: BufReader<std::net::TcpStream>| -> io::Result<()> {
        let (mut line, mut length) = (String::new(), 0);
        while line != "\r\n" {
            line.clear();
            if stream.read_line(&mut line)? == 0 {
                return Ok(());
            }
            let stated = line.strip_prefix("content-length: ");
            length = stated.map_or(length, |number| number.trim().parse().unwrap());
        }
        let (start, endless) = answer(&io::read_to_string(stream.by_ref().take(length))?);
        stream.get_mut().write_all(start.as_bytes())?;
        let endless = endless.repeat(4 * KIB);
        while !endless.is_empty() {
            stream.get_mut().write_all(endless.as_bytes())?;
        }
        Ok(())
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || converse(BufReader::new(stream)));
        }
    });
}

/// Drains with one attempt each, and gives the dead letters as `KEY: error`.
fn deaths(rig: &Rig) -> Vec<String> {
    rig.configure("policy.settings.max_attempts = 1");
    passes(rig, "run --drain");
    let show = |it: &Msg| format!("{}: {}", it.text(), it.header("retake-error-message"));
    let mut deaths: Vec<_> = rig.dead_letters().iter().map(show).collect();
    deaths.sort();
    deaths
}

#[test]
fn the_key_and_headers_of_a_request() {
    let rig = Rig::new(Kind::Local);
    serve(&rig, |_| ("HTTP/1.1 204 \r\nconnection: close\r\n\r\n".into(), ""));
    let many =
        |key: &str, count| Msg { headers: vec![("h".into(), None); count], ..Msg::new(key, key) };
    let long = |key: &str, bytes: usize| Msg::new(key, key).with_header("h", vec![b'x'; bytes - 2]);
    rig.site.produce(&[many("A", 1_000), many("B", 1_001), many("C", 100_000)]);
    rig.site.produce(&[long("D", MIB), long("E", MIB + 1), long("F", 8 * MIB)]);
    rig.site.produce(&[Msg::new(&"k".repeat(4 * MIB), "G")]);
    let named = |key: &str, bytes| Msg::new(key, key).with_header(&"n".repeat(bytes), "");
    rig.site.produce(&[named("H", 63 * KIB), named("I", 512 * KIB)]);
    let name = ["I: a header's name is too long for HTTP".into()];
    let many = ["B", "C"].map(|key| format!("{key}: the message has over 1000 headers"));
    let long =
        ["E", "F", "G"].map(|key| format!("{key}: the message's key and headers are over 1 MiB"));
    assert_eq!(deaths(&rig), [&many[..], &long, &name].concat());
}

#[test]
fn the_head_of_a_response() {
    let rig = Rig::new(Kind::Local);
    rig.configure("handler.timeout = '5s'");
    serve(&rig, |body| {
        let start = "HTTP/1.1 204 \r\nconnection: close\r\n";
        let long = |bytes| padded(&format!("{start}h: "), "\r\n\r\n", bytes);
        match body {
            "A1" => (format!("{start}{}\r\n", "h: v\r\n".repeat(99)), ""),
            "B1" => (String::from_utf8(long(256 * KIB)).unwrap(), ""),
            "C1" => (start.into(), "h: v\r\n"),
            "D1" => (format!("{start}h: "), "x"),
            _ => (String::new(), "HTTP/1.1 102 Processing\r\n\r\n"),
        }
    });
    rig.produce("A1 B1 C1 D1 E1");
    let large = |key| format!("{key}: no valid answer from the handler: message head is too large");
    assert_eq!(deaths(&rig), [large("C1"), large("D1"), "E1: no answer within 5s".into()]);
}

#[test]
fn the_body_of_a_response() {
    let rig = Rig::new(Kind::Local);
    serve(&rig, |body| {
        let start = |status, header| format!("HTTP/1.1 {status} X\r\n{header}\r\n\r\n");
        let problem = padded(r#"{"pad":""#, r#"","title":"read to its end"}"#, 64 * KIB);
        let json = start(400, "connection: close\r\ncontent-type: application/json");
        match body {
            "A1" => (json + str::from_utf8(&problem).unwrap(), ""),
            "B1" => (start(400, "transfer-encoding: chunked"), "1\r\nb\r\n"),
            "C1" => (json, "["),
            _ => (start(200, "content-length: 999999999999999"), "d"),
        }
    });
    rig.produce("A1 B1 C1 D1");
    let deaths = deaths(&rig);
    assert_eq!(deaths.len(), 3, "an endless body does not undo a success");
    assert_eq!(deaths[0], "A1: read to its end");
    for (death, start) in deaths[1..].iter().zip(["B1: bbb", "C1: [[["]) {
        assert!(death.starts_with(start) && death.len() <= 4 + 4 * KIB, "{death:.100}");
    }
}

#[test]
fn the_text_of_an_error() {
    let rig = Rig::new(Kind::Local);
    fn texts(times: usize) -> [String; 3] {
        [256, 4 * KIB, 8 * KIB].map(|bytes| "é".repeat(times * bytes / 2))
    }
    serve(&rig, |body| {
        let [name, title, trace] = texts(if body == "A1" { 1 } else { 4 });
        let head = "HTTP/1.1 400 X\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n";
        (format!("{head}{}", json!({"type": name, "title": title, "trace": trace})), "")
    });
    rig.produce("A1 B1");
    assert_eq!(deaths(&rig).len(), 2);
    for letter in rig.dead_letters() {
        let kept =
            ["type", "message", "trace"].map(|it| letter.header(&format!("retake-error-{it}")));
        assert_eq!(kept, texts(1));
    }

    let rig = Rig::new(Kind::Local);
    rig.service.answer(|_| Reply::text(400, "€".repeat(20 * MIB)));
    rig.produce("A1");
    assert_eq!(deaths(&rig), [format!("A1: {}", "€".repeat(4 * KIB / 3))]);
}
