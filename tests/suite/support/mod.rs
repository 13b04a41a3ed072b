//! What the tests are written with. They block; whatever is async runs on [`runtime`].

mod checker;
pub mod kafka;
pub mod load;
mod local;
mod process;
mod proxy;
pub mod rabbitmq;
mod rig;
mod service;
mod site;

use std::fmt::Debug;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use checker::{Doubt, check};
pub use process::Host;
pub use proxy::Proxy;
pub use rig::Rig;
pub use service::{Call, Reply, Service};
pub use site::{Kind, Msg, Site, msgs};
use tokio::runtime::Runtime;

/// How long any one wait may take, on a machine that is doing much else.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Makes a test of each `fn(Kind)` for every broker, or with `real:` for all but the local one.
macro_rules! on_brokers {
    (real: $($test:ident),+ $(,)?) => {
        mod kafka {
            $(#[test] #[ignore = "needs Kafka"]
            fn $test() { super::$test($crate::support::Kind::Kafka) })+
        }
        mod rabbitmq {
            $(#[test] #[ignore = "needs RabbitMQ"]
            fn $test() { super::$test($crate::support::Kind::RabbitMq) })+
        }
    };
    ($($test:ident),+ $(,)?) => {
        mod local {
            $(#[test] fn $test() { super::$test($crate::support::Kind::Local) })+
        }
        mod rabbitmq_classic {
            $(#[test] #[ignore = "needs RabbitMQ"]
            fn $test() { super::$test($crate::support::Kind::RabbitMqClassic) })+
        }
        on_brokers!(real: $($test),+);
    };
}

pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    &RUNTIME
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let timed = async { tokio::time::timeout(PATIENCE, future).await };
    runtime().block_on(timed).expect("it did not finish in time")
}

/// Waits until `look` gives `wanted`.
#[track_caller]
pub fn wait_for<T: PartialEq<W> + Debug, W: Debug>(wanted: W, mut look: impl FnMut() -> T) {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        let found = look();
        if found == wanted {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "waited for {wanted:?}, and still have {found:?}");
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
}

#[track_caller]
pub fn wait_until(holds: impl FnMut() -> bool) {
    wait_for(true, holds);
}

/// A name that no other test uses, so that tests can share a broker.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:010x}", fastrand::u64(..1 << 40))
}

/// The first of nine free ports. They are below those that the system hands out, so a server can
/// stop and come back; a tenth stays bound, to keep other tests away.
pub fn free_ports() -> u16 {
    loop {
        let first = fastrand::u16(2000..3200) * 10;
        let bind = |port| TcpListener::bind(("127.0.0.1", port));
        let Ok(claim) = bind(first + 9) else { continue };
        if (first..first + 9).all(|port| bind(port).is_ok()) {
            std::mem::forget(claim);
            return first;
        }
    }
}

/// How far the fault and outage tests go: `tests/run --long` and `--cluster` set it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Short,
    Long,
    Cluster,
}

pub fn size() -> Size {
    match std::env::var("RETAKE_TEST_SIZE").as_deref() {
        Err(_) => Size::Short,
        Ok("long") => Size::Long,
        Ok("cluster") => Size::Cluster,
        Ok(other) => panic!("RETAKE_TEST_SIZE is {other}, not long or cluster"),
    }
}

/// A path from the repository's root.
pub fn repository(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", path].iter().collect()
}

/// Writes `NAME.key` and `NAME.pem` in `dir`. `ca` is the authority, and signs the later ones.
pub fn certify(dir: &Path, name: &str) {
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                  -addext subjectAltName=IP:127.0.0.1";
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.pem {}",
        if name == "ca" { "" } else { signed }
    );
    let made = Command::new("openssl").args(line.split_whitespace()).current_dir(dir).output();
    assert!(made.as_ref().is_ok_and(|made| made.status.success()), "{made:?}");
}
