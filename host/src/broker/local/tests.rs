use std::fs;
use std::io::Write;

use tempfile::TempDir;

use super::topic::{EXCERPT, MAX_LINE, MOST_MESSAGES};
use super::*;
use crate::ledger::{Command, Entry, Key, Order, State, Status};
use crate::model::{Message, undecodable};

struct Folder {
    _dir: TempDir,
    files: Files,
    topic: Topic,
    mark: Mark,
}

impl Folder {
    fn with(text: impl AsRef<[u8]>) -> Self {
        let dir = TempDir::new().unwrap();
        let [topic, ledger, lock] = ["t.jsonl", "t.db", "t.lock"].map(|name| dir.path().join(name));
        fs::write(&topic, text).unwrap();
        let files = Files { partition: Partition::new("t", 0), topic, ledger, lock };
        Self { _dir: dir, topic: Topic::new(&files, Mark::default()), files, mark: Mark::default() }
    }

    fn append(&self, text: impl AsRef<[u8]>) {
        let mut file = fs::File::options().append(true).open(&self.files.topic).unwrap();
        file.write_all(text.as_ref()).unwrap();
    }

    fn replace(&self, text: &str) {
        fs::write(&self.files.topic, text).unwrap();
    }

    fn restart(&mut self) {
        self.topic = Topic::new(&self.files, self.mark);
    }

    fn messages(&mut self) -> (Vec<Message>, Stop) {
        let mut messages = Vec::new();
        loop {
            let batch = self.topic.read();
            messages.extend(batch.messages);
            self.mark = batch.marks.last().copied().unwrap_or(self.mark);
            if let Some(stop) = batch.stop {
                return (messages, stop);
            }
        }
    }

    /// The new messages as `offset:body`, or `offset!:line: cause`, then why reading stopped, if
    /// not at the end.
    fn read(&mut self) -> String {
        let (messages, stop) = self.messages();
        let show = |m: &Message| match undecodable::refusal(m) {
            Some(error) => {
                format!("{}!{}", m.offset(), error.message.split_once("t.jsonl").unwrap().1)
            }
            None => format!("{}:{}", m.offset(), String::from_utf8_lossy(m.body())),
        };
        let mut parts: Vec<_> = messages.iter().map(show).collect();
        match stop {
            Stop::End => {}
            Stop::Unfinished(_) => parts.push("unfinished".into()),
            Stop::Stuck(reason) => parts.push(reason.split_once("t.jsonl").unwrap().1.into()),
        }
        parts.join(" ")
    }
}

fn lines(bodies: &str) -> String {
    bodies.split(' ').map(|body| format!("{{\"body\":\"{body}\"}}\n")).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = lines("a b c");
    let saved = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("\n \t\n{}", clean.replace('\n', " \n\r\n")),
        clean.trim_end().to_owned(),
    ];
    for text in saved {
        assert_eq!(Folder::with(&text).read(), "0:a 1:b 2:c", "{text:?}");
        let mut resaved = Folder::with(lines("a b"));
        resaved.read();
        resaved.replace(&text);
        assert_eq!(resaved.read(), "2:c", "{text:?}");
    }
}

#[test]
fn a_file_that_grows_a_byte_at_a_time_gives_each_message_once() {
    let text = "{\"key\":12,\"body\":\"é\\n\"}\r\n\n{\"body\":[1.5,true]}{\"body\":\"c\"}\n";
    for restarts in [false, true] {
        let (mut folder, mut bodies) = (Folder::with(""), Vec::new());
        for byte in text.bytes() {
            folder.append([byte]);
            if restarts {
                folder.restart();
            }
            let (messages, stop) = folder.messages();
            assert!(!matches!(stop, Stop::Stuck(_)), "{stop:?}");
            bodies.extend(messages.iter().map(Message::body_bytes));
        }
        assert_eq!(bodies, ["é\n", "[1.5,true]", "c"]);
    }
}

