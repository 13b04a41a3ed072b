use serde_json::json;

use super::*;

const LOCAL: &str = "name = \"billing\"\n[source]\ndir = \"data\"\ntopics = [\"orders\"]\n";

const FULL: &str = r#"name = "billing"

[source]
kind = "kafka"
brokers = ["a:9092", "b:9092"]
topics = ["orders"]
key = { json = "/customer/id" }
properties = { "sasl.password" = "${PASSWORD}", fetch.min.bytes = 1024 }

[handler]
url = "https://localhost/orders"
timeout = "5s"
concurrency = "${WORKERS:-8}"
rate = "120/min"
ca = "ca.pem"

[policy]
module = "policies/payments.wasm"

[[policy.settings.rules]]
class = "$${literal}"

[[policy.settings.rules]]
when = { status = [402, "5xx"] }

[routes.fraud]
topic = "review"
handoff = true

[ledger]
memory = "1.5 MiB"
"#;

fn parse(text: &str) -> Result<Config, ConfigError> {
    let document = Document::new("retake.toml".into(), "/etc/retake".as_ref(), text.as_bytes())?;
    Config::read(document, &|name| (name == "PASSWORD").then(|| "hunter2\"\n${X}".to_owned()))
}

fn refusal(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn a_short_config_gets_the_defaults() {
    let config = parse(LOCAL).unwrap();
    assert_eq!(config.source.broker, BrokerConfig::Local { dir: "/etc/retake/data".into() });
    assert_eq!(config.source.ordering, Ordering::Key);
    assert_eq!((config.handler.timeout.as_secs(), config.handler.concurrency), (30, 64));
    assert_eq!((config.handler.http, config.policy.module.as_str()), (None, "standard"));
}

#[test]
fn every_table_is_read_however_the_file_was_saved() {
    for text in [FULL.to_owned(), format!("\u{feff}\r\n{}", FULL.replace('\n', "\r\n"))] {
        let config = parse(&text).unwrap();
        let BrokerConfig::Kafka(kafka) = &config.source.broker else { panic!("not Kafka") };
        assert_eq!(kafka.brokers, "a:9092,b:9092");
        assert_eq!(kafka.properties["sasl.password"].expose(), "hunter2\"\n${X}");
        assert_eq!(kafka.properties["fetch.min.bytes"].expose(), "1024");
        assert_eq!(config.source.key, KeySource::Json("/customer/id".into()));
        assert_eq!((config.handler.concurrency, config.handler.rate), (8, Some(2.0)));
        assert_eq!(config.policy.module, "/etc/retake/policies/payments.wasm");
        let rules = json!([{ "class": "${literal}" }, { "when": { "status": [402, "5xx"] } }]);
        assert_eq!(config.policy.settings, json!({ "rules": rules }));
        assert!(config.route("orders", Some("fraud")).handoff);
        assert_eq!(config.ledger.memory, 3 << 19);
        assert!(!format!("{config:?}").contains("hunter2"));
    }
}

#[test]
fn a_misspelled_field_is_shown_with_its_line_and_a_hint() {
    assert_eq!(
        refusal(&format!("{LOCAL}[handler]\ntimout = \"5s\"  # seconds\n")),
        "retake.toml:6: unknown field `handler.timout`\n    6 | timout = \"5s\"\n \
         hint: did you mean `timeout`?"
    );
}

#[test]
fn mistakes_name_their_cause_and_line() {
    let long = format!("\"{}\"", "o".repeat(240));
    for (from, to, line, cause) in [
        ("\"kafka\"", "\"kafak\"", 4, "did you mean \"kafka\"?"),
        ("kind =", "knid =", 4, "did you mean `kind`?"),
        ("topics = [\"orders\"]", "", 3, "`source.topics` is missing"),
        ("\"orders\"", "", 6, "the list is empty"),
        ("\"orders\"", "\"../orders\"", 6, "only ASCII letters"),
        ("\"orders\"", "\"orders\", \"orders\"", 6, "listed twice"),
        ("\"orders\"", "\"orders\", \"orders.billing.dlq\"", 6, "would be read again"),
        ("\"orders\"", &long, 6, "shorten `name`"),
        ("/customer/id", "customer.id", 7, "starts with a slash"),
        ("fetch.min.bytes = 1024", "enable.auto.commit = true", 8, "passes unfinished"),
        ("${PASSWORD}", "${OTHER}", 8, "OTHER is not set"),
        ("https://localhost", "localhost:80", 11, "expected a URL"),
        ("https://localhost", "http://localhost:99999", 11, "expected a URL"),
        ("\"5s\"", "5", 12, "with a unit"),
        ("\"5s\"", "5s", 12, "not valid TOML"),
        ("\"5s\"", "\"0s\"", 12, "from 1ms to 1d"),
        (":-8", ":-0", 13, "from 1 to 100000"),
        ("120/min", "0/s", 14, "expected a rate"),
        ("\"review\"", "\"orders\"", 27, "is a source"),
        ("\"review\"", "\"orders.billing.ledger\"", 27, "is a ledger"),
        ("[ledger]", "[legder]", 30, "did you mean `ledger`?"),
        ("1.5 MiB", "64", 31, "a size with its unit"),
    ] {
        let error = parse(&FULL.replace(from, to)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.line(), Some(line), "{error}");
    }
}

#[test]
fn no_mistake_shows_a_secret() {
    for handler in [
        "url = \"ftp://user:hunter2@localhost\"",
        "ulr = \"http://localhost/?token=hunter2\"",
        "url = \"http://user:hunter2@localhost",
        "password = \"hunter2\"",
        "timeout = 5 # was hunter2",
        "timeout = \"${PASSWORD}\"",
        "url = \"http://localhost\"\nheaders = { A = \"hunter2\", \"B b\" = \"hunter2\" }",
        "url = \"http://localhost\"\nheaders = \"Authorization: hunter2\"",
        "url = \"http://localhost\"\n[handler.headers]\nA = \"\"\"hunter2\nhunter2\"\"\"",
        "hunter2",
    ] {
        let error = refusal(&format!("{LOCAL}[handler]\n{handler}\n"));
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_later_mistake_is_placed_by_its_path() {
    let document = parse(FULL).unwrap().document;
    let line = |path| document.mistake_at(path, "wrong").line();
    assert_eq!(line("policy.settings.rules[1].when.status"), Some(24));
    assert_eq!(line("policy.settings.rules.0.class"), Some(21));
    assert_eq!(line("policy.settings.rules[1].absent"), Some(23));
}

#[test]
fn oversized_and_deeply_nested_files_are_refused() {
    assert!(refusal(&"#".repeat(2 << 20)).contains("at most 1 MiB"));
    assert!(refusal(&format!("a = {}", "[".repeat(100_000))).contains("not valid TOML"));
}

#[test]
fn damaged_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let mut text: Vec<char> = FULL.chars().collect();
        let at = random.usize(..text.len());
        text[at] = random.choice("é\"[]{}=#$.\n 0".chars().collect::<Vec<_>>()).unwrap();
        if let Err(error) = parse(&String::from_iter(text)) {
            assert!(error.to_string().starts_with("retake.toml"), "{error}");
        }
    }
}

#[test]
fn a_handover_outwaits_the_longest_call_by_default() {
    let text = "name = 'a'\n[source]\ndir = '.'\ntopics = ['t']\n[handler]\ntimeout = '5m'";
    let handler = Config::parse(text, ".").unwrap().handler;
    assert!(handler.drain_timeout > handler.timeout);
}

/// What is left of `echo` when the config has `table`, with `${NAME}` set to `value`.
fn masked(table: &str, (name, value): (&str, &str), echo: &str) -> String {
    let text = format!("{LOCAL}{table}");
    let document = Document::new("retake.toml".into(), ".".as_ref(), text.as_bytes()).unwrap();
    let config = Config::read(document, &|asked| (asked == name).then(|| value.into())).unwrap();
    let mut echo = echo.to_owned();
    crate::secrets::Secrets::of(&config).mask(&mut echo);
    echo
}

#[test]
fn a_token_in_a_urls_path_is_a_secret() {
    let uuid = "550e8400-e29b-41d4-a716-446655440000";
    for table in ["handler", "webhook"] {
        for (url, variable, token) in [
            ("http://svc/hooks/${HOOK_TOKEN}", ("HOOK_TOKEN", "sesame"), "sesame"),
            ("http://svc/hooks/${HOOK_TOKEN:-sesame}/in", ("", ""), "sesame"),
            ("http://svc/hooks/${HOOK}", ("HOOK", "hunter2\n"), "hunter2"),
            ("http://svc/hooks/${HOOK}", ("HOOK", "tall-green-horse"), "tall-green-horse"),
            ("http://svc/hooks/${TOKEN_PATH}", ("TOKEN_PATH", "Blue-Otter"), "Blue-Otter"),
            ("http://svc/hooks?user=bob&pass=${WORD}", ("WORD", "swordfish"), "swordfish"),
            ("${URL}", ("URL", "http://svc/hooks/T0kQz81LmW/in"), "T0kQz81LmW"),
            ("http://svc/hooks/xKqPzRwLmNbV", ("", ""), "xKqPzRwLmNbV"),
            (&format!("http://svc/hooks/{uuid}?a=1"), ("", ""), uuid),
        ] {
            let echo = format!("Cannot POST /hooks/{token}: no {token}");
            let left = masked(&format!("[{table}]\nurl = '{url}'"), variable, &echo);
            assert_eq!(left, "Cannot POST /hooks/***: no ***", "{url}");
        }
    }
    let header = "[handler]\nurl = 'http://svc'\nheaders = { X-Caller = 'app/${APP_SECRET}' }";
    assert_eq!(masked(header, ("APP_SECRET", "sesame"), "not sesame"), "not ***");
}

#[test]
fn the_ordinary_parts_of_a_url_stay_readable() {
    for (url, value) in [
        ("http://svc/${PART}", "host-003"),
        ("http://svc/${PART}", "orders"),
        ("http://svc/api/${PART}", "Payments"),
        ("http://svc/api/${PART}", "payment-events-v2"),
        ("http://svc/${PART}", "api/v1/payments/capture"),
        ("http://svc/v2alpha1/payments2024", "v2alpha1 payments2024"),
        ("http://${PART}/orders", "billing-7.payments.internal:8080"),
        ("${PART}", "http://svc/api/v2/ProcessOrderPayment/order-confirmations"),
    ] {
        assert_eq!(masked(&format!("[handler]\nurl = '{url}'"), ("PART", value), value), value);
    }
}

#[test]
fn a_credential_cannot_be_the_ordering_key() {
    let keyed = |header| parse(&format!("{LOCAL}key = {{ header = '{header}' }}"));
    for header in [
        "x-api-key",
        "Authorization",
        "x-functions-key",
        "cookie",
        "password",
        "access-token",
        "X-Api-Key-Prod",
        "db_pass",
        "password_new",
    ] {
        let error = keyed(header).unwrap_err();
        assert!(error.to_string().contains(&format!("`{header}` names a credential")), "{error}");
        assert_eq!(error.line(), Some(5));
    }
    let error = keyed("Authorization: hunter2-token").unwrap_err().to_string();
    assert!(!error.contains("hunter2"), "{error}");
    let ordinary = "customer partition-key x-warehouse-key authorization-id session_id sessionId \
        chat-session-id chat-session authorization_code token_address account_key_v2 \
        credential_id card_token api-key-id api-key-owner ce_accesskeyid boarding-pass gpio-pin \
        password-reset-request";
    for header in ordinary.split(' ') {
        keyed(header).unwrap();
    }
}

#[test]
fn a_mistake_shows_a_name_with_a_number_in_it() {
    let error = refusal(&format!("{LOCAL}[routes.fraud2024]\ntopc = 'a'"));
    assert!(error.contains("unknown field `routes.fraud2024.topc`"), "{error}");
    for name in ["maxRetries3", "oauth2client", "FRAUD2024", "maxRetriesPerMessage3"] {
        let error = refusal(&format!("{name} = 1\n{LOCAL}"));
        assert!(error.contains(&format!("unknown field `{name}`")), "{error}");
    }
}

#[test]
fn no_mistake_shows_a_secret_that_was_put_in_a_name() {
    let in_handler = [
        r#"headers = { "Authorization: Bearer hunter2" = "" }"#,
        r#"headers = { "a b" = "", 'Authorization: "x" hunter2' = "", "\" hunter2" = "" }"#,
        r#"headers = { "hunter2@" = "" }"#,
        "[handler.headers.\"Authorization: hunter2#x\"]\nvalue = []",
        "[handler.\"token=hunter2#x\"]",
        "\"http://user:hunter2@localhost\" = true",
        "sk_live_hunter2abc = true",
        "Authorization Bearer hunter2 = ''",
    ];
    let in_handler = in_handler.map(|it| format!("{LOCAL}[handler]\nurl = 'http://svc'\n{it}\n"));
    let property = FULL.replace("sasl.password", "sasl.password=hunter2");
    assert!(refusal(&property).contains("source.properties.sasl.password=***: "));
    for text in in_handler.iter().chain([&property]) {
        let error = refusal(text);
        assert!(!error.contains("hunter2"), "{error}");
    }
    let config = parse(&format!("{LOCAL}[policy.settings]\n'token=hunter2' = 1")).unwrap();
    let error = config.document.mistake_at("policy.settings", "unknown field `token=hunter2`");
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[test]
fn a_password_is_not_taken_for_a_port_and_a_path() {
    let both = |rest: &str| {
        let rabbit = "name = 'a'\n[source]\nkind = 'rabbitmq'\nqueues = 'q'\nordering = 'none'";
        [
            format!("{LOCAL}[handler]\nurl = 'http://{rest}'"),
            format!("{rabbit}\nurl = 'amqp://{rest}'"),
        ]
    };
    for rest in [
        "u:123/hunter2@host/",
        "first.last:123/a/hunter2@host:8080",
        "u:123?hunter2@host/",
        "u:123#hunter2@host/",
        "u:/hunter2@host",
        "u:p@ss/hunter2@host/",
    ] {
        for error in both(rest).map(|text| refusal(&text)) {
            assert!(error.contains("percent-encode") && !error.contains("hunter2"), "{error}");
        }
    }
    for rest in [
        "svc/users/a@b.example",
        "localhost:8080/@me",
        "u:p@127.0.0.1:8080/a@b",
        "[::1]:8080/a@b",
        "api.shop.example:8443/users/a@b.example",
        "svc:8080/in?from=a@b.example",
        "u:123%2Frest@svc:8080/a%40b",
    ] {
        both(rest).iter().for_each(|text| drop(parse(text).unwrap()));
    }
}
