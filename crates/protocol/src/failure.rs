//! Why the agent refused a call.

use serde::{Deserialize, Serialize};

/// The message is meant for the sandbox's owner, and names the path, program or limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

/// What a program may want to tell apart, where the kind does not. Agents before version 3 name none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    FileNotFound,
    FileExists,
    IsADirectory,
    NotADirectory,
    DirectoryNotEmpty,
    PermissionDenied,
    ProgramNotFound,
    CwdNotFound,
    UnknownUser,
    StdinClosed,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The request cannot work as written: a missing program, a FIFO, a broken archive.
    Invalid,
    /// No such file, or an execution or transfer that the agent does not hold.
    NotFound,
    /// The guest's user lacks the right.
    Forbidden,
    /// The present state does not allow it: a directory that is not empty, a closed input.
    Conflict,
    TooLarge,
    DiskFull,
    /// The guest is at a limit on processes, executions or transfers; later it may work.
    Busy,
    /// Nothing accepts connections on the port.
    NotListening,
    /// The agent is older than the route.
    Unsupported,
    /// The token is wrong.
    Unauthorized,
    #[serde(other)]
    Internal,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: None }
    }

    pub fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Invalid, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Internal, message)
    }
}
