//! Stands between hosts and RabbitMQ, to count their deliveries and to cut their connections.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread::spawn;

use lapin::uri::AMQPUri;

pub struct Relay {
    /// The broker's, with this relay's address.
    pub url: String,
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Starts the names of the test's queues.
    prefix: String,
    sockets: HashMap<usize, [TcpStream; 2]>,
    /// The unacknowledged tags of each connection and channel that consumes a source.
    held: HashMap<(usize, u16), BTreeSet<u64>>,
    acknowledged: u64,
    declared: BTreeSet<String>,
    /// Bytes to replace in headers on their way to the broker.
    swap: Option<(u8, u8)>,
    /// A header's name, and the type to give it on its way there.
    retype: Option<(&'static str, u8)>,
    tamper: Option<Tamper>,
    cancel_next: bool,
    /// Channels that have been told of a cancellation, and get no more deliveries.
    cancelled: BTreeSet<(usize, u16)>,
}

type Tamper = Box<dyn FnMut(&mut [u8]) + Send>;

impl Relay {
    pub fn start(url: &str, prefix: &str) -> Self {
        let place = url.parse::<AMQPUri>().unwrap().authority;
        let broker = format!("{}:{}", place.host, place.port);
        assert!(url.starts_with("amqp://") && url.contains(&broker), "give amqp:// and a port");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = url.replace(&broker, &format!("127.0.0.1:{port}"));
        let state = Arc::new(Mutex::new(State { prefix: prefix.into(), ..State::default() }));
        let weak = Arc::downgrade(&state);
        spawn(move || accept(&listener, &broker, &weak));
        Self { url, port, state }
    }

    /// Source deliveries that are unacknowledged now, and that have been acknowledged.
    pub fn counts(&self) -> (u64, u64) {
        let state = self.state.lock().unwrap();
        (state.held.values().map(|tags| tags.len() as u64).sum(), state.acknowledged)
    }

    /// The test's queues that hosts have asked about.
    pub fn declared(&self) -> BTreeSet<String> {
        self.state.lock().unwrap().declared.clone()
    }

    /// Cuts the connections that `pick` chooses. It is told whether one consumes a source.
    pub fn cut(&self, pick: impl Fn(bool) -> bool) {
        let state = self.state.lock().unwrap();
        for (id, sockets) in &state.sockets {
            if pick(state.held.keys().any(|(connection, _)| connection == id)) {
                sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
            }
        }
    }

    /// In place of a source's next delivery, does what RabbitMQ 4.3 does at a consumer timeout: it
    /// cancels the subscription, and leaves the channel open with all that it holds.
    pub fn cancel_next(&self) {
        self.state.lock().unwrap().cancel_next = true;
    }

    /// Lets a client send what lapin cannot.
    pub fn swap_in_headers(&self, swap: Option<(u8, u8)>) {
        self.state.lock().unwrap().swap = swap;
    }

