//! Turns an error into a message, advice on what to do next, and an exit code.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use sandlot_api::client::ClientError;

use super::{output, settings};

/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

/// Prints the error and returns `code`, unless the error is only that nobody reads the output any more.
pub fn report(error: &anyhow::Error, code: ExitCode) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::from(BROKEN_PIPE);
    }
    let lines: Vec<_> = format!("{error:#}").lines().map(output::printable).collect();
    output::remark(format_args!("error: {}", lines.join("\n")));
    if let Some(advice) = error.chain().find_map(|cause| cause.downcast_ref()).and_then(advice) {
        output::remark(advice);
    }
    code
}

fn advice(error: &ClientError) -> Option<String> {
    let text = match error {
        // The TLS library's error is wrapped too deeply to be matched by type.
        ClientError::Unreachable { source, .. } if format!("{source:?}").contains("InvalidCertificate") => {
            "If the server has a certificate authority of its own, trust it, or name its file in SSL_CERT_FILE."
        }
        ClientError::Unreachable { .. } => {
            "Start a server with `sudo sandlot serve`, or name yours with SANDLOT_URL or `sandlot login --url URL`."
        }
        ClientError::Malformed(_) => "Check the server's address. `sandlot update` installs the server's own version.",
        ClientError::Refused { status, request_id, .. } => match (status.as_u16(), request_id) {
            (401, _) => {
                return Some(match settings::key_from_environment() {
                    Some((name, _)) => format!("The key came from {name}. Put a valid one there, or unset it."),
                    None => "Save a key with `sandlot login --token KEY`, or set SANDLOT_API_KEY.".to_owned(),
                });
            }
            (402, _) => "`sandlot usage` shows your credit. An admin adds more with `sandlot account credit`.",
            (500.., Some(id)) => {
                return Some(format!("The server's log knows this request as {}.", output::printable(id)));
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(text.to_owned())
}
