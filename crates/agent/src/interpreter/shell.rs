//! A lasting bash as a kernel, which needs nothing else from the image.
//!
//! The shell is interactive, because only then does an interrupt end the command and not the shell. Each cell is one
//! command on its input. Where it would prompt, it writes a mark to both streams, which ends the cell.

use std::fmt::Write;

use sandlot_protocol::Failure;
use sandlot_protocol::interpreter::Variables;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::cell::{Outcome, Stream};
use super::exchange::{Exchange, Shared};
use crate::error::Result;

/// A mark is this, then `SERIAL STATUS` or `SERIAL begun`, then a newline. No text holds the byte 0xff.
const MARK: &[u8] = b"\xffsandlot ";
const MAX_MARK_BYTES: usize = 64;
const BUFFER_BYTES: usize = 64 << 10;
/// Bash reads its input a byte at a time.
const MAX_CODE_BYTES: usize = 128 << 10;

/// Descriptors 98 and 99 keep the marks coming after a cell's `exec >file`. The trap makes a failure under `set -e` end
/// the cell and not the shell. The options that would outlast a cell only to break later ones are reset.
const SET_UP: &str = r#"{
exec 98>&1 99>&2
unset HISTFILE
set -E
__sandlot_serial=0 __sandlot_failure=
trap '{ __sandlot_status=$?; if [[ $- == *e* && $BASHPID == "$$" ]]; then
    set +e; __sandlot_failure=$__sandlot_status; builtin kill -INT $$; fi; } 2>/dev/null' ERR
export -n PROMPT_COMMAND
readonly PROMPT_COMMAND='{ __sandlot_status=${__sandlot_failure:-$?}; set +evx; PS0= PS1= PS2= __sandlot_failure=
    builtin printf "\377sandlot %s %s\n" "$__sandlot_serial" "$__sandlot_status" >&98
    builtin printf "\377sandlot %s %s\n" "$__sandlot_serial" "$__sandlot_status" >&99; } 2>/dev/null'
}
"#;

pub(super) fn argv() -> Vec<String> {
    ["bash", "--noprofile", "--norc", "--noediting", "+H", "+o", "history", "-i"].map(String::from).into()
}

pub(super) fn set_up() -> String {
    SET_UP.to_owned()
}

/// Refuses what [`run`] could not pass to the shell as data.
pub(super) fn check(code: &str, env: &Variables) -> Result<()> {
    if code.contains('\0') || code.len() > MAX_CODE_BYTES {
        return Err(Failure::invalid(format!("code: for bash, at most {MAX_CODE_BYTES} bytes, with no NUL")));
    }
    let is_name = |name: &str| {
        !name.starts_with(|first: char| first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    match env.keys().find(|name| !is_name(name)) {
        Some(name) => Err(Failure::invalid(format!("env: bash cannot have a variable named {name:?}"))),
        None => Ok(()),
    }
}

/// The code is sourced, so that a syntax error or an open quote stays inside its cell.
pub(super) fn run(serial: u32, code: &str, env: &Variables) -> String {
    let mut line = format!(r"__sandlot_serial={serial}; builtin printf '\377sandlot {serial} begun\n' >&98; ");
    for (name, value) in env {
        let _ = write!(line, "{name}={} ", quoted(value));
    }
    line + &format!("\\. /dev/fd/97 97<<<{} </dev/null\n", quoted(code))
}

/// On one line and with no control character, which an interactive shell might act on.
fn quoted(text: &str) -> String {
    let mut word = String::from("$'");
    for character in text.chars() {
        if character.is_ascii_control() || matches!(character, '\'' | '\\') {
            let _ = write!(word, "\\x{:02x}", u32::from(character));
        } else {
            word.push(character);
        }
    }
    word + "'"
}

pub(super) async fn read(exchange: Shared, stdout: Receiver, stderr: Option<Receiver>) {
    tokio::join!(read_stream(&exchange, Stream::Stdout, Some(stdout)), read_stream(&exchange, Stream::Stderr, stderr));
}

async fn read_stream(exchange: &Shared, stream: Stream, pipe: Option<Receiver>) {
    let Some(mut pipe) = pipe else { return };
    let mut pending = Vec::with_capacity(BUFFER_BYTES);
    while let Ok(1..) = pipe.read_buf(&mut pending).await {
        exchange.send_modify(|exchange| {
            let mut rest = &pending[..];
            while let Some((piece, length)) = next_piece(rest) {
                match piece {
                    Piece::Text(bytes) => exchange.write(stream, &String::from_utf8_lossy(bytes)),
                    Piece::Mark(words) => note_mark(exchange, stream, &String::from_utf8_lossy(words)),
                }
                rest = &rest[length..];
            }
            let used = pending.len() - rest.len();
            pending.drain(..used);
        });
    }
}

#[derive(Debug, PartialEq)]
enum Piece<'a> {
    Text(&'a [u8]),
    Mark(&'a [u8]),
}

/// The first piece and its length. `None` if more bytes must come first, to finish a mark or a character.
fn next_piece(bytes: &[u8]) -> Option<(Piece<'_>, usize)> {
    let may_be_mark = |rest: &[u8]| {
        let is_unfinished = rest.len() < MAX_MARK_BYTES;
        rest.iter().zip(MARK).all(|(byte, own)| byte == own)
            && (is_unfinished || rest[..MAX_MARK_BYTES].contains(&b'\n'))
    };
    let length = match (0..bytes.len()).find(|&at| bytes[at] == MARK[0] && may_be_mark(&bytes[at..])) {
        Some(0) => {
            let end = bytes.iter().position(|&byte| byte == b'\n')?;
            return Some((Piece::Mark(&bytes[MARK.len()..end]), end + 1));
        }
        Some(at) => at,
        None => {
            let last = bytes.utf8_chunks().last()?.invalid();
            let is_unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
            bytes.len() - if is_unfinished { last.len() } else { 0 }
        }
    };
    (length > 0).then(|| (Piece::Text(&bytes[..length]), length))
}

/// An interrupt that comes just after a cell's end makes the shell repeat that cell's marks.
fn note_mark(exchange: &mut Exchange, stream: Stream, words: &str) {
    let Some((serial, status)) = words.split_once(' ') else { return };
    if serial.parse() != Ok(exchange.serial) || exchange.outcome.is_some() {
        return;
    }
    let Ok(status) = status.parse::<u8>() else {
        exchange.has_begun = true;
        return;
    };
    exchange.stream_ends[stream as usize] = true;
    if exchange.stream_ends == [true; 2] {
        let outcome = if status == 0 { Outcome::default() } else { Outcome::failed("ExitStatus", status.to_string()) };
        exchange.end(Outcome { execution_count: Some(exchange.serial), ..outcome });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_marks_are_the_same_wherever_the_output_is_cut() {
        let output =
            ["a雪".as_bytes(), b"\xffsand\n\xffsandlot 1 0\n", "é".as_bytes(), b"\xffsandlot 2 begun\n"].concat();
        for size in 1..=output.len() {
            let (mut pending, mut seen) = (Vec::new(), String::new());
            for chunk in output.chunks(size) {
                pending.extend_from_slice(chunk);
                while let Some((piece, length)) = next_piece(&pending) {
                    seen += &match piece {
                        Piece::Text(bytes) => String::from_utf8_lossy(bytes).into_owned(),
                        Piece::Mark(words) => format!("<{}>", String::from_utf8_lossy(words)),
                    };
                    pending.drain(..length);
                }
            }
            assert_eq!(seen, "a雪\u{fffd}sand\n<1 0>é<2 begun>", "in pieces of {size}");
        }
    }
}
