//! The commands and terminals that run in a sandbox now.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ExecutionId;

/// The first process of a command or a terminal.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Process {
    /// Its id inside the sandbox.
    pub pid: u32,
    /// Null for a terminal, and for a command that was copied from a fork's parent or a snapshot.
    #[schema(required)]
    pub execution_id: Option<ExecutionId>,
    /// The command line, or `argv` quoted for a shell, cut to about 4096 bytes. Null for a terminal's own shell.
    #[schema(required)]
    pub command: Option<String>,
    /// Null unless it was started with `argv`. Cut likewise.
    #[schema(required)]
    pub argv: Option<Vec<String>>,
    pub user: String,
    /// Where it started.
    pub cwd: String,
    /// It can be joined with `…/terminal?pid=`.
    pub terminal: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SendSignal {
    pub signal: Signal,
}

/// A name such as `SIGTERM` or `int`, or Linux's number for it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a name such as SIGTERM, or a number")]
pub enum Signal {
    Name(String),
    Number(i32),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignalSent {
    pub pid: u32,
    /// Its full name, such as `SIGTERM`.
    pub signal: String,
}
