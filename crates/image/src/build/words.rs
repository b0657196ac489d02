//! Quotes and variables in a Dockerfile's arguments, by Docker's rules.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::budget::Budget;
use super::pattern::Pattern;
use crate::{Error, Result};

/// Keeps `ENV A=$A$A`, line after line, from filling memory.
const MAX_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 16;

/// The text up to white space outside quotes and `${…}`, and what follows that. It keeps its quotes and escapes.
pub(super) fn first(text: &str, escape: char) -> (&str, &str) {
    let (mut letters, mut closing) = (text.char_indices(), None);
    while let Some((offset, letter)) = letters.next() {
        match letter {
            _ if letter.is_whitespace() && closing.is_none() => return (&text[..offset], text[offset..].trim_start()),
            _ if letter == escape && closing != Some('\'') => _ = letters.next(),
            _ if Some(letter) == closing => closing = None,
            '"' | '\'' if closing.is_none() => closing = Some(letter),
            '{' if closing.is_none() && text[..offset].ends_with('$') => closing = Some('}'),
            _ => {}
        }
    }
    (text, "")
}

/// All words, each as [`first`] gives it.
pub(super) fn split(text: &str, escape: char) -> Vec<String> {
    let (mut words, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let word;
        (word, rest) = first(rest, escape);
        words.push(word.to_owned());
    }
    words
}

pub(super) struct Expander {
    pub variables: BTreeMap<String, String>,
    pub budget: Budget,
    escape: char,
}

/// Where in a word the expander is.
#[derive(Clone, Copy, Default)]
struct Position {
    /// The character that ends this part.
    closing: Option<char>,
    depth: usize,
    /// Escapes are left for [`Pattern`] to read.
    is_pattern: bool,
}

impl Position {
    fn until(self, closing: char) -> Self {
        Self { closing: Some(closing), depth: self.depth + 1, is_pattern: false }
    }
}

impl Expander {
    pub fn new(escape: char) -> Self {
        Self { variables: BTreeMap::new(), budget: Budget::default(), escape }
    }

    /// Removes quotes and replaces variables.
    pub fn word(&self, text: &str) -> Result<String> {
        self.expand(&mut text.chars().peekable(), Position::default())
    }

    /// Replaces variables in a here-document, where quotes are ordinary.
    pub fn document(&self, text: &str) -> Result<String> {
        let (mut output, mut letters) = (String::new(), text.chars().peekable());
        while let Some(letter) = letters.next() {
            match letter {
                '$' => self.variable(&mut letters, &mut output, Position::default())?,
                '\\' => output.push(letters.next_if(|next| "$\\".contains(*next)).unwrap_or(letter)),
                _ => output.push(letter),
            }
        }
        Ok(output)
    }

    fn expand(&self, letters: &mut Peekable<Chars>, position: Position) -> Result<String> {
        let Position { closing, depth, is_pattern } = position;
        if depth > MAX_NESTING {
            return Err(Error::Invalid(format!("quotes and variables nest more than {MAX_NESTING} deep")));
        }
        let mut output = String::new();
        while let Some(letter) = letters.next() {
            match (letter, closing) {
                _ if Some(letter) == closing => return Ok(output),
                (_, Some('\'')) => output.push(letter),
                ('$', _) => self.variable(letters, &mut output, position)?,
                (_, Some('"')) if letter == self.escape => {
                    output.push(letters.next_if(|&next| "\"$".contains(next) || next == letter).unwrap_or(letter));
                }
                (_, Some('"')) => output.push(letter),
                _ if letter == self.escape => {
                    output.extend(is_pattern.then_some('\\').into_iter().chain(letters.next()))
                }
                ('"' | '\'', _) => output += &self.expand(letters, position.until(letter))?,
                _ => output.push(letter),
            }
            check_length(&output)?;
        }
        closing.map_or(Ok(output), |closing| Err(Error::Invalid(format!("a closing {closing} is missing"))))
    }

