//! Why a call failed, in words for its caller.

use std::fmt::Display;
use std::time::Duration;

use sandlot_api::ErrorKind;
use sandlot_node as node;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a client is told to wait when the limit that it met gives no better figure.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(5);
/// SQLite's `SQLITE_FULL`.
const DATABASE_FULL: &str = "13";

/// Its text is safe to show. The cause of an internal error is logged where the error is made.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    retry_after: Option<Duration>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let retry_after = (kind == ErrorKind::RateLimited).then_some(DEFAULT_RETRY_AFTER);
        Self { kind, message: message.into(), retry_after }
    }

    /// The message names the field.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::PayloadTooLarge, message)
    }

    /// The message names the limit.
    pub fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::RateLimited, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ServiceUnavailable, message)
    }

    /// Logs `cause`, which may hold host paths, and tells the caller only what was being done.
    pub fn internal(doing: impl Display, cause: impl Display) -> Self {
        tracing::error!("{doing}: {cause}");
        Self::new(ErrorKind::InternalError, format!("the server failed while {doing}; its log has the cause"))
    }

    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// Puts what was being attempted before the message.
    pub fn context(self, attempt: impl Display) -> Self {
        Self { message: format!("{attempt}: {}", self.message), ..self }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl From<node::Error> for Error {
    fn from(error: node::Error) -> Self {
        let message = error.to_string();
        match error {
            node::Error::NotRunning | node::Error::Incompatible(_) => Self::conflict(message),
            node::Error::Ended(_) | node::Error::Missing(_) => Self::not_found(message),
            node::Error::AtCapacity(_) => Self::limit(message),
            node::Error::DiskFull | node::Error::Unavailable(_) | node::Error::TimedOut(_) => {
                Self::unavailable(message)
            }
            node::Error::Host { .. } => Self::internal("operating the sandbox", message),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == DATABASE_FULL) {
            return node::Error::DiskFull.into();
        }
        if crate::store::is_outage(&error) {
            tracing::error!("using its database: {error}");
            return Self::unavailable("the server's database is not available; its log has the cause");
        }
        Self::internal("using its database", error)
    }
}
