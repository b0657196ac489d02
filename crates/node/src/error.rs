//! Why a node could not do something.

use std::io;

use sandlot_core::failpoints::InjectedFault;

use crate::Ending;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The sandbox does not run here: it never did, or it was paused, replaced or destroyed.
    #[error("the sandbox is not running")]
    NotRunning,
    /// The sandbox died by itself.
    #[error("the sandbox has ended: {}", .0.detail)]
    Ended(Ending),
    #[error("{0} does not exist")]
    Missing(String),
    /// The host has no room now; the text names the limit.
    #[error("{0}")]
    AtCapacity(String),
    #[error("the host's data disk is full")]
    DiskFull,
    /// The snapshot is whole, but this host cannot restore it.
    #[error("{0}")]
    Incompatible(String),
    /// A program or kernel feature is absent; the text says how to get it.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0} took too long")]
    TimedOut(&'static str),
    /// A failure of the host or the runtime. The text may hold host paths: log it, do not show it to clients.
    #[error("{doing}: {cause}")]
    Host { doing: String, cause: Box<dyn std::error::Error + Send + Sync> },
}

impl Error {
    pub fn host(doing: impl Into<String>, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => Self::DiskFull,
            _ => Self::Host { doing: doing.into(), cause },
        }
    }
}

/// Names the operation that a host error interrupted.
pub trait Context<T> {
    fn context(self, doing: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<Box<dyn std::error::Error + Send + Sync>>> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::host(doing, cause))
    }
}

impl From<InjectedFault> for Error {
    fn from(injected: InjectedFault) -> Self {
        Self::host(injected.step, injected)
    }
}

/// What the caller of the API is told.
impl From<Error> for sandlot_core::Error {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::NotRunning | Error::Incompatible(_) => Self::conflict(message),
            Error::Ended(_) => Self::not_found(message).with_code(sandlot_core::ErrorCode::SandboxEnded),
            Error::Missing(_) => Self::not_found(message),
            Error::AtCapacity(_) => Self::limit(message),
            Error::DiskFull | Error::Unavailable(_) | Error::TimedOut(_) => Self::unavailable(message),
            Error::Host { .. } => Self::internal("operating the sandbox", message),
        }
    }
}
