//! Why a call to a guest failed.

use std::io;

use sandlot_protocol::Failure;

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
