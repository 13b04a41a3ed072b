//! A line to a test's own server, which can be cut, stalled or tampered with.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{block_on, runtime};

type Tamper = Arc<dyn Fn(&mut [u8]) + Send + Sync>;

pub struct Proxy {
    pub port: u16,
    cuts: watch::Sender<()>,
    stalled: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// To a port on loopback.
    pub fn to(target: u16) -> Self {
        Self::tampering(target, |_| {})
    }

    /// `tamper` gets what the server sends, as it was read.
    pub fn tampering(target: u16, tamper: impl Fn(&mut [u8]) + Send + Sync + 'static) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (cuts, stalled) = (watch::Sender::new(()), watch::Sender::new(false));
        let (cut, stall, tamper) = (cuts.clone(), stalled.subscribe(), Arc::new(tamper));
        let task = runtime().spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, target, cut.subscribe(), stall.clone(), tamper.clone()));
            }
        });
        Self { port, cuts, stalled, task }
    }

    /// Closes every connection. New ones work.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// While stalled, nothing passes either way, not even a close. It all arrives afterwards.
    pub fn stall(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
        self.cut();
    }
}

async fn carry(
    client: TcpStream,
    target: u16,
    mut cut: watch::Receiver<()>,
    stalled: watch::Receiver<bool>,
    tamper: Tamper,
) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    tokio::select! {
        ended = pump(from_client, to_server, stalled.clone(), Arc::new(|_| {})) => ended,
        ended = pump(from_server, to_client, stalled, tamper) => ended,
        _ = cut.changed() => Ok(()),
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut stalled: watch::Receiver<bool>,
    tamper: Tamper,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        if stalled.wait_for(|stalled| !stalled).await.is_err() || length == 0 {
            return Ok(());
        }
        tamper(&mut buffer[..length]);
        to.write_all(&buffer[..length]).await?;
    }
}
