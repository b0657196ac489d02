//! The server-sent events of each stream. `event` is an event's name, and `data` is the JSON on its `data:` line.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ErrorBody;
use crate::executions::{Execution, OutputChunk};
use crate::files::{FileChange, WatchStarted};
use crate::images::ImageLog;
use crate::interpreter::{Cell, ResultEvent};

/// One server-sent event of a command: `start`, then `stdout` and `stderr`, then `exit` or `error`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", content = "data", rename_all = "snake_case")]
pub enum ExecutionEvent {
    Start(Execution),
    Stdout(OutputChunk),
    Stderr(OutputChunk),
    Exit(Execution),
    Error(ErrorBody),
}

/// One server-sent event of a cell: `stdout`, `stderr` and `result`, then `exit` or `error`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", content = "data", rename_all = "snake_case")]
pub enum CellEvent {
    Stdout(CellOutput),
    Stderr(CellOutput),
    Result(ResultEvent),
    Exit(Cell),
    Error(ErrorBody),
}

/// Text that a cell printed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CellOutput {
    pub data: String,
}

/// One server-sent event of a watch: `start`, then a `change` for each, until an `error` ends them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", content = "data", rename_all = "snake_case")]
pub enum WatchEvent {
    Start(WatchStarted),
    Change(FileChange),
    Error(ErrorBody),
}

/// One server-sent event of a pull, an import, a build or a commit: `log`, then `result` or `error`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", content = "data", rename_all = "snake_case")]
pub enum ImageEvent<T> {
    Log(ImageLog),
    Result(T),
    Error(ErrorBody),
}

/// One server-sent event of preparing local sandboxes: `log`, then `done` or `error`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", content = "data", rename_all = "snake_case")]
pub enum PrepareEvent {
    Log(PrepareStep),
    Done(Prepared),
    Error(ErrorBody),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PrepareStep {
    /// What is being done now.
    pub data: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Prepared {}
