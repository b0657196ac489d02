//! Why a call to a guest failed.

use std::io;

use sandlot_core::ErrorCode;
use sandlot_protocol::{Cause, Failure, FailureKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The agent said no. The message is bounded, and fit to show to the sandbox's owner.
    #[error(transparent)]
    Refused(#[from] Failure),
    /// The guest is gone: paused, replaced, destroyed or dead.
    #[error(transparent)]
    Node(#[from] crate::Error),
    #[error("the sandbox does not answer")]
    Unresponsive,
    /// The agent broke the protocol.
    #[error("the sandbox's agent sent {0}")]
    Garbled(&'static str),
    /// The caller's own stream of bytes failed.
    #[error("the upload was cut off: {0}")]
    Upload(#[source] io::Error),
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Node(error) => error,
            Error::Unresponsive => Self::TimedOut("the sandbox's agent"),
            other => Self::host("calling the sandbox's agent", other),
        }
    }
}

/// What the caller of the API is told.
impl From<Error> for sandlot_core::Error {
    fn from(error: Error) -> Self {
        let code = if let Error::Refused(failure) = &error { code_of(failure) } else { None };
        let error = match error {
            Error::Refused(Failure { kind, message, .. }) => match kind {
                FailureKind::Invalid => Self::invalid(message),
                FailureKind::NotFound => Self::not_found(message),
                FailureKind::Forbidden => Self::forbidden(message),
                FailureKind::TooLarge => Self::too_large(message),
                FailureKind::Busy => Self::limit(message),
                FailureKind::Conflict
                | FailureKind::DiskFull
                | FailureKind::NotListening
                | FailureKind::Unsupported => Self::conflict(message),
                FailureKind::Unauthorized | FailureKind::Internal => Self::unavailable(message),
            },
            Error::Upload(_) => Self::invalid(error.to_string()),
            Error::Node(crate::Error::NotRunning) => {
                Self::conflict("the sandbox was paused or restored during the call")
            }
            Error::Node(error) => error.into(),
            Error::Unresponsive | Error::Garbled(_) => Self::unavailable(error.to_string()),
        };
        let code = code.unwrap_or(error.code());
        error.with_code(code)
    }
}

/// Agents before version 3 name no cause. They are held in snapshots, so their words can never change.
const WORDS_OF_OLD_AGENTS: [(&str, &str, Cause); 13] = [
    ("the program ", " was not found", Cause::ProgramNotFound),
    ("the interpreter ", " was not found", Cause::ProgramNotFound),
    ("cwd ", ": No such file or directory", Cause::CwdNotFound),
    ("user: the image has no ", "", Cause::UnknownUser),
    ("", ": No such file or directory", Cause::FileNotFound),
    ("", ": File exists", Cause::FileExists),
    ("", ": Is a directory", Cause::IsADirectory),
    ("", ", not a regular file", Cause::IsADirectory),
    ("", ": Not a directory", Cause::NotADirectory),
    ("", "is not empty; use recursive to remove it", Cause::DirectoryNotEmpty),
    ("", ": Permission denied", Cause::PermissionDenied),
    ("", ": Operation not permitted", Cause::PermissionDenied),
    ("", "the command's stdin is closed", Cause::StdinClosed),
];

fn code_of(Failure { kind, message, cause }: &Failure) -> Option<ErrorCode> {
    let by_words = || {
        let mut known = WORDS_OF_OLD_AGENTS.iter();
        known.find_map(|(start, end, cause)| (message.starts_with(start) && message.ends_with(end)).then_some(*cause))
    };
    Some(match (kind, cause.or_else(by_words).unwrap_or(Cause::Other)) {
        (FailureKind::DiskFull, _) => ErrorCode::DiskFull,
        (FailureKind::Unsupported, _) => ErrorCode::AgentOutdated,
        (FailureKind::Internal | FailureKind::Unauthorized | FailureKind::Busy, _) | (_, Cause::Other) => return None,
        (_, Cause::FileNotFound) => ErrorCode::FileNotFound,
        (_, Cause::FileExists) => ErrorCode::FileExists,
        (_, Cause::IsADirectory) => ErrorCode::IsADirectory,
        (_, Cause::NotADirectory) => ErrorCode::NotADirectory,
        (_, Cause::DirectoryNotEmpty) => ErrorCode::DirectoryNotEmpty,
        (_, Cause::PermissionDenied) => ErrorCode::PermissionDenied,
        (_, Cause::ProgramNotFound) => ErrorCode::ProgramNotFound,
        (_, Cause::CwdNotFound) => ErrorCode::CwdNotFound,
        (_, Cause::UnknownUser) => ErrorCode::UnknownUser,
        (_, Cause::StdinClosed) => ErrorCode::StdinClosed,
    })
}
