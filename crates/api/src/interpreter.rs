//! Cells of code, and the contexts that keep their state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// The media type of a data frame's values: an array for each column.
pub const TABLE_MEDIA_TYPE: &str = "application/vnd.sandlot.table+json";
/// The media type of a chart's kind, labels and points.
pub const CHART_MEDIA_TYPE: &str = "application/vnd.sandlot.chart+json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    Python,
    /// In the image `interpreter` it takes TypeScript too.
    Javascript,
    Bash,
}

impl Language {
    /// Also the name of its default context.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Javascript => "javascript",
            Self::Bash => "bash",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCode {
    pub code: String,
    /// The context's by default, and `python` for a new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub language: Option<Language>,
    /// A name; the language's by default. A context that does not exist is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// Then the cell is interrupted: 1000 to 86400000; 60000 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// Environment variables for this cell alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Answer with server-sent events: `stdout`, `stderr` and `result`, then `exit` or `error`.
    #[serde(default)]
    pub stream: bool,
}

/// One thing that a cell showed, by media type. Images are in base64.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(value_type = HashMap<String, Value>)]
pub struct CellResult(pub Map<String, Value>);

/// The payload of a `result` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResultEvent {
    pub data: CellResult,
    /// It is the value of the cell's last expression.
    pub is_main: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CellError {
    /// The exception's class, or else `ExitStatus`, `TimeoutError`, `KernelDied` or `ContextRestarted`.
    pub name: String,
    pub value: String,
    pub traceback: String,
}

/// A cell that has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Cell {
    /// Always `cell`.
    pub object: String,
    pub context: String,
    pub language: Language,
    /// The first 1 MiB and the last 64 KiB, with a line between them that counts the rest.
    pub stdout: String,
    pub stderr: String,
    pub results: Vec<CellResult>,
    /// The index in `results` of the last expression's value, if it has one.
    #[schema(required)]
    pub main_result: Option<usize>,
    #[schema(required)]
    pub error: Option<CellError>,
    /// Its number among the cells of this kernel, from 1. Null if the kernel did not finish it.
    #[schema(required)]
    pub execution_count: Option<u32>,
    /// Output or results were left out.
    pub truncated: bool,
    pub duration_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CreateContext {
    /// 1 to 64 letters, digits, `-` and `_`; a random one by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// `python` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<Language>,
    /// Where its kernel starts; the sandbox's working directory by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// A name or `uid[:gid]`; the sandbox's user by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Added to the variables of the image and the sandbox.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CodeContext {
    /// Always `context`.
    pub object: String,
    pub name: String,
    pub language: Language,
    /// Where its kernel starts. A cell may have moved on from there.
    pub cwd: String,
    pub user: String,
    /// A cell is running, or its kernel is starting.
    pub busy: bool,
}
