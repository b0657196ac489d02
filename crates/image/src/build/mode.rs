//! The value of `--chmod`, as chmod(1) reads it with a umask of 0.

use std::str::FromStr;

use serde::Serialize;

use crate::{Error, Result};

const ALL: u16 = 0o7777;
const EXECUTE: u16 = 0o111;
const MAX_BYTES: usize = 256;

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(super) enum Mode {
    Octal(u16),
    Symbolic(Vec<Change>),
}

#[derive(Clone, Serialize)]
pub(super) struct Change {
    /// The bits of the classes that it is for.
    classes: u16,
    operator: char,
    permissions: String,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.bytes().all(|byte| byte.is_ascii_digit()) {
            true => octal(text).map(Self::Octal),
            false if text.len() > MAX_BYTES => None,
            false => text.split(',').map(clause).collect::<Option<Vec<_>>>().map(|all| Self::Symbolic(all.concat())),
        };
        parsed.ok_or_else(|| Error::Invalid(format!("--chmod takes a mode such as 755 or u+x, not {text:.40}")))
    }
}

pub(super) fn octal(text: &str) -> Option<u16> {
    u16::from_str_radix(text, 8).ok().filter(|&mode| mode <= ALL)
}

/// Reads the likes of `go=r-w`.
fn clause(text: &str) -> Option<Vec<Change>> {
    let is_operator = |letter| "+-=".contains(letter);
    let (who, actions) = text.split_at(text.find(is_operator)?);
    let class =
        |letter| [('u', 0o4700), ('g', 0o2070), ('o', 0o1007), ('a', ALL)].into_iter().find(|it| it.0 == letter);
    let classes = who.chars().try_fold(0, |bits, letter| Some(bits | class(letter)?.1))?;
    let classes = if who.is_empty() { ALL } else { classes };
    let change = |(operator, permissions): (char, &str)| {
        let is_valid = matches!(permissions, "u" | "g" | "o") || permissions.chars().all(|it| "rwxXst".contains(it));
        is_valid.then(|| Change { classes, operator, permissions: permissions.into() })
    };
    actions.chars().filter(|&letter| is_operator(letter)).zip(actions.split(is_operator).skip(1)).map(change).collect()
}

impl Mode {
    pub fn apply(&self, original: u16, is_directory: bool) -> u16 {
        let changes = match self {
            Self::Octal(mode) => return *mode,
            Self::Symbolic(changes) => changes,
        };
        changes.iter().fold(original, |mode, Change { classes, operator, permissions }| {
            let bits_of = |letter| match letter {
                'r' => 0o444,
                'w' => 0o222,
                'x' => EXECUTE,
                'X' if is_directory || original & EXECUTE != 0 => EXECUTE,
                's' => 0o6000,
                't' => 0o1000,
                'u' => (mode >> 6 & 7) * EXECUTE,
                'g' => (mode >> 3 & 7) * EXECUTE,
                'o' => (mode & 7) * EXECUTE,
                _ => 0,
            };
            let bits = permissions.chars().fold(0, |bits, letter| bits | bits_of(letter)) & classes;
            match operator {
                '+' => mode | bits,
                '-' => mode & !bits,
                _ => mode & !classes | bits,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_change_as_with_chmod() {
        for (text, before, is_directory, after) in [
            ("0750", 0o644, false, 0o750),
            ("+x", 0o644, false, 0o755),
            ("u=rwX,go=rX", 0o600, false, 0o644),
            ("u=rwX,go=rX", 0o700, false, 0o755),
            ("u=rwX,go=rX", 0o600, true, 0o755),
            ("g=u,o=", 0o644, false, 0o660),
            ("u+s-w,+t", 0o755, false, 0o5555),
        ] {
            assert_eq!(text.parse::<Mode>().unwrap().apply(before, is_directory), after, "{text}");
        }
        for text in ["", "8", "17777", "x", "z+x", "u+q", "u+x,", "g=ur"] {
            assert!(text.parse::<Mode>().is_err(), "{text}");
        }
    }
}
