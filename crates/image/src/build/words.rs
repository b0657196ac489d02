//! Quotes and variables in a Dockerfile's arguments, by Docker's rules.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use crate::{Error, Result};

/// Keeps `ENV A=$A$A`, line after line, from filling memory.
const MAX_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 16;

/// Splits at white space outside quotes and `${…}`. The words keep their quotes and escapes.
pub(super) fn split(text: &str, escape: char) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    let mut closing = None;
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        if letter.is_whitespace() && closing.is_none() {
            words.push(std::mem::take(&mut word));
            continue;
        }
        let follows_dollar = word.ends_with('$');
        word.push(letter);
        match letter {
            _ if letter == escape && closing != Some('\'') => word.extend(letters.next()),
            _ if Some(letter) == closing => closing = None,
            '"' | '\'' if closing.is_none() => closing = Some(letter),
            '{' if follows_dollar && closing.is_none() => closing = Some('}'),
            _ => {}
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

pub(super) struct Expander {
    pub variables: BTreeMap<String, String>,
    pub escape: char,
}

impl Expander {
    /// Removes quotes and replaces variables.
    pub fn word(&self, text: &str) -> Result<String> {
        self.expand(&mut text.chars().peekable(), None, 0)
    }

    /// Replaces variables in a here-document, where quotes are ordinary.
    pub fn document(&self, text: &str) -> Result<String> {
        let (mut output, mut letters) = (String::new(), text.chars().peekable());
        while let Some(letter) = letters.next() {
            match letter {
                '$' => self.variable(&mut letters, &mut output, 0)?,
                '\\' => output.push(letters.next_if(|next| "$\\".contains(*next)).unwrap_or(letter)),
                _ => output.push(letter),
            }
        }
        Ok(output)
    }

    fn expand(&self, letters: &mut Peekable<Chars>, closing: Option<char>, depth: usize) -> Result<String> {
        if depth > MAX_NESTING {
            return Err(Error::Invalid(format!("quotes and variables nest more than {MAX_NESTING} deep")));
        }
        let mut output = String::new();
        while let Some(letter) = letters.next() {
            match (letter, closing) {
                _ if Some(letter) == closing => return Ok(output),
                (_, Some('\'')) => output.push(letter),
                ('$', _) => self.variable(letters, &mut output, depth)?,
                (_, Some('"')) if letter == self.escape => {
                    output.push(letters.next_if(|&next| "\"$".contains(next) || next == letter).unwrap_or(letter));
                }
                (_, Some('"')) => output.push(letter),
                _ if letter == self.escape => output.extend(letters.next()),
                ('"' | '\'', _) => output += &self.expand(letters, Some(letter), depth + 1)?,
                _ => output.push(letter),
            }
            check_length(&output)?;
        }
        closing.map_or(Ok(output), |closing| Err(Error::Invalid(format!("a closing {closing} is missing"))))
    }

    /// Reads what follows a `$`.
    fn variable(&self, letters: &mut Peekable<Chars>, output: &mut String, depth: usize) -> Result<()> {
        let braced = letters.next_if_eq(&'{').is_some();
        let name: String = std::iter::from_fn(|| letters.next_if(|&c| c.is_alphanumeric() || c == '_')).collect();
        let value = self.variables.get(&name).map(String::as_str);
        if !braced || letters.next_if_eq(&'}').is_some() {
            *output += if name.is_empty() && !braced { "$" } else { value.unwrap_or_default() };
            return check_length(output);
        }
        let empty_is_unset = letters.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
        let operator = letters.next();
        let operand = self.expand(letters, Some('}'), depth + 1)?;
        *output += match (operator, value) {
            (Some('-' | '?'), Some(value)) => value,
            (Some('-'), None) | (Some('+'), Some(_)) => &operand,
            (Some('+'), None) => "",
            (Some('?'), None) => return Err(Error::Invalid(format!("{name} is not set: {operand}"))),
            _ => return Err(Error::Invalid(format!("${{{name}…}} may use only :-, :+ and :?"))),
        };
        check_length(output)
    }
}

fn check_length(text: &str) -> Result<()> {
    if text.len() > MAX_BYTES {
        return Err(Error::TooLarge(format!("a value expands past the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expander() -> Expander {
        Expander { variables: [("A".into(), "a b".into()), ("EMPTY".into(), String::new())].into(), escape: '\\' }
    }

    #[test]
    fn words_expand_as_in_docker() {
        for (text, expanded) in [
            (r#"$A/${A}x/$Ax/$"#, "a b/a bx//$"),
            (r#"'$A'"$A"\$A"#, "$Aa b$A"),
            (r#""a\"b\n'""#, r#"a"b\n'"#),
            ("${EMPTY:-${A}}|${EMPTY-d}|${NONE-d}", "a b||d"),
            ("${A:+x}|${EMPTY:+x}|${EMPTY+x}", "x||x"),
        ] {
            assert_eq!(expander().word(text).unwrap(), expanded, "{text}");
        }
        for text in ["'open", "${A", "${A#x}", "${NONE:?needed}", &"${A:-".repeat(1000)] {
            assert!(expander().word(text).is_err(), "{text}");
        }
    }

    #[test]
    fn splitting_respects_quotes_escapes_and_braces() {
        assert_eq!(split(r#" a="b c"  d\ e '\' ${X:-f g}"#, '\\'), [r#"a="b c""#, r"d\ e", r"'\'", "${X:-f g}"]);
    }
}
