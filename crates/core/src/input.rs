//! Checks on what callers send. Each error names its field.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::{Error, Result};

pub const MAX_PATH_BYTES: usize = 4095;
/// Linux refuses to start a program with a longer argument or `NAME=value`.
pub const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;
const MAX_PLAIN_NAME_BYTES: usize = 63;
const MAX_TEXT_CHARS: usize = 256;
const MAX_LABELS: usize = 32;
const MAX_LABEL_NAME_BYTES: usize = 63;
const MAX_VARIABLES: usize = 256;
const MAX_ENV_BYTES: usize = 256 * 1024;

pub fn within<T: PartialOrd + Display>(field: &str, value: Option<T>, range: RangeInclusive<T>) -> Result<Option<T>> {
    match value {
        Some(value) if !range.contains(&value) => {
            Err(Error::invalid(format!("{field} must be from {} to {}, not {value}", range.start(), range.end())))
        }
        value => Ok(value),
    }
}

/// A name or note: one short line.
pub fn line(field: &str, text: &str) -> Result<()> {
    if text.chars().count() > MAX_TEXT_CHARS {
        Err(Error::invalid(format!("{field} must be at most {MAX_TEXT_CHARS} characters")))
    } else if text.contains(char::is_control) {
        Err(Error::invalid(format!("{field} must not hold control characters")))
    } else {
        Ok(())
    }
}

/// A [`line`] that must say something. Space around it is dropped.
pub fn name(field: &str, text: &str) -> Result<String> {
    let text = text.trim();
    line(field, text)?;
    if text.is_empty() { Err(Error::invalid(format!("{field} must not be empty"))) } else { Ok(text.to_owned()) }
}

/// A [`name`] that may be left out or blank.
pub fn optional_name(field: &str, text: Option<&str>) -> Result<Option<String>> {
    text.filter(|text| !text.trim().is_empty()).map(|text| name(field, text)).transpose()
}

/// A name that can stand in a route as it is, such as a group's or a volume's.
pub fn plain_name(field: &str, text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && text.len() <= MAX_PLAIN_NAME_BYTES && text.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Ok(text.to_owned());
    }
    Err(Error::invalid(format!(
        "{field} must be 1 to {MAX_PLAIN_NAME_BYTES} letters, digits and -_. with a letter or digit first, not {}",
        quoted(text)
    )))
}

pub fn label_name(field: &str, name: &str) -> Result<()> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte));
    if plain && (1..=MAX_LABEL_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{field}: a label's key is 1 to {MAX_LABEL_NAME_BYTES} letters, digits and -_./: but {} is not",
        quoted(name)
    )))
}

pub fn labels(labels: &BTreeMap<String, String>) -> Result<()> {
    if labels.len() > MAX_LABELS {
        return Err(Error::invalid(format!("labels must have at most {MAX_LABELS} entries")));
    }
    labels.iter().try_for_each(|(name, value)| {
        label_name("labels", name)?;
        line(&format!("labels.{name}"), value)
    })
}

/// Values may be secrets, so an error never repeats one.
pub fn env(env: &BTreeMap<String, String>) -> Result<()> {
    let mut total = 0;
    for (name, value) in env {
        let bytes = name.len() + 1 + value.len();
        total += bytes;
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(Error::invalid("env: a variable's name must not be empty, or hold = or NUL"));
        } else if value.contains('\0') {
            return Err(Error::invalid(format!("env: the value of {} must not hold NUL", quoted(name))));
        } else if bytes > MAX_ARGUMENT_BYTES {
            return Err(Error::invalid(format!("env: {} must be under 128 KiB", quoted(name))));
        }
    }
    if env.len() > MAX_VARIABLES || total > MAX_ENV_BYTES {
        return Err(Error::invalid(format!("env must have at most {MAX_VARIABLES} variables and 256 KiB in all")));
    }
    Ok(())
}

/// Refuses text that a system call could not take.
pub fn argument(field: &str, text: &str, max_bytes: usize) -> Result<()> {
    let problem = match text {
        "" => "must not be empty".to_owned(),
        _ if text.contains('\0') => "must not hold NUL".to_owned(),
        _ if text.len() > max_bytes => format!("must be at most {max_bytes} bytes"),
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{field} {problem}")))
}

/// A caller's text, fit to repeat in a message.
pub fn quoted(text: &str) -> String {
    const SHOWN_CHARS: usize = 80;
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