    /// Reads what follows a `$`.
    fn variable(&self, letters: &mut Peekable<Chars>, output: &mut String, position: Position) -> Result<()> {
        let braced = letters.next_if_eq(&'{').is_some();
        let name: String = std::iter::from_fn(|| letters.next_if(|&c| c.is_alphanumeric() || c == '_')).collect();
        let value = self.variables.get(&name).map(String::as_str);
        self.budget.spend(value.map_or(0, str::len))?;
        if !braced || letters.next_if_eq(&'}').is_some() {
            *output += if name.is_empty() && !braced { "$" } else { value.unwrap_or_default() };
        } else if let Some(operator) = letters.next_if(|next| "#%/".contains(*next)) {
            *output += &self.edited(value.unwrap_or_default(), operator, letters, position)?;
        } else {
            let empty_is_unset = letters.next_if_eq(&':').is_some();
            let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
            let operator = letters.next_if(|next| "-+?".contains(*next));
            let operand = self.expand(letters, position.until('}'))?;
            *output += match (operator, value) {
                (Some('-' | '?'), Some(value)) => value,
                (Some('-'), None) | (Some('+'), Some(_)) => &operand,
                (Some('+'), None) => "",
                (Some('?'), None) => return Err(Error::Invalid(format!("{name} is not set: {operand}"))),
                _ => return Err(Error::Invalid(format!("${{{name}…}} may use only :-, :+, :?, #, % and /"))),
            };
        }
        check_length(output)
    }

    /// Reads what follows the `#`, `%` or `/` in `${A#…}` and the like. A doubled one is greedy.
    fn edited(&self, value: &str, operator: char, letters: &mut Peekable<Chars>, position: Position) -> Result<String> {
        let is_doubled = letters.next_if_eq(&operator).is_some();
        let inside = Position { is_pattern: true, ..position.until(if operator == '/' { '/' } else { '}' }) };
        let pattern = Pattern::new(&self.expand(letters, inside)?, &self.budget);
        match operator {
            '#' => pattern.strip_prefix(value, is_doubled),
            '%' => pattern.strip_suffix(value, is_doubled),
            _ => pattern.replace(value, &self.expand(letters, position.until('}'))?, is_doubled),
        }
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
        let variables = [("A", "a b"), ("EMPTY", ""), ("V", "v1.2.3"), ("P", "é/*/é")];
        Expander { variables: variables.map(|(name, value)| (name.into(), value.into())).into(), ..Expander::new('\\') }
    }

    #[test]
    fn words_expand_as_in_docker() {
        for (text, expanded) in [
            (r#"$A/${A}x/$Ax/$"#, "a b/a bx//$"),
            (r#"'$A'"$A"\$A"#, "$Aa b$A"),
            (r#""a\"b\n'""#, r#"a"b\n'"#),
            ("${EMPTY:-${A}}|${EMPTY-d}|${NONE-d}", "a b||d"),
            ("${A:+x}|${EMPTY:+x}|${EMPTY+x}", "x||x"),
            ("${V#v}|${V#*.}|${V##*.}|${V#x}|${V#*}|${V##*}|${NONE#v}", "1.2.3|2.3|3|v1.2.3|v1.2.3||"),
            ("${V%.*}|${V%%.*}|${V%?}|${V%.${V##*.}}", "v1.2|v1|v1.2.|v1.2"),
            ("${V/./-}|${V//./}|${V/.*./$A}|${V//x/y}", "v1-2.3|v123|v1a b3|v1.2.3"),
            (r"${P//\//_}|${P/\*/x}|${P%?}|${P#?}", "é_*_é|é/x/é|é/*/|/*/é"),
        ] {
            assert_eq!(expander().word(text).unwrap(), expanded, "{text}");
        }
        for text in ["'open", "${A", "${A:0:1}", "${A^^}", "${A/b}", "${NONE:?needed}", &"${A:-".repeat(1000)] {
            assert!(expander().word(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_pattern_that_would_take_long_to_match_is_refused() {
        let mut expander = expander();
        expander.variables.insert("LONG".into(), "a".repeat(100_000));
        expander.budget.spend(63 << 20).unwrap();
        assert!(matches!(expander.word("${LONG//a*b/}"), Err(Error::TooLarge(_))));
    }

    #[test]
    fn splitting_respects_quotes_escapes_and_braces() {
        assert_eq!(split(r#" a="b c"  d\ e '\' ${X:-f g}"#, '\\'), [r#"a="b c""#, r"d\ e", r"'\'", "${X:-f g}"]);
    }
}
