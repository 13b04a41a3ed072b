use super::*;
use crate::model::credential::names_credential;
use crate::model::{Partition, Parts};

fn masked(secrets: &Secrets, text: &str) -> String {
    let mut text = text.to_owned();
    secrets.mask(&mut text);
    text
}

fn in_header(name: &str, value: &str) -> Secrets {
    Secrets::default().with([(name.as_bytes(), Some(value.as_bytes()))]).into_owned()
}

#[test]
fn the_credentials_of_a_config_are_masked() {
    let kafka = r#"name = "billing"
        [source]
        kind = "kafka"
        brokers = "localhost:9092"
        topics = ["orders"]
        properties = { "sasl.password" = "broker-pass", "sasl.username" = "billing-user" }
        [handler]
        url = "http://me:hunter%402@localhost/?key=token-in-query"
        headers = { Authorization = "Bearer token-in-header\n", Accept = "text/plain" }"#;
    let secrets = Secrets::of(&Config::parse(kafka, ".").unwrap());
    assert_eq!(
        masked(&secrets, "token-in-header, hunter@2, /?key=token-in-query, broker-pass"),
        "***, ***, /?key=***, ***"
    );
    assert_eq!(masked(&secrets, "Basic bWU6aHVudGVyQDI="), "Basic ***");
    assert_eq!(masked(&secrets, "billing-user text/plain"), "billing-user text/plain");

    let rabbit = r#"name = "billing"
        source = { kind = "rabbitmq", url = "amqp://app:p%2Fw@host", queues = ["q"], ordering = "none" }"#;
    let secrets = Secrets::of(&Config::parse(rabbit, ".").unwrap());
    assert_eq!(masked(&secrets, "p/w is wrong for app/web"), "*** is wrong for app/web");
}

#[test]
fn a_header_is_a_credential_by_its_name() {
    let credentials = "Authorization x-api-key apiKey X-Hub-Signature-256 db.password \
        x-functions-key X-Api-Key-V2 xapikeyv2 access_token_value idTokenHint password_plain \
        session-id JSESSIONID x-session X-Acme-Key x-vault-secret-id db_pass x-otp x-hmac-sha256";
    for name in credentials.split(' ') {
        assert!(names_credential(name), "{name}");
    }
    let others = "author idempotency-key partition-key x-routing-key kafka_messageKey key \
        token_type token-count tokenExpiresAt content-type max_tokens session.timeout.ms \
        ssl.key.location bypass monkey x-auth-method authorization-result cookie-consent \
        password_changed credential_state";
    for name in others.split(' ').chain([""]) {
        assert!(!names_credential(name), "{name}");
    }
}

#[test]
fn an_ordinary_value_is_left_for_the_policy_to_match() {
    for (name, value) in [
        ("account-key", "ACME-EU"),
        ("account-key", "acme2024"),
        ("password_changed", "1"),
        ("cookie-consent", "false"),
        ("cookie-banner", "ACCEPTED"),
        ("has-password", "1"),
        ("requires-auth", "False"),
        ("auth-error", "insufficient_funds"),
        ("session_id", "chat-42"),
        ("x-auth-keycloak-realm", "payments"),
        ("api-key-tier", "free"),
        ("password-reset-channel", "email"),
        ("authorization-confirmation", "approved"),
    ] {
        assert_eq!(masked(&in_header(name, value), value), value, "{name}");
    }
}

#[test]
fn a_doubtful_header_is_masked_if_its_value_looks_like_a_secret() {
    for (name, value) in [
        ("x-acme-key", "k9Zq77xw"),
        ("x-token-eu", "12345678-1234-4234-8234-abcdef123456"),
        ("api-key-id", "hunter2"),
        ("card-pin", "4829"),
        ("password-of-bob", "Tiger#Lily"),
        ("session-id", "8f14e45fceea"),
        ("x-credentials", "sesame"),
    ] {
        assert_eq!(masked(&in_header(name, value), value), MASK, "{name}");
    }
}

#[test]
fn a_password_is_masked_whatever_it_looks_like_and_wherever_its_name_says_so() {
    for name in "password_confirmation db_pass X-Api-Key-Prod client-secret-eu".split(' ') {
        for value in ["Summer!2024", "blue-otter-key", "swordfish", "4829"] {
            assert_eq!(masked(&in_header(name, value), value), MASK, "{name}: {value}");
        }
    }
}

#[test]
fn a_short_secret_is_masked_after_an_escaped_line_end() {
    let secrets = in_header("x-token", "hunter2");
    assert_eq!(masked(&secrets, r"a\nhunter2 b\thunter2 c\rhunter2"), r"a\n*** b\t*** c\r***");
}

