//! Reads argument values as people type them.

use std::time::Duration;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// `90m`, `24h`, `1h 30m`, or a bare number of seconds. Whole seconds, at least one.
pub fn seconds(text: &str) -> Result<u32, String> {
    let text = text.trim().to_ascii_lowercase();
    let span = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text));
    let span = span.map_err(|_| "expected a duration such as 45s, 90m or 24h")?;
    match u32::try_from(span.as_secs()) {
        Ok(seconds @ 1..) if span.subsec_nanos() == 0 => Ok(seconds),
        Ok(_) => Err("expected a whole number of seconds, at least 1".to_owned()),
        Err(_) => Err("that is too long".to_owned()),
    }
}

/// `512M`, `4G`, or a bare number of MiB.
pub fn mebibytes(text: &str) -> Result<u32, String> {
    whole_units(text, MIB, "MiB")
}

/// `10G`, or a bare number of GiB.
pub fn gibibytes(text: &str) -> Result<u32, String> {
    whole_units(text, GIB, "GiB")
}

fn whole_units(text: &str, unit: u64, name: &str) -> Result<u32, String> {
    let bytes = bytes(text, unit)?;
    if !bytes.is_multiple_of(unit) {
        return Err(format!("expected a whole number of {name}"));
    }
    u32::try_from(bytes / unit).map_err(|_| "that is too large".to_owned())
}

/// A size with a unit, or a bare number of `bare_unit` bytes. `G`, `GB` and `GiB` all mean 2^30.
pub fn bytes(text: &str, bare_unit: u64) -> Result<u64, String> {
    const EXPECTED: &str = "expected a size such as 512M or 4G";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = match unit.trim() {
        "" => bare_unit,
        "b" => 1,
        "k" | "kb" | "ki" | "kib" => 1 << 10,
        "m" | "mb" | "mi" | "mib" => MIB,
        "g" | "gb" | "gi" | "gib" => GIB,
        "t" | "tb" | "ti" | "tib" => 1 << 40,
        _ => return Err(EXPECTED.to_owned()),
    };
    let bytes = number.parse::<f64>().map_err(|_| EXPECTED)? * unit as f64;
    if bytes < i64::MAX as f64 { Ok(bytes as u64) } else { Err("that is too large".to_owned()) }
}

/// `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// `NAME=VALUE`, or `NAME` for its value here, which keeps a secret off the command line.
pub fn variable(text: &str) -> Result<(String, String), String> {
    if text.contains('=') {
        return pair(text);
    }
    let value = std::env::var(text).map_err(|_| "expected NAME=VALUE, or the name of a variable that is set here")?;
    Ok((text.to_owned(), value))
}

/// An amount of dollars, with or without `$`.
pub fn usd(text: &str) -> Result<f64, String> {
    let amount = text.trim().replacen('$', "", 1).parse::<f64>().ok().filter(|amount| amount.is_finite());
    amount.ok_or_else(|| "expected an amount such as 25 or 0.50".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_means_the_same_in_any_unit() {
        for text in ["90m", "5400", " 1h 30m ", "1h30m", "1.5h", "90M", "90 minutes"] {
            assert_eq!(seconds(text), Ok(5400), "{text}");
        }
        for text in ["", "0", "-5m", "soon", "500ms", "999years"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_size_means_the_same_in_any_unit() {
        for text in ["1536", "1536M", "1.5G", "1.5 GiB", "1536mb"] {
            assert_eq!(mebibytes(text), Ok(1536), "{text}");
        }
        for text in ["", "G", "-1G", "1X", "1.5", "1e3", "99999999T"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }
}
