//! The `--config` file. Its keys are the flags' names, and it supplies their defaults, so flags and
//! variables win over it and every value passes the same checks.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args as _, Command, FromArgMatches};
use toml::{Table, Value};

use super::Args;

const MAX_BYTES: u64 = 1 << 20;

/// Parses the words after the subcommand again, over the file's values.
pub fn merge(path: &Path, words: impl IntoIterator<Item = OsString>) -> Result<Args> {
    let merged = || parse(&read(path)?, words);
    merged().with_context(|| format!("the config file {}", path.display()))
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).context("it is not UTF-8 text; save it as UTF-8")
}

fn parse(text: &str, words: impl IntoIterator<Item = OsString>) -> Result<Args> {
    let mut command = flags();
    for (key, value) in table(text.trim_start_matches('\u{feff}'))? {
        let long = key.replace('_', "-");
        let known = command.get_arguments().find(|flag| flag.get_long() == Some(&long) && long != "config");
        let Some(id) = known.map(|flag| flag.get_id().clone()) else {
            let keys: Vec<_> = command.get_arguments().filter_map(|flag| flag.get_long()).collect();
            bail!("unknown key `{key}`; the keys are {}", keys[1..].join(", ").replace('-', "_"));
        };
        let values = texts(value).with_context(|| format!("`{key}` must be text, a number, a boolean or a list"))?;
        // Checked as a flag, so that a bad value is blamed on its key.
        flags().try_get_matches_from(values.iter().map(|value| format!("--{long}={value}"))).map_err(|error| {
            let text = error.to_string();
            anyhow!("`{key}`: {}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        command = command.mut_arg(id, |flag| flag.default_values(values));
    }
    Ok(Args::from_arg_matches(&command.try_get_matches_from(words)?)?)
}

/// The parser's own message would repeat the line, which may hold a password.
fn table(text: &str) -> Result<Table> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", before.filter(|&byte| byte == b'\n').count() + 1, error.message())
    })
}

fn flags() -> Command {
    Args::augment_args(Command::new("serve")).no_binary_name(true)
}

fn texts(value: Value) -> Option<Vec<String>> {
    match value {
        Value::String(text) => Some(vec![text.trim().to_owned()]),
        Value::Array(values) => values.into_iter().map(texts).collect::<Option<Vec<_>>>().map(|lists| lists.concat()),
        Value::Table(_) | Value::Datetime(_) => None,
        plain => Some(vec![plain.to_string()]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        format!("{:#}", parse(text, []).err().unwrap())
    }

    #[test]
    fn a_flag_wins_over_the_file_which_wins_over_the_default() {
        let args = parse("pool = 7\nmax-sandboxes = \"9\"\nrequire_vm = true", ["--pool=1".into()]).unwrap();
        assert_eq!((args.node().pool, args.node().max_sandboxes, args.backend().require_vm), (1, 9, true));
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let args = parse("\u{feff}pool = 7\r\nunresponsive_after = \"90m\"\r\n", []).unwrap();
        assert_eq!((args.node().pool, args.node().unresponsive_after.as_secs()), (7, 5400));
    }

    #[test]
    fn a_line_that_is_not_toml_is_named_and_not_repeated() {
        let error = error("pool = 1\ndatabase_url = postgres://me:hunter2@db/sandlot");
        assert!(error.starts_with("line 2: ") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn a_misspelt_key_or_a_bad_value_is_named() {
        assert!(error("pol = 1").contains("unknown key `pol`"));
        assert!(error("pool = \"many\"").starts_with("`pool`: invalid value 'many'"));
        assert!(error("[pool]\nsize = 1").starts_with("`pool` must be"));
    }
}
