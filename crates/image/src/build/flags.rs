//! The `--name=value` words that an instruction begins with.

use super::lines::Line;
use super::words;
use crate::{Error, Result};

/// In order. The values have lost their quotes, but keep their variables.
pub(super) struct Flags(Vec<(String, String)>);

impl Flags {
    /// Also returns the rest of the arguments.
    pub fn of<'a>(line: &'a Line, known: &[&str], escape: char) -> Result<(Self, &'a str)> {
        let (mut flags, mut rest) = (Vec::new(), line.arguments.as_str());
        while let Some(flagged) = rest.strip_prefix("--") {
            let flag;
            (flag, rest) = words::first(flagged, escape);
            if flag.is_empty() {
                break;
            }
            let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
            if !known.contains(&name) {
                return Err(Error::Invalid(format!("{} --{name:.40} is not supported", line.keyword)));
            }
            flags.push((name.to_owned(), value.replace(['"', '\''], "")));
        }
        Ok((Self(flags), rest))
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|flag| flag.0 == name).map(|flag| flag.1.clone()).collect()
    }

    pub fn last(&self, name: &str) -> Option<String> {
        self.all(name).pop()
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        self.last(name).map(|value| boolean(&format!("--{name}"), &value)).transpose()
    }
}

/// A name without a value is true.
pub(super) fn boolean(name: &str, value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "" | "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(Error::Invalid(format!("{name} takes true or false, not {value:.40}"))),
    }
}
