//! Cutting bytes into pieces of text without cutting a character.

/// The longest UTF-8 character, and so the smallest page that can always make progress.
pub const MAX_CHARACTER_BYTES: usize = 4;

/// How many bytes at the end begin a character that more bytes could complete.
pub fn unfinished_end(bytes: &[u8]) -> usize {
    let is_prefix = |length: &usize| {
        let error = str::from_utf8(&bytes[bytes.len() - length..]).err();
        error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (1..=bytes.len().min(MAX_CHARACTER_BYTES - 1)).find(is_prefix).unwrap_or(0)
}

/// How many bytes at the start could finish a character that began before them.
pub fn unfinished_start(bytes: &[u8]) -> usize {
    bytes.iter().take(MAX_CHARACTER_BYTES - 1).take_while(|byte| *byte & 0xc0 == 0x80).count()
}

/// Regroups a stream's pieces so that each ends on a whole character.
#[derive(Default)]
pub struct Joiner {
    begun: Vec<u8>,
}

impl Joiner {
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut bytes = self.finish();
        bytes.extend_from_slice(piece);
        self.begun = bytes.split_off(bytes.len() - unfinished_end(&bytes));
        bytes
    }

    /// What was held back for a rest that will not come.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.begun)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pieces_decoded_one_by_one_read_as_the_whole_does(
            parts in prop::collection::vec((any::<char>(), prop::option::weighted(0.2, any::<u8>())), 0..24),
            size in 1..6_usize,
        ) {
            let whole: Vec<u8> =
                parts.into_iter().flat_map(|(letter, stray)| letter.to_string().into_bytes().into_iter().chain(stray)).collect();
            let mut joiner = Joiner::default();
            let mut pieces: Vec<_> = whole.chunks(size).map(|piece| joiner.push(piece)).collect();
            pieces.push(joiner.finish());
            let text: String = pieces.iter().map(|piece| String::from_utf8_lossy(piece)).collect();
            prop_assert_eq!(text, String::from_utf8_lossy(&whole));
        }
    }
}
