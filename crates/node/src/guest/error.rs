//! Why a call to a guest failed.

use std::io;

use sandlot_protocol::{Failure, FailureKind};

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
        match error {
            Error::Refused(Failure { kind, message }) => match kind {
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
        }
    }
}
