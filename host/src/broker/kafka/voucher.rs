//! Ties a checkpoint's cut to its ledger records, even where Kafka commits only one of the two.
//!
//! A transaction leaves the group's offset where it was. Its voucher, which has the new cut, is both
//! the offset's metadata and its first record in the ledger, and counts only where the two agree.

use std::fmt;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Voucher {
    pub cut: u64,
    /// Tells it from any other with the same cut.
    nonce: u64,
    pub transactional_id: String,
}

impl Voucher {
    pub fn new(cut: u64, transactional_id: &str) -> Self {
        Self { cut, nonce: fastrand::u64(..), transactional_id: transactional_id.to_owned() }
    }

    /// `None` for anything else, such as the metadata that another tool gave an offset.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text).ok()?.strip_prefix("retake/1 ")?.splitn(3, ' ');
        let (cut, nonce) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Self { cut, nonce, transactional_id: words.next()?.to_owned() })
    }
}

impl fmt::Display for Voucher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "retake/1 {} {} {}", self.cut, self.nonce, self.transactional_id)
    }
}

#[cfg(test)]
mod tests {
    use super::Voucher;
    use crate::mutate::fuzz;

    #[test]
    fn the_first_format_stays_readable() {
        let text = "retake/1 1207 99 retake.billing.00000000000000ff";
        let voucher = Voucher::parse(text.as_bytes()).unwrap();
        assert_eq!((voucher.cut, voucher.to_string()), (1207, text.to_owned()));
        assert_eq!(Voucher::parse(b""), None);
    }

    #[test]
    fn fuzz_a_voucher_is_refused_or_reads_back() {
        let samples = ["retake/1 1207 99 retake.billing.ff", "retake/1 0 18446744073709551615 a b"];
        fuzz(|mutator| {
            let sample = mutator.pick(&samples);
            let text = mutator.mutate(sample.as_bytes());
            let Some(voucher) = Voucher::parse(&text) else { return };
            let words: Vec<_> = str::from_utf8(&text).unwrap().split(' ').collect();
            assert_eq!((words[0], words[1].parse()), ("retake/1", Ok(voucher.cut)));
            assert_eq!(words[3..].join(" "), voucher.transactional_id);
            assert_eq!(Voucher::parse(voucher.to_string().as_bytes()), Some(voucher));
        });
    }
}
