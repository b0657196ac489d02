//! Cuts a command's output to what a model can afford to read.

/// For stdout and stderr together, counted as they are written in JSON.
pub(super) const MAX_OUTPUT_BYTES: usize = 20_000;

/// One stream of a command.
pub(super) struct Excerpt {
    pub(super) text: String,
    /// The byte of the stream from which to read on, so as to miss nothing of the part that was left out.
    pub(super) gap: Option<usize>,
}

/// Cuts stdout and stderr, each given with the number of bytes that the command wrote to it. They share the room
/// equally, and what one does not need goes to the other.
pub(super) fn cut_both(streams: [(&str, u64); 2]) -> [Excerpt; 2] {
    let needs = streams.map(|(text, _)| fitting(text.chars(), MAX_OUTPUT_BYTES / 2).1);
    [0, 1].map(|index| cut(streams[index].0, streams[index].1, MAX_OUTPUT_BYTES - needs[1 - index]))
}

/// Keeps the start and the end of `text`, within `room`.
pub(super) fn cut(text: &str, written: u64, room: usize) -> Excerpt {
    if fitting(text.chars(), room).0 == text.len() {
        return Excerpt { text: text.to_owned(), gap: None };
    }
    let head = &text[..fitting(text.chars(), room / 2).0];
    let tail = &text[text.len() - fitting(text.chars().rev(), room / 2).0..];
    // A replacement character stands for one to three bytes, most often one, so offsets past the first are unknown.
    let shown =
        head.chars().chain(tail.chars()).map(|it| if it == char::REPLACEMENT_CHARACTER { 1 } else { it.len_utf8() });
    let left_out = written.saturating_sub(shown.sum::<usize>() as u64);
    let gap = head.find(char::REPLACEMENT_CHARACTER).unwrap_or(head.len());
    Excerpt { text: format!("{head}\n[... {left_out} bytes left out ...]\n{tail}"), gap: Some(gap) }
}

/// The length of as many characters as fit in `room`: in UTF-8, and in JSON.
fn fitting(characters: impl Iterator<Item = char>, room: usize) -> (usize, usize) {
    let (mut length, mut used) = (0, 0);
    for character in characters {
        let cost = match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            ..' ' => 6,
            _ => character.len_utf8(),
        };
        if used + cost > room {
            break;
        }
        length += character.len_utf8();
        used += cost;
    }
    (length, used)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn output_fits_and_keeps_both_ends(pieces in [(any::<char>(), 0..30_000_usize), (any::<char>(), 0..30_000_usize)]) {
            let texts = pieces.map(|(character, count)| format!("<{}>", character.to_string().repeat(count)));
            let excerpts = cut_both([0, 1].map(|index| (texts[index].as_str(), texts[index].len() as u64)));
            let size: usize = excerpts.iter().map(|it| serde_json::to_string(&it.text).unwrap().len()).sum();
            prop_assert!(size <= MAX_OUTPUT_BYTES + 100);
            for (text, excerpt) in texts.iter().zip(excerpts) {
                prop_assert!(excerpt.text.starts_with('<') && excerpt.text.ends_with('>'));
                match excerpt.gap {
                    Some(gap) => prop_assert_eq!(&excerpt.text[..gap], &text[..gap]),
                    None => prop_assert_eq!(&excerpt.text, text),
                }
            }
        }
    }
}
