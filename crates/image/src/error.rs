//! Why an image could not be made or found.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use sandlot_build_context::ignore::PatternError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The text of every variant but `Host` is fit to show to the account that asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A reference, manifest, layer or Dockerfile is malformed, or a build step failed.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The registry refused the credentials, or the address rules refuse the registry.
    #[error("{0}")]
    Denied(String),
    /// The text names the limit.
    #[error("{0}")]
    TooLarge(String),
    /// A registry is down or a program is missing: the same request may work later.
    #[error("{0}")]
    Unavailable(String),
    /// A registry limits how much may be pulled. It may have said how long to wait.
    #[error("{0}")]
    RateLimited(String, Option<Duration>),
    /// A failure of the host. The text may hold host paths.
    #[error("{doing}: {cause}")]
    Host { doing: String, cause: io::Error },
}

impl Error {
    /// Says which image, layer or line the error is about.
    pub fn about(self, subject: impl Display) -> Self {
        let prefixed = |text| format!("{subject}: {text}");
        match self {
            Self::Invalid(text) => Self::Invalid(prefixed(text)),
            Self::NotFound(text) => Self::NotFound(prefixed(text)),
            Self::Denied(text) => Self::Denied(prefixed(text)),
            Self::TooLarge(text) => Self::TooLarge(prefixed(text)),
            Self::Unavailable(text) => Self::Unavailable(prefixed(text)),
            Self::RateLimited(text, wait) => Self::RateLimited(prefixed(text), wait),
            Self::Host { doing, cause } => Self::Host { doing: prefixed(doing), cause },
        }
    }
}

impl From<PatternError> for Error {
    fn from(error: PatternError) -> Self {
        match error {
            PatternError::Invalid(_) => Self::Invalid(error.to_string()),
            PatternError::TooLong | PatternError::TooMany => Self::TooLarge(error.to_string()),
        }
    }
}

/// Names the operation that a host error interrupted.
pub(crate) trait Context<T> {
    fn context(self, doing: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::Host { doing: doing.into(), cause: cause.into() })
    }
}

/// What the caller of the API is told.
impl From<Error> for sandlot_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(text) => Self::invalid(text),
            Error::NotFound(text) => Self::not_found(text),
            Error::Denied(text) => Self::forbidden(text),
            Error::TooLarge(text) => Self::too_large(text),
            Error::Unavailable(text) => Self::unavailable(text),
            Error::RateLimited(text, None) => Self::limit(text),
            Error::RateLimited(text, Some(wait)) => Self::limit(text).with_retry_after(wait),
            Error::Host { cause, .. }
                if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) =>
            {
                Self::disk_full()
            }
            error @ Error::Host { .. } => Self::internal("preparing the image", error),
        }
    }
}
