use super::editor;
use super::history::History;
use super::html::{Html, html};
use super::params::Params;
use crate::model::Text;
use crate::triage::{Counts, Filter};

fn params(fields: &[(&str, &str)]) -> Params {
    serde_json::from_value(serde_json::json!(fields)).unwrap()
}

#[test]
fn text_is_escaped_wherever_it_goes_and_markup_is_not_escaped_twice() {
    let text = "<a href=\"x\">'&{text}\0";
    let inner: Html = [html!("<i>{it}</i>", it = Some(text.to_owned()))].into_iter().collect();
    let escaped = "&#60;a href=&#34;x&#34;&#62;&#39;&#38;{text}\u{2400}";
    assert_eq!(
        html!(r#"<b title="{text}">{inner}</b>"#, text, inner).into_string(),
        format!(r#"<b title="{escaped}"><i>{escaped}</i></b>"#)
    );
}

#[test]
fn any_body_comes_back_from_the_editor_unchanged() {
    let mut random = fastrand::Rng::with_seed(6);
    let pieces: [&[u8]; 7] = [b"a", b"\n", b"\r\n", b"\r", b"\0", b"\xff", "é".as_bytes()];
    for _ in 0..2_000 {
        let body =
            Vec::from_iter((0..random.usize(..5)).map(|_| pieces[random.usize(..7)])).concat();
        let (encoding, shown) = editor::encode(&Text::from(&*body));
        let as_parsed = shown.replace("\r\n", "\n").replace('\r', "\n").replace('\0', "?");
        let as_sent = as_parsed.replace('\n', "\r\n");
        assert_eq!(editor::decode(encoding, &as_sent).unwrap(), body);
    }
}

#[test]
fn a_blank_field_is_no_condition_and_a_bad_one_is_named() {
    let blank = params(&[("key", ""), ("error", " "), ("page", "2")]);
    assert_eq!(blank.filter().unwrap(), Filter::default());
    for (fields, said) in [
        (&[("clas", "x")][..], "there is no filter `clas`"),
        (&[("status", "503,soon")], "status: expected a status"),
        (&[("limit", "-1")], "limit: expected a whole number"),
        (&[("since", "1h"), ("until", "2h")], "since must be earlier than until"),
    ] {
        let error = params(fields).filter().unwrap_err().to_string();
        assert!(error.starts_with(said), "{error}");
    }
}

#[test]
fn a_link_keeps_the_filter_but_not_the_page() {
    let query = params(&[("key", "a&b=c #"), ("cause", "old"), ("limit", "9"), ("page", "2")]);
    let link = query.link("plan", &[("cause", "new"), ("limit", "")]);
    assert_eq!(link, "plan?key=a%26b%3Dc%20%23&cause=new");
}

#[test]
fn a_long_history_stays_small_and_keeps_its_peak_and_its_latest() {
    let mut history = History::default();
    for at in 0..20_000 {
        let dead = if at == 77 { 9_000 } else { at % 10 };
        history.add(at as u64 * 10_000, Counts { dead, ..Counts::default() });
    }
    assert!((300..=600).contains(&history.samples.len()));
    assert!(history.samples.iter().any(|(_, depth)| depth.dead == 9_000));
    assert_eq!(history.samples.last().unwrap().0, 199_990_000);
}
