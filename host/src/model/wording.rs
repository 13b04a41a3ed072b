//! An error's text without its ids and numbers, by which failures are grouped.

use super::clip;

/// The most bytes of masked text that tell causes apart.
const TEXT: usize = 160;
const MASK: char = '#';

/// Replaces the key, each word that differs from one letter to the next, and each run of white
/// space. Words are ASCII, so that a number is found in a script that has no spaces.
pub fn mask_variables(text: &str, key: Option<&[u8]>, out: &mut String) {
    let key = key.and_then(|key| str::from_utf8(key).ok()).filter(|key| !key.is_empty());
    out.clear();
    let mut rest = text.trim();
    while let Some(first) = rest.chars().next().filter(|_| out.len() < TEXT) {
        let (mut length, mut variable) = word(rest.as_bytes());
        if let Some(key) = key
            && key.len() >= length
            && rest.starts_with(key)
            && word(&rest.as_bytes()[key.len()..]).0 == 0
        {
            (length, variable) = (key.len(), true);
        }
        let (taken, after) = rest.split_at(length.max(first.len_utf8()));
        rest = after;
        if variable {
            // A list of ids, or a time of day, is one thing however long it is.
            let before = out.trim_end_matches([',', ':', '+', ' ']);
            if before.ends_with(MASK) && out.len() > before.len() {
                out.truncate(before.len());
            } else {
                out.push(MASK);
            }
        } else if !first.is_whitespace() {
            out.push_str(taken);
        } else if !out.ends_with(' ') {
            out.push(' ');
        }
    }
    out.truncate(clip(out, TEXT).len());
}

/// The length of the word that `text` starts with, and whether it has a digit, is an address, or
/// looks drawn at random.
fn word(text: &[u8]) -> (usize, bool) {
    let (mut length, mut marked, mut upper, mut lower, mut hex) = (0, false, 0, 0, 0);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'a'..=b'z' => lower += 1,
            b'A'..=b'Z' => upper += 1,
            b'0'..=b'9' | b'@' => marked = true,
            b'-' | b'_' => {}
            // A full stop is part of a word only if more follows.
            b'.' if at > 0 => continue,
            _ => break,
        }
        hex += usize::from(byte.is_ascii_hexdigit());
        length = at + 1;
    }
    let mixed_case = upper * 2 >= lower && lower * 4 >= upper && lower > 0;
    (length, marked || (length >= 6 && hex == length) || (length >= 12 && mixed_case))
}