#[test]
fn a_bad_line_is_named_and_kept_and_the_rest_is_read() {
    let cases = [
        ("hello", "expected a message"),
        (r#"["k", {}, "b", null]"#, "expected a message"),
        (r#"{"body": "b""#, "does not end on its line"),
        (r#"{"Body": "b"}"#, "unknown field `Body`"),
        (r#"{"key": {"a": 1}}"#, "must be text or a number"),
        (r#"{"headers": "Bearer secret"}"#, "expected an object of header names"),
        (r#"{"body_base64": "!"}"#, "is not base64"),
        (r#"{"body": "", "body_base64": ""}"#, "not both"),
    ];
    for (line, reason) in cases {
        let mut folder = Folder::with(format!("{}\n{line}\n{}", lines("a"), lines("c")));
        let read = folder.read();
        assert!(read.starts_with("0:a 1!:3: ") && read.ends_with(" 2:c"), "{read}");
        assert!(read.contains(reason) && !read.contains("secret"), "{read}");

        folder.replace(&format!("{}{line} \n{}", lines("a"), lines("c d")).replace('\n', "\r\n"));
        folder.restart();
        assert_eq!(folder.read(), "3:d");
        let bad = Folder::with(format!("{line}\r\n")).messages().0.remove(0);
        assert_eq!(bad.header(undecodable::BYTES).unwrap(), line.as_bytes());
    }
}

#[test]
fn the_sound_parts_of_a_bad_line_are_read() {
    let cases: [(&[u8], _, _); 9] = [
        (br#"{"headers": 3, "key": "k", "body": {"a": 1}}"#, [Some("k"), None], r#"{"a": 1}"#),
        (br#"{"key": 17, "headers": {"x": [], "h": "v", "y"#, [Some("17"), Some("v")], ""),
        (b"{\"body\": \"caf\xe9\", \"key\": \"k\"}", [Some("k"), None], ""),
        (br#"{"Key": "k", "body": "b"}"#, [Some("k"), None], "b"),
        (br#"{"key": "k", "body_base64": "!"}"#, [Some("k"), None], ""),
        (br#"{"key": "k""#, [Some("k"), None], ""),
        (br#"{"key": 17"#, [None, None], ""),
        (br#"{"body": oops, "key": "k"}"#, [None, None], ""),
        (br#"{"extra": {"key": "k"}}"#, [None, None], ""),
    ];
    for (line, parts, body) in cases {
        let [bad] = &Folder::with([line, b"\n"].concat()).messages().0[..] else { panic!() };
        let line = line.escape_ascii();
        assert!(bad.is_undecodable() && !bad.is_tombstone(), "{line}");
        assert_eq!([bad.key(), bad.header("h")], parts.map(|it| it.map(str::as_bytes)), "{line}");
        assert_eq!(bad.body(), body.as_bytes(), "{line}");
    }
}

/// The key of each message, after `!` if it is undecodable. A file that grows gives the same.
fn keys(text: &str) -> String {
    let whole = Folder::with(text).messages().0;
    for restarts in [false, true] {
        let (mut folder, mut grown) = (Folder::with(""), Vec::new());
        let show = |m: &Message| (m.is_undecodable(), m.key().map(<[u8]>::to_vec), m.body_bytes());
        for byte in text.bytes() {
            folder.append([byte]);
            if restarts {
                folder.restart();
            }
            grown.extend(folder.messages().0);
        }
        assert!(grown.iter().map(show).eq(whole.iter().map(show)), "{text}");
    }
    let show = |m: &Message| {
        let mark = if m.is_undecodable() { "!" } else { "" };
        format!("{mark}{}", m.key().unwrap_or(b"-").escape_ascii())
    };
    whole.iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_message_appended_to_a_torn_line_holds_its_key_wherever_the_tear_is() {
    let torn = r#"{"key":"T","headers":{"h":"\\"},"body":{"a":[{"key":"x\"}"},1]}}"#;
    let next = r#"{"key":"B","body":{"key":"}\"{\\","b":{}}}"#;
    for cut in 1..torn.len() {
        let read = keys(&format!("{}{next}\n{next}\n", &torn[..cut]));
        assert!(read.ends_with(" !B B") && read.starts_with(["!-", "!T"][usize::from(cut > 9)]));
    }
    assert_eq!(keys(&format!("{}{next} {{\"body\":1}}\r\n{{}}\n", &torn[..12])), "!T !B !- -");
}

#[test]
fn a_line_of_many_false_starts_is_searched_once() {
    let line = r#"{"key":"k","body":"#.repeat(200_000) + "{\"key\":\"B\"}\n";
    let (messages, _) = Folder::with(line).messages();
    assert_eq!(messages.iter().flat_map(Message::key).collect::<Vec<_>>(), [b"k", b"B"]);
}

#[test]
fn no_part_of_a_message_of_several_lines_is_a_message() {
    let cases = [
        ("{'key':'M','body':{'id':1,'x':|{}|}}|{}", "!M !- !- -"),
        ("{'key':'M','body':[||  {'key':'n','body':1}|]}|  {'key':'B'}", "!M !n !- B"),
        ("{'key':'M','body':[|{'key':'n'},|{'key':'o'}]}|{'key':'B'}", "!M !n !- !o !- B"),
        ("{|  'body': {|    'key': 'n'|  },|  'key': 17|}|{'key':'B'}", "!- !- !- !- !17 !- B"),
        (
            "[{|  'key': 'M',|  'body': [|    {},|    {'key':'n'}|  ]|}]|{}",
            "!- !M !- !- !- !n !- !- -",
        ),
        ("[{'key':'a'},| {'key':'b'}]|{'key':'B'}", "!a !b !- B"),
        ("[INFO] started|{'key':'B'}|[warn|{'key':'C'}", "!- B !- C"),
        ("{'key':'T','bo|{|  'key': 'M'|}|{'key':'B'}", "!T !- !M !- B"),
        ("{'key':'T','body':|{'key':'B'}|  {'key':'C'}|{}", "!T B C -"),
        ("  {'key':'T','body':'torn|  {}|  {'key':'B'}", "!T - B"),
    ];
    for (text, read) in cases {
        for end in ["\n", "\r\n"] {
            assert_eq!(keys(&(text.replace('\'', "\"").replace('|', end) + end)), read, "{text}");
        }
    }
}

#[test]
fn a_last_line_needs_its_end_only_where_it_could_be_a_value() {
    assert_eq!(keys("{\"key\":\"T\",\n{\"key\":\"B\"}"), "!T B");
    let read = Folder::with("{\"key\":\"T\",\"body\":[1,\n{\"key\":\"B\"}").read();
    assert!(read.ends_with(" unfinished"), "{read}");
}

#[test]
fn a_repair_with_json_gets_the_content_type_that_was_lost() {
    for (line, body, expected) in [
        (r#"{"body": {"n":1,}}"#, "{}", &["application/json"][..]),
        ("{", " [1]\n", &["application/json"]),
        (r#"{"headers": {"Content-Type": "a/b"}, "body": [1,]}"#, "[1]", &["a/b"]),
        (r#"{"body": "torn"#, "[torn]", &[]),
        (r#"{"body": "sound"}"#, "{}", &[]),
    ] {
        let mended = Folder::with(format!("{line}\n")).messages().0[0].with_body(body.as_bytes());
        let types = mended.headers().filter(|(name, _)| name.eq_ignore_ascii_case(b"content-type"));
        let types: Vec<_> = types.map(|(_, it)| str::from_utf8(it.unwrap()).unwrap()).collect();
        assert_eq!(types, expected, "{line}");
    }
}

#[test]
fn any_text_gives_the_same_messages_however_it_grows_and_restarts() {
    let pieces =
        "{|}|{}|\n|\r\n| |\"key\":|\"k\"|1|,|\u{feff}|x|{\"key\":1}|{\"body\":[\n|[|]|\"|\\";
    let pieces: Vec<_> = pieces.split('|').collect();
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let text: String = (0..30).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let (text, mut folder, mut grown) = (text + "\n", Folder::with(""), Vec::new());
        for part in text.as_bytes().chunks(random.usize(1..9)) {
            folder.append(part);
            if random.bool() {
                folder.restart();
            }
            let (messages, stop) = folder.messages();
            assert!(!matches!(stop, Stop::Stuck(_)), "{text:?}");
            grown.extend(messages);
        }
        folder.topic = Topic::new(&folder.files, Mark::default());
        assert_eq!(folder.messages(), (grown, Stop::End), "{text:?}");
    }
}

#[test]
fn line_numbers_hold_across_batches_and_restarts() {
    let mut folder = Folder::with(lines("a").replace('\n', "\n\n").repeat(3000));
    assert_eq!(folder.messages().0.len(), 3000);
    folder.append("oops\n");
    assert!(folder.read().starts_with("3000!:6001: "));
    folder.restart();
    folder.append("oops");
    assert_eq!(folder.read(), "unfinished");
    folder.append("\n");
    assert!(folder.read().starts_with("3001!:6002: "));
}

#[test]
fn a_truncated_or_replaced_file_is_noticed() {
    for restarts in [false, true] {
        for text in [String::new(), lines("a"), lines("x y z"), lines("aa b c"), "oops\n".into()] {
            let mut folder = Folder::with(lines("a b"));
            folder.read();
            folder.replace(&text);
            if restarts {
                folder.restart();
            }
            assert!(folder.read().starts_with(" was truncated or replaced"), "{text:?}");
            folder.replace(&lines("a b restored"));
            assert_eq!(folder.read(), "2:restored");
        }
    }
}

#[test]
fn a_missing_file_is_awaited_and_a_deleted_one_is_reported() {
    let mut folder = Folder::with("");
    fs::remove_file(&folder.files.topic).unwrap();
    assert_eq!(folder.read(), "");
    folder.replace(&lines("a"));
    assert_eq!(folder.read(), "0:a");
    fs::remove_file(&folder.files.topic).unwrap();
    assert!(matches!(folder.messages().1, Stop::Stuck(_)));
}

#[test]
fn a_line_may_reach_the_limit_and_a_longer_one_is_located_and_passed_over() {
    let start = |length: usize| format!("{{\"key\":\"k\"{}", " ".repeat(length - 11));
    let mut folder = Folder::with(format!("{}}}\r\n{{}}{}", start(MAX_LINE), start(MAX_LINE + 2)));
    let (messages, stop) = folder.messages();
    let [fits, joined, long] = &messages[..] else { panic!("{messages:?}") };
    assert!(!fits.is_undecodable() && !joined.is_undecodable() && stop == Stop::End);
    let reason = undecodable::refusal(long).unwrap().message.clone();
    assert!(reason.contains(":2: the line is longer than 16 MiB"), "{reason}");
    assert!(reason.ends_with(&format!("from byte {}", MAX_LINE + 4)), "{reason}");
    assert_eq!(long.key().unwrap(), b"k");
    assert!(long.header(undecodable::BYTES).unwrap() == start(EXCERPT + 1).as_bytes());

    // What the long line gains is no message, before a restart or after it.
    folder.append(lines("inside").trim_end());
    assert_eq!(folder.read(), "");
    folder.restart();
    folder.append(lines("inside next"));
    assert_eq!(folder.read(), "3:next");
}

#[test]
fn a_json_body_is_sent_as_json_unless_the_line_says_otherwise() {
    let text = r#"{"body": {"a": 1.50}} {"headers": {"Content-Type": "x/y"}, "body": 1}"#;
    let (messages, _) = Folder::with(text).messages();
    assert_eq!(messages[0].body(), br#"{"a": 1.50}"#);
    assert_eq!(messages[0].header("content-type").unwrap(), b"application/json");
    assert_eq!(messages[1].headers().count(), 1);
}

#[test]
fn a_copy_is_the_line_that_was_read() {
    let cases = [
        r#"{"key":"k","headers":{"b":"1","a":null,"b":"","é\"":"\n"},"body":"x\ty"}"#,
        r#"{"key":"","headers":{},"body":{"z": [1.50, 1e400], "a": null}}"#,
        r#"{"headers":{"content-type":"x/y"},"body":[]}"#,
        r#"{"headers":{},"body":""}"#,
        r#"{"headers":{},"body":null}"#,
        r#"{"headers":{},"body_base64":"/wA="}"#,
        r#"{"key":{"base64":"/w=="},"headers":{"n":{"base64":"AP8="}},"body":"x"}"#,
    ];
    for case in cases {
        let message = Folder::with(case).messages().0.remove(0);
        let mut out = Vec::new();
        line::write(&Letter { message, headers: Vec::new(), seq: None }, &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), format!("{case}\n"));
    }
}

#[test]
fn a_route_starts_a_new_line_after_an_unfinished_one() {
    let folder = Folder::with("{}");
    route::append(&folder.files.topic, b"{}\n").unwrap();
    assert_eq!(fs::read(&folder.files.topic).unwrap(), b"{}\n{}\n");
}

#[test]
fn the_stored_digest_never_changes() {
    let mut folder = Folder::with(lines("a b"));
    folder.read();
    assert_eq!(folder.mark, Mark { count: 2, digest: 0x5dbe_8f58_552c_b2d7 });
}

/// A ledger as the first format stores it, two messages into its topic. It is never edited.
const FORMAT_1: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA user_version = 1;
    CREATE TABLE entries (seq INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE commands (
        arrival INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER NOT NULL UNIQUE, value BLOB NOT NULL);
    CREATE TABLE status (id INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE progress (cut, digest);
    INSERT INTO entries VALUES
        (1300, x'01940a070c0000ffffffff0fffffffff0f03ffffffff0f0109006d2d31');
    INSERT INTO commands VALUES (4, 8, x'0180d095ffbc3102'), (6, -1, x'0180d095ffbc3103');
    INSERT INTO status VALUES
        (0, x'0180d095ffbc31020103613a31037040310103040501060101037768790708');
    INSERT INTO progress VALUES (2, 0x5dbe8f58552cb2d7);";

#[test]
fn a_ledger_of_the_first_format_opens_whole_and_takes_writes() {
    let mut folder = Folder::with(lines("a b c"));
    rusqlite::Connection::open(&folder.files.ledger).unwrap().execute_batch(FORMAT_1).unwrap();
    let (mut store, mut records) = (Store::open(&folder.files.ledger).unwrap(), Vec::new());
    let take = |page| {
        records.extend(page);
        true
    };
    store.scan(take).unwrap();
    let keys: Vec<_> = records.iter().map(|record| record.key).collect();
    assert_eq!(keys, [Key::Entry(1300), Key::Status, Key::Command(8), Key::Command(u64::MAX)]);
    let value = |at: usize| records[at].value.as_ref().unwrap();
    let entry = Entry::decode(&folder.files.partition, value(0)).unwrap();
    assert_eq!((entry.seq, entry.state), (1300, State::Waiting { due: 9 }));
    assert_eq!(Status::decode(value(1)).unwrap().next_seq, 8);
    let orders = [2, 3].map(|at| Command::decode(value(at)).unwrap().order);
    assert_eq!(orders, [Order::Pause, Order::Resume]);

    folder.mark = store.mark().unwrap();
    folder.restart();
    assert_eq!(folder.read(), "2:c");
    let command = Record { key: Key::Command(1), ..records[2].clone() };
    records.push(command.clone());
    records[2..4].iter_mut().for_each(|done| done.value = None);
    store.save(&records, Some(folder.mark)).unwrap();
    assert_eq!(
        (store.new_commands().unwrap(), store.mark().unwrap()),
        (vec![command], folder.mark)
    );
}

#[test]
fn processes_may_create_a_ledger_together() {
    let folder = Folder::with("");
    std::thread::scope(|scope| {
        for id in 0..8 {
            let record = Record { key: Key::Command(u64::MAX - id), value: Some("x".into()) };
            scope.spawn(|| {
                Store::open(&folder.files.ledger).unwrap().save(&[record], None).unwrap()
            });
        }
    });
    assert_eq!(Store::open(&folder.files.ledger).unwrap().new_commands().unwrap().len(), 8);
}

#[test]
fn a_newer_or_foreign_database_is_refused() {
    let folder = Folder::with("");
    let refusal = || format!("{:#}", Store::open(&folder.files.ledger).err().unwrap());
    let db = rusqlite::Connection::open(&folder.files.ledger).unwrap();
    db.pragma_update(None, "user_version", 2).unwrap();
    assert!(refusal().contains("t.db: it has format version 2"));
    fs::write(&folder.files.ledger, "text, and no database".repeat(20)).unwrap();
    assert!(refusal().contains("t.db: file is not a database"));
}

#[test]
fn a_name_cannot_leave_the_folder() {
    assert!(file_in(Path::new("data"), "../orders", "jsonl").is_err());
}

#[test]
fn a_line_of_very_many_messages_comes_in_batches() {
    let mut folder = Folder::with("{}".repeat(MOST_MESSAGES) + "{\"body\": \"a\"}\n?");
    assert_eq!(folder.topic.read().messages.len(), MOST_MESSAGES);
    assert!(folder.read().starts_with(&format!("{MOST_MESSAGES}:a")));
    folder.append("\n");
    assert!(folder.read().contains("!:2: expected a message"));
}
