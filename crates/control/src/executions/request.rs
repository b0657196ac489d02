//! Checks a request for a command, and lays it over the sandbox's defaults.

use std::ops::RangeInclusive;

use bytes::Bytes;
use sandlot_api::executions::ExecRequest;
use sandlot_node::guest::{Command, Program};

use super::follower::FIRST_INPUT_BYTES;
use sandlot_core::input::{self, MAX_ARGUMENT_BYTES, MAX_PATH_BYTES};
use sandlot_core::{Error, Result};
use sandlot_sandboxes::AwakeSandbox;

const DEFAULT_TIMEOUT_MS: u64 = 60_000;
const TIMEOUT_MS: RangeInclusive<u64> = 1000..=600_000;
const BACKGROUND_TIMEOUT_MS: RangeInclusive<u64> = 1000..=86_400_000;
/// With the variables, this stays within the 2 MiB that Linux allows.
const MAX_ARGV_BYTES: usize = 1536 << 10;
const MAX_STDIN_BYTES: usize = 64 << 20;
const MAX_DISPLAY_BYTES: usize = 4096;

pub(super) struct Checked {
    /// Its `stdin` has moved to the field below.
    pub request: ExecRequest,
    pub stdin: Bytes,
    program: Program,
}

impl Checked {
    pub fn new(mut request: ExecRequest) -> Result<Self> {
        let program = match (request.command.clone(), request.argv.clone()) {
            (Some(command), None) => {
                input::argument("command", &command, MAX_ARGV_BYTES)?;
                Program::Shell(command)
            }
            (None, Some(argv)) => {
                input::argument("argv[0]", argv.first().map_or("", String::as_str), MAX_PATH_BYTES)?;
                for (index, argument) in argv.iter().enumerate().filter(|(_, argument)| !argument.is_empty()) {
                    input::argument(&format!("argv[{index}]"), argument, MAX_ARGUMENT_BYTES)?;
                }
                Program::Argv(argv)
            }
            (None, None) => return Err(Error::invalid("command is required, or argv to run a program with no shell")),
            (Some(_), Some(_)) => return Err(Error::invalid("give command or argv, not both")),
        };
        // Linux counts a pointer for each argument.
        if request.argv.iter().flatten().map(|word| word.len() + size_of::<u64>()).sum::<usize>() > MAX_ARGV_BYTES {
            return Err(Error::invalid(format!("argv must be at most {MAX_ARGV_BYTES} bytes in all")));
        }
        input::env(&request.env)?;
        input::within(
            "timeout_ms",
            request.timeout_ms,
            if request.background { BACKGROUND_TIMEOUT_MS } else { TIMEOUT_MS },
        )?;
        let stdin = request.encoding.decode(request.stdin.take().unwrap_or_default());
        let stdin = stdin.map_err(|cause| Error::invalid(format!("stdin is not base64: {cause}")))?;
        // Later writes could overtake the part that follows the start.
        let most = if request.open_stdin { FIRST_INPUT_BYTES } else { MAX_STDIN_BYTES };
        if stdin.len() > most {
            return Err(Error::too_large(format!(
                "stdin is over {most} bytes: use open_stdin, and stream it to /v1/executions/{{id}}/stdin"
            )));
        }
        Ok(Self { request, stdin: stdin.into(), program })
    }

    pub async fn command(&self, awake: &AwakeSandbox) -> Result<Command> {
        let request = &self.request;
        Ok(Command {
            env: awake.env(request.env.clone()),
            timeout_ms: time_limit_ms(request),
            keep_stdin_open: request.open_stdin,
            ..Command::new(self.program.clone(), awake.actor(request.user.as_deref(), request.cwd.as_deref()).await?)
        })
    }

    /// The command as a person would type it.
    pub fn display(&self) -> String {
        let argv = || command_line(self.request.argv.as_deref().unwrap_or_default());
        let mut line = self.request.command.clone().unwrap_or_else(argv);
        line.truncate(line.floor_char_boundary(MAX_DISPLAY_BYTES));
        line
    }
}

pub(super) fn time_limit_ms(request: &ExecRequest) -> Option<u64> {
    request.timeout_ms.or((!request.background).then_some(DEFAULT_TIMEOUT_MS))
}

/// A program and its arguments, quoted for a shell.
pub(crate) fn command_line(argv: &[String]) -> String {
    argv.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-+=:,./@%".contains(letter);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
