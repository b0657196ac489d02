//! A command's two output streams as one text.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::executions::OutputStream;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TranscriptQuery {
    /// From the reply before; 0 by default.
    pub stdout_offset: u64,
    /// From the reply before; 0 by default.
    pub stderr_offset: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Transcript {
    pub data: Vec<TranscriptPiece>,
    /// Where to read on.
    pub stdout_offset: u64,
    pub stderr_offset: u64,
    /// An offset was past its stream's end, as after a roll-back, so `data` starts at the beginning.
    pub restarted: bool,
    /// The command has finished and nothing follows.
    pub eof: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TranscriptPiece {
    pub stream: OutputStream,
    /// Whole characters. Bytes that are not UTF-8 become U+FFFD.
    pub data: String,
    /// Bytes of this stream before `data` that are no longer kept.
    pub skipped: u64,
}
