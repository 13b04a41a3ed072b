//! Posts to a webhook.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::handler::HandlerWithoutStateExt;
use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::support::{Kind, Reply, Rig, block_on, runtime, wait_for};

/// Refuses its first posts, and repeats the path when it does.
struct Receiver {
    posts: Arc<Mutex<Vec<(Instant, Value)>>>,
    _serving: JoinSet<()>,
}

impl Receiver {
    fn of(rig: &Rig, settings: &str, refusals: usize) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/hook/s3cret", listener.local_addr().unwrap());
        rig.configure(&format!("[webhook]\nurl = '{url}'\n{settings}"));
        let (posts, mut serving) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
        let kept = Arc::clone(&posts);
        let receive = async move |uri: Uri, Json(post): Json<Value>| {
            let mut posts = kept.lock().unwrap();
            posts.push((Instant::now(), post));
            let refused = posts.len() <= refusals;
            (if refused { StatusCode::NOT_FOUND } else { StatusCode::OK }, uri.to_string())
        };
        let serve = async { drop(axum::serve(listener, receive.into_make_service()).await) };
        serving.spawn_on(serve, runtime().handle());
        Self { posts, _serving: serving }
    }

    fn posts(&self) -> Vec<(Instant, Value)> {
        self.posts.lock().unwrap().clone()
    }

    /// The names of the alerts in all but the first posts, sorted.
    fn alerts(&self, skipped: usize) -> Vec<String> {
        let posts = self.posts().into_iter().skip(skipped);
        let alerts = posts.flat_map(|(_, post)| post["alerts"].as_array().unwrap().clone());
        let mut names: Vec<String> =
            alerts.map(|it| it["alert"].as_str().unwrap().into()).collect();
        names.sort();
        names
    }
}

#[test]
fn each_alert_arrives_once_at_the_set_pace_even_after_a_refusal() {
    let rig = Rig::new(Kind::Local);
    let receiver = Receiver::of(&rig, "depth = 50\nage = '1s'\nevery = '2s'", 1);
    rig.service.answer(|_| Reply::text(422, "card 4242 was refused"));
    rig.produce(&(0..200).map(|key| format!("customer-{key}-1 ")).collect::<String>());
    let host = rig.start();
    wait_for(["age", "dead-letter", "depth"], || receiver.alerts(1));
    let posts = receiver.posts();
    let log = host.stop();

    assert_eq!(receiver.alerts(1).len(), 3);
    assert!(posts.windows(2).all(|pair| pair[1].0 - pair[0].0 >= Duration::from_secs(2)));
    assert!(log.contains("the webhook failed") && !log.contains("s3cret"), "{log}");
    let everything = json!(posts.iter().map(|(_, post)| post).collect::<Vec<_>>()).to_string();
    assert!(!everything.contains("customer") && !everything.contains("card"), "{everything}");
}

#[test]
fn a_run_that_drains_still_posts_its_dead_letter() {
    let rig = Rig::new(Kind::Local);
    let receiver = Receiver::of(&rig, "", 0);
    rig.service.fail("A1", 402);
    rig.produce("A1");
    rig.drain();

    let [(_, post)] = &receiver.posts()[..] else { panic!("{:?}", receiver.posts()) };
    let (source, id) = (&rig.site.sources()[0], &rig.service.calls("A1")[0].id);
    let alert = json!({
        "alert": "dead-letter", "source": source, "class": "permanent",
        "kind": "http", "status": 402, "type": "", "id": id,
    });
    assert_eq!((&post["consumer"], &post["alerts"]), (&json!(rig.name), &json!([alert])));
    let line = format!("\n- {source}: a dead letter of class permanent (http 402)");
    assert!(post["text"].as_str().unwrap().ends_with(&line), "{post}");
}
