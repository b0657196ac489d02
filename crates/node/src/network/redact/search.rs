//! Finding secrets' values in bytes that arrive in pieces. Nothing here does I/O.

use std::io;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

use crate::network::secret::{Secret, split_basic};

/// A shorter piece of Base64 would turn up in replies by chance.
const MIN_ENCODED_BYTES: usize = 8;

/// What must not reach the guest in the reply to one request, and what it gets instead.
pub struct Redactor {
    /// None has a control character, since each was fit for a header.
    patterns: Vec<String>,
    replacements: Vec<String>,
    finder: AhoCorasick,
}

impl Redactor {
    /// `written` are the request's headers as the guest wrote them, and `sent` the same with the secrets filled in.
    pub fn new(secrets: &[&Secret], written: &HeaderMap, sent: &HeaderMap) -> io::Result<Self> {
        let mut pairs = Vec::new();
        for secret in secrets.iter().filter(|secret| secret.is_hidden_in_replies()) {
            let forms = encoded_forms(&secret.value).chain([secret.value.clone()]);
            pairs.extend(forms.map(|form| (form, secret.placeholder.clone())));
        }
        let basic = |header: &HeaderValue| Some(split_basic(header.to_str().ok()?)?.1.to_owned());
        let credentials = sent.get_all(AUTHORIZATION).iter().zip(written.get_all(AUTHORIZATION));
        let changed = credentials.filter(|(sent, written)| sent != written);
        pairs.extend(changed.filter_map(|(sent, written)| basic(sent).zip(basic(written))));

        let (patterns, replacements): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            // The default kind takes far more memory for long values.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(&patterns)
            .map_err(io::Error::other)?;
        Ok(Self { patterns, replacements, finder })
    }

    /// For a range of a body, whose bytes must keep their places: each replacement is cut or padded.
    pub(super) fn keeping_lengths(&self) -> Self {
        let fit = |(pattern, replacement): (&String, &String)| {
            replacement.chars().chain(std::iter::repeat('_')).take(pattern.len()).collect()
        };
        let replacements = self.patterns.iter().zip(&self.replacements).map(fit).collect();
        Self { patterns: self.patterns.clone(), replacements, finder: self.finder.clone() }
    }

    /// In bytes.
    pub(super) fn longest(&self) -> usize {
        self.finder.max_pattern_len()
    }

    pub(super) fn replace(&self, bytes: &[u8]) -> Vec<u8> {
        self.finder.replace_all_bytes(bytes, &self.replacements)
    }

    /// A header with a value in its name is left out.
    pub(super) fn headers(&self, headers: &HeaderMap) -> HeaderMap {
        // Names are kept in lower case here, but the guest gets them as the host spelt them.
        let lowered: Vec<_> = self.patterns.iter().map(|pattern| pattern.to_ascii_lowercase()).collect();
        let kept = headers.iter().filter(|(name, _)| !lowered.iter().any(|value| name.as_str().contains(value)));
        kept.filter_map(|(name, value)| Some((name.clone(), self.replace(value.as_bytes()).try_into().ok()?))).collect()
    }
}

/// What Base64 makes of `value` in the Basic credentials of any request. The text depends on where in a
/// group of three bytes the value starts. Characters that also depend on the bytes around it are left out.
fn encoded_forms(value: &str) -> impl Iterator<Item = String> {
    (0..3_usize).filter_map(move |offset| {
        let encoded = STANDARD.encode([&[0; 2][..offset], value.as_bytes()].concat());
        let own = encoded.get((offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6)?;
        (own.len() >= MIN_ENCODED_BYTES).then(|| own.to_owned())
    })
}

/// One stream. The end of each piece is held back, since a value may start there.
pub(super) struct Search {
    redactor: Arc<Redactor>,
    held: Vec<u8>,
}

impl Search {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self { redactor, held: Vec::new() }
    }

    /// Holds back as much as the longest value, but no finished line, so that events are not delayed.
    ///
    /// It does not hold back only what looks like the start of a value. A guest could then have the host
    /// send it guesses, and learn the value byte by byte from where the pieces end.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        let tail = self.held.iter().rev().take(self.redactor.longest().saturating_sub(1));
        let undecided = tail.take_while(|byte| !byte.is_ascii_control()).count();
        self.take_before(self.held.len() - undecided)
    }

    /// Takes the last piece, and holds nothing back.
    pub fn finish(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        self.take_before(self.held.len())
    }

    /// The held bytes before `end` with their values replaced, including a value that starts there and ends later.
    fn take_before(&mut self, end: usize) -> Vec<u8> {
        let (mut output, mut taken) = (Vec::with_capacity(end), 0);
        for found in self.redactor.finder.find_iter(&self.held).take_while(|found| found.start() < end) {
            output.extend_from_slice(&self.held[taken..found.start()]);
            output.extend_from_slice(self.redactor.replacements[found.pattern().as_usize()].as_bytes());
            taken = found.end();
        }
        let end = end.max(taken);
        output.extend_from_slice(&self.held[taken..end]);
        self.held.drain(..end);
        output
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn redactor(values: &[&str]) -> Arc<Redactor> {
        let secret = |value: &&str| Secret {
            placeholder: "#".into(),
            value: value.to_string(),
            hosts: Vec::new(),
            header: None,
        };
        let secrets: Vec<_> = values.iter().map(secret).collect();
        Arc::new(Redactor::new(&Vec::from_iter(&secrets), &HeaderMap::new(), &HeaderMap::new()).unwrap())
    }

    #[test]
    fn a_value_is_found_in_basic_credentials_whatever_the_user() {
        for user in ["a", "ab", "abc"] {
            let encoded = STANDARD.encode(format!("{user}:hunter2hunter2"));
            let redacted = redactor(&["hunter2hunter2"]).replace(encoded.as_bytes());
            assert!(redacted.contains(&b'#') && redacted.len() <= encoded.len() - 16, "{user}");
        }
    }

    #[test]
    fn what_is_held_back_does_not_tell_a_good_guess_from_a_bad_one() {
        let passed = |text: &str| Search::new(redactor(&["hunter2"])).push(text.as_bytes()).len();
        assert_eq!(passed("my next guess is hun"), passed("my next guess is xyz"));
        assert_eq!(passed("data: hun\n\n"), 11);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pieces_do_not_change_the_result(
            pieces in prop::collection::vec("[ab\n]{0,5}", 0..12),
        ) {
            let redactor = redactor(&["aba", "abab", "bb"]);
            let (mut search, mut output) = (Search::new(redactor.clone()), Vec::new());
            for piece in &pieces {
                output.extend(search.push(piece.as_bytes()));
            }
            output.extend(search.finish(&[]));
            let text: String = pieces.concat();
            prop_assert_eq!(output, redactor.replace(text.as_bytes()));
        }
    }
}
