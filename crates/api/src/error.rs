//! The body of every failed call under `/v1`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: ErrorDetail,
    /// Finds the call in the server's log.
    pub request_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorDetail {
    #[serde(rename = "type")]
    pub kind: ErrorKind,
    #[serde(default)]
    #[schema(required = true)]
    pub code: ErrorCode,
    pub message: String,
}

/// What a program can branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    InvalidRequest,
    Unauthorized,
    InsufficientCredits,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Conflict,
    PayloadTooLarge,
    RateLimited,
    ServiceUnavailable,
    /// A failure of the server. Clients also read a kind that they do not know as this.
    #[serde(other)]
    InternalError,
}

impl ErrorKind {
    /// The HTTP status that carries it.
    pub fn status(self) -> u16 {
        match self {
            Self::InvalidRequest => 400,
            Self::Unauthorized => 401,
            Self::InsufficientCredits => 402,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::Conflict => 409,
            Self::PayloadTooLarge => 413,
            Self::RateLimited => 429,
            Self::InternalError => 500,
            Self::ServiceUnavailable => 503,
        }
    }
}

/// The cause, more exactly than `type` gives it; where there is no more to tell, the same word. Later releases add
/// codes, so go by `type` for one that you do not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    SandboxNotFound,
    SandboxEnded,
    SnapshotNotFound,
    ExecutionNotFound,
    ExecutionFinished,
    ProcessNotFound,
    FileNotFound,
    FileExists,
    IsADirectory,
    NotADirectory,
    DirectoryNotEmpty,
    /// A file that was read as text is not UTF-8.
    NotUtf8,
    /// The guest's user lacks the right.
    PermissionDenied,
    /// The sandbox's own disk, or a volume.
    DiskFull,
    /// A shell would have exited with 127.
    ProgramNotFound,
    CwdNotFound,
    UnknownUser,
    StdinClosed,
    /// The sandbox was started by an earlier release, whose agent lacks the call.
    AgentOutdated,
    /// A limit that waiting does not lift.
    QuotaExceeded,
    InvalidRequest,
    Unauthorized,
    InsufficientCredits,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Conflict,
    PayloadTooLarge,
    RateLimited,
    ServiceUnavailable,
    #[default]
    #[serde(other)]
    InternalError,
}

impl From<ErrorKind> for ErrorCode {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::InvalidRequest => Self::InvalidRequest,
            ErrorKind::Unauthorized => Self::Unauthorized,
            ErrorKind::InsufficientCredits => Self::InsufficientCredits,
            ErrorKind::Forbidden => Self::Forbidden,
            ErrorKind::NotFound => Self::NotFound,
            ErrorKind::MethodNotAllowed => Self::MethodNotAllowed,
            ErrorKind::Conflict => Self::Conflict,
            ErrorKind::PayloadTooLarge => Self::PayloadTooLarge,
            ErrorKind::RateLimited => Self::RateLimited,
            ErrorKind::ServiceUnavailable => Self::ServiceUnavailable,
            ErrorKind::InternalError => Self::InternalError,
        }
    }
}
