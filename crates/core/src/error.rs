//! Why a call failed, in words for its caller.

use std::fmt::Display;
use std::time::Duration;

use sandlot_api::{ErrorCode, ErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a client is told to wait when the limit that it met gives no better figure.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(5);

/// Its text is safe to show. The cause of an internal error is logged where the error is made.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    code: ErrorCode,
    message: String,
    retry_after: Option<Duration>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let retry_after = (kind == ErrorKind::RateLimited).then_some(DEFAULT_RETRY_AFTER);
        Self { kind, code: kind.into(), message: message.into(), retry_after }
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

    /// A limit that waiting does not lift: something has to be deleted, or the limit raised.
    pub fn quota(message: impl Into<String>) -> Self {
        Self::limit(message).with_code(ErrorCode::QuotaExceeded)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ServiceUnavailable, message)
    }

    pub fn disk_full() -> Self {
        Self::unavailable("the host's data disk is full")
    }

    /// Logs `cause`, which may hold host paths, and tells the caller only what was being done.
    pub fn internal(doing: impl Display, cause: impl Display) -> Self {
        tracing::error!("{doing}: {cause}");
        Self::new(ErrorKind::InternalError, format!("the server failed while {doing}; its log has the cause"))
    }

    /// Names the cause for programs. Without this, the code is the kind's own.
    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { code, ..self }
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

    pub fn code(&self) -> ErrorCode {
        self.code
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}
