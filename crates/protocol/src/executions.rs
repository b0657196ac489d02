//! Commands, which belong to the agent and not to a connection.
//!
//! Each output stream goes to a log that keeps its first [`HEAD_BYTES`] and last [`TAIL_BYTES`].
//! Offsets count every byte that the command wrote, kept or not. The logs are sealed when the
//! command's first process exits; what its children write later is read and dropped.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Actor, Call, Ticket};

pub const HEAD_BYTES: usize = 512 << 10;
pub const TAIL_BYTES: usize = 512 << 10;
/// The most input that can come with [`Start`]. More can follow in [`Input`] calls.
pub const MAX_STDIN_BYTES: usize = 32 << 20;
/// The longest that the agent holds a call before it answers with what it has.
pub const MAX_WAIT_MS: u64 = 30_000;
/// How much of a running command's program [`ListRunning`] gives.
pub const LISTED_PROGRAM_BYTES: usize = 4096;
/// The exit code of a command that ran out of time, as with `timeout(1)`.
pub const TIMEOUT_EXIT_CODE: i32 = 124;

/// Chosen by the caller; unique within the guest and its ancestors.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExecutionId(String);

impl ExecutionId {
    pub fn new(id: impl Into<String>) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for ExecutionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A script for `bash -c`, or for `sh -c` in an image without bash.
    Shell(String),
    /// Looked up in the command's `PATH`; no shell is involved.
    Argv(Vec<String>),
    /// The user's interactive shell, for a terminal.
    UserShell,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    pub actor: Actor,
    /// Laid over the agent's base: `PATH`, `HOME`, `USER`, `HOSTNAME` and the CA variables.
    pub env: BTreeMap<String, String>,
    /// When it passes, every process of the command is killed.
    pub timeout_ms: Option<u64>,
    /// Otherwise the command sees the end of its input after the bytes that it started with.
    pub keep_stdin_open: bool,
    /// Runs on a pseudo-terminal, whose input stays open and whose output is all `stdout`.
    pub terminal: Option<TerminalSize>,
}

impl Command {
    /// With no variables, time limit, further input or terminal.
    pub fn new(program: Program, actor: Actor) -> Self {
        Self { program, actor, env: BTreeMap::new(), timeout_ms: None, keep_stdin_open: false, terminal: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

/// Which output to return, and how long to wait for it. The default is all of it, at once.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Read {
    /// The offset to read from. Past the end it returns no bytes, but still the log's length.
    pub stdout: u64,
    pub stderr: u64,
    /// Cut to [`MAX_WAIT_MS`].
    pub wait_ms: u64,
    pub until: Until,
    /// This reader must lose nothing: the command is held up rather than allowed to outrun it,
    /// for as long as the reader keeps coming back. A read without it lets the command go.
    pub follow: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    /// There are bytes past either offset, or the command has ended.
    #[default]
    Output,
    Exit,
}

/// Starts a command unless the id is known, then reads. The payload is the command's input.
#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub id: ExecutionId,
    pub command: Command,
    pub read: Read,
}

impl Call for Start {
    const ROUTE: &'static str = "/v1/executions/start";
    type Reply = Progress;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub id: ExecutionId,
    pub read: Read,
}

impl Call for Poll {
    const ROUTE: &'static str = "/v1/executions/poll";
    type Reply = Progress;
}

/// The payload holds the head and tail of `stdout`, then those of `stderr`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub stdout: Span,
    pub stderr: Span,
    /// Once this is set, the logs are complete.
    pub exit: Option<Exit>,
    /// Of the command's first process. Agents before version 3 do not tell it.
    #[serde(default)]
    pub pid: Option<u32>,
}

/// A log from the offset asked for to its `end`: `head` bytes, `skipped` lost ones, `tail` bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub head: u32,
    pub skipped: u64,
    pub tail: u32,
    pub end: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub outcome: Outcome,
    /// As a shell reports it: 128 plus the number of a fatal signal. [`TIMEOUT_EXIT_CODE`] after a timeout.
    pub code: i32,
    /// The signal that ended the command's first process.
    pub signal: Option<i32>,
    /// A process of the command was killed for want of memory.
    pub out_of_memory: bool,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    TimedOut,
    Cancelled,
}

/// Appends the payload to a command's input. The reply is false if the command has left so much
/// unread, for [`MAX_WAIT_MS`], that nothing was taken. Input that nobody will read is dropped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub id: ExecutionId,
    pub ticket: Ticket,
    pub close: bool,
}

impl Call for Input {
    const ROUTE: &'static str = "/v1/executions/input";
    type Reply = bool;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resize {
    pub id: ExecutionId,
    pub size: TerminalSize,
}

impl Call for Resize {
    const ROUTE: &'static str = "/v1/executions/resize";
    type Reply = ();
}

/// Kills every process of a command, those that outlived its first included, and waits for its end.
/// An unknown id is no error, and a [`Start`] with it that arrives late is refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancel {
    pub id: ExecutionId,
}

impl Call for Cancel {
    const ROUTE: &'static str = "/v1/executions/cancel";
    type Reply = ();
}

/// A [`Poll`] for a further reader. It ignores `follow`, and leaves the command's follower in place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peek {
    pub id: ExecutionId,
    pub read: Read,
}

impl Call for Peek {
    const ROUTE: &'static str = "/v1/executions/peek";
    type Reply = Progress;
}

/// Signals the process group of a command's first process. The reply is false if that process has exited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendSignal {
    pub id: ExecutionId,
    pub ticket: Ticket,
    pub signal: i32,
}

impl Call for SendSignal {
    const ROUTE: &'static str = "/v1/executions/signal";
    type Reply = bool;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListRunning {}

impl Call for ListRunning {
    const ROUTE: &'static str = "/v1/executions/list";
    type Reply = Vec<Running>;
}

/// A command whose first process has not exited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub id: ExecutionId,
    pub pid: u32,
    /// Cut to [`LISTED_PROGRAM_BYTES`].
    pub program: Program,
    pub user: String,
    pub cwd: String,
    pub is_terminal: bool,
    /// How much it has written to `stdout` and `stderr`.
    pub written: [u64; 2],
}