    /// The same, by changing the byte that gives one header's type.
    pub fn retype_header(&self, retype: Option<(&'static str, u8)>) {
        self.state.lock().unwrap().retype = retype;
    }

    /// Changes the frames that a source's channel is sent, from their payload to their end byte.
    pub fn tamper(&self, change: impl FnMut(&mut [u8]) + Send + 'static) {
        self.state.lock().unwrap().tamper = Some(Box::new(change));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut(|_| true);
        // The listener ends when it finds the state gone.
        self.state = Arc::default();
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn accept(listener: &TcpListener, broker: &str, state: &Weak<Mutex<State>>) -> io::Result<()> {
    for (id, client) in listener.incoming().enumerate() {
        let (client, Some(shared)) = (client?, state.upgrade()) else { break };
        let Ok(server) = TcpStream::connect(broker) else { continue };
        shared.lock().unwrap().sockets.insert(id, [client.try_clone()?, server.try_clone()?]);
        for (from, to, upward) in [(&client, &server, true), (&server, &client, false)] {
            let (from, to, state) = (from.try_clone()?, to.try_clone()?, state.clone());
            to.set_nodelay(true)?;
            spawn(move || {
                _ = pump(id, &from, &to, upward, &state);
                [from, to].iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
                let Some(state) = state.upgrade() else { return };
                let mut state = state.lock().unwrap();
                state.sockets.remove(&id);
                state.held.retain(|(connection, _), _| *connection != id);
            });
        }
    }
    Ok(())
}

fn pump(
    id: usize,
    from: &TcpStream,
    to: &TcpStream,
    upward: bool,
    state: &Weak<Mutex<State>>,
) -> io::Result<()> {
    let (mut from, mut to) = (BufReader::with_capacity(1 << 16, from), BufWriter::new(to));
    if upward {
        io::copy(&mut from.by_ref().take(8), &mut to)?;
    }
    let (mut head, mut payload) = ([0; 7], Vec::new());
    loop {
        if from.buffer().is_empty() {
            to.flush()?;
        }
        from.read_exact(&mut head)?;
        let [kind, high, low, size @ ..] = head;
        payload.resize(u32::from_be_bytes(size) as usize + 1, 0);
        if from.buffer().len() < payload.len() {
            to.flush()?;
        }
        from.read_exact(&mut payload)?;
        if let Some(state) = state.upgrade() {
            let (mut state, channel) =
                (state.lock().unwrap(), (id, u16::from_be_bytes([high, low])));
            match (kind, state.swap) {
                (1, _) => state.note(channel, upward, &payload),
                (2, Some((old, new))) if upward => {
                    payload.iter_mut().filter(|byte| **byte == old).for_each(|byte| *byte = new);
                }
                _ => {}
            }
            if let (2, true, Some((name, new))) = (kind, upward, state.retype)
                && let Some(at) = payload.windows(name.len()).position(|it| it == name.as_bytes())
            {
                payload[at + name.len()] = new;
            }
            let is_source = state.held.contains_key(&channel);
            if is_source && !upward && (kind != 1 || payload.starts_with(&[0, 60, 0, 60])) {
                if kind == 1 && std::mem::take(&mut state.cancel_next) {
                    state.cancelled.insert(channel);
                    // basic.cancel, with the delivery's consumer tag and no-wait
                    let tag = &payload[4..=4 + usize::from(payload[4])];
                    payload = [&[0, 60, 0, 30], tag, &[1, 0xce]].concat();
                    head[3..].copy_from_slice(&(payload.len() as u32 - 1).to_be_bytes());
                } else if state.cancelled.contains(&channel) {
                    continue;
                }
            }
            if let Some(tamper) = state.tamper.as_mut().filter(|_| is_source && !upward) {
                tamper(&mut payload);
            }
        }
        to.write_all(&head)?;
        to.write_all(&payload)?;
    }
}

impl State {
    /// Looks at a method frame.
    fn note(&mut self, channel: (usize, u16), upward: bool, method: &[u8]) {
        let name_at = |at: usize| &method[at + 1..at + 1 + usize::from(method[at])];
        let queue = || String::from_utf8_lossy(name_at(6)).into_owned();
        let tag_at = |at: usize| u64::from_be_bytes(method[at..at + 8].try_into().unwrap());
        match (method[1], method[3], self.held.get_mut(&channel)) {
            // queue.declare
            (50, 10, _) if queue().starts_with(&self.prefix) => _ = self.declared.insert(queue()),
            // basic.consume; the names of ledgers and routes have dots
            (60, 20, _) if queue().starts_with(&self.prefix) && !queue().contains('.') => {
                self.held.insert(channel, BTreeSet::new());
                self.cancelled.remove(&channel);
            }
            // basic.deliver
            (60, 60, Some(held)) => _ = held.insert(tag_at(5 + name_at(4).len())),
            // basic.ack
            (60, 80, Some(held)) if upward => {
                let (tag, multiple, before) = (tag_at(4), method[12] == 1, held.len());
                held.retain(|&other| other > tag || (other < tag && !multiple));
                self.acknowledged += (before - held.len()) as u64;
            }
            // channel.close
            (20, 40, _) => _ = self.held.remove(&channel),
            _ => {}
        }
    }
}
