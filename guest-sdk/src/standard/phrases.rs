//! Finds any number of phrases in one pass over a text (Aho-Corasick).
//!
//! Searching a long error text once for each of hundreds of rules would use up a decision's fuel.
//! The crate of that name would double the size of the module.

use std::collections::VecDeque;

const ROOT: usize = 0;

#[derive(Debug, Default)]
pub(super) struct Phrases(Vec<Node>);

/// A start of some phrase.
#[derive(Debug, Default)]
struct Node {
    next: Vec<(u8, usize)>,
    /// The node for the longest proper suffix of this one.
    suffix: usize,
    /// The tags of the phrases that end here.
    tags: Vec<usize>,
}

impl Phrases {
    /// Each phrase comes with a tag.
    pub fn new<'a>(phrases: impl Iterator<Item = (&'a str, usize)>) -> Self {
        let mut this = Self(vec![Node::default()]);
        for (phrase, tag) in phrases {
            let end = phrase.bytes().fold(ROOT, |at, byte| {
                this.child(at, byte).unwrap_or_else(|| {
                    let new = this.0.len();
                    this.0[at].next.push((byte, new));
                    this.0.push(Node::default());
                    new
                })
            });
            this.0[end].tags.push(tag);
        }
        // Shorter starts come first, so their suffixes are known when longer ones need them.
        let mut queue: VecDeque<usize> = this.0[ROOT].next.iter().map(|edge| edge.1).collect();
        while let Some(at) = queue.pop_front() {
            for (byte, child) in this.0[at].next.clone() {
                this.0[child].suffix = this.step(this.0[at].suffix, byte);
                queue.push_back(child);
            }
        }
        this
    }

    /// Gives the tag of each phrase that occurs in `text`, once, in no particular order.
    pub fn find(&self, text: &str, mut found: impl FnMut(usize)) {
        let mut reported = vec![0_u64; self.0.len().div_ceil(64)];
        let mut report = |mut at: usize| {
            while reported[at / 64] & (1 << (at % 64)) == 0 {
                reported[at / 64] |= 1 << (at % 64);
                self.0[at].tags.iter().copied().for_each(&mut found);
                at = self.0[at].suffix;
            }
        };
        let mut at = ROOT;
        report(at);
        for byte in text.bytes() {
            at = self.step(at, byte);
            report(at);
        }
    }

    fn child(&self, at: usize, byte: u8) -> Option<usize> {
        self.0[at].next.iter().find(|edge| edge.0 == byte).map(|edge| edge.1)
    }

    fn step(&self, mut at: usize, byte: u8) -> usize {
        loop {
            match self.child(at, byte) {
                Some(child) => return child,
                None if at == ROOT => return ROOT,
                None => at = self.0[at].suffix,
            }
        }
    }
}