#[test]
fn a_secret_that_has_an_escape_of_its_own_is_masked() {
    for secret in [r"ab\tcd&ef", r"ab\/cd&ef", "ab%41cd&ef"] {
        let echo = secret.replace('&', "&amp;");
        assert_eq!(masked(&in_header("x-password", secret), &echo), MASK, "{secret}");
    }
}

#[test]
fn an_echo_is_masked_however_it_is_escaped() {
    let secrets = in_header("x-token", "a/b+c=\"é&1");
    for echo in [
        "a/b+c=\"é&1",
        "a%2Fb%2bc%3D%22%C3%A9%261",
        r#"a\/b+c\u003d\"\u00e9\u00261"#,
        "a&#x2F;b&#43;c=&quot;é&amp;1",
    ] {
        assert_eq!(masked(&secrets, &format!("100% <{echo}> \\")), "100% <***> \\");
    }
}

#[test]
fn the_parts_of_a_header_are_masked_alone() {
    let cookie = in_header("Cookie", "consent=declined; sid=8f14e45fceea; token=sesame; ui=system");
    let said = masked(&cookie, "8f14e45fceea and sesame declined by the system");
    assert_eq!(said, "*** and *** declined by the system");
    assert_eq!(masked(&in_header("Authorization", "Token sesame"), "not sesame"), "not ***");
    let basic = in_header("Authorization", "Basic bWU6aHVudGVyQDI=");
    assert_eq!(masked(&basic, "me cannot use hunter@2"), "me cannot use ***");
}

#[test]
fn unknown_credentials_are_told_by_their_surroundings() {
    let none = Secrets::default();
    for (text, expected) in [
        ("postgres://app:s3:cr@t@db/x is down", "postgres://app:***@db/x is down"),
        ("GET /?access_token_v2=abc&n=1", "GET /?access_token_v2=***&n=1"),
        ("Server=db;Password=s3cret;Pool=1", "Server=db;Password=***;Pool=1"),
        (r#"{"access_token": "abc", "n": "1"}"#, r#"{"access_token": "***", "n": "1"}"#),
        ("at /;jsessionid=8F14E45FCEEA", "at /;jsessionid=***"),
        (r#"{"password_new": "hunter2"}"#, r#"{"password_new": "***"}"#),
        ("sent Bearer eyJhbGciOi.eyJzdWIi.c2ln, got 401", "sent Bearer ***, got 401"),
    ] {
        assert_eq!(masked(&none, text), expected);
    }
    for prose in [
        "invalid token: expired",
        r#"{"api_key_error":"expired","pin":"incorrect","boarding_pass":"void"} password_check=bad"#,
        r#"{"credential_state":"expired","credential_id":"primary"} has_password=false"#,
        r#"no row with order_key=17, token_expired=true, {"key": "c-17"}"#,
        r#"{"password": "is required"}"#,
        "Bearer authentication failed at http://db:5432/a@b, password=",
    ] {
        assert_eq!(masked(&none, prose), prose);
    }
}

#[test]
fn a_secret_across_the_limit_of_an_error_leaves_no_start() {
    let header = (&b"x-api-key"[..], Some(&b"sk_live_0123456789"[..]));
    let message = Message::new(&Partition::new("orders", 0), Parts::default(), [header]);
    let mut error = Error::from(" ".repeat(Error::MAX_MESSAGE - 10) + "sk_live_0123456789");
    Secrets::default().mask_error(&mut error, &message);
    assert_eq!(error.clipped().message.trim(), MASK);
}

#[test]
fn a_header_with_countless_parts_masks_the_whole_text() {
    let cookie: String = (0..100_000).map(|part| format!("a=part-{part};")).collect();
    let mut text = "refused part-99999".to_owned();
    Secrets::default().with([(&b"cookie"[..], Some(cookie.as_bytes()))]).mask(&mut text);
    assert_eq!(text, "***");
}

#[test]
fn a_plain_word_in_a_configured_header_is_left_for_the_policy_to_match() {
    let headers = [
        ("X-Service", "payments"),
        ("X-Caller", "retake payments"),
        ("X-Tenant", "k9Zq77xw"),
        ("X-Token", "opensesame"),
    ];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.into())).into();
    let http = crate::config::HttpConfig {
        url: "http://localhost/".into(),
        headers,
        ca: None,
        variables: vec![],
    };
    let mut text = "payments k9Zq77xw opensesame".to_owned();
    Secrets::of_endpoint(&http).mask(&mut text);
    assert_eq!(text, "payments *** ***");
}
