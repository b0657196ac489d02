//! Puts the server's refusals into the words of the command line: `--ttl` and `7d` for `ttl_seconds` and `604800`.

use sandlot_api::client::{ClientError, StatusCode};

/// Writes a field's number as its flag takes it.
type Unit = fn(u64) -> String;

const SECONDS: Option<Unit> = Some(duration);

/// A request's field, and the id of an argument that sets it.
const FIELDS: &[(&str, &str, Option<Unit>)] = &[
    ("additional_seconds", "by", SECONDS),
    ("admin", "admin", None),
    ("allow", "allow", None),
    ("argv", "argv", None),
    ("command", "command", None),
    ("count", "count", None),
    ("cpus", "cpus", None),
    ("credit_usd", "amount", None),
    ("credit_usd", "credit", None),
    ("cwd", "cwd", None),
    ("days", "days", None),
    ("deny", "deny", None),
    ("disk_gib", "disk", Some(|gib| format!("{gib}G"))),
    ("entrypoint", "entrypoint", None),
    ("env", "env", None),
    ("group", "group", None),
    ("hostnames", "hostname", None),
    ("idle_pause_seconds", "idle_pause", SECONDS),
    ("image", "image", None),
    ("label", "label", None),
    ("labels", "label", None),
    ("limits.max_lifetime_seconds", "max_lifetime", SECONDS),
    ("limits.max_requests_per_minute", "max_requests", None),
    ("limits.max_sandboxes", "max_sandboxes", None),
    ("limits.max_stored_bytes", "max_stored", None),
    ("memory_mib", "memory", Some(memory)),
    ("name", "name", None),
    ("network.allow", "allow", None),
    ("network.deny", "deny", None),
    ("network.secrets", "secrets", None),
    ("note", "note", None),
    ("port", "port", None),
    ("project_id", "project", None),
    ("ready", "ready", None),
    ("ready_port", "ready_port", None),
    ("sandbox_id", "sandbox", None),
    ("secrets", "secrets", None),
    ("size", "size", None),
    ("size_gib", "size_gib", Some(|gib| format!("{gib}G"))),
    ("snapshot_id", "snapshot", None),
    ("timeout_ms", "timeout", Some(|millis| duration(millis.div_ceil(1000)))),
    ("timeout_seconds", "timeout", SECONDS),
    ("ttl_seconds", "link", SECONDS),
    ("ttl_seconds", "ttl", SECONDS),
    ("user", "user", None),
    ("username", "username", None),
    ("volumes", "volume", None),
];

/// What follows a field's name at the start of a refusal. A name such as `image` is also a plain word.
const AFTER_A_FIELD: [&str; 5] = [":", ",", " must ", " is fixed ", " cannot go "];

struct Flag {
    field: &'static str,
    /// As the help shows it: `--ttl`, or `DURATION` for a positional argument.
    name: String,
    unit: Option<Unit>,
}

/// The flags of the command that runs.
pub struct Flags(Vec<Flag>);

impl Flags {
    pub fn of(mut command: &clap::Command, mut matches: &clap::ArgMatches) -> Self {
        while let Some((name, inner)) = matches.subcommand()
            && let Some(subcommand) = command.find_subcommand(name)
        {
            (command, matches) = (subcommand, inner);
        }
        let flags = FIELDS.iter().filter_map(|&(field, id, unit)| {
            let argument = command.get_arguments().find(|argument| argument.get_id() == id)?;
            let name = match argument.get_long() {
                Some(long) => format!("--{long}"),
                None => argument.get_value_names()?.first()?.to_string(),
            };
            Some(Flag { field, name, unit })
        });
        Self(flags.collect())
    }

    pub fn reword(&self, mut error: anyhow::Error) -> anyhow::Error {
        if let Some(ClientError::Refused { status: StatusCode::BAD_REQUEST, message, .. }) = error.downcast_mut() {
            *message = self.translate(message);
        }
        error
    }

    /// Only a message that starts with a field is changed, and only up to the first text that it quotes.
    fn translate(&self, message: &str) -> String {
        let subject = self.0.iter().find_map(|flag| {
            let rest = message.strip_prefix(flag.field)?;
            // A flag stands for the whole of `secrets[0].value` or `labels.team`.
            let rest = rest.strip_prefix('[').and_then(|index| index.split_once(']')).map_or(rest, |(_, rest)| rest);
            let rest = if rest.starts_with('.') { rest.trim_start_matches(|c| !matches!(c, ' ' | ':')) } else { rest };
            let is_field = flag.field.contains('_') || AFTER_A_FIELD.iter().any(|next| rest.starts_with(next));
            (is_field && rest.starts_with([' ', ':', ','])).then_some((flag, rest))
        });
        let Some((flag, rest)) = subject else { return message.to_owned() };
        let (own_words, quoted) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        let unit = flag.unit.filter(|_| own_words.starts_with(" must be from "));
        let words = own_words.split_inclusive([' ', ',']).map(|piece| {
            let (word, separator) = piece.split_at(piece.trim_end_matches([' ', ',']).len());
            let other_flag = self.0.iter().find(|other| other.field == word && word.contains('_'));
            let number = unit.zip(word.parse().ok()).map(|(unit, number)| unit(number));
            other_flag.map(|other| other.name.clone()).or(number).unwrap_or_else(|| word.to_owned()) + separator
        });
        format!("{}{}{quoted}", flag.name, words.collect::<String>())
    }
}

/// In the largest unit that keeps it exact. One day is `24h`, as in the help.
fn duration(seconds: u64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let whole = units.into_iter().find(|&(size, name)| seconds.is_multiple_of(size) && (name != "d" || seconds > size));
    whole.map_or_else(|| format!("{seconds}s"), |(size, name)| format!("{}{name}", seconds / size))
}

fn memory(mib: u64) -> String {
    if mib.is_multiple_of(1024) { format!("{}G", mib / 1024) } else { format!("{mib}M") }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::commands::Cli;

    #[test]
    fn every_field_belongs_to_an_argument() {
        fn has(command: &clap::Command, id: &str) -> bool {
            command.get_arguments().any(|it| it.get_id() == id) || command.get_subcommands().any(|it| has(it, id))
        }
        let command = Cli::command();
        for (field, id, _) in FIELDS {
            assert!(has(&command, id), "{field}: no command has the argument {id}");
        }
    }

    #[test]
    fn plain_words_and_the_users_own_text_are_left_alone() {
        let mut command = Cli::command();
        let matches = command.try_get_matches_from_mut(["sandlot", "create"]).unwrap();
        let flags = Flags::of(&command, &matches);
        for message in ["image python:0 is too large", "username must not be empty", "count must be from 1 to 100"] {
            assert_eq!(flags.translate(message), message);
        }
        assert_eq!(flags.translate(r#"env: "a ttl_seconds b" is long"#), r#"--env: "a ttl_seconds b" is long"#);
    }
}
