//! Which names are those of credentials, and which values look like one.

/// These give a name away wherever they stand in it, whatever its case and punctuation.
const PARTS: &str = "password passwd passphrase credential cookie apikey authkey accesskey \
    secretkey privatekey subscriptionkey functionskey appkey applicationkey licensekey masterkey \
    adminkey signingkey encryptionkey sessionkey sessionid sessid secretid accesstoken authtoken";
/// These do so at the end of a name, and raise a doubt at the end of any other of its words.
const ENDINGS: &str =
    "pwd secret token auth authorization authentication signature jwt bearer session otp hmac";
/// These raise a doubt as whole words.
const DOUBTFUL: &str = "pass pin sig sid sas psk creds secrets";
/// Last words that only say how the value is spelt, as in `token-value` and `X-Token-V2`.
const SPELLINGS: &str = "v value plain raw text string header assertion hash sha hex base b";
/// Last words that make the value a fact about a credential, as in `token-count`.
const FACTS: &str = "count length size limit type name method scheme scope algorithm version at \
    in ms ttl timeout expiry expires timestamp status location";
/// Before `key`, these make it an identifier.
const IDENTIFYING: &str = "idempotency idempotence dedup deduplication partition routing ordering \
    order message record retake shard sharding group sort cache primary foreign business \
    correlation customer tenant entity aggregate event object public";

/// A shorter run of letters and digits is not taken for a random one.
const SHORTEST_RANDOM: usize = 8;
/// Letters of one case are taken for a word, up to this length.
pub(super) const LONGEST_WORD: usize = 15;

/// How likely it is that a header, a property, a parameter or a variable holds a credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Credential {
    No,
    /// As `x-acme-key` or `token-id`, which may as well be identifiers.
    Perhaps,
    Surely,
}

impl Credential {
    pub fn by_name(name: &str) -> Self {
        let among = |list: &str, word: &str| list.split(' ').any(|it| it == word);
        let has_ending = |text: &str| ENDINGS.split(' ').any(|ending| text.ends_with(ending));
        let spaced = in_words(name);
        let mut words: Vec<_> = spaced.split_whitespace().collect();
        while words.pop_if(|last| among(SPELLINGS, last)).is_some() {}
        if words.last().is_none_or(|last| among(FACTS, last)) {
            return Self::No;
        }
        let letters = words.concat();
        if has_ending(&letters) || PARTS.split(' ').any(|part| letters.contains(part)) {
            Self::Surely
        } else if words.iter().any(|word| has_ending(word) || among(DOUBTFUL, word))
            || words.windows(2).any(|pair| pair[1] == "key" && !among(IDENTIFYING, pair[0]))
        {
            Self::Perhaps
        } else {
            Self::No
        }
    }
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

/// Whether `text` has a run of letters and digits that is neither a word nor camelCase.
pub(crate) fn looks_random(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let capitals = run.bytes().filter(u8::is_ascii_uppercase).count();
        let one_case = capitals == 0 || capitals == run.len();
        let no_word = if one_case { run.len() > LONGEST_WORD } else { 3 * capitals > run.len() };
        run.len() >= SHORTEST_RANDOM && (no_word || run.bytes().any(|byte| byte.is_ascii_digit()))
    })
}
