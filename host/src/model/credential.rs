//! Which names are those of credentials, and which values look like one.

/// What stands in place of a credential.
pub const MASK: &str = "***";

/// These give a name away at its end, whatever its case and punctuation, and are a hint elsewhere.
const PARTS: &str = "password passwd passphrase credential cookie apikey authkey accesskey \
    secretkey privatekey subscriptionkey functionskey appkey applicationkey licensekey masterkey \
    adminkey signingkey encryptionkey secretid accesstoken authtoken clientsecret";
/// Last words that only say which of several it is, as in `password-new`.
const QUALIFIERS: &str = "new old current previous next confirm confirmation repeat primary \
    secondary admin prod production live staging test dev sandbox eu us";
/// Before `pass`, these make it a password.
const SIGNING_IN: &str = "db database sql user admin root login auth smtp mail ftp proxy new old";
/// These give a name away at its end, and raise a doubt at the end of any other of its words.
const ENDINGS: &str =
    "pwd secret token auth authorization authentication signature jwt bearer otp hmac";
/// These raise a doubt as whole words.
const DOUBTFUL: &str = "pass pin sig sid sas psk creds secrets";
/// Last words that only say how the value is spelt, as in `token-value` and `X-Token-V2`.
const SPELLINGS: &str = "v value plain raw text string header assertion hash sha hex base b";
/// Last words that make the value a fact about a credential, as in `token-count`.
const FACTS: &str = "count length size limit type name method scheme scope algorithm version at \
    in ms ttl timeout expiry expires timestamp status location result state enabled disabled \
    changed policy consent reason outcome decision required verified expired mode provider date";
/// Before `key`, these make it an identifier.
const IDENTIFYING: &str = "idempotency idempotence dedup deduplication partition routing ordering \
    order message record retake shard sharding group sort cache primary foreign business \
    correlation customer tenant entity aggregate event object public";
/// Before `token`, these make it stand for a thing rather than grant access.
const TOKENIZED: &str = "card payment device";
/// Values that say nothing, whatever their name.
const TRIVIAL: &str = "true false yes no on off null none";
/// How some well-known issuers start their keys.
const ISSUED: &str = "sk_live_ sk_test_ rk_live_ whsec_ ghp_ glpat- xoxb-";

/// A value that nothing names as a credential counts as one from this length.
pub(crate) const SHORTEST_UNNAMED: usize = 6;
const SHORTEST_PIN: usize = 4;
/// The last group of a UUID has this many hex digits.
const SHORTEST_HEX: usize = 12;
/// A shorter run of letters and digits is not taken for a random one.
const SHORTEST_RANDOM: usize = 8;
/// Letters of one case are taken for a word, up to this length.
pub(crate) const LONGEST_WORD: usize = 15;

/// How likely it is that a header, a property, a parameter or a variable holds a credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Credential {
    No,
    /// As `x-acme-key` or `token-id`, which may as well be identifiers.
    Perhaps,
    /// As `api-key-id` or `session-id`.
    Likely,
    Surely,
}

impl Credential {
    pub fn by_name(name: &str) -> Self {
        let has_ending = |text: &str| ENDINGS.split(' ').any(|ending| text.ends_with(ending));
        let spaced = in_words(name);
        let mut words: Vec<_> = spaced.split_whitespace().collect();
        while words.pop_if(|last| among(SPELLINGS, last)).is_some() {}
        if words.last().is_none_or(|last| among(FACTS, last)) {
            return Self::No;
        }
        let letters = words.concat();
        let last = words.iter().rposition(|word| !among(QUALIFIERS, word)).unwrap_or(0);
        let stem = &letters[..words[..=last].iter().map(|word| word.len()).sum()];
        let is_pass = words[last] == "pass" && (last == 0 || among(SIGNING_IN, words[last - 1]));
        if matches!(words[..], [.., thing, "token"] if among(TOKENIZED, thing)) {
            Self::Likely
        } else if has_ending(&letters)
            || PARTS.split(' ').any(|part| stem.trim_end_matches('s').ends_with(part))
            || is_pass
        {
            Self::Surely
        } else if PARTS.split(' ').chain(["session", "sessid"]).any(|part| letters.contains(part))
            || matches!(words[last], "pass" | "pin" | "secret")
        {
            Self::Likely
        } else if words.iter().any(|word| has_ending(word) || among(DOUBTFUL, word))
            || words.windows(2).any(|pair| pair[1] == "key" && !among(IDENTIFYING, pair[0]))
        {
            Self::Perhaps
        } else {
            Self::No
        }
    }

    /// Whether `value` is masked wherever it appears. Masking an ordinary one would change what
    /// policies match, so the less the name says, the more the value has to.
    pub(crate) fn hides(self, value: &str) -> bool {
        let value = value.trim();
        match self {
            Self::No => false,
            Self::Perhaps => looks_random(value),
            Self::Likely => looks_random(value) || looks_chosen(value),
            Self::Surely => value.len() > 1 && !among(TRIVIAL, value),
        }
    }
}

fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(word))
}

/// Whether the value of this name is kept from view.
pub fn names_credential(name: &str) -> bool {
    Credential::by_name(name) != Credential::No
}

/// The letters of `name` in lower case, with spaces between its words, those of camelCase too.
fn in_words(name: &str) -> String {
    let (mut words, mut after_lower) = (String::with_capacity(name.len()), false);
    for c in name.chars() {
        if after_lower && c.is_ascii_uppercase() {
            words.push(' ');
        }
        words.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        after_lower = c.is_ascii_lowercase();
    }
    words
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

/// How many runs of digits `text` has.
fn numbers(text: &str) -> usize {
    text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).count()
}

/// Whether `text` is like a PIN, or like a password that someone made up.
fn looks_chosen(text: &str) -> bool {
    let is_pin = text.len() >= SHORTEST_PIN && text.bytes().all(|byte| byte.is_ascii_digit());
    let has_symbol = text.contains(['!', '#', '$', '%', '&', '*', '+', '?', '^', '~']);
    is_pin
        || (has_symbol && text.len() >= SHORTEST_UNNAMED && !text.contains(' '))
        || runs(text).any(|run| run.len() >= SHORTEST_UNNAMED && numbers(run) > 0)
}

/// Whether `text` has a run of letters and digits that is neither a word nor camelCase. A word may
/// have a number in it, as `fraud2024` does, and a version before it, as `v2alpha1` does.
pub(crate) fn looks_random(text: &str) -> bool {
    let is_random = |run: &str| {
        let capitals = run.bytes().filter(u8::is_ascii_uppercase).count();
        let camel = capitals > 0 && run.bytes().any(|byte| byte.is_ascii_lowercase());
        let digit = |c: char| c.is_ascii_digit();
        let unversioned = run.strip_prefix('v').map_or(run, |rest| rest.trim_start_matches(digit));
        numbers(unversioned) > 1
            || (camel && 3 * capitals > run.len())
            || (run.len() > LONGEST_WORD && (!camel || run.trim_end_matches(digit).contains(digit)))
            || (run.len() >= SHORTEST_HEX && run.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    ISSUED.split(' ').any(|start| text.starts_with(start))
        || runs(text).filter(|run| run.len() >= SHORTEST_RANDOM).any(is_random)
}
