//! A message that kills whatever handles it is dead-lettered, and its neighbours are not.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use retake::{Config, Consumer, Error, Message};

use crate::support::{Kind, Reply, Rig, runtime, wait_until};

on_brokers!(a_message_that_aborts_a_library_consumer, a_message_that_kills_the_http_service);

const MESSAGES: &str = "A1 B1 K1 C1 D1 A2 K2 B2 C2 D2";
const NEIGHBOURS: [&str; 8] = ["A1", "A2", "B1", "B2", "C1", "C2", "D1", "D2"];
/// Long enough for retries to find the port closed.
const DOWNTIME: Duration = Duration::from_millis(300);
/// Set when this binary is started again, to be the consumer.
const AS_CONSUMER: &str = "RETAKE_TEST_AS_CONSUMER";

fn a_message_that_aborts_a_library_consumer(kind: Kind) {
    if std::env::var_os(AS_CONSUMER).is_some() {
        let consumer = Consumer::new(Config::load("retake.toml").unwrap()).drain(true);
        runtime().block_on(consumer.run(abort_on_k1)).unwrap();
        return;
    }
    let rig = Rig::new(kind);
    rig.configure("policy.settings.max_attempts = 2");
    rig.configure(rig.site.quick_takeover());
    rig.produce(MESSAGES);
    let run = |_: &usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "crashes::local::a_message_that_aborts_a_library_consumer"]);
        command.env(AS_CONSUMER, "1").current_dir(rig.dir());
        rig.spawn(command).exit().code == Some(0)
    };
    let crashes = (0..12).find(run).expect("it still crashes");
    println!("it was found after {crashes} crashes");
    let handled = fs::read_to_string(rig.dir().join("handled")).unwrap();
    assert_eq!(handled.lines().collect::<BTreeSet<_>>(), NEIGHBOURS.into());
    assert_eq!(rig.held(), "K1:dead K2:parked");
    assert_eq!(rig.dead_letters()[0].header("retake-error-kind"), "crash");
}

/// The others are slow, so they die with it whenever they run beside it.
async fn abort_on_k1(message: Message) -> Result<(), Error> {
    if message.body() == b"K1" {
        std::process::abort();
    }
    tokio::time::sleep(Duration::from_millis(100)).await;
    let mut handled = File::options().append(true).create(true).open("handled")?;
    Ok(handled.write_all(&[message.body(), b"\n"].concat())?)
}

fn a_message_that_kills_the_http_service(kind: Kind) {
    let rig = Rig::new(kind);
    let (kill, kills) = mpsc::channel();
    rig.service.answer(move |call| {
        if call.body == "K1" {
            kill.send(()).unwrap();
            return Reply::held(200);
        }
        Reply { delay: Duration::from_millis(500), ..200.into() }
    });
    rig.produce(MESSAGES);
    let host = rig.start();
    wait_until(|| {
        while kills.recv_timeout(Duration::from_millis(500)).is_ok() {
            rig.service.close();
            std::thread::sleep(DOWNTIME);
            rig.service.listen();
        }
        host.log().contains("dead-lettered")
    });
    rig.settle("K1:dead K2:parked");
    host.stop();
    let succeeded = |body| rig.service.calls(body).last().is_some_and(|call| call.succeeded());
    for body in NEIGHBOURS {
        let attempts = rig.service.attempts(body);
        assert!(succeeded(body) && attempts.last() <= Some(&3), "{body}: {attempts:?}");
    }
    rig.wait_for_dead_letters("K1");
}
