//! The messages of a row. They follow from its description, so every run sees the same ones.

use std::io::Write;

/// Where the stamp's fields start in a body. Each is eight hexadecimal digits.
const FIELDS: [usize; 4] = [6, 14, 22, 30];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Keys {
    /// Each of this many is as likely as the others.
    Even(u32),
    /// The n-th of this many is 1/n as likely as the first.
    Skewed(u32),
    /// Like `Even`, but under other names, for messages that are to be parked.
    Held(u32),
    Distinct,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Data {
    pub messages: u32,
    pub keys: Keys,
    pub partitions: u32,
    pub body: usize,
    pub headers: usize,
}

/// What a handler needs to know of a message, read from its body in a few nanoseconds.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    /// Its place among all messages.
    pub number: u32,
    pub key: u32,
    /// Its place among those of its key.
    pub turn: u32,
    /// When it was sent, in wrapping microseconds; only under a steady load.
    pub sent: u32,
}

/// A well-mixed function of `number`. The Java peers have the same.
pub fn mix(number: u32, salt: u64) -> u64 {
    let mut x = (u64::from(number) + (salt << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    x = (x ^ (x >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (x ^ (x >> 32)) >> 1
}

impl Data {
    /// A name that only the same messages have, so that a filled topic can be used again.
    pub fn name(&self) -> String {
        let Self { messages, keys, partitions, body, headers } = self;
        let keys = format!("{keys:?}").to_lowercase().replace(['(', ')'], "");
        format!("bench-{messages}-{keys}-p{partitions}-b{body}-h{headers}")
    }

    pub fn key_count(&self) -> u32 {
        match self.keys {
            Keys::Even(count) | Keys::Held(count) | Keys::Skewed(count) => count,
            Keys::Distinct | Keys::None => self.messages,
        }
    }

    pub fn stamps(self) -> impl Iterator<Item = Stamp> {
        let mut turns = vec![0; self.key_count() as usize];
        (0..self.messages).map(move |number| {
            let draw = mix(number, 1);
            let key = match self.keys {
                Keys::Even(count) | Keys::Held(count) => (draw % u64::from(count)) as u32,
                Keys::Skewed(count) => {
                    f64::from(count).powf(draw as f64 / (1u64 << 63) as f64) as u32 - 1
                }
                Keys::Distinct | Keys::None => number,
            };
            let turn = turns[key as usize];
            turns[key as usize] += 1;
            Stamp { number, key, turn, sent: 0 }
        })
    }

    pub fn key(&self, stamp: Stamp) -> Option<String> {
        match self.keys {
            Keys::None => None,
            Keys::Held(_) => Some(format!("held-{}", stamp.key)),
            _ => Some(format!("c-{}", stamp.key)),
        }
    }

    pub fn partition(&self, stamp: Stamp) -> usize {
        (stamp.key % self.partitions) as usize
    }

    /// How many messages each partition gets.
    pub fn spread(&self) -> Vec<i64> {
        let mut counts = vec![0; self.partitions as usize];
        self.stamps().for_each(|stamp| counts[self.partition(stamp)] += 1);
        counts
    }

    /// A JSON object, padded with random letters so that compression flatters nobody.
    pub fn body(&self, stamp: Stamp) -> Vec<u8> {
        let Stamp { number, key, turn, sent } = stamp;
        let mut body = Vec::with_capacity(self.body);
        let end = format!(r#"","customer":{{"id":"c-{key}"}}}}"#);
        write!(body, r#"{{"s":"{number:08x}{key:08x}{turn:08x}{sent:08x}","note":""#)
            .expect("a vector takes any write");
        let start = body.len();
        body.resize(self.body - end.len(), 0);
        fastrand::Rng::with_seed(number.into()).fill(&mut body[start..]);
        body[start..].iter_mut().for_each(|byte| *byte = b'a' + *byte % 26);
        body.extend(end.bytes());
        body
    }

    pub fn headers(&self) -> Vec<(String, String)> {
        (0..self.headers).map(|n| (format!("header-{n}"), format!("value-{n:014}"))).collect()
    }
}

impl Stamp {
    pub fn read(body: &[u8]) -> Self {
        let [number, key, turn, sent] = FIELDS.map(|at| {
            let digits = body[at..at + 8].iter();
            digits.fold(0, |sum, digit| sum << 4 | u32::from((digit & 15) + 9 * (digit >> 6)))
        });
        Self { number, key, turn, sent }
    }
}
