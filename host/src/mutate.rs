//! Seeded mutations, for the tests of decoders.
//!
//! A test runs a few thousand of them. `RETAKE_FUZZ=3m cargo test fuzz_` runs each for that long.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

use crate::model::time::parse_duration;

const QUICK_ROUNDS: u64 = 3_000;
/// Bytes at which lengths, numbers, escapes and encodings turn.
const EDGES: [&[u8]; 16] = [
    b"\0",
    b"\x7f",
    b"\x80",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"18446744073709551615",
    b"9999",
    b"-",
    b"1e999",
    b"null",
    b"\"",
    b"\\ud800",
    b"[{",
    b"\r\n",
    b"%",
    "é".as_bytes(),
];

pub struct Mutator(fastrand::Rng);

/// Runs `round` with one seed after another, and names the seed that fails.
pub fn fuzz(mut round: impl FnMut(&mut Mutator)) {
    let length = std::env::var("RETAKE_FUZZ").ok().map(|text| parse_duration(&text).unwrap());
    let (start, mut seed) = (Instant::now(), 0);
    while length.map_or(seed < QUICK_ROUNDS, |length| start.elapsed() < length) {
        let mut mutator = Mutator(fastrand::Rng::with_seed(seed));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| round(&mut mutator))) {
            eprintln!("seed {seed} failed");
            resume_unwind(panic);
        }
        seed += 1;
    }
    eprintln!("{seed} rounds passed");
}

impl Mutator {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    /// `sample`, mutated one time in six.
    pub fn rarely(&mut self, sample: &[u8]) -> Vec<u8> {
        if self.0.u8(..6) == 0 { self.mutate(sample) } else { sample.to_vec() }
    }

    /// `sample` with a few bytes changed, added, repeated or taken out.
    pub fn mutate(&mut self, sample: &[u8]) -> Vec<u8> {
        let mut bytes = sample.to_vec();
        for _ in 0..self.pick(&[1, 1, 1, 2, 4]) {
            let start = self.0.usize(..=bytes.len());
            let end = (start + self.pick(&[0, 1, 1, 1, 2, 8, 64])).min(bytes.len());
            let put = match self.0.u8(..16) {
                0 => {
                    bytes.truncate(start);
                    continue;
                }
                1..3 => Vec::new(),
                3..5 => bytes[start..end].repeat(2),
                5..8 => vec![self.0.u8(..)],
                8..11 => vec![self.0.u8(b'0'..=b'9')],
                _ => self.pick(&EDGES).to_vec(),
            };
            bytes.splice(start..end, put);
        }
        bytes
    }
}
