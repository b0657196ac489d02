//! Commands, their results and their output.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::files::Encoding;
use crate::{ExecutionId, SandboxId};

/// A command to run. Give `command` or `argv`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExecRequest {
    /// A shell command line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// A program and its arguments, which no shell parses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argv: Option<Vec<String>>,
    /// 1000 to 600000; 60000 by default. In the background up to a day, and no limit by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// A relative path starts in the sandbox's working directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Added to the variables of the image and the sandbox.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// A name or `uid[:gid]`; the sandbox's user by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The command's input, which then ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Leave the input open for `POST /v1/executions/{id}/stdin`.
    pub open_stdin: bool,
    /// Answer with server-sent events: `start`, then `stdout` and `stderr`, then `exit` or `error`.
    pub stream: bool,
    /// How `stdin` and the `data` of streamed events are written.
    pub encoding: Encoding,
    /// Answer once the command has started, and let it outlive the request.
    pub background: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExecutionStatus {
    Running,
    /// It exited or was killed inside the sandbox; see `exit_code`.
    Completed,
    Timeout,
    /// It was stopped from outside; see `message`.
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Execution {
    pub id: ExecutionId,
    /// Always `execution`.
    pub object: String,
    pub sandbox_id: SandboxId,
    /// The command line, or `argv` quoted for a shell, cut to 4096 bytes.
    pub command: String,
    pub background: bool,
    /// The id of its first process inside the sandbox. Null in a sandbox that an earlier release started.
    #[schema(required)]
    pub pid: Option<u32>,
    pub status: ExecutionStatus,
    /// 128 plus the number of a fatal signal, and 124 after a timeout. Null while it runs, and if
    /// the sandbox ended first.
    #[schema(required)]
    pub exit_code: Option<i32>,
    /// The signal that killed it, such as `SIGKILL`.
    #[schema(required)]
    pub signal: Option<String>,
    pub out_of_memory: bool,
    /// Why it ended as it did, where the exit code does not say.
    #[schema(required)]
    pub message: Option<String>,
    /// Up to 1 MiB: the head and the tail, with a line between them that counts the rest. Empty in lists.
    pub stdout: String,
    pub stderr: String,
    /// How much the command wrote, kept or not.
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// Part of the output is left out here.
    pub truncated: bool,
    /// The output was not all UTF-8, so the text has U+FFFD in places. `…/output` has the exact bytes.
    pub lossy: bool,
    pub duration_ms: u64,
    /// Of that, how long its sandbox waited for a CPU that others were using. Null until it ends, or if it was not counted.
    #[schema(required)]
    pub cpu_wait_ms: Option<u64>,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
}

/// The payload of a `stdout` or `stderr` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OutputChunk {
    pub data: String,
    /// Bytes before `data` that were no longer kept when they were read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExecutionQuery {
    /// Wait this long for the command to finish, up to 600000.
    pub wait_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// How the `data` of events is written.
    #[param(inline)]
    pub encoding: Encoding,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListExecutions {
    /// 1 to 100; 20 by default.
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub starting_after: Option<String>,
    #[param(inline)]
    pub status: Option<ExecutionStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputStream {
    #[default]
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OutputQuery {
    #[param(inline)]
    pub stream: OutputStream,
    /// In bytes from the start of that stream.
    pub offset: u64,
    /// The most bytes to return: 4 to 1048576, the default.
    pub limit: Option<u64>,
    /// Wait this long if there is nothing at `offset` yet, up to 600000.
    pub wait_ms: u64,
    /// Answer with JSON in this encoding, not with bare bytes.
    #[param(inline)]
    pub encoding: Option<Encoding>,
}

/// A piece of one stream. As `utf8` it ends on a whole character.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OutputPage {
    pub data: String,
    /// Where `data` starts: later than asked if the bytes there are no longer kept.
    pub offset: u64,
    pub next_offset: u64,
    /// How much the command has written to this stream so far.
    pub total_bytes: u64,
    /// The command has finished and nothing follows this page.
    pub eof: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StdinQuery {
    /// End the input after these bytes.
    pub close: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct StdinWritten {
    pub bytes: u64,
    pub closed: bool,
}

/// The WebSocket subprotocol of `…/terminal`.
pub const TERMINAL_PROTOCOL: &str = "sandlot.terminal.v1";
/// A browser cannot set headers on a WebSocket, so it offers this prefix and its key as a second subprotocol.
pub const KEY_PROTOCOL_PREFIX: &str = "sandlot.key.";
/// The same with the key in unpadded base64url, for one with characters that a subprotocol may not hold.
pub const ENCODED_KEY_PROTOCOL_PREFIX: &str = "sandlot.key64.";

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TerminalQuery {
    /// 80 by default.
    pub cols: Option<u16>,
    /// 24 by default.
    pub rows: Option<u16>,
    /// A shell command line; an interactive shell by default.
    pub command: Option<String>,
    pub cwd: Option<String>,
    pub user: Option<String>,
    /// The value of `TERM`; `xterm-256color` by default.
    pub term: Option<String>,
    /// Let the terminal outlive this connection. The first message then gives its `pid`.
    pub keep: Option<bool>,
    /// Join this terminal instead of opening one. Only `cols` and `rows` go with it.
    pub pid: Option<u32>,
}

/// A text frame of the terminal's WebSocket. Binary frames carry keystrokes one way and the screen the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TerminalMessage {
    /// From the server, first, with `keep` or `pid`.
    Start { pid: u32 },
    /// From the client.
    Resize { cols: u16, rows: u16 },
    /// From the server, just before it closes.
    Exit { exit_code: i32 },
    /// From the server, just before it closes.
    Error { message: String },
}
