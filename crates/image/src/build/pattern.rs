//! The patterns in `${A#…}`, `${A%…}` and `${A/…/…}`, where `*` and `?` are wildcards and `\` escapes.

use super::budget::Budget;
use crate::Result;

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Letter(char),
    AnyLetter,
    AnyText,
}

pub(super) struct Pattern<'a> {
    tokens: Vec<Token>,
    budget: &'a Budget,
}

impl<'a> Pattern<'a> {
    pub fn new(text: &str, budget: &'a Budget) -> Self {
        let mut letters = text.chars();
        let token = || match letters.next()? {
            '*' => Some(Token::AnyText),
            '?' => Some(Token::AnyLetter),
            '\\' => Some(Token::Letter(letters.next().unwrap_or('\\'))),
            letter => Some(Token::Letter(letter)),
        };
        Self { tokens: std::iter::from_fn(token).collect(), budget }
    }

    pub fn strip_prefix(&self, text: &str, longest: bool) -> Result<String> {
        Ok(text[self.prefix_length(text, longest)?.unwrap_or(0)..].to_owned())
    }

    pub fn strip_suffix(mut self, text: &str, longest: bool) -> Result<String> {
        self.tokens.reverse();
        let length = self.prefix_length(&text.chars().rev().collect::<String>(), longest)?;
        Ok(text[..text.len() - length.unwrap_or(0)].to_owned())
    }

    /// Replaces the first of the longest matches, or all of them.
    pub fn replace(&self, text: &str, replacement: &str, all: bool) -> Result<String> {
        let (mut output, mut rest) = (String::new(), text);
        while let Some(letter) = rest.chars().next() {
            let matched = self.prefix_length(rest, true)?.filter(|&length| length > 0);
            let (passed, after) = rest.split_at(matched.unwrap_or(letter.len_utf8()));
            let piece = if matched.is_some() { replacement } else { passed };
            self.budget.spend(piece.len())?;
            (output, rest) = (output + piece, after);
            if matched.is_some() && !all {
                break;
            }
        }
        Ok(output + rest)
    }

    /// How many bytes at the start of `text` match. It follows all ways through the pattern at once.
    fn prefix_length(&self, text: &str, longest: bool) -> Result<Option<usize>> {
        let (end, mut found) = (self.tokens.len(), None);
        // Whether the text so far matches the first so many tokens.
        let mut reached: Vec<_> = (0..=end).map(|count| count == 0).collect();
        for (offset, letter) in text.char_indices().map(|(at, letter)| (at, Some(letter))).chain([(text.len(), None)]) {
            self.budget.spend(end + 1)?;
            for (index, token) in self.tokens.iter().enumerate() {
                reached[index + 1] |= reached[index] && *token == Token::AnyText;
            }
            found = reached[end].then_some(offset).or(found);
            if (found.is_some() && !longest) || !reached.contains(&true) {
                break;
            }
            for (index, token) in self.tokens.iter().enumerate().rev() {
                reached[index + 1] = match *token {
                    Token::AnyText => reached[index + 1],
                    Token::AnyLetter => reached[index],
                    Token::Letter(wanted) => reached[index] && letter == Some(wanted),
                };
            }
            reached[0] = false;
        }
        Ok(found)
    }
}
